"""How a convolution's output channels are cut into panels, which fit the caches and the registers."""

import functools
import itertools
from dataclasses import dataclass

import numpy as np

from ..._interface.types import ceil_div
from ..runtime.target import target
from ..simd.microkernel import run_vectors

# The columns of `Panels.table`.
GROUP, CHANNEL, WIDTH, COLUMN, VECTORS, ACROSS = range(6)


@dataclass(frozen=True, eq=False, slots=True)
class Panels:
    """Each panel is `WIDTH` output channels from `CHANNEL` on, all of one `GROUP`.

    It is summed by `ACROSS` tiles of `VECTORS` each, or, where `ACROSS` is 0, by one run of `VECTORS`. So
    padded, and laid side by side in `columns`, it starts at `COLUMN`. The widest takes `widest` columns.
    """

    table: np.ndarray
    groups: int
    columns: int
    widest: int


@functools.lru_cache(256)
def for_tiles(channels: int, groups: int, itemsize: int, most_bytes: int) -> Panels:
    """Panels of at most so many bytes a row, or of one tile. The tiles themselves are always the same."""
    vectors = ceil_div(channels // groups * itemsize, target().vector_bytes)
    shapes = []
    for size, tiles in itertools.groupby(_even_parts(vectors, len(target().rows))):
        most = max(1, most_bytes // (size * target().vector_bytes))
        shapes += [(size, across) for across in _even_parts(len(list(tiles)), most)]
    return _laid_out(shapes, channels, groups, itemsize)


@functools.lru_cache(256)
def for_runs(channels: int, groups: int, itemsize: int, most_bytes: int) -> Panels:
    """Panels of at most so many bytes a row, unless a run would then be too narrow to be fast."""
    sizes, vector = run_vectors(), target().vector_bytes
    most = min(max(most_bytes, 256) // vector, sizes[-1])
    parts = _even_parts(ceil_div(channels // groups * itemsize, vector * sizes.step), most // sizes.step)
    return _laid_out([(max(part * sizes.step, sizes[0]), 0) for part in parts], channels, groups, itemsize)


def _even_parts(total: int, most: int) -> list[int]:
    """As few parts as possible, of nearly equal size, the larger first."""
    count = ceil_div(total, most)
    return [ceil_div(total - i, count) for i in range(count)]


def _laid_out(shapes: list[tuple[int, int]], channels: int, groups: int, itemsize: int) -> Panels:
    """Cut each group into panels of these `(VECTORS, ACROSS)`."""
    lanes, per_group = target().vector_bytes // itemsize, channels // groups
    widths = [vectors * max(across, 1) * lanes for vectors, across in shapes]
    *lefts, padded = itertools.accumulate(widths, initial=0)
    table = [
        (group, group * per_group + left, min(width, per_group - left), group * padded + left, *shape)
        for group in range(groups)
        for left, width, shape in zip(lefts, widths, shapes, strict=True)
    ]
    return Panels(np.array(table, np.int64), groups, groups * padded, max(widths))
