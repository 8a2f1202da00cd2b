"""The memory pool: large blocks are kept after their arrays are freed, and lent again.

The C library gives such a block back to the system, and the first touch of each new page then costs more
than a copy of it. Every step here is one atomic operation on a dictionary, so there is no lock for another
thread, an interrupt or a fork to trip over.

Freeing an array runs no Python code, as an interrupt that arrived there would be lost. So the limit is
kept when lending: it covers the blocks in use too, and beyond it the pool forgets those lent longest ago.
"""

import ctypes
import functools
import os
import sys
import weakref

import numpy as np

from ..._interface.types import ceil_div
from .sizes import host_memory

_MIN_BLOCK = 256 << 10
# By default the pool may have this part of the machine's memory, since a training step can use gigabytes.
_SHARE, _LEAST_LIMIT = 8, 512 << 20
# Idle blocks beyond this are given up as new memory is taken. With half of it, a deep network took fresh
# pages on every pass.
_SPARE = 96 << 20


class _Loan(weakref.ref[np.ndarray]):
    """A block, and a weak reference to the array that it was lent as."""

    __slots__ = ("block",)
    block: np.ndarray


# Both go by the block's id, the oldest first.
_loans: dict[int, _Loan] = {}
_idle: dict[int, _Loan] = {}  # those whose array has been freed


def borrow(size: int) -> np.ndarray:
    """At least `size` bytes with any contents, which go back when the last view of them is freed."""
    if size < _MIN_BLOCK or size > _limit():
        return np.empty(size, np.uint8)
    step = 1 << size.bit_length() - 4  # so that a slightly larger request fits next time
    capacity = min(ceil_div(size, step) * step, _limit())
    block = _best_fit(size, capacity)
    if block is None:
        _evict(_idle, max(_SPARE, _bytes(_idle) - size))
        _evict(_loans, _limit() - capacity)
        block = np.empty(capacity, np.uint8)
    array = np.frombuffer(block.data, np.uint8)  # through a memoryview, so that views refer to this array
    loan = _Loan(array, functools.partial(_idle.__setitem__, id(block)))
    loan.block = block
    _loans[id(block)] = loan
    return array


def empty_cache() -> None:
    """Give the memory that is kept for reuse on the CPU back to the system.

    Large freed arrays are kept in a pool, because fresh pages are slow. It holds about as much as was in use
    at once, up to an eighth of the machine's memory or 512 MiB, whichever is more. The environment variable
    `SPARSEARR_MEMORY_POOL_MB` sets another limit, and 0 turns it off. Arrays in use, kernel maps and compiled
    kernels stay as they are. GPU memory is in CuPy's pool, which has `free_all_blocks`.

    See Also
    --------
    Grid.clear_cache : Free the kernel maps that a grid remembers.

    Examples
    --------
    >>> y = sa.relu(np.ones((100_000, 4), np.float32))
    >>> del y
    >>> sa.empty_cache()
    """
    _loans.clear()
    _idle.clear()
    # glibc keeps freed blocks of up to 32 MiB in its own heap.
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(ctypes.c_size_t(0))


@functools.cache
def _limit() -> int:
    text = os.environ.get("SPARSEARR_MEMORY_POOL_MB", "").strip()
    if text and not text.isdecimal():
        raise ValueError(f"SPARSEARR_MEMORY_POOL_MB must be a whole number of MiB, or 0, not {text!r}")
    return int(text) << 20 if text else max(_LEAST_LIMIT, (host_memory() or 0) // _SHARE)


def _best_fit(size: int, capacity: int) -> np.ndarray | None:
    """The smallest idle block that is not far too large, and the latest of its size. `capacity` is ideal."""
    block, most = None, 3 * size
    for loan in reversed(_idle.copy().values()):
        if size <= len(loan.block) <= most:
            block, most = loan.block, len(loan.block) - 1
            if most < capacity:
                break
    if block is None or _idle.pop(id(block), None) is None:  # another thread may have taken it
        return None
    _loans.pop(id(block), None)
    return block


def _bytes(loans: dict[int, _Loan]) -> int:
    return sum([len(loan.block) for loan in loans.copy().values()])


def _evict(loans: dict[int, _Loan], limit: int) -> None:
    """Forget the oldest of these until the rest fit. A block in use is then freed with its array."""
    excess = _bytes(loans) - limit
    for key, loan in loans.copy().items():
        if excess <= 0:
            return
        _loans.pop(key, None)
        _idle.pop(key, None)
        excess -= len(loan.block)
