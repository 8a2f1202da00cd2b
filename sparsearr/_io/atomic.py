"""Writing a file so that it is either whole or as it was."""

import contextlib
import errno
import os
import shutil
from collections.abc import Iterator
from typing import BinaryIO, TypeAlias

FilePath: TypeAlias = str | bytes | os.PathLike

TEMPORARY = ".sparsearr-{}.tmp"
_NO_SPACE = errno.ENOSPC, errno.EDQUOT, errno.EFBIG  # these come from a write, which does not name its file


def file_name(path: object) -> str:
    """Check a caller's path."""
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(f"path must be a string or a Path, not {type(path).__name__}")
    return os.fsdecode(path)


@contextlib.contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """A temporary file beside `path`, which takes its place if the block ends well and is removed if not.

    As with `open`, a link is followed, an existing file keeps its permissions, a new one obeys the umask,
    and one that may not be written is refused.
    """
    name = file_name(path)
    target = os.path.realpath(name)
    exists = os.path.exists(target)
    if not os.path.basename(name) or os.path.isdir(target):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), name)
    if exists and not os.path.isfile(target):
        raise ValueError(f"{name} is not a regular file, so it cannot be replaced; give another path")
    if exists and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), name)
    temporary = os.path.join(os.path.dirname(target), TEMPORARY.format(os.urandom(8).hex()))
    try:
        with open(temporary, "xb") as file:
            if exists:
                with contextlib.suppress(OSError):  # some file systems have no permissions
                    shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())  # or a power cut could leave the new name on no data
        os.replace(temporary, target)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        if isinstance(error, OSError) and (
            error.filename == temporary or (error.filename is None and error.errno in _NO_SPACE)
        ):
            raise OSError(error.errno, error.strerror, name) from None
        raise
