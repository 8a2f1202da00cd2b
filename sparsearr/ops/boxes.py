"""Choosing among boxes: by score, by overlap, and by greedy suppression."""

from typing import Any

import numpy as np

from .._core import backends, checks, dtypes, memory
from .._core.backends import Backend
from .._interface.types import Array
from ._suppression import capped, require_boxes, suppress, surviving_rows, threshold_in


def get_valid_counts(
    data: Any, score_threshold: float = 0, id_index: int = 0, score_index: int = 1
) -> tuple[Array, Array, Array]:
    """Move the rows of `(B, N, K)` `data` whose score is above the threshold to the front, in order.

    A negative id also rules a row out, unless `id_index` is negative. Gives each image's count, the rows
    followed by rows of -1, and the source of each row followed by -1.

        valid_count, rows, sources = sa.detection.get_valid_counts(data, 0.05)
    """
    backend = backends.of(data=data)
    data, dtype = _table(data, backend)
    columns = _columns(data, score_index, id_index)
    rows, counts = backend.detection.valid_rows(
        data, threshold_in(score_threshold, "score_threshold", dtype), *columns
    )
    return counts, backend.arrays.astype(backend.detection.take_rows(data, rows), dtype), rows


def non_max_suppression(
    data: Any,
    valid_count: Any,
    max_output_size: int = -1,
    iou_threshold: float = 0.5,
    force_suppress: bool = False,
    top_k: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = 0,
    return_indices: bool = True,
    invalid_to_bottom: bool = False,
) -> Array:
    """Drop each box that a better one of its class overlaps with an IoU of at least `iou_threshold`.

    The first `valid_count[b]` rows of `(B, N, K)` `data` take slots by descending score. A slot is emptied
    if it is past `top_k`, its score is not positive, its id is negative, an earlier survivor covers it, or
    `max_output_size` survivors came before it. `force_suppress`, or a negative `id_index`, ignores classes.
    With a threshold of 0 or less the valid rows stay as they are, up to `max_output_size`.

    Gives each slot's int32 row number, or without `return_indices` the row itself. Empty slots hold -1, and
    stay where they are unless `invalid_to_bottom`.

        kept = sa.detection.non_max_suppression(rows, valid_count, iou_threshold=0.45)
        boxes = rows[0, kept[0][kept[0] >= 0], 2:]
    """
    backend = backends.of(data=data, valid_count=valid_count)
    data, dtype = _table(data, backend)
    (batch, size, width), (score, label) = data.shape, _columns(data, score_index, id_index)
    if (corner := checks.integer(coord_start, "coord_start", 0)) + 4 > width:
        raise ValueError(f"coord_start is {corner}, but four coordinates from there must fit {width} columns")
    counts, longest = checks.valid_count(valid_count, backend, (batch,), "one for each image", size)
    return_indices = checks.flag(return_indices, "return_indices")
    rows = surviving_rows(
        backend,
        data,
        counts,
        (corner, score, label),
        threshold=threshold_in(iou_threshold, "iou_threshold", dtype),
        slots=capped(top_k, "top_k", longest),
        most=capped(max_output_size, "max_output_size", longest),
        grouped=not checks.flag(force_suppress, "force_suppress") and label >= 0,
        compact=checks.flag(invalid_to_bottom, "invalid_to_bottom"),
    )
    return rows if return_indices else backend.arrays.astype(backend.detection.take_rows(data, rows), dtype)


def boxes_iou_bev(boxes_a: Any, boxes_b: Any) -> Array:
    """The `(N, M)` IoU of rotated boxes, seen from above.

    A box is `(x, y, dx, dy, heading)` or `(x, y, z, dx, dy, dz, heading)`: its centre, its full sizes, and
    the angle in radians from +x towards +y of the side `dx`.

        best = sa.detection.boxes_iou_bev(predicted, truth).argmax(axis=1)
    """
    return _iou(boxes_a, boxes_b, heights=False)


def boxes_iou3d(boxes_a: Any, boxes_b: Any) -> Array:
    """The `(N, M)` IoU by volume of boxes `(x, y, z, dx, dy, dz, heading)`, where `z` is at half height.

    A box with a size of 0 or less overlaps nothing.

        hits = sa.detection.boxes_iou3d(predicted, truth) > 0.7
    """
    return _iou(boxes_a, boxes_b, heights=True)


