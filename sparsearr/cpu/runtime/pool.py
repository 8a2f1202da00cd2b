"""Large blocks of memory are kept for a while after their arrays are freed.

The C library gives such a block back to the system, and the first touch of each new page then costs more
than a copy of it. Every step here is one atomic operation on a dictionary, so there is no lock for a
finaliser, another thread or a fork to trip over.
"""

import weakref

import numpy as np

from ..._interface.types import ceil_div

_SMALLEST = 256 << 10
_MAX_IDLE = 512 << 20
# Idle blocks beyond this are given up as new memory is taken. With half of it, a deep network took fresh
# pages on every pass.
_SPARE = 96 << 20

_idle: dict[int, np.ndarray] = {}  # the oldest first


def borrow(size: int) -> np.ndarray:
    """At least `size` bytes with any contents, which go back when the last view of them is freed."""
    if not _SMALLEST <= size <= _MAX_IDLE:
        return np.empty(size, np.uint8)
    block = _best_fit(size)
    if block is None:
        _trim(max(_SPARE, _idle_bytes() - size))
        step = 1 << size.bit_length() - 4  # so that a slightly larger request fits next time
        block = np.empty(ceil_div(size, step) * step, np.uint8)
    loan = np.frombuffer(block.data, np.uint8)  # through a memoryview, so that views refer to the loan
    weakref.finalize(loan, _give_back, block).atexit = False
    return loan


def _best_fit(size: int) -> np.ndarray | None:
    fitting = [block for block in reversed(_idle.copy().values()) if size <= block.size <= 3 * size]
    return _idle.pop(id(min(fitting, key=len)), None) if fitting else None


def _give_back(block: np.ndarray) -> None:
    _idle[id(block)] = block
    _trim(_MAX_IDLE)


def _idle_bytes() -> int:
    return sum(map(len, _idle.copy().values()))


def _trim(limit: int) -> None:
    excess = _idle_bytes() - limit
    for key, block in _idle.copy().items():
        if excess <= 0:
            return
        _idle.pop(key, None)
        excess -= block.size
