"""Boxes in the form that suppression reads, and the IoU of rotated ones.

A shape is a row that starts with the box's hull: its axis-aligned bounding box, `x1, y1, x2, y2`.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from .._interface.types import ceil_div
from .arrays import empty, full
from .runtime.jit import In, Out, inline, kernel
from .runtime.threads import parallel
from .simd.boxes import FANOUT, intersecting
from .simd.scalars import clamp, greater, lesser
from .simd.vectors import prefetch_row

GROUP, X, Y, HALF_X, HALF_Y, COS, SIN, Z, HALF_Z = range(4, 13)
UPRIGHT, ROTATED = GROUP + 1, HALF_Z + 1
"""The lengths of the two kinds of shape."""
# A rotated box's hull is this much too large, which covers the rounding of its sine and cosine.
_MARGIN = 1.0001
# The order of scores is no order in memory, so rows are fetched this many early.
_AHEAD = 24
_IN_ORDER = np.empty(0, np.int64)
_ALL = np.empty(0, np.int32)


def upright(
    data: np.ndarray,
    order: np.ndarray,
    counts: np.ndarray | None,
    slots: int,
    columns: tuple[int, int, int],
    grouped: bool,
    pixels: bool,
) -> np.ndarray:
    shapes = empty((len(data), slots, UPRIGHT), data.dtype)
    arguments = data, order, _ALL if counts is None else counts, *columns, grouped, pixels, shapes
    parallel(_upright, len(data), *arguments, ns=shapes.size)
    return shapes


def rotated(boxes: np.ndarray, order: np.ndarray | None, heights: bool) -> np.ndarray:
    shapes = empty((len(boxes if order is None else order), ROTATED), boxes.dtype)
    arguments = boxes, _IN_ORDER if order is None else order, heights, shapes
    parallel(_rotated, len(shapes), *arguments, ns=30 * len(shapes))
    return shapes


def iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    result = empty((len(a), len(b)), a.dtype)
    hulls = full((ceil_div(len(b), FANOUT) * FANOUT, UPRIGHT), np.nan, b.dtype)  # NaN intersects nothing
    hulls[: len(b)] = b[:, :UPRIGHT]
    nodes = np.ascontiguousarray(hulls.reshape(len(hulls) // FANOUT, FANOUT, UPRIGHT).swapaxes(1, 2))
    parallel(_iou, len(a), a, b, nodes, result, ns=result.size)
    return result


@inline
def _set_hull(shape: Out, valid: bool, x1: float, y1: float, x2: float, y2: float) -> None:
    if valid:
        shape[0], shape[1], shape[2], shape[3] = x1, y1, x2, y2
    else:
        shape[0], shape[1], shape[2], shape[3] = np.inf, np.inf, -np.inf, -np.inf


@inline
def _prefetch_box(rows: In, order: In, i: int) -> None:
    """A row may begin in mid-line, so its end is fetched too."""
    if i + _AHEAD < len(order):
        prefetch_row(rows, order[i + _AHEAD], 0, rows.shape[1])
        prefetch_row(rows, order[i + _AHEAD], rows.shape[1] - 1, rows.shape[1])


@kernel
def _upright(
    start: int,
    stop: int,
    data: In,
    order: In,
    counts: In,
    corner: int,
    score: int,
    label: int,
    grouped: bool,
    pixels: bool,
    shapes: Out,
) -> None:
    """Fill these images' `shapes`. With empty `counts`, every slot has a row."""
    one = data.dtype.type(1)
    for image in range(start, stop):
        for slot in range(shapes.shape[1]):
            _prefetch_box(data[image], order[image], slot)
            shape, row = shapes[image, slot], data[image, order[image, slot]]
            present = len(counts) == 0 or slot < counts[image]
            present = present and (score < 0 or row[score] > 0) and not (label >= 0 and row[label] < 0)
            x1, y1, x2, y2 = row[corner], row[corner + 1], row[corner + 2], row[corner + 3]
            if pixels:
                x2, y2 = x2 + one, y2 + one
            else:
                x1, y1, x2, y2 = lesser(x1, x2), lesser(y1, y2), greater(x2, x1), greater(y2, y1)
            _set_hull(shape, present and 0 < x2 - x1 < np.inf and 0 < y2 - y1 < np.inf, x1, y1, x2, y2)
            shape[GROUP] = -1 if not present else row[label] if grouped else 0


