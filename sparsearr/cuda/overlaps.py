"""Boxes in the form that suppression reads, and the IoU of rotated ones."""

from .._interface.types import Array
from .arrays import empty
from .runtime.launch import Kernel

UPRIGHT, ROTATED = 5, 13

_upright = Kernel("overlaps.cu", "upright", T=("float", "double"))
_rotated = Kernel("overlaps.cu", "rotated", T=("float", "double"))
_pairwise_iou = Kernel("overlaps.cu", "pairwise_iou", T=("float", "double"))


def upright(
    data: Array,
    order: Array,
    counts: Array | None,
    slots: int,
    columns: tuple[int, int, int],
    grouped: bool,
    pixels: bool,
) -> Array:
    shapes = empty((len(data), slots, UPRIGHT), data.dtype)
    arguments = data, order, counts, *columns, grouped, pixels, shapes
    _upright.over(len(data) * slots, slots, *data.shape[1:], *arguments)
    return shapes


def rotated(boxes: Array, order: Array | None, heights: bool) -> Array:
    shapes = empty((len(boxes if order is None else order), ROTATED), boxes.dtype)
    _rotated.over(len(shapes), boxes.shape[1], boxes, order, heights, shapes)
    return shapes


def iou(a: Array, b: Array) -> Array:
    result = empty((len(a), len(b)), a.dtype)
    _pairwise_iou.over(result.size, len(b), a, b, result)
    return result
