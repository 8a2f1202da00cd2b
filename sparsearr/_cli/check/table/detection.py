"""Anchors, overlaps of boxes and suppression."""

from typing import Any

import numpy as np

import sparsearr as sa

from ...._interface.types import Array
from ..entries import Call, Group, call
from ..inputs import Inputs


def _scored_boxes(on: Inputs) -> Array:
    """Rows of a class, a score and two corners. They are whole numbers, so rounding decides nothing."""
    corner = on.rng.integers(0, 3 * on.side, (2, on.sites, 2))
    return on.put(
        np.concatenate([on.rng.integers(-1, 3, corner.shape), corner, corner + 5], 2).astype(on.dtype)
    )


def _rotated_boxes(on: Inputs) -> Array:
    side, count = (9, 60) if on.large else (2, 5)
    return on.put(on.rng.uniform(0.5, [side, side, 1, 3, 3, 3, 7], (count, 7)).astype(on.dtype))


def _suppression(on: Inputs, threshold: float) -> Call:
    counts, rows, _ = sa.detection.get_valid_counts(_scored_boxes(on))
    return call(sa.detection.non_max_suppression, rows, counts, iou_threshold=threshold)


def _multibox(function: Any, on: Inputs) -> Call:
    anchors = sa.detection.multibox_prior(on.floats(1, 1, 4, 4), (0.25, 0.5))
    return call(function, on.floats(2, 3, 32), on.floats(2, 128), anchors)


def _proposal(on: Inputs, iou_loss: bool) -> Call:
    shifts = on.put(on.rng.integers(-3, 3, (2, 8, 4, 4)).astype(on.dtype))
    images = on.put(np.array([[32, 32, 1], [24, 30, 2]], on.dtype))
    return call(
        sa.detection.proposal,
        on.floats(2, 4, 4, 4),
        shifts,
        images,
        (1, 2),
        (1,),
        8,
        0.3,
        20,
        12,
        4,
        iou_loss,
    )


def _nms_rotated(on: Inputs) -> Call:
    boxes = _rotated_boxes(on)
    limits = () if on.large else (4, 3)
    return call(sa.detection.nms_rotated, boxes, on.floats(len(boxes)), 0.1, *limits)


GROUPS = [
    Group(
        "detection",
        {
            "detection.get_valid_counts": lambda on: call(sa.detection.get_valid_counts, _scored_boxes(on)),
            "detection.non_max_suppression": lambda on: _suppression(on, 0.3),
            "detection.multibox_prior": lambda on: call(
                sa.detection.multibox_prior, on.floats(1, 1, 2, 3), (0.5, 0.25), (1, 2)
            ),
            "detection.multibox_transform_loc": lambda on: _multibox(sa.detection.multibox_transform_loc, on),
            "detection.boxes_iou_bev": lambda on: call(
                sa.detection.boxes_iou_bev, _rotated_boxes(on), _rotated_boxes(on)
            ),
            "detection.boxes_iou3d": lambda on: call(sa.detection.boxes_iou3d, *[_rotated_boxes(on)] * 2),
            "detection.nms_rotated": _nms_rotated,
        },
        check_only={
            "detection.non_max_suppression, no threshold": lambda on: _suppression(on, 0),
            "detection.proposal, corner shifts": lambda on: _proposal(on, True),
        },
        # Sizes here are exponentials, so a device's rounding could decide which boxes survive.
        tests_only={
            "detection.multibox_detection": lambda on: _multibox(sa.detection.multibox_detection, on),
            "detection.proposal": lambda on: _proposal(on, False),
        },
    ),
]
