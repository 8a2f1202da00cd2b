"""How a convolution's output channels are cut into panels that fit the register tile."""

import functools
from typing import NamedTuple

import numpy as np

from ..._interface.types import ceil_div
from ..runtime.target import target

# The columns of `Panels.table`.
GROUP, CHANNEL, WIDTH, VECTORS, COLUMN, ROWS = range(6)


class Panels(NamedTuple):
    """Each panel is `WIDTH` output channels from `CHANNEL` on, all of one `GROUP`.

    In packed arrays, `columns` wide, it is padded to `VECTORS` whole vectors and starts at `COLUMN`. Its
    register tile has `ROWS` rows. The widest takes `widest` columns.
    """

    table: np.ndarray
    columns: int
    widest: int


@functools.lru_cache(256)
def cut(channels: int, groups: int, itemsize: int) -> Panels:
    """Cut each group into as few panels as possible, of nearly equal width."""
    lanes, per_group = target().vector_bytes // itemsize, channels // groups
    vectors = ceil_div(per_group, lanes)
    count = ceil_div(vectors, len(target().rows))
    table = []
    for group in range(groups):
        for i in range(count):
            first, last = vectors * i // count, vectors * (i + 1) // count
            width = min(last * lanes, per_group) - first * lanes
            column = (group * vectors + first) * lanes
            table.append(
                (
                    group,
                    group * per_group + first * lanes,
                    width,
                    last - first,
                    column,
                    target().rows[last - first - 1],
                )
            )
    return Panels(np.array(table, np.int64), groups * vectors * lanes, ceil_div(vectors, count) * lanes)
