"""How the CPU holds a kernel map.

Output rows are taken in sorted site order and cut into tiles, so that a tile's sums stay in cache and one
thread owns them. Each tile lists its pairs tap by tap.
"""

from typing import NamedTuple

import numpy as np

from ..runtime.jit import In, inline
from ..simd.vectors import CACHE_LINE, prefetch

TILE = 1024


class Pairs(NamedTuple):
    """List `j` of tile `t` is `starts[t * K + j] : starts[t * K + j + 1]`, and belongs to tap `taps[j]`.

    Pair `p` of it brings input row `sources[p]` to output row `order[t * TILE + slots[p]]`.
    """

    starts: np.ndarray  # int64
    taps: np.ndarray  # int64
    sources: np.ndarray  # int32
    slots: np.ndarray  # uint16
    order: np.ndarray  # int32

    @property
    def tiles(self) -> int:
        return (len(self.starts) - 1) // len(self.taps)


@inline
def prefetch_order(order: In, tile: int) -> None:
    """Start to load a tile's output rows' numbers."""
    for slot in range(0, TILE, CACHE_LINE // 4):
        prefetch(order, tile * TILE + slot)


@inline
def prefetch_pairs(sources: In, slots: In, first: int, count: int) -> None:
    """Start to load so many pairs. A kernel reads them in bursts too short for the processor to foresee."""
    for p in range(first, first + count, CACHE_LINE // 2):
        prefetch(sources, p)
        prefetch(sources, p + CACHE_LINE // 4)
        prefetch(slots, p)
