"""Anchors, box decoding, overlaps and non-maximum suppression, for upright and rotated boxes."""

from .ops.anchors import multibox_detection, multibox_prior, multibox_transform_loc, proposal
from .ops.boxes import boxes_iou3d, boxes_iou_bev, get_valid_counts, nms_rotated, non_max_suppression

__all__ = [
    "boxes_iou3d",
    "boxes_iou_bev",
    "get_valid_counts",
    "multibox_detection",
    "multibox_prior",
    "multibox_transform_loc",
    "nms_rotated",
    "non_max_suppression",
    "proposal",
]
