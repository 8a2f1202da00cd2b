"""How the forward pass cuts a tap's weights into blocks that fit the caches."""

import functools
from typing import NamedTuple

import numpy as np

from ..._interface.types import ceil_div
from ..maps.pairs import TILE
from ..runtime.sizes import Caches
from ..runtime.target import target
from ..simd.microkernel import MASK_BITS
from ..simd.vectors import CACHE_LINE
from .panels import Panels, for_runs, for_tiles


class Blocks(NamedTuple):
    """A block is `step` of a group's `depth` input channels for one panel, packed into `size` values.

    Before packing, a block touches at most so many cache `lines`.
    """

    panels: Panels
    depth: int
    step: int
    size: int
    lines: int


@functools.lru_cache(256)
def cut(
    depth: int, channels: int, groups: int, itemsize: int, least_panels: int, by_runs: bool, caches: Caches
) -> Blocks:
    """A tile's sums for one panel stay in the second-level cache."""
    line, lanes = CACHE_LINE // itemsize, target().vector_bytes // itemsize
    most_bytes = min(caches.second * 3 // 4 // TILE, channels * itemsize // least_panels)
    if by_runs:  # each pair reads some of the block's rows, so it stays in the first level
        panels = for_runs(channels, groups, itemsize, most_bytes)
        deepest = max(1, min(MASK_BITS, caches.first * 3 // 4 // (panels.widest * itemsize)) // lanes)
        vectors = ceil_div(depth, lanes)
        step, rows = ceil_div(vectors, ceil_div(vectors, deepest)) * lanes, MASK_BITS + 1
    else:  # a block has the whole depth, and shares the second level with the next, the sums and the inputs
        panels = for_tiles(channels, groups, itemsize, min(most_bytes, caches.second // 16 // depth))
        step, rows = depth, ceil_div(depth, lanes) * lanes
    lines = (step + 2 * line) * (panels.widest + 2 * line) // line
    return Blocks(panels, depth, step, rows * panels.widest, lines)


@functools.lru_cache(256)
def row_offsets(count: int, apart: int) -> np.ndarray:
    """Where a block's rows lie in the weight, or its columns if it is packed transposed; and a few more."""
    return np.arange(count + CACHE_LINE) * apart
