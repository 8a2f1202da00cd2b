"""Errors that say which step of the work failed."""

import contextlib
from collections.abc import Iterator
from typing import NoReturn

_KEPT = ValueError, TypeError, OSError


def raise_with_context(what: str, error: Exception) -> NoReturn:
    """Raise an error that names what failed. A wrong argument's keeps its type, and so does the system's."""
    if isinstance(error, OSError) and error.errno is not None:  # the number chooses the subclass
        raise OSError(error.errno, f"{what} failed: {error.strerror}", error.filename) from error
    kind = next((kind for kind in _KEPT if isinstance(error, kind)), RuntimeError)
    raise kind(f"{what} failed: {type(error).__name__}: {error}") from error


@contextlib.contextmanager
def step(what: str) -> Iterator[None]:
    """Name a step that is not a task in its `OSError`."""
    try:
        yield
    except OSError as error:
        raise_with_context(what, error)
