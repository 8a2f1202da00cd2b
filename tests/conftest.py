"""Fixtures and marks. A test that takes `device` runs unchanged on every back end."""

import pytest

pytest.register_assert_rewrite("tests.cases", "tests.checks", "tests.devices", "tests.processes")

import sparsearr as sa  # noqa: E402
from tests.devices import DEVICES  # noqa: E402


def pytest_configure(config):
    # Marked tests compile their kernels again in other processes, so mark few dtypes.
    config.addinivalue_line("markers", "kernels: also run with Numba's bounds checking on")
    config.addinivalue_line("markers", "simd: like kernels, and also compiled for other vector units")


@pytest.fixture(scope="module", params=DEVICES)
def device(request):
    return DEVICES[request.param]()


@pytest.fixture
def set_threads():
    """`set_num_threads`, undone after the test."""
    before = sa.get_num_threads()
    yield sa.set_num_threads
    sa.set_num_threads(before)
