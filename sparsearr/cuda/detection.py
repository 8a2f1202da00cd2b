"""Decoding a detector's outputs into boxes, and choosing rows."""

import numpy as np

from .._interface.types import Array
from .arrays import cumsum, empty, full
from .runtime.launch import Kernel

_WIDE = "float", "double"
_flag_valid = Kernel("detection.cu", "flag_valid", T=_WIDE)
_list_valid = Kernel("detection.cu", "list_valid")
_leading_rows = Kernel("detection.cu", "leading_rows")
_take_rows = Kernel("detection.cu", "take_rows", T=_WIDE)
_repeat_rows = Kernel("detection.cu", "repeat_rows", T=_WIDE)
_decode_anchors = Kernel("detection.cu", "decode_anchors", T=_WIDE)
_decode_proposals = Kernel("detection.cu", "decode_proposals", T=_WIDE)


def valid_rows(data: Array, threshold: float, score: int, label: int) -> tuple[Array, Array]:
    batch, size, width = data.shape
    rows, counts = full((batch, size), -1, np.int32), full(batch, 0, np.int32)
    flags = empty(rows.size, np.int32)
    _flag_valid.over(rows.size, width, data, threshold, score, label, flags)
    _list_valid.over(rows.size, size, flags, cumsum(flags), rows, counts)
    return rows, counts


def leading_rows(counts: Array, size: int, most: int) -> Array:
    rows = empty((len(counts), size), np.int32)
    _leading_rows.over(rows.size, size, counts, most, rows)
    return rows


def take_rows(data: Array, rows: Array) -> Array:
    result = empty(data.shape, data.dtype)
    _take_rows.over(result.size, *data.shape[1:], data, rows, result)
    return result


def repeat_rows(candidates: Array, rows: Array, counts: Array, size: int) -> Array:
    result = empty((len(rows) * size, 5), candidates.dtype)
    _repeat_rows.over(len(result), size, rows.shape[1], candidates, rows, counts, result)
    return result


def decode_anchors(
    scores: Array, deltas: Array, anchors: Array, threshold: float, variances: tuple[float, ...], clip: bool
) -> Array:
    batch, classes, size = scores.shape
    result, bits = empty((batch, size, 6), scores.dtype), np.array(variances, np.float64).view(np.int64)
    _decode_anchors.over(batch * size, classes, size, scores, deltas, anchors, threshold, bits, clip, result)
    return result


def decode_proposals(
    scores: Array, deltas: Array, images: Array, sizes: Array, stride: int, least: float, corners: bool
) -> Array:
    batch, _, height, width = scores.shape
    result = empty((batch, height * width * len(sizes), 5), scores.dtype)
    arguments = scores, deltas, images, sizes, stride, least, corners, result
    _decode_proposals.over(result.size // 5, len(sizes), height, width, *arguments)
    return result
