"""Suppression and rotated IoU on one thread, in float32, with the sort by score included.

`upright` suppresses 20,000 boxes of one class at an IoU of 0.5, both scattered (most survive) and in crowds
of 100 round an object (most are dropped). The peer is the usual NumPy loop, which tests each survivor against
all the remaining boxes at once. `memory` is each one's peak of traced allocations, at two sizes.

`rotated` has car-sized boxes in crowds of 20. Its peer is a vectorised NumPy clipping of polygons, which
is given only the pairs whose circumscribed circles meet. Survivors must be equal, and IoUs close.
"""

import functools
import tracemalloc
from collections.abc import Callable, Iterator

import numpy as np

import sparsearr as sa
from sparsearr.cpu.runtime import pool

from ..harness import Options, Row, check, compare

BOXES = 20_000
ROTATED_BOXES = 4_000


def _table(count: int, crowd: int) -> np.ndarray:
    """Boxes of 20 to 100 pixels a side. The image grows with their count, and is 2,000 wide for 20,000."""
    rng, side = np.random.default_rng(0), 2000 * (count / BOXES) ** 0.5
    objects = np.repeat(rng.uniform([0, 0, 10, 10], [side, side, 50, 50], (count // crowd, 4)), crowd, axis=0)
    centre, half = objects[:, :2], objects[:, 2:]
    corners = np.hstack([centre - half, centre + half]) + rng.normal(0, 0.15, (count, 4)) * np.tile(half, 2)
    return np.column_stack([np.zeros(count), rng.uniform(0.01, 1, count), corners]).astype(np.float32)[None]


def _ours(data: np.ndarray) -> np.ndarray:
    rows = sa.detection.non_max_suppression(data, [data.shape[1]])
    return rows[rows >= 0]


def _numpy_loop(data: np.ndarray) -> list[int]:
    order, kept = np.argsort(-data[0, :, 1], kind="stable"), []
    x1, y1, x2, y2 = np.ascontiguousarray(data[0, order, 2:].T)
    left = order, x1, y1, x2, y2, (x2 - x1) * (y2 - y1)
    while len(left[0]):
        order, x1, y1, x2, y2, area = left
        kept.append(order[0])
        shared = np.maximum(np.minimum(x2, x2[0]) - np.maximum(x1, x1[0]), 0)
        shared *= np.maximum(np.minimum(y2, y2[0]) - np.maximum(y1, y1[0]), 0)
        stay = shared[1:] / (area[0] + area[1:] - shared[1:]) < 0.5
        chosen = slice(1, None) if stay.all() else np.flatnonzero(stay) + 1
        left = [column[chosen] for column in left]
    return kept


def upright(options: Options) -> Iterator[Row]:
    for name, crowd in ("scattered", 1), ("crowded", 100):
        ours, peer = (functools.partial(f, _table(BOXES, crowd)) for f in (_ours, _numpy_loop))
        check("NMS", ours(), peer(), 0)
        title = f"NMS of {BOXES:,} {name} boxes, {len(ours()):,} kept"
        yield from compare(title, options, ours, {"NumPy loop": peer})


def _peak(function: Callable[[np.ndarray], object], data: np.ndarray) -> float:
    """The most MiB that a call holds at once."""
    pool.empty_cache()  # a recycled block would not be traced
    tracemalloc.start()
    function(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def memory(options: Options) -> Iterator[Row]:
    for count in BOXES, 5 * BOXES:
        data = _table(count, 100)
        check("NMS", _ours(data), _numpy_loop(data), 0)
        ours, theirs = _peak(_ours, data), _peak(_numpy_loop, data)
        yield Row(f"NMS of {count:,} crowded boxes, memory", 1, ours, "NumPy loop", theirs, unit="MiB")


def _cars(count: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    objects = rng.uniform([-70, -70, 3.5, 1.6, -np.pi], [70, 70, 5, 2.1, np.pi], (count // 20, 5))
    boxes = np.repeat(objects, 20, axis=0) + rng.normal(0, [0.4, 0.4, 0.2, 0.1, 0.1], (count, 5))
    return rng.permutation(boxes).astype(np.float32)


def _numpy_iou(boxes_a: np.ndarray, boxes_b: np.ndarray) -> np.ndarray:
    """Each edge of one box is cut to the part inside the other, and the parts add up by the shoelace rule."""
    (x, y, radius), (other_x, other_y, other_radius) = (
        (v[:, 0], v[:, 1], np.hypot(v[:, 2], v[:, 3]) / 2) for v in (boxes_a, boxes_b)
    )
    near = (x[:, None] - other_x) ** 2 + (y[:, None] - other_y) ** 2 < (radius[:, None] + other_radius) ** 2
    rows, columns = np.nonzero(near)
    a, b = boxes_a[rows].T, boxes_b[columns].T
    u, v = np.array([[1, -1, -1, 1], [1, 1, -1, -1]], np.float32)[..., None] / 2
    outlines = [
        (s[0] - a[0]) + 1j * (s[1] - a[1]) + (u * s[2] + 1j * v * s[3]) * np.exp(1j * s[4]) for s in (a, b)
    ]
    edges = [outline[[1, 2, 3, 0]] - outline for outline in outlines]
    shared = 0
    for own, other in (0, 1), (1, 0):
        sides = edges[other].conj()[:, None]
        depth, slope = (sides * (outlines[own] - outlines[other][:, None])).imag, (sides * edges[own]).imag
        with np.errstate(all="ignore"):
            crossing = -depth / slope
        enter, leave = np.where(slope >= 0, crossing, 0).max(0), np.where(slope < 0, crossing, 1).min(0)
        inside = np.maximum(np.minimum(leave, 1) - np.maximum(enter, 0), 0)
        shared = shared + (inside * (outlines[own].conj() * edges[own]).imag).sum(0) / 2
    result = np.zeros(near.shape, np.float32)
    result[rows, columns] = shared / (a[2] * a[3] + b[2] * b[3] - shared)
    return result


def _numpy_rotated_loop(boxes: np.ndarray, scores: np.ndarray, threshold: float) -> list[int]:
    order, kept = np.argsort(-scores, kind="stable"), []
    while len(order):
        kept.append(order[0])
        order = order[1:][_numpy_iou(boxes[order[:1]], boxes[order[1:]])[0] <= threshold]
    return kept


def rotated(options: Options) -> Iterator[Row]:
    boxes, scores = _cars(ROTATED_BOXES), np.random.default_rng(1).random(ROTATED_BOXES, np.float32)
    halves, ranked = np.split(boxes, 2), (boxes, scores, 0.1)
    for name, functions, arguments, tolerance in [
        ("rotated IoU, 2,000 by 2,000", (sa.detection.boxes_iou_bev, _numpy_iou), halves, 1e-4),
        (f"rotated NMS of {len(boxes):,} boxes", (sa.detection.nms_rotated, _numpy_rotated_loop), ranked, 0),
    ]:
        ours, peer = (functools.partial(function, *arguments) for function in functions)
        check(name, ours(), peer(), tolerance)
        yield from compare(name, options, ours, {"NumPy": peer})


PARTS = [upright, memory, rotated]