@kernel
def _rotated(start: int, stop: int, boxes: In, order: In, heights: bool, shapes: Out) -> None:
    """Fill `shapes[start:stop]`. With an empty `order`, boxes are taken as they lie."""
    size, last = boxes.shape[1] // 2, boxes.shape[1] - 1
    for i in range(start, stop):
        _prefetch_box(boxes, order, i)
        shape, box = shapes[i], boxes[order[i] if len(order) else i]
        x, y, half_x, half_y = box[0], box[1], box[size] / 2, box[size + 1] / 2
        cos, sin = np.cos(box[last]), np.sin(box[last])
        z, half_z = (np.float64(box[2]), box[5] / 2) if heights else (0.0, 0.5)
        valid = 0 < half_x < np.inf and 0 < half_y < np.inf and 0 < half_z < np.inf
        valid = valid and np.isfinite(x) and np.isfinite(y) and np.isfinite(z) and np.isfinite(cos)
        extent_x = _MARGIN * (half_x * abs(cos) + half_y * abs(sin))
        extent_y = _MARGIN * (half_x * abs(sin) + half_y * abs(cos))
        _set_hull(shape, valid, x - extent_x, y - extent_y, x + extent_x, y + extent_y)
        shape[GROUP], shape[X], shape[Y], shape[Z] = 0, x, y, z
        shape[HALF_X], shape[HALF_Y], shape[HALF_Z] = half_x if valid else 0, half_y, half_z
        shape[COS], shape[SIN] = cos, sin


@inline
def _edge_area(x: Any, y: Any, to_x: Any, to_y: Any, half_x: Any, half_y: Any) -> Any:
    """The integral of x dy along an edge, once its points are clamped into a rectangle about the origin."""
    y0, y1 = clamp(y, -half_y, half_y), clamp(to_y, -half_y, half_y)
    run, rise = to_x - x, to_y - y
    x0, x1 = x + run * ((y0 - y) / rise), x + run * ((y1 - y) / rise)
    low, high = lesser(x0, x1), greater(x0, x1)
    first, last = clamp(low, -half_x, half_x), clamp(high, -half_x, half_x)
    before, after = lesser(high, first) - lesser(low, first), greater(high, last) - greater(low, last)
    length = before + (last - first) + after
    moment = (before * first + after * last) + (last - first) * (first + last) * type(x)(0.5)
    mean = moment / length if last > first else first
    return (y1 - y0) * mean if y1 != y0 else type(x)(0)


@inline
def rotated_iou(a: In, b: In) -> Any:
    """The IoU of two rotated shapes.

    In the smaller box's frame, clamping the other's outline into it leaves the outline of their intersection,
    plus stretches along the border that enclose nothing. Green's theorem gives its area, edge by edge. That
    is continuous in the corners, so shared edges and corners need no cases of their own.
    """
    if a[HALF_X] * a[HALF_Y] > b[HALF_X] * b[HALF_Y]:
        a, b = b, a
    real = a.dtype.type
    zero, one, four = real(0), real(1), real(4)
    w, h, other_w, other_h = a[HALF_X], a[HALF_Y], b[HALF_X], b[HALF_Y]
    dx, dy = b[X] - a[X], b[Y] - a[Y]
    x, y = dx * a[COS] + dy * a[SIN], dy * a[COS] - dx * a[SIN]
    cos, sin = a[COS] * b[COS] + a[SIN] * b[SIN], a[COS] * b[SIN] - a[SIN] * b[COS]
    if sin == 0:  # so that a box and itself give exactly 1
        cos = one
    ux, uy, vx, vy = other_w * cos, other_w * sin, -other_h * sin, other_h * cos
    height = lesser(a[HALF_Z] + b[HALF_Z] - abs(b[Z] - a[Z]), real(2) * lesser(a[HALF_Z], b[HALF_Z]))
    # Boxes that one of their four axes separates give exactly 0, which a threshold of 0 needs.
    overlap = (abs(x) < w + abs(ux) + abs(vx)) & (abs(y) < h + abs(uy) + abs(vy))
    overlap &= abs(x * cos + y * sin) < other_w + w * abs(cos) + h * abs(sin)
    overlap &= abs(y * cos - x * sin) < other_h + w * abs(sin) + h * abs(cos)
    if not (overlap & (height > 0) & (w > 0) & (other_w > 0)):
        return zero
    x0, y0, x1, y1 = x + (ux - vx), y + (uy - vy), x + (ux + vx), y + (uy + vy)
    x2, y2, x3, y3 = x - (ux - vx), y - (uy - vy), x - (ux + vx), y - (uy + vy)
    area = _edge_area(x0, y0, x1, y1, w, h) + _edge_area(x1, y1, x2, y2, w, h)
    area += _edge_area(x2, y2, x3, y3, w, h) + _edge_area(x3, y3, x0, y0, w, h)
    shared = area * height
    ours, theirs = four * w * h * (real(2) * a[HALF_Z]), four * other_w * other_h * (real(2) * b[HALF_Z])
    ratio = shared / (ours + theirs - shared)
    return lesser(ratio, one) if ratio > 0 else zero


@kernel
def _iou(start: int, stop: int, a: In, b: In, nodes: In, result: Out) -> None:
    """Fill these rows of `result`, computing only pairs whose hulls intersect. `nodes` has `b`'s hulls."""
    for i in range(start, stop):
        shape, row = a[i], result[i]
        x1, y1, x2, y2 = shape[0], shape[1], shape[2], shape[3]
        for j in range(len(row)):
            row[j] = 0
        for node in range(len(nodes)):
            near = intersecting(nodes[node], x1, y1, x2, y2)
            while near:
                j = node * FANOUT + trailing_zeros(near)
                row[j] = rotated_iou(shape, b[j])
                near &= near - 1
