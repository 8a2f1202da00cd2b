import pytest


@pytest.fixture
def gpu(device):
    if device.name == "cpu":
        pytest.skip("about the GPU's kernels")
    return device