def nms_rotated(
    boxes: Any,
    scores: Any,
    iou_threshold: float,
    pre_max_size: int | None = None,
    post_max_size: int | None = None,
) -> Array:
    """The int64 rows, best first, of the rotated boxes that no better survivor overlaps.

    A box is dropped when `boxes_iou_bev` is above `iou_threshold`. Only the best `pre_max_size` take part,
    and at most `post_max_size` are given.

        kept = boxes[sa.detection.nms_rotated(boxes, scores, 0.1, post_max_size=500)]
    """
    backend = backends.of(boxes=boxes, scores=scores)
    boxes = _rotated(boxes, "boxes", backend, heights=False)
    scores = checks.shaped(scores, "scores", backend, (len(boxes),))
    dtype = dtypes.promote(boxes.dtype)
    threshold = threshold_in(iou_threshold, "iou_threshold", dtype)
    slots, most = (
        len(boxes) if value is None else min(checks.integer(value, name, 0, checks.INT64_MAX), len(boxes))
        for value, name in ((pre_max_size, "pre_max_size"), (post_max_size, "post_max_size"))
    )
    memory.require(backend, 200 * len(boxes), f"suppression of {len(boxes):,} boxes", "pass fewer at a time")
    order = backend.sorting.argsort(scores.reshape(1, len(scores)), True)[:, :slots]
    shapes = backend.overlaps.rotated(dtypes.widened(backend, boxes, dtype), order[0], False)
    rows, counts = suppress(backend, shapes.reshape(1, *shapes.shape), order, threshold, most)
    return backend.arrays.copy(rows[0, : int(backend.arrays.to_host(counts)[0])], np.int64)


def _table(data: Any, backend: Backend) -> tuple[Array, np.dtype]:
    """`data` in the type that it is computed in, and the type of a result."""
    data = checks.array(data, "data", backend)
    if data.ndim != 3:
        raise ValueError(f"data must have shape (images, boxes, columns), not {data.shape}")
    dtype = dtypes.promote(data.dtype)
    require_boxes(backend, len(data), data.shape[1], data.shape[2] * dtypes.wide(dtype).itemsize)
    return dtypes.widened(backend, data, dtype), dtype


def _columns(data: Array, score_index: Any, id_index: Any) -> tuple[int, int]:
    score = checks.integer(score_index, "score_index", 0)
    label = max(checks.integer(id_index, "id_index", checks.INT32_MIN), -1)
    for name, column in ("score_index", score), ("id_index", label):
        if column >= data.shape[2]:
            raise ValueError(f"{name} is {column}, but data has only {data.shape[2]} columns")
    return score, label


def _rotated(value: Any, name: str, backend: Backend, heights: bool) -> Array:
    boxes = checks.array(value, name, backend)
    if boxes.shape == (0,):  # an empty list
        boxes = boxes.reshape(0, 7)
    if boxes.ndim != 2 or boxes.shape[1] not in ((7,) if heights else (5, 7)):
        flat = "" if heights else " or (N, 5) for (x, y, dx, dy, heading)"
        raise ValueError(
            f"{name} must have shape (N, 7) for (x, y, z, dx, dy, dz, heading){flat}, not {boxes.shape}"
        )
    return boxes


def _iou(boxes_a: Any, boxes_b: Any, heights: bool) -> Array:
    backend = backends.of(boxes_a=boxes_a, boxes_b=boxes_b)
    a, b = _rotated(boxes_a, "boxes_a", backend, heights), _rotated(boxes_b, "boxes_b", backend, heights)
    dtype = dtypes.promote(dtypes.common(a.dtype, b.dtype))
    size = len(a) * len(b) * (6 if dtypes.is_half(dtype) else dtype.itemsize)
    memory.require(backend, size, f"the IoU of {len(a):,} by {len(b):,} boxes", "pass boxes_a in parts")
    shapes = [
        backend.overlaps.rotated(dtypes.widened(backend, boxes, dtype), None, heights) for boxes in (a, b)
    ]
    return backend.arrays.astype(backend.overlaps.iou(*shapes), dtype)
