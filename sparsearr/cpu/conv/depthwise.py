"""Depthwise convolution, where each channel is a convolution of its own.

There is one multiply-add for each value read, so this kernel is arranged for memory and not for arithmetic.
"""

from typing import Any

import numpy as np

from ..arrays import empty
from ..maps.pairs import TILE, Pairs
from ..runtime.jit import In, Out, inline, kernel
from ..runtime.threads import parallel
from ..simd.finishing import finish
from ..simd.streaming import flush, write
from ..simd.vectors import CACHE_LINE, fma, lanes, load, prefetch, splat, store
from .epilogue import Finish

# Input rows are fetched this many pairs before they are used.
_AHEAD = 64


def convolve_depthwise(
    pairs: Pairs, x: np.ndarray, weight: np.ndarray, ending: Finish, y: np.ndarray
) -> None:
    """Fill `y`, for a `(K, C)` weight."""
    most = int(np.diff(pairs.starts[:: len(pairs.taps)]).max(initial=0))

    def work(start: int, stop: int) -> None:
        ends, listed = empty(TILE + 1, np.int64), empty((most, 2), np.int32)
        _forward(start, stop, *pairs, x, weight, *ending, ends, listed, y)

    parallel(work, pairs.tiles, ns=len(pairs.sources) * (2 + y.shape[1] / 16))


@inline
def _by_row(starts: In, taps: In, sources: In, slots: In, ends: Out, listed: Out) -> None:
    """Sort a tile's pairs by output row, which gets `listed[ends[slot - 1] : ends[slot]]` as (input, tap)."""
    u = np.uint64
    for slot in range(len(ends)):
        ends[slot] = 0
    for p in range(starts[0], starts[len(taps)]):
        ends[u(slots[u(p)] + 1)] += 1
    for slot in range(TILE):
        ends[slot + 1] += ends[slot]
    for j in range(len(taps)):
        tap = taps[j]
        for p in range(starts[j], starts[j + 1]):
            slot = slots[u(p)]
            place = u(ends[slot])
            listed[place, 0], listed[place, 1], ends[slot] = sources[u(p)], tap, place + 1


@inline
def _add(total: Any, x: In, row: int, weight: In, tap: int, c: int) -> Any:
    return fma(load(x, row, c, c + lanes(x)), load(weight, tap, c, c + lanes(x)), total)


@kernel
def _forward(
    start: int,
    stop: int,
    starts: In,
    taps: In,
    sources: In,
    slots: In,
    order: In,
    x: In,
    weight: In,
    terms: In,
    residual: In,
    activation: int,
    slope: float,
    ends: Out,
    listed: Out,
    y: Out,
) -> None:
    """Fill these tiles' rows of `y`. A row's sum runs in the map's tap order.

    Each output row is summed in registers, four vectors at a time.
    """
    u, n, channels, ending = np.uint64, lanes(x), x.shape[1], (terms, residual, activation, slope)
    for tile in range(start, stop):
        _by_row(starts[tile * len(taps) :], taps, sources, slots, ends, listed)
        rows, first, final = order[tile * TILE : (tile + 1) * TILE], 0, ends[TILE - 1] - 1
        for slot in range(len(rows)):
            row, soon, last, c = rows[slot], rows[u(min(slot + 8, len(rows) - 1))], ends[slot], 0
            while c + 4 * n <= channels:
                s0 = s1 = s2 = s3 = splat(x, 0)
                for p in range(first, last):
                    later = listed[u(min(p + _AHEAD, final)), 0] * channels + c
                    for line in range(0, 4 * n, CACHE_LINE // x.itemsize):
                        prefetch(x, later + line)
                    i, tap = listed[u(p), 0], listed[u(p), 1]
                    s0, s1 = _add(s0, x, i, weight, tap, c), _add(s1, x, i, weight, tap, c + n)
                    s2, s3 = _add(s2, x, i, weight, tap, c + 2 * n), _add(s3, x, i, weight, tap, c + 3 * n)
                for total in s0, s1, s2, s3:
                    write(y, row, c, finish(total, ending, row, c, c + n), soon)
                    c += n
            while c < channels:
                total = splat(x, 0)
                for p in range(first, last):
                    i, tap = listed[u(p), 0], listed[u(p), 1]
                    total = fma(load(x, i, c, channels), load(weight, tap, c, channels), total)
                store(y, row, c, channels, finish(total, ending, row, c, channels))
                c += n
            first = last
    flush()
