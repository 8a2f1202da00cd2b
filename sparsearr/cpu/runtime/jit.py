"""Turns annotated Python functions into Numba kernels that compile on first use and cache on disk."""

import functools
import hashlib
import inspect
import os
import re
import threading
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Annotated, Any

import numba
import numpy as np
from numba import types
from numba.extending import register_jitable

from ..._interface.types import ceil_div

In = np.ndarray
"""A C-contiguous array that a kernel only reads."""
Out = Annotated[np.ndarray, "written"]
"""A C-contiguous array that a kernel writes."""

_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}
# Kernels allocate nothing, so they need no reference counts; those would be atomics in inner loops.
_OPTIONS = {"error_model": "numpy", "_nrt": False}

# A child forked while another thread compiles would inherit Numba's locks held for ever.
_compiling = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_compiling.release
    )


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a helper that kernels may call. It stays an ordinary Python function too."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


inline(ceil_div)


class kernel:
    """Decorator for a serial loop that runs without the GIL.

    Each parameter is annotated `In`, `Out`, `int`, `float` or `bool`. There is one compilation for each
    combination of array dtypes, and read-only inputs share it with writable ones.
    """

    def __init__(self, function: Any) -> None:
        self._function = function
        self._kinds = [p.annotation for p in inspect.signature(function).parameters.values()]
        self._arrays = [i for i, kind in enumerate(self._kinds) if kind not in _SCALARS]
        self._compiled: dict[tuple[np.dtype, ...], Any] = {}

    def __call__(self, *args: Any) -> Any:
        dtypes = tuple([args[i].dtype for i in self._arrays])
        if dtypes not in self._compiled:
            with _compiling:
                if dtypes not in self._compiled:
                    self._compiled[dtypes] = self._compile(args)
        return self._compiled[dtypes](*args)

    def _compile(self, args: tuple[Any, ...]) -> Any:
        signature = tuple(
            _SCALARS.get(kind) or types.Array(numba.from_dtype(arg.dtype), arg.ndim, "C", readonly=kind is In)
            for kind, arg in zip(self._kinds, args, strict=True)
        )
        try:
            dispatcher = numba.njit(self._named_for_cache(signature), nogil=True, cache=True, **_OPTIONS)
            dispatcher.compile(signature)
        except (RuntimeError, OSError):  # no cache folder can be written, or there are no sources
            dispatcher = numba.njit(self._function, nogil=True, **_OPTIONS)
            dispatcher.compile(signature)
        dispatcher.disable_compile()
        return dispatcher

    def _named_for_cache(self, signature: tuple[Any, ...]) -> FunctionType:
        """A copy of the function whose name, and so whose cache file, covers all that shapes its code.

        Numba watches only the kernel's own file, and ignores bounds checking. A file for each variant also
        keeps two processes that compile different variants at once from mixing up a shared index.
        """
        function = self._function
        sources = [path.read_bytes() for path in sorted(_sources(Path(function.__code__.co_filename)))]
        target = numba.config.CPU_NAME, numba.config.CPU_FEATURES, numba.config.BOUNDSCHECK
        digest = hashlib.sha256(repr((sources, signature, target)).encode()).hexdigest()[:16]
        copy = FunctionType(function.__code__, function.__globals__, function.__name__)
        copy.__qualname__ = f"{function.__name__}_{digest}"
        return copy


@functools.cache
def _sources(path: Path) -> frozenset[Path]:
    """A module of this back end and all of those that it imports, at any depth."""
    imports = re.findall(r"^from (\.+)([\w.]+) import", path.read_text(encoding="utf-8"), re.MULTILINE)
    found = [path.parents[len(dots) - 1].joinpath(*name.split(".")) for dots, name in imports]
    files = [stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py") for stem in found]
    return frozenset({path}).union(*map(_sources, files))
