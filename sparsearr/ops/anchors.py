"""Anchors, and decoding a detector's outputs against them: SSD's multibox and Faster R-CNN's proposals."""

from typing import Any

import numpy as np

from .._core import backends, checks, dtypes, memory
from .._core.backends import Backend
from .._interface.types import Array
from ._suppression import capped, require_boxes, suppress, surviving_rows, threshold_in

_VARIANCES = 0.1, 0.1, 0.2, 0.2
_LARGEST = 1e9  # of an option, and of its inverse where that is used, so that anchors stay within float32
_ID, _SCORE, _CORNER = 0, 1, 2  # the columns of a decoded row


def multibox_prior(
    data: Any,
    sizes: Any = (1,),
    ratios: Any = (1,),
    steps: Any = (-1, -1),
    offsets: Any = (0.5, 0.5),
    clip: bool = False,
) -> Array:
    """The float32 `(1, H * W * A, 4)` anchors of a `(B, C, H, W)` feature map, in fractions of the image.

    Each cell has a square of every size, then `sizes[0]` at each of `ratios[1:]`. `steps` and `offsets` are
    `(y, x)`, and a step of 0 or less is one cell.

        anchors = sa.detection.multibox_prior(features, sizes=(0.2, 0.3), ratios=(1, 2, 0.5))
    """
    backend = backends.of(data=data)
    shape = checks.array(data, "data", backend).shape
    if len(shape) != 4:
        raise ValueError(f"data must have shape (images, channels, height, width), not {shape}")
    sizes, ratios = _positive(sizes, "sizes"), _positive(ratios, "ratios", unread=1)
    steps, offsets = _moderate(steps, "steps", 2), _moderate(offsets, "offsets", 2)
    clip, (height, width), each = checks.flag(clip, "clip"), shape[2:], len(sizes) + len(ratios) - 1
    count = height * width * each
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
        table = np.zeros((cells, each, 4), np.float32)
        table[..., 1 - axis :: 2] = centres[:, None, None] + half[:, None] * [-1, 1]
        tables.append(backend.arrays.from_host(table.clip(0, 1) if clip else table))
    backend.arrays.apply(np.add, tables[0][:, None], tables[1], out=result.reshape(height, width, each, 4))
    return result


def multibox_transform_loc(
    cls_prob: Any,
    loc_pred: Any,
    anchor: Any,
    clip: bool = True,
    threshold: float = 0.01,
    variances: Any = _VARIANCES,
) -> tuple[Array, Array]:
    """Decode SSD's outputs into `(B, N, 6)` rows `(class, score, x1, y1, x2, y2)`, and count each image's.

    `cls_prob` is `(B, classes, N)` with the background first, `loc_pred` `(B, 4 * N)` and `anchor`
    `(1, N, 4)`. An anchor takes its best class but the background, and is kept if that score reaches
    `threshold`. Kept rows come first, in the anchors' order, and then rows of -1.

        rows, valid_count = sa.detection.multibox_transform_loc(cls_prob, loc_pred, anchors)
    """
    backend = backends.of(cls_prob=cls_prob, loc_pred=loc_pred, anchor=anchor)
    rows, counts, dtype = _decode(backend, cls_prob, loc_pred, anchor, clip, threshold, variances)
    return backend.arrays.astype(rows, dtype), counts


def multibox_detection(
    cls_prob: Any,
    loc_pred: Any,
    anchor: Any,
    clip: bool = True,
    threshold: float = 0.01,
    nms_threshold: float = 0.5,
    force_suppress: bool = False,
    variances: Any = _VARIANCES,
    nms_topk: int = -1,
) -> Array:
    """The `(B, N, 6)` rows of `multibox_transform_loc` that `non_max_suppression` leaves, best first.

    Those that it drops become rows of -1, and stay where they are.

        rows = sa.detection.multibox_detection(cls_prob, loc_pred, anchors, nms_topk=400)
        found = rows[0, rows[0, :, 0] >= 0]
    """
    backend = backends.of(cls_prob=cls_prob, loc_pred=loc_pred, anchor=anchor)
    data, counts, dtype = _decode(backend, cls_prob, loc_pred, anchor, clip, threshold, variances)
    data = dtypes.widened(backend, backend.arrays.astype(data, dtype), dtype)  # judge the boxes as given out
    rows = surviving_rows(
        backend,
        data,
        counts,
        (_CORNER, _SCORE, _ID),
        threshold=threshold_in(nms_threshold, "nms_threshold", dtype),
        slots=capped(nms_topk, "nms_topk", data.shape[1]),
        most=data.shape[1],
        grouped=not checks.flag(force_suppress, "force_suppress"),
        compact=False,
    )
    return backend.arrays.astype(backend.detection.take_rows(data, rows), dtype)


