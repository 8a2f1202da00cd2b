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
from .panels import ACROSS, VECTORS, Panels, for_runs, for_tiles


class Blocks(NamedTuple):
    """A block is `step` of a group's `depth` input channels for one panel, packed into an array of `shape`.

    The weights of `together` tiles stay in the first-level cache, so they take each input row in one pass.
    Before packing, a block touches at most so many cache `lines`.
    """

    panels: Panels
    depth: int
    step: int
    together: int
    shape: tuple[int, int]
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
        step, shape = ceil_div(vectors, ceil_div(vectors, deepest)) * lanes, (MASK_BITS + 1, panels.widest)
    else:  # a block has the whole depth, and shares the second level with the next, the sums and the inputs
        panels = for_tiles(channels, groups, itemsize, min(most_bytes, caches.second // 16 // depth))
        # A tile reads only some of its columns, which an odd number of lines spreads over the first level.
        width = (ceil_div(panels.widest, line) | 1) * line if panels.table[0, ACROSS] > 1 else panels.widest
        step, shape = depth, (ceil_div(depth, lanes) * lanes, width)
    together = max(1, caches.first // 2 // (step * int(panels.table[0, VECTORS]) * lanes * itemsize))
    lines = (step + 2 * line) * (panels.widest + 2 * line) // line
    return Blocks(panels, depth, step, together, shape, lines)


@functools.lru_cache(256)
def row_offsets(shape: tuple[int, int], apart: int) -> np.ndarray:
    """Where a block's rows lie in the weight, or its columns if it is packed transposed; and a few more."""
    return np.arange(max(shape) + CACHE_LINE) * apart
