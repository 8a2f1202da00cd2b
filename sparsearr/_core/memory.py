"""Refusing at once a result that cannot fit in memory, where the system would end the process later."""

import contextlib
import math
import mmap

import numpy as np

from .._interface.types import Array
from ..cpu.runtime.sizes import host_memory
from .backends import CPU, Backend

ALWAYS_FITS = 1 << 28
"""Requests of up to this many bytes are not looked into."""
SAMPLED_PAIRS = 1 << 19
"""About how many pairs are tried, to estimate the size of a kernel map that may not fit."""


def require(backend: Backend, size: int, what: str, advice: str) -> None:
    """Raise "`what` does not fit in memory; `advice`" unless the device has `size` bytes to give."""
    if not fits(backend, size):
        raise ValueError(f"{what} does not fit in memory ({size / 2**30:,.1f} GiB); {advice}")


def require_array(
    backend: Backend, shape: tuple[int, ...], dtype: np.dtype, advice: str, what: str = "a result"
) -> None:
    """Likewise for one array."""
    if (size := math.prod(shape) * dtype.itemsize) > ALWAYS_FITS:
        require(backend, size, f"{what} of shape {shape} in {dtype}", advice)


def require_rows(backend: Backend, values: Array, size: int, advice: str) -> None:
    """Refuse at once to make `size` rows like those of `values`, if they and their index cannot fit."""
    needed = size * (values.shape[1] * values.dtype.itemsize + 8)
    if needed > ALWAYS_FITS:
        what = f"a result of {size:,} rows and {values.shape[1]:,} {values.dtype} channels"
        require(backend, needed, what, advice)


def fits(backend: Backend, size: int) -> bool:
    if size <= ALWAYS_FITS:
        return True
    if size >= ((host_memory() if backend is CPU else None) or 2**62):
        return False
    if backend is CPU:  # asking the system leaves the pool of freed blocks as it is
        with contextlib.suppress(OSError), mmap.mmap(-1, size, access=mmap.ACCESS_COPY):
            return True
    if backend.has_free(size):  # likewise CuPy's, where a block that is tried would stay
        return True
    try:
        backend.arrays.empty(size, np.uint8)  # never touched, so it costs nothing
    except MemoryError:
        return False
    return True
