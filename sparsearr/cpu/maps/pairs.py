"""How the CPU holds a kernel map.

Output rows are taken in sorted site order and cut into tiles, so that a tile's sums stay in cache and one
thread owns them. Each tile lists its pairs tap by tap.
"""

from typing import NamedTuple

import numpy as np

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
