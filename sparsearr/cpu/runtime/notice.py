"""Telling a waiting person, once, that kernels are being compiled."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator

_PATIENCE_SECONDS = 2.0
_TEXT = (
    "sparsearr is compiling kernels for this CPU. They are cached, so later runs start at once "
    "(`python -m sparsearr compile` does this ahead of time)."
)

_shown = threading.Lock()  # taken for good by the first to speak
_seconds = 0.0  # of the compilations that have ended
_began: float | None = None


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Count the time inside as compilation. There is one at a time."""
    global _seconds, _began
    _began = began = time.monotonic()
    try:
        yield
    finally:
        _began = None
        _seconds += time.monotonic() - began


def show_if_due() -> None:
    """Print the notice if compiling has taken long in all, and the output is a terminal or a notebook."""
    ended, began = _seconds, _began
    if began is None or ended + time.monotonic() - began < _PATIENCE_SECONDS or not _shown.acquire(False):
        return
    with contextlib.suppress(AttributeError, OSError, ValueError):  # there is no stream, or it is closed
        if sys.stderr.isatty() or type(sys.stderr).__module__.startswith(("ipykernel", "marimo")):
            print(_TEXT, file=sys.stderr, flush=True)


def silence() -> None:
    """Leave the notice out, for a program that gives its own."""
    _shown.acquire(False)
