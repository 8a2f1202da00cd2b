"""Reading bytes, and reporting those that are damaged."""

import contextlib
import os
from collections.abc import Iterator
from typing import BinaryIO


def require_end(rest: bytes) -> None:
    """Writers pad with zeros, or end with a line break."""
    if rest.strip(b"\0\r\n"):
        raise damaged("it holds more points than its header counts")


def size_of(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size


def damaged(cause: str) -> ValueError:
    return ValueError(f"it is truncated or damaged ({cause}); copy or export it again")


@contextlib.contextmanager
def library_errors() -> Iterator[None]:
    """Another library's parser meets bad bytes with errors of any type. Rust's panic is no `Exception`."""
    try:
        yield
    except BaseException as error:
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        # libE57Format adds the places in its source, after a row of stars.
        raise damaged(" ".join(str(error).partition("****")[0].split()) or type(error).__name__) from error
