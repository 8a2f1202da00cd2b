"""Choosing among boxes: by score, by overlap, and by greedy suppression."""

from __future__ import annotations

import numpy as np

from .._core import backends, checks, dtypes, memory
from .._core.backends import Backend
from .._interface.types import Array, ArrayLike
from ._suppression import at_most, require_boxes, rounded_threshold, suppress, surviving_rows


def get_valid_counts(
    data: ArrayLike, score_threshold: float = 0, id_index: int = 0, score_index: int = 1
) -> tuple[Array, Array, Array]:
    """Filter boxes by score: move those above a threshold to the front of each image's list, in order.

    Parameters
    ----------
    data : array_like
        `(B, N, K)` rows, such as `(class, score, x1, y1, x2, y2)`.
    score_threshold : float
        Keep the rows whose score is above this.
    id_index : int
        The column of the class. A row with a negative class is dropped. A negative index means no classes.
    score_index : int
        The column of the score.

    Returns
    -------
    valid_count : ndarray
        The `(B,)` int32 number of kept rows.
    rows : ndarray
        `(B, N, K)`: the kept rows, and then rows of -1.
    sources : ndarray
        The `(B, N)` int32 row of `data` that each came from, and then -1.

    See Also
    --------
    non_max_suppression

    Examples
    --------
    >>> data = np.float32([[[0, 0.1, 0, 0, 4, 4], [0, 0.9, 1, 0, 5, 4]]])
    >>> valid_count, rows, sources = sa.detection.get_valid_counts(data, 0.5)
    >>> valid_count.tolist(), sources.tolist()
    ([1], [[1, -1]])
    """
    backend = backends.of(data=data)
    data, dtype = _box_rows(data, backend)
    columns = _columns(data, score_index, id_index)
    rows, counts = backend.detection.valid_rows(
        data, rounded_threshold(score_threshold, "score_threshold", dtype), *columns
    )
    return counts, backend.arrays.astype(backend.detection.take_rows(data, rows), dtype), rows


def non_max_suppression(
    data: ArrayLike,
    valid_count: ArrayLike,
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
    """Greedy non-maximum suppression (NMS) of upright boxes: drop each that a better survivor overlaps.

    Parameters
    ----------
    data : array_like
        `(B, N, K)` rows, by default `(class, score, x1, y1, x2, y2)`. A row with a negative class, or a score
        that is not positive, is dropped: so pass probabilities, not logits.
    valid_count : array_like
        The `(B,)` number of leading rows that count in each image.
    max_output_size : int
        The most survivors in an image. 0 or less means no limit.
    iou_threshold : float
        Drop a box whose IoU with a better survivor is at least this. With 0 or less, the valid rows pass
        through unsorted, up to `max_output_size`.
    force_suppress : bool
        Let boxes of different classes suppress each other.
    top_k : int
        Only this many of the best boxes enter. 0 or less means all.
    coord_start : int
        The first of the four columns of corners. The two corners may come in either order.
    score_index, id_index : int
        The columns of the score and of the class. A negative `id_index` means that there are no classes.
    return_indices : bool
        Whether to give row numbers, or else the rows themselves.
    invalid_to_bottom : bool
        Close the holes that dropped rows leave.

    Returns
    -------
    ndarray
        `(B, N)` int32 row numbers or `(B, N, K)` rows, by descending score. Empty places hold -1.

    See Also
    --------
    get_valid_counts, nms_rotated

    Examples
    --------
    >>> data = np.float32([[[0, 0.8, 0, 0, 9, 9], [0, 0.9, 1, 0, 10, 9], [1, 0.7, 0, 0, 9, 9]]])
    >>> sa.detection.non_max_suppression(data, [3]).tolist()
    [[1, -1, 2]]
    >>> sa.detection.non_max_suppression(data, [3], invalid_to_bottom=True).tolist()
    [[1, 2, -1]]
    """
    backend = backends.of(data=data, valid_count=valid_count)
    data, dtype = _box_rows(data, backend)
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
        threshold=rounded_threshold(iou_threshold, "iou_threshold", dtype),
        max_candidates=at_most(top_k, "top_k", longest),
        max_kept=at_most(max_output_size, "max_output_size", longest),
        per_class=not checks.flag(force_suppress, "force_suppress") and label >= 0,
        compact=checks.flag(invalid_to_bottom, "invalid_to_bottom"),
    )
    return rows if return_indices else backend.arrays.astype(backend.detection.take_rows(data, rows), dtype)


def boxes_iou_bev(boxes_a: ArrayLike, boxes_b: ArrayLike) -> Array:
    """The intersection over union (IoU) of every pair of rotated boxes, by area in the bird's-eye view.

    Parameters
    ----------
    boxes_a, boxes_b : array_like
        `N` and `M` rows, each `(x, y, z, dx, dy, dz, heading)` or `(x, y, dx, dy, heading)`: the centre, the
        full sizes, and the angle of the side `dx` in radians from +x towards +y.

    Returns
    -------
    ndarray
        `(N, M)`. A box with a `dx` or `dy` of 0 or less overlaps nothing.

    See Also
    --------
    boxes_iou3d, nms_rotated

    Examples
    --------
    >>> boxes = np.float32([[0, 0, 4, 2, 0], [0, 0, 4, 2, np.pi / 2], [9, 0, 4, 2, 0]])
    >>> sa.detection.boxes_iou_bev(boxes[:1], boxes).round(3)
    array([[1.   , 0.333, 0.   ]], dtype=float32)
    """
    return _iou(boxes_a, boxes_b, heights=False)


