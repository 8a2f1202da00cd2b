"""Fixtures and marks. A test that takes `device` runs unchanged on every back end."""

import pytest

pytest.register_assert_rewrite("tests.cases", "tests.checks", "tests.devices", "tests.processes")

import sparsearr as sa  # noqa: E402
from tests.devices import DEVICES  # noqa: E402


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "kernels: also run for other CPU targets and with bounds checking; keep the dtypes few"
    )


@pytest.fixture(scope="module", params=DEVICES)
def device(request):
    return DEVICES[request.param]()


@pytest.fixture
def set_threads():
    """`set_num_threads`, undone after the test."""
    before = sa.get_num_threads()
    yield sa.set_num_threads
    sa.set_num_threads(before)
