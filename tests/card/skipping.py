"""A pytest plugin that skips a module or a test when a package that it imports is not installed."""

import pytest

_OURS = ("sparsearr", "tests", "benchmarks", "examples")


def _absent(error):
    """The package whose absence led to this error, or None."""
    while error is not None:
        if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
            return None if error.name in _OURS else error.name
        error = error.__cause__
    return None


def _skip(report, node, call):
    if report.failed and call and call.excinfo and (package := _absent(call.excinfo.value)):
        report.outcome, report.longrepr = "skipped", (str(node.path), 0, f"Skipped: needs {package}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    return _skip(report, collector, getattr(report, "call", None))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    return _skip((yield), item, call)