def boxes_iou3d(boxes_a: ArrayLike, boxes_b: ArrayLike) -> Array:
    """The intersection over union (IoU) of every pair of 3-D boxes that turn about the z axis, by volume.

    Parameters
    ----------
    boxes_a, boxes_b : array_like
        `(N, 7)` and `(M, 7)` rows `(x, y, z, dx, dy, dz, heading)`, as in `boxes_iou_bev`. `z` is at half
        height: if yours is the bottom, add `dz / 2`.

    Returns
    -------
    ndarray
        `(N, M)`. A box with a size of 0 or less overlaps nothing.

    See Also
    --------
    boxes_iou_bev

    Examples
    --------
    >>> boxes = np.float32([[0, 0, 0, 4, 2, 2, 0], [0, 0, 1, 4, 2, 2, np.pi / 2]])
    >>> sa.detection.boxes_iou3d(boxes[:1], boxes).round(3)
    array([[1.   , 0.143]], dtype=float32)
    """
    return _iou(boxes_a, boxes_b, heights=True)


def nms_rotated(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: float,
    pre_max_size: int | None = None,
    post_max_size: int | None = None,
) -> Array:
    """Greedy non-maximum suppression (NMS) of rotated boxes, by their IoU in the bird's-eye view.

    Parameters
    ----------
    boxes : array_like
        `(N, 7)` or `(N, 5)`, as in `boxes_iou_bev`.
    scores : array_like
        `(N,)`. They may be negative, and equal ones keep their order.
    iou_threshold : float
        Drop a box whose IoU with a better survivor is above this.
    pre_max_size : int, optional
        Only this many of the best boxes enter.
    post_max_size : int, optional
        The most survivors to give.

    Returns
    -------
    ndarray
        The int64 row numbers of the survivors, best first.

    See Also
    --------
    boxes_iou_bev, non_max_suppression

    Examples
    --------
    >>> boxes = np.float32([[0, 0, 4, 2, 0], [0, 0, 4, 2, np.pi / 2], [9, 0, 4, 2, 0]])
    >>> sa.detection.nms_rotated(boxes, np.float32([0.5, 0.9, 0.7]), 0.25).tolist()
    [1, 2]
    """
    backend = backends.of(boxes=boxes, scores=scores)
    boxes = _rotated(boxes, "boxes", backend, heights=False)
    scores = checks.shaped(scores, "scores", backend, (len(boxes),))
    dtype = dtypes.promote(boxes.dtype)
    threshold = rounded_threshold(iou_threshold, "iou_threshold", dtype)
    max_candidates, max_kept = (
        len(boxes) if value is None else min(checks.integer(value, name, 0, checks.INT64_MAX), len(boxes))
        for value, name in ((pre_max_size, "pre_max_size"), (post_max_size, "post_max_size"))
    )
    memory.require(backend, 200 * len(boxes), f"suppression of {len(boxes):,} boxes", "pass fewer at a time")
    order = backend.sorting.argsort(scores.reshape(1, len(scores)), True)[:, :max_candidates]
    shapes = backend.overlaps.rotated(dtypes.widened(backend, boxes, dtype), order[0], False)
    rows, counts = suppress(backend, shapes.reshape(1, *shapes.shape), order, threshold, max_kept)
    return backend.arrays.copy(rows[0, : int(backend.arrays.to_host(counts)[0])], np.int64)


def _box_rows(data: ArrayLike, backend: Backend) -> tuple[Array, np.dtype]:
    """`data` in the type that it is computed in, and the type of a result."""
    data = checks.array(data, "data", backend)
    if data.ndim != 3:
        raise ValueError(f"data must have shape (images, boxes, columns), not {data.shape}")
    dtype = dtypes.promote(data.dtype)
    require_boxes(backend, len(data), data.shape[1], data.shape[2] * dtypes.wide(dtype).itemsize)
    return dtypes.widened(backend, data, dtype), dtype


def _columns(data: Array, score_index: int, id_index: int) -> tuple[int, int]:
    score = checks.integer(score_index, "score_index", 0)
    label = max(checks.integer(id_index, "id_index", checks.INT32_MIN), -1)
    for name, column in ("score_index", score), ("id_index", label):
        if column >= data.shape[2]:
            raise ValueError(f"{name} is {column}, but data has only {data.shape[2]} columns")
    return score, label


def _rotated(value: ArrayLike, name: str, backend: Backend, heights: bool) -> Array:
    boxes = checks.array(value, name, backend)
    if boxes.shape == (0,):  # an empty list
        boxes = boxes.reshape(0, 7)
    if boxes.ndim != 2 or boxes.shape[1] not in ((7,) if heights else (5, 7)):
        flat = "" if heights else " or (N, 5) for (x, y, dx, dy, heading)"
        raise ValueError(
            f"{name} must have shape (N, 7) for (x, y, z, dx, dy, dz, heading){flat}, not {boxes.shape}"
        )
    return boxes


def _iou(boxes_a: ArrayLike, boxes_b: ArrayLike, heights: bool) -> Array:
    backend = backends.of(boxes_a=boxes_a, boxes_b=boxes_b)
    a, b = _rotated(boxes_a, "boxes_a", backend, heights), _rotated(boxes_b, "boxes_b", backend, heights)
    dtype = dtypes.promote(dtypes.common(a.dtype, b.dtype))
    size = len(a) * len(b) * (6 if dtypes.is_half(dtype) else dtype.itemsize)
    memory.require(backend, size, f"the IoU of {len(a):,} by {len(b):,} boxes", "pass boxes_a in parts")
    shapes = [
        backend.overlaps.rotated(dtypes.widened(backend, boxes, dtype), None, heights) for boxes in (a, b)
    ]
    return backend.arrays.astype(backend.overlaps.iou(*shapes), dtype)
