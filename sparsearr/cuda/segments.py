"""Segmented reductions: each output row combines a list of input rows, in a fixed order."""

import numpy as np

from .._interface.types import Array, Segments
from .arrays import argsort, astype, empty, full
from .runtime.launch import FLOATS, Kernel
from .runtime.tree import over_tree

_segment_sum = Kernel(
    "segments.cu",
    "segment_sum",
    T=(*FLOATS, "u64"),
    Sum=("double", "u64"),
    where=lambda **types: (types["T"] == "u64") == (types["Sum"] == "u64"),
)
_segment_extremum = Kernel("segments.cu", "segment_extremum", T=(*FLOATS, "i64", "u64"))
_divide_by_length = Kernel("segments.cu", "divide_by_length", T=FLOATS)
_bincount = Kernel("segments.cu", "bincount")
_find_segments = Kernel("segments.cu", "find_segments")
_padded_members = Kernel("segments.cu", "padded_members")


def bincount(index: Array, size: int) -> Array:
    counts = full(size, 0, np.uint64)
    _bincount.over(len(index), index, counts)
    return counts.view(np.int64)


def group_by(index: Array, size: int) -> Segments:
    keys, segments = index.view(np.uint32), Segments(empty(size + 1, np.int64), empty(len(index), np.int32))
    _find_segments.over(max(len(index), size + 1), len(index), size, keys, argsort(keys), *segments)
    return segments


def padded_members(segments: Segments, width: int) -> Array:
    result = empty((len(segments.starts) - 1, width), np.int32)
    _padded_members.over(result.size, width, *segments, result)
    return result


def first_index(index: Array, size: int) -> Array:
    return padded_members(group_by(index, size), 1).reshape(size)


def segment_sum(segments: Segments, values: Array, mean: bool = False) -> Array:
    return _sums(segments, values, None, mean)


def segment_extremum(segments: Segments, values: Array, largest: bool) -> Array:
    source = _comparable(values)
    result = empty((len(segments.starts) - 1, values.shape[1]), source.dtype)
    over_tree(_segment_extremum, segments, source, np.int32, largest, None, result)
    return astype(result, values.dtype)


def segment_argmax(segments: Segments, values: Array, largest: bool) -> Array:
    argmax = empty((len(segments.starts) - 1, values.shape[1]), np.int32)
    over_tree(_segment_extremum, segments, _comparable(values), np.int32, largest, argmax, None)
    return argmax


def extremum_backward(users: Segments, won: Array, grad: Array) -> Array:
    return _sums(users, grad, won, False)


def divide_by_length(segments: Segments, rows: Array) -> Array:
    result = empty(rows.shape, rows.dtype)
    _divide_by_length.over(rows.size, rows.shape[1], segments.starts, rows, result)
    return result


def _comparable(values: Array) -> Array:
    return astype(values, np.int64) if values.dtype.kind in "iu" and values.dtype.itemsize < 8 else values


def _sums(segments: Segments, values: Array, argmax: Array | None, mean: bool) -> Array:
    """Signed integers are added as unsigned ones, which gives the same bits."""
    integers = values.dtype.kind in "iu"
    source = values.view(np.uint64) if integers else values
    result = empty((len(segments.starts) - 1, values.shape[1]), source.dtype)
    over_tree(_segment_sum, segments, source, np.uint64 if integers else np.float64, argmax, mean, result)
    return result.view(values.dtype)
