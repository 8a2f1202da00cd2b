"""Greedy non-maximum suppression, for upright and rotated boxes. Nothing is copied to the host."""

import numpy as np

from .._interface.types import Array, ceil_div
from .arrays import empty, full
from .runtime.launch import Kernel

_overlap_masks = Kernel("suppression.cu", "overlap_masks", T=("float", "double"))
_select_survivors = Kernel("suppression.cu", "select_survivors", T=("float", "double"))
_suppress_later = Kernel("suppression.cu", "suppress_later", T=("float", "double"))

_STRIPE = 1024  # a word of 32 slots for each lane of a warp
_SHARE = 64  # as in suppression.cu


def suppress(shapes: Array, order: Array, threshold: float, most: int, compact: bool) -> tuple[Array, Array]:
    batch, slots, width = shapes.shape
    rows, counts = full(order.shape, -1, np.int32), full(batch, 0, np.int32)
    words = ceil_div(min(slots, _STRIPE), 32)
    dropped, masks = full((batch, slots), 0, np.uint8), empty((batch, 32 * words, words), np.uint32)
    survivors, fresh = empty((batch, 32 * words), np.int32), empty(batch, np.int32)
    results = order.shape[1], order, compact, rows, counts, survivors, fresh
    for first in range(0, slots, _STRIPE):
        stripe = slots, width, first, words, shapes
        _overlap_masks.over(masks.size, *stripe, threshold, most, counts, dropped, masks)
        _select_survivors.launch(batch, 32, *stripe, most, dropped, masks, *results)
        tries = batch * max(slots - first - _STRIPE, 0) * (_STRIPE // _SHARE)
        _suppress_later.over(tries, *stripe, threshold, most, counts, survivors, fresh, dropped)
    return rows, counts
