"""Fixtures and marks. A test that takes `device` runs unchanged on every back end."""

import contextlib

import pytest

pytest.register_assert_rewrite(
    "tests.support.cases",
    "tests.support.checks",
    "tests.support.devices",
    "tests.support.operator_cases",
    "tests.support.processes",
)

import sparsearr as sa  # noqa: E402
from tests import emulator  # noqa: E402
from tests.support.devices import DEVICES  # noqa: E402


def pytest_configure(config):
    # Marked tests compile their kernels again in other processes, so mark few dtypes.
    config.addinivalue_line("markers", "kernels: also run with Numba's bounds checking on")
    config.addinivalue_line("markers", "simd: like kernels, and also compiled for other vector units")
    for name in DEVICES:
        config.addinivalue_line("markers", f"{name}: runs on the {name} device")


@pytest.hookimpl(tryfirst=True)  # before -m chooses
def pytest_collection_modifyitems(items):
    for item in items:
        if hasattr(item, "callspec") and "device" in item.callspec.params:
            item.add_marker(item.callspec.params["device"])
        if "cupy" in getattr(item, "fixturenames", ()):
            item.add_marker("emulated")


def pytest_runtest_setup(item):
    # Skips from here share one line of the summary.
    for name, kind in DEVICES.items():
        if item.get_closest_marker(name) and (reason := kind().missing()):
            pytest.skip(reason)


@pytest.fixture(scope="module", params=DEVICES)
def device(request):
    """It has no state, and so may outlive a test, as Hypothesis requires."""
    return DEVICES[request.param]()


@pytest.fixture(autouse=True)
def _device_opened(request):
    """The emulator stands in for CuPy only during the tests that ask for it."""
    wanted = "device" in request.fixturenames
    with request.getfixturevalue("device").opened() if wanted else contextlib.nullcontext():
        yield


@pytest.fixture
def cupy():
    """The emulator's stand-in, which the package uses during the test."""
    with emulator.installed() as library:
        yield library


@pytest.fixture
def set_threads():
    """`set_num_threads`, undone after the test."""
    before = sa.get_num_threads()
    yield sa.set_num_threads
    sa.set_num_threads(before)
