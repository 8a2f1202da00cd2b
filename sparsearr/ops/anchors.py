"""Anchors, and decoding a detector's outputs against them: SSD's multibox and Faster R-CNN's proposals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from .._core import backends, checks, dtypes, memory
from .._core.backends import Backend
from .._interface.types import Array, ArrayLike, FloatPerAxis
from ._suppression import at_most, require_boxes, rounded_threshold, suppress, surviving_rows

_Numbers: TypeAlias = float | np.number | Sequence[float] | np.ndarray

_VARIANCES = 0.1, 0.1, 0.2, 0.2
_MAX_OPTION = 1e9  # of an option, and of its inverse where that is used, so that anchors stay within float32
_ID, _SCORE, _CORNER = 0, 1, 2  # the columns of a decoded row


def multibox_prior(
    data: ArrayLike,
    sizes: _Numbers = (1,),
    ratios: _Numbers = (1,),
    steps: FloatPerAxis = (-1, -1),
    offsets: FloatPerAxis = (0.5, 0.5),
    clip: bool = False,
) -> Array:
    """SSD's anchors (prior boxes) for each cell of a feature map.

    A cell has `A = len(sizes) + len(ratios) - 1` anchors: a square of every size, then `sizes[0]` at each of
    `ratios[1:]`.

    Parameters
    ----------
    data : array_like
        The `(B, C, H, W)` feature map. Only its shape and its device are used.
    sizes : float or sequence of float
        The squares' sides, in fractions of the image's height.
    ratios : float or sequence of float
        Widths over heights. `ratios[0]` is never read.
    steps : float or pair of float
        The `(y, x)` distance between centres, in fractions of the image. 0 or less means one cell.
    offsets : float or pair of float
        The `(y, x)` position of the first centre, in steps.
    clip : bool
        Clamp the corners to the range from 0 to 1.

    Returns
    -------
    ndarray
        `(1, H * W * A, 4)` float32 boxes `(x1, y1, x2, y2)`, in fractions of the image.

    See Also
    --------
    multibox_transform_loc, multibox_detection

    Examples
    --------
    >>> sa.detection.multibox_prior(np.zeros((1, 8, 1, 1), np.float32), (0.5,), (1, 4)).tolist()
    [[[0.25, 0.25, 0.75, 0.75], [0.0, 0.375, 1.0, 0.625]]]
    """
    backend = backends.of(data=data)
    shape = checks.array(data, "data", backend).shape
    if len(shape) != 4:
        raise ValueError(f"data must have shape (images, channels, height, width), not {shape}")
    sizes, ratios = _positive(sizes, "sizes"), _positive(ratios, "ratios", unread=1)
    steps, offsets = _bounded_reals(steps, "steps", 2), _bounded_reals(offsets, "offsets", 2)
    clip, (height, width), per_cell = checks.flag(clip, "clip"), shape[2:], len(sizes) + len(ratios) - 1
    count = height * width * per_cell
    memory.require(backend, 16 * count, f"a list of {count:,} anchors", "use a smaller map or fewer sizes")
    result = backend.arrays.empty((1, count, 4), np.float32)
    if not count:
        return result

    # A corner's y follows from the cell's row alone, and its x from the column. Each table has zeros for the
    # other's coordinates, so their sum is exact.
    root = np.sqrt(np.r_[np.ones(len(sizes)), ratios[1:]])
    side = np.r_[sizes, np.full(len(ratios) - 1, sizes[0])]
    tables = []
    for axis, (cells, half) in enumerate(
        [(height, side / root / 2), (width, side * height / width * root / 2)]
    ):
        centres = (np.arange(cells) + offsets[axis]) * (steps[axis] if steps[axis] > 0 else 1 / cells)
        table = np.zeros((cells, per_cell, 4), np.float32)
        table[..., 1 - axis :: 2] = centres[:, None, None] + half[:, None] * [-1, 1]
        tables.append(backend.arrays.from_host(table.clip(0, 1) if clip else table))
    backend.arrays.apply(
        np.add, tables[0][:, None], tables[1], out=result.reshape(height, width, per_cell, 4)
    )
    return result


def multibox_transform_loc(
    cls_prob: ArrayLike,
    loc_pred: ArrayLike,
    anchor: ArrayLike,
    clip: bool = True,
    threshold: float = 0.01,
    variances: _Numbers = _VARIANCES,
) -> tuple[Array, Array]:
    """Decode SSD's class scores and box offsets against its anchors.

    Each anchor takes its best class other than the background.

    Parameters
    ----------
    cls_prob : array_like
        `(B, classes, N)` scores, with the background first.
    loc_pred : array_like
        `(B, 4 * N)`: for each anchor, the shift of its centre in x and y, and the logarithms of the factors
        on its width and height.
    anchor : array_like
        `(1, N, 4)` boxes `(x1, y1, x2, y2)`.
    clip : bool
        Clamp the corners to the range from 0 to 1.
    threshold : float
        Keep the anchors whose best score is at least this.
    variances : sequence of float
        The factors on the four offsets.

    Returns
    -------
    rows : ndarray
        `(B, N, 6)` rows `(class, score, x1, y1, x2, y2)`, where a class is one less than its channel. Kept
        rows come first, in the anchors' order, and then rows of -1.
    valid_count : ndarray
        The `(B,)` int32 number of kept rows.

    See Also
    --------
    multibox_prior
    multibox_detection : This, followed by suppression.

    Examples
    --------
    >>> anchors = np.float32([[[0, 0, 0.5, 0.5], [0.5, 0.5, 1, 1]]])
    >>> cls_prob, loc_pred = np.float32([[[1, 0.25], [0, 0.75]]]), np.zeros((1, 8), np.float32)
    >>> rows, valid_count = sa.detection.multibox_transform_loc(cls_prob, loc_pred, anchors)
    >>> rows[0, : valid_count[0]].tolist()
    [[0.0, 0.75, 0.5, 0.5, 1.0, 1.0]]
    """
    backend = backends.of(cls_prob=cls_prob, loc_pred=loc_pred, anchor=anchor)
    rows, counts, dtype = _decode(backend, cls_prob, loc_pred, anchor, clip, threshold, variances)
    return backend.arrays.astype(rows, dtype), counts


def multibox_detection(
    cls_prob: ArrayLike,
    loc_pred: ArrayLike,
    anchor: ArrayLike,
    clip: bool = True,
    threshold: float = 0.01,
    nms_threshold: float = 0.5,
    force_suppress: bool = False,
    variances: _Numbers = _VARIANCES,
    nms_topk: int = -1,
) -> Array:
    """SSD's detections: `multibox_transform_loc`, and then `non_max_suppression`.

    Parameters
    ----------
    cls_prob : array_like
        `(B, classes, N)` scores, with the background first.
    loc_pred : array_like
        `(B, 4 * N)` offsets from the anchors.
    anchor : array_like
        `(1, N, 4)` boxes `(x1, y1, x2, y2)`.
    clip : bool
        Clamp the corners to the range from 0 to 1.
    threshold : float
        Keep the anchors whose best score is at least this.
    nms_threshold : float
        Drop a box whose IoU with a better survivor is at least this.
    force_suppress : bool
        Let boxes of different classes suppress each other.
    variances : sequence of float
        The factors on the four offsets.
    nms_topk : int
        Only this many of the best boxes enter suppression. 0 or less means all.

    Returns
    -------
    ndarray
        `(B, N, 6)` rows `(class, score, x1, y1, x2, y2)`, best first. Dropped rows become -1 where they are.

    See Also
    --------
    multibox_prior, multibox_transform_loc, non_max_suppression

    Examples
    --------
    >>> anchors = np.float32([[[0, 0, 1, 0.75], [0, 0, 1, 1]]])
    >>> cls_prob, loc_pred = np.float32([[[0.5, 0.25], [0.5, 0.75]]]), np.zeros((1, 8), np.float32)
    >>> rows = sa.detection.multibox_detection(cls_prob, loc_pred, anchors)[0]
    >>> rows[rows[:, 0] >= 0].tolist()
    [[0.0, 0.75, 0.0, 0.0, 1.0, 1.0]]
    """
    backend = backends.of(cls_prob=cls_prob, loc_pred=loc_pred, anchor=anchor)
    data, counts, dtype = _decode(backend, cls_prob, loc_pred, anchor, clip, threshold, variances)
    data = dtypes.widened(backend, backend.arrays.astype(data, dtype), dtype)  # judge the boxes as given out
    rows = surviving_rows(
        backend,
        data,
        counts,
        (_CORNER, _SCORE, _ID),
        threshold=rounded_threshold(nms_threshold, "nms_threshold", dtype),
        max_candidates=at_most(nms_topk, "nms_topk", data.shape[1]),
        max_kept=data.shape[1],
        per_class=not checks.flag(force_suppress, "force_suppress"),
        compact=False,
    )
    return backend.arrays.astype(backend.detection.take_rows(data, rows), dtype)


def proposal(
    cls_prob: ArrayLike,
    bbox_pred: ArrayLike,
    im_info: ArrayLike,
    scales: _Numbers,
    ratios: _Numbers,
    feature_stride: int,
    threshold: float,
    rpn_pre_nms_top_n: int,
    rpn_post_nms_top_n: int,
    rpn_min_size: float,
    iou_loss: bool,
) -> Array:
    """Faster R-CNN's region proposals: decode a region proposal network's outputs, and suppress overlaps.

    Each cell has `A = len(ratios) * len(scales)` anchors: every scale of the first ratio, and so on.

    Parameters
    ----------
    cls_prob : array_like
        `(B, 2 * A, H, W)` scores, of which the last `A` channels are the foreground's.
    bbox_pred : array_like
        `(B, 4 * A, H, W)` offsets, with four consecutive channels for each anchor.
    im_info : array_like
        `(B, 3)`: each image's height, width and scale. Boxes are clamped to the image.
    scales : float or sequence of float
        The anchors' sizes, in cells.
    ratios : float or sequence of float
        Their heights over their widths.
    feature_stride : int
        The side of a cell, in pixels.
    threshold : float
        Drop a box whose IoU with a better survivor is above this.
    rpn_pre_nms_top_n : int
        Only this many of the best boxes enter suppression. 0 or less means all.
    rpn_post_nms_top_n : int
        The number of regions for each image. If too few boxes survive, the list repeats.
    rpn_min_size : float
        A box with a side under `rpn_min_size * scale` scores -1.
    iou_loss : bool
        Whether the offsets move the corners, or else the centre and the size.

    Returns
    -------
    ndarray
        `(B * rpn_post_nms_top_n, 5)` rows `(image, x1, y1, x2, y2)` in pixels, each image's best first.

    See Also
    --------
    non_max_suppression, multibox_detection

    Examples
    --------
    >>> cls_prob = np.float32([[[[0.75, 0.25]], [[0.25, 0.75]]]])  # one anchor on each of 1 x 2 cells
    >>> bbox_pred, im_info = np.zeros((1, 4, 1, 2), np.float32), np.float32([[16, 32, 1]])
    >>> sa.detection.proposal(cls_prob, bbox_pred, im_info, [1], [1], 16, 0.7, 100, 2, 1, False).tolist()
    [[0.0, 16.0, 0.0, 31.0, 15.0], [0.0, 0.0, 0.0, 15.0, 15.0]]
    """
    backend = backends.of(cls_prob=cls_prob, bbox_pred=bbox_pred, im_info=im_info)
    stride = checks.integer(feature_stride, "feature_stride", 1)
    scales, ratios = _positive(scales, "scales"), _positive(ratios, "ratios")
    scores, per_cell = checks.array(cls_prob, "cls_prob", backend), len(ratios) * len(scales)
    if scores.ndim != 4 or scores.shape[1] != 2 * per_cell:
        raise ValueError(
            f"cls_prob must have shape (images, {2 * per_cell}, height, width), with two channels for "
            f"each of {len(ratios)} ratios by {len(scales)} scales, not {scores.shape}"
        )
    batch, _, height, width = scores.shape
    deltas = checks.shaped(bbox_pred, "bbox_pred", backend, (batch, 4 * per_cell, height, width))
    images = checks.shaped(im_info, "im_info", backend, (batch, 3))
    dtype = dtypes.promote(scores.dtype, deltas.dtype, images.dtype)
    _require_exact(batch, "images", dtype)
    count, threshold = height * width * per_cell, rounded_threshold(threshold, "threshold", dtype)
    max_candidates = at_most(rpn_pre_nms_top_n, "rpn_pre_nms_top_n", count)
    wanted = checks.integer(rpn_post_nms_top_n, "rpn_post_nms_top_n", 0)
    options = stride, checks.real(rpn_min_size, "rpn_min_size"), checks.flag(iou_loss, "iou_loss")
    if batch and wanted and not count:
        raise ValueError(f"cls_prob of shape {scores.shape} has no cell to take {wanted:,} proposals from")
    row_bytes = 5 * dtypes.wide(dtype).itemsize
    require_boxes(backend, batch, count, row_bytes)
    what = f"a list of {batch * wanted:,} proposals"
    memory.require(backend, batch * wanted * row_bytes, what, "lower rpn_post_nms_top_n")

    base_width = np.floor(np.sqrt(np.floor(stride**2 / ratios)) + 0.5)
    base = np.column_stack([base_width, np.floor(base_width * ratios + 0.5)])
    sizes = (base[:, None] * scales[:, None]).reshape(per_cell, 2).astype(dtypes.wide(dtype))
    scores, deltas, images = (dtypes.widened(backend, array, dtype) for array in (scores, deltas, images))
    candidates = backend.detection.decode_proposals(
        scores, deltas, images, backend.arrays.from_host(sizes), *options
    )
    order = backend.sorting.argsort(backend.arrays.copy(candidates[:, :, 0]), True)
    shapes = backend.overlaps.upright(candidates, order, None, max_candidates, (1, -1, -1), False, True)
    rows, counts = suppress(backend, shapes, order, threshold, wanted)
    return backend.arrays.astype(backend.detection.repeat_rows(candidates, rows, counts, wanted), dtype)


def _decode(
    backend: Backend,
    cls_prob: ArrayLike,
    loc_pred: ArrayLike,
    anchor: ArrayLike,
    clip: bool,
    threshold: float,
    variances: _Numbers,
) -> tuple[Array, Array, np.dtype]:
    """The results of `multibox_transform_loc` before they are narrowed, and the type to narrow to."""
    scores = checks.array(cls_prob, "cls_prob", backend)
    if scores.ndim != 3 or scores.shape[1] < 2:
        raise ValueError(
            "cls_prob must have shape (images, classes, anchors), with the background and at least one "
            f"other class, not {scores.shape}"
        )
    batch, classes, count = scores.shape
    deltas = checks.shaped(loc_pred, "loc_pred", backend, (batch, 4 * count))
    anchors = checks.shaped(anchor, "anchor", backend, (1, count, 4))
    dtype = dtypes.promote(scores.dtype, deltas.dtype, anchors.dtype)
    _require_exact(classes - 1, "classes", dtype)
    threshold = rounded_threshold(threshold, "threshold", dtypes.promote(scores.dtype))
    options = threshold, _bounded_reals(variances, "variances", 4), checks.flag(clip, "clip")
    require_boxes(backend, batch, count, 12 * dtypes.wide(dtype).itemsize)
    scores, deltas, boxes = (dtypes.widened(backend, array, dtype) for array in (scores, deltas, anchors[0]))
    decoded = backend.detection.decode_anchors(scores, deltas, boxes, *options)
    rows, counts = backend.detection.valid_rows(decoded, 0.0, -1, _ID)
    return backend.detection.take_rows(decoded, rows), counts, dtype


def _positive(value: _Numbers, name: str, unread: int = 0) -> np.ndarray:
    """One or more positive numbers, on the host. The first `unread` may be anything, and become 1."""
    result = np.atleast_1d(checks.host(value, name).astype(np.float64))
    result[:unread] = 1
    if result.ndim != 1 or not result.size or not (np.isfinite(result) & (result > 0)).all():
        raise ValueError(f"{name} must be one or more finite, positive numbers, not {value!r}")
    if not 1 / _MAX_OPTION <= result.min() <= result.max() <= _MAX_OPTION:
        raise ValueError(f"{name} must be from {1 / _MAX_OPTION:g} to {_MAX_OPTION:g}, not {value!r}")
    return result


def _bounded_reals(value: _Numbers, name: str, count: int) -> tuple[float, ...]:
    """One number, or `count` of them, of either sign."""
    result = checks.reals_per_axis(value, name, count)
    if max(map(abs, result)) > _MAX_OPTION:
        raise ValueError(f"{name} must be from {-_MAX_OPTION:g} to {_MAX_OPTION:g}, not {value!r}")
    return result


def _require_exact(count: int, what: str, dtype: np.dtype) -> None:
    """Classes and images are numbered in a column of floats, and must stay distinct there."""
    last = np.arange(max(count - 2, 0), count)
    with np.errstate(over="ignore"):
        if (last.astype(dtype).astype(np.float64) != last).any():
            raise ValueError(f"{dtype} cannot number {count:,} {what} exactly; pass a wider type")
