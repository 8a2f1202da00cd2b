"""Compiled kernels on disk, found by the contents of their sources and checked before they are loaded.

A variant of a kernel has two files, named `module-function-sources-variant`: `.nbc` holds its code, and
`.nbi` the code's SHA-256 and the path of the installation that wrote it. Numba's own cache watches only the
kernel's own file, runs damaged code, and is not read where it cannot be written.
"""

import contextlib
import hashlib
import os
import sys
import uuid
from pathlib import Path

import llvmlite
import numba
import numpy as np
from numba.core.registry import cpu_target
from numba.misc.appdirs import user_cache_dir

from . import sources

_BESIDE_SOURCES = sources.PACKAGE / "cpu" / "__pycache__"
_INSTALLATION = os.fsencode(sources.PACKAGE)
_PREFIX = f"{sources.PACKAGE.name}.cpu."


def folders() -> list[Path]:
    """Kernels are looked for in each of these, and saved in the first that can be written."""
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, "sparsearr")]
    return [_BESIDE_SOURCES, Path(user_cache_dir("numba", appauthor=False), "sparsearr")]


def entry_name(module: str, function: str, signature: object) -> str:
    """The name of a variant's files, which covers all that shapes its code."""
    versions = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__
    processor = cpu_target.target_context.codegen().magic_tuple()
    options = bool(numba.config.BOUNDSCHECK), repr(numba.config.OPT), numba.config.DEBUGINFO_DEFAULT
    variant = hashlib.sha256(repr((signature, versions, processor, options)).encode()).hexdigest()[:12]
    return "-".join([module.removeprefix(_PREFIX), function, str(sources.digest(module)), variant])


def load(name: str) -> bytes | None:
    """What was saved under this name, unless it is absent or damaged."""
    for folder in folders():
        with contextlib.suppress(OSError):
            code = (folder / f"{name}.nbc").read_bytes()
            if (folder / f"{name}.nbi").read_bytes().startswith(_checksum(name, code)):
                return code
    return None


def save(name: str, code: bytes) -> None:
    """Do nothing where no folder can be written."""
    for folder in folders():
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            _remove_superseded(folder)
            _write(folder / f"{name}.nbi", _checksum(name, code) + _INSTALLATION)
            _write(folder / f"{name}.nbc", code)
            return


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).hexdigest().encode() + b"\n"


def _write(path: Path, content: bytes) -> None:
    """Another process sees the whole file or none of it."""
    temporary = path.with_name(f"{uuid.uuid4().hex}.tmp")
    try:
        temporary.write_bytes(content)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _remove_superseded(folder: Path) -> None:
    """Remove what was compiled from other sources. In a shared folder, other installations keep theirs."""
    for index in folder.glob("*.nbi"):
        module, *fields = (_PREFIX + index.stem).split("-")
        # A source is hashed once, so not before its import: it might be edited in between.
        if sources.path_of(module) and (module not in sys.modules or sources.digest(module) in fields):
            continue
        with contextlib.suppress(OSError):
            if folder == _BESIDE_SOURCES or index.read_bytes().partition(b"\n")[2] == _INSTALLATION:
                for code in folder.glob(f"{index.stem}.*nbc"):
                    code.unlink()
                index.unlink()
