"""Turns annotated Python functions into Numba kernels that compile on first use and cache on disk."""

import contextlib
import functools
import inspect
import pickle
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import numba
import numpy as np
from numba import types
from numba.core import serialize
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.extending import register_jitable

from ..._interface.types import ceil_div
from . import cache, notice, sources
from .interrupts import uninterrupted

In = np.ndarray
"""A C-contiguous array that a kernel only reads."""
Out = Annotated[np.ndarray, "written"]
"""A C-contiguous array that a kernel writes."""

_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}
# Kernels allocate nothing, so they need no reference counts; those would be atomics in inner loops.
_OPTIONS = {"error_model": "numpy", "_nrt": False}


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
        # The sources are read now, as they may be edited or upgraded before the first call.
        self._cacheable = sources.digest(function.__module__) and function.__qualname__.isidentifier()

    def __call__(self, *args: Any) -> Any:
        dtypes = tuple([args[i].dtype for i in self._arrays])
        dispatcher = self._compiled.get(dtypes)
        if dispatcher is None:
            signature = tuple(_numba_type(*pair) for pair in zip(self._kinds, args, strict=True))
            dispatcher = uninterrupted(
                functools.partial(self._prepare, dtypes, signature), notice.show_if_due
            )
        return dispatcher(*args)

    def _prepare(self, dtypes: tuple[np.dtype, ...], signature: tuple[Any, ...]) -> Any:
        """Load or compile a variant, unless another thread just did."""
        if dtypes in self._compiled:
            return self._compiled[dtypes]
        function = self._function
        with global_compiler_lock, _jit_enabled():
            dispatcher = numba.njit(function, nogil=True, no_cfunc_wrapper=True, **_OPTIONS)
            name = cache.entry_name(function.__module__, function.__name__, signature)
            if self._cacheable and (code := cache.load(name)):
                # Numba's typing registries stay unloaded. They are half of a warm start, and only compile.
                rtsys.initialize(dispatcher.targetctx)
                dispatcher.add_overload(CompileResult._rebuild(dispatcher.targetctx, *pickle.loads(code)))
            else:
                with notice.compiling():
                    dispatcher.compile(signature)
                result = dispatcher.overloads[signature]
                if self._cacheable and not result.library.has_dynamic_globals:
                    cache.save(name, serialize.dumps(result._reduce()))
        dispatcher.disable_compile()
        self._compiled[dtypes] = dispatcher
        return dispatcher


def _numba_type(kind: Any, argument: Any) -> Any:
    if kind in _SCALARS:
        return _SCALARS[kind]
    return types.Array(numba.from_dtype(argument.dtype), argument.ndim, "C", readonly=kind is In)


@contextlib.contextmanager
def _jit_enabled() -> Iterator[None]:
    """`NUMBA_DISABLE_JIT` is for the user's own functions. Vector intrinsics cannot run as Python."""
    numba.config.reload_config()  # or the compiler would, and undo this
    disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, 0
    try:
        yield
    finally:
        numba.config.DISABLE_JIT = disabled
