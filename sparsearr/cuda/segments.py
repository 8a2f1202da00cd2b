"""Segmented reductions: each output row combines a list of input rows, in a fixed order."""

from typing import NamedTuple

import numpy as np

from ._cupy import Array
from ._launch import FLOATS, Kernel
from ._tree import over_tree
from .arrays import argsort, astype, empty, full

_add_up = Kernel(
    "segments.cu",
    "add_up",
    T=(*FLOATS, "u64"),
    Sum=("double", "u64"),
    where=lambda **types: (types["T"] == "u64") == (types["Sum"] == "u64"),
)
_compete = Kernel("segments.cu", "compete", T=(*FLOATS, "i64", "u64"))
_share = Kernel("segments.cu", "share", T=FLOATS)
_tally = Kernel("segments.cu", "tally")
_cut = Kernel("segments.cu", "cut")
_leading = Kernel("segments.cu", "leading")


class Segments(NamedTuple):
    """Segment `s` is the input rows `members[starts[s] : starts[s + 1]]`. Any later members are not read."""

    starts: Array  # int64
    members: Array  # int32


def count(index: Array, size: int) -> Array:
    counts = full(size, 0, np.uint64)
    _tally.over(len(index), index, counts)
    return counts.view(np.int64)


def group(index: Array, size: int) -> Segments:
    keys, segments = index.view(np.uint32), Segments(empty(size + 1, np.int64), empty(len(index), np.int32))
    _cut.over(max(len(index), size + 1), len(index), size, keys, argsort(keys), *segments)
    return segments


def leading(segments: Segments, width: int) -> Array:
    result = empty((len(segments.starts) - 1, width), np.int32)
    _leading.over(result.size, width, *segments, result)
    return result


def earliest(index: Array, size: int) -> Array:
    return leading(group(index, size), 1).reshape(size)


def total(segments: Segments, values: Array, mean: bool = False) -> Array:
    return _sums(segments, values, None, mean)


def extreme(segments: Segments, values: Array, largest: bool) -> Array:
    source = _comparable(values)
    result = empty((len(segments.starts) - 1, values.shape[1]), source.dtype)
    over_tree(_compete, segments, source, np.int32, largest, None, result)
    return astype(result, values.dtype)


def winners(segments: Segments, values: Array, largest: bool) -> Array:
    won = empty((len(segments.starts) - 1, values.shape[1]), np.int32)
    over_tree(_compete, segments, _comparable(values), np.int32, largest, won, None)
    return won


def route(users: Segments, won: Array, grad: Array) -> Array:
    return _sums(users, grad, won, False)


def share(segments: Segments, rows: Array) -> Array:
    result = empty(rows.shape, rows.dtype)
    _share.over(rows.size, rows.shape[1], segments.starts, rows, result)
    return result


def _comparable(values: Array) -> Array:
    return astype(values, np.int64) if values.dtype.kind in "iu" and values.dtype.itemsize < 8 else values


def _sums(segments: Segments, values: Array, won: Array | None, mean: bool) -> Array:
    """Signed integers are added as unsigned ones, which gives the same bits."""
    integers = values.dtype.kind in "iu"
    source = values.view(np.uint64) if integers else values
    result = empty((len(segments.starts) - 1, values.shape[1]), source.dtype)
    over_tree(_add_up, segments, source, np.uint64 if integers else np.float64, won, mean, result)
    return result.view(values.dtype)