def proposal(
    cls_prob: Any,
    bbox_pred: Any,
    im_info: Any,
    scales: Any,
    ratios: Any,
    feature_stride: int,
    threshold: float,
    rpn_pre_nms_top_n: int,
    rpn_post_nms_top_n: int,
    rpn_min_size: float,
    iou_loss: bool,
) -> Array:
    """Faster R-CNN's regions: `rpn_post_nms_top_n` rows `(image, x1, y1, x2, y2)` for each image, in pixels.

    With A anchors, one for each ratio and scale, `cls_prob` is `(B, 2 * A, H, W)` with the foreground last,
    `bbox_pred` `(B, 4 * A, H, W)`, and `im_info` `(B, 3)` of height, width and scale. The best
    `rpn_pre_nms_top_n` boxes are suppressed where their IoU is above `threshold`, and too few survivors
    repeat. With `iou_loss`, the predictions move the corners, and otherwise the centre and the size.

        rois = sa.detection.proposal(
            cls_prob, bbox_pred, im_info, (8, 16, 32), (0.5, 1, 2), 16, 0.7, 6000, 300, 16, False
        )
    """
    backend = backends.of(cls_prob=cls_prob, bbox_pred=bbox_pred, im_info=im_info)
    stride = checks.integer(feature_stride, "feature_stride", 1)
    scales, ratios = _positive(scales, "scales"), _positive(ratios, "ratios")
    scores, each = checks.array(cls_prob, "cls_prob", backend), len(ratios) * len(scales)
    if scores.ndim != 4 or scores.shape[1] != 2 * each:
        raise ValueError(
            f"cls_prob must have shape (images, {2 * each}, height, width), with two channels for each of "
            f"{len(ratios)} ratios by {len(scales)} scales, not {scores.shape}"
        )
    batch, _, height, width = scores.shape
    deltas = checks.shaped(bbox_pred, "bbox_pred", backend, (batch, 4 * each, height, width))
    images = checks.shaped(im_info, "im_info", backend, (batch, 3))
    dtype = dtypes.promote(scores.dtype, deltas.dtype, images.dtype)
    _require_exact(batch, "images", dtype)
    count, threshold = height * width * each, threshold_in(threshold, "threshold", dtype)
    slots = capped(rpn_pre_nms_top_n, "rpn_pre_nms_top_n", count)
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
    sizes = (base[:, None] * scales[:, None]).reshape(each, 2).astype(dtypes.wide(dtype))
    scores, deltas, images = (dtypes.widened(backend, array, dtype) for array in (scores, deltas, images))
    candidates = backend.detection.decode_proposals(
        scores, deltas, images, backend.arrays.from_host(sizes), *options
    )
    order = backend.sorting.argsort(backend.arrays.copy(candidates[:, :, 0]), True)
    shapes = backend.overlaps.upright(candidates, order, None, slots, (1, -1, -1), False, True)
    rows, counts = suppress(backend, shapes, order, threshold, wanted)
    return backend.arrays.astype(backend.detection.repeat_rows(candidates, rows, counts, wanted), dtype)


def _decode(
    backend: Backend, cls_prob: Any, loc_pred: Any, anchor: Any, clip: Any, threshold: Any, variances: Any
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
    threshold = threshold_in(threshold, "threshold", dtypes.promote(scores.dtype))
    options = threshold, _moderate(variances, "variances", 4), checks.flag(clip, "clip")
    require_boxes(backend, batch, count, 12 * dtypes.wide(dtype).itemsize)
    scores, deltas, boxes = (dtypes.widened(backend, array, dtype) for array in (scores, deltas, anchors[0]))
    decoded = backend.detection.decode_anchors(scores, deltas, boxes, *options)
    rows, counts = backend.detection.valid_rows(decoded, 0.0, -1, _ID)
    return backend.detection.take_rows(decoded, rows), counts, dtype


def _positive(value: Any, name: str, unread: int = 0) -> np.ndarray:
    """One or more positive numbers, on the host. The first `unread` may be anything, and become 1."""
    result = np.atleast_1d(checks.host(value, name).astype(np.float64))
    result[:unread] = 1
    if result.ndim != 1 or not result.size or not (np.isfinite(result) & (result > 0)).all():
        raise ValueError(f"{name} must be one or more finite, positive numbers, not {value!r}")
    if not 1 / _LARGEST <= result.min() <= result.max() <= _LARGEST:
        raise ValueError(f"{name} must be from {1 / _LARGEST:g} to {_LARGEST:g}, not {value!r}")
    return result


def _moderate(value: Any, name: str, count: int) -> tuple[float, ...]:
    """One number, or `count` of them, of either sign."""
    result = checks.reals_per_axis(value, name, count)
    if max(map(abs, result)) > _LARGEST:
        raise ValueError(f"{name} must be from {-_LARGEST:g} to {_LARGEST:g}, not {value!r}")
    return result


def _require_exact(count: int, what: str, dtype: np.dtype) -> None:
    """Classes and images are numbered in a column of floats, and must stay distinct there."""
    last = np.arange(max(count - 2, 0), count)
    with np.errstate(over="ignore"):
        if (last.astype(dtype).astype(np.float64) != last).any():
            raise ValueError(f"{dtype} cannot number {count:,} {what} exactly; pass a wider type")
