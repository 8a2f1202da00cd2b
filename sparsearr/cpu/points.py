"""From positions in space to sites."""

import numpy as np

from .._interface.types import Box
from .arrays import empty
from .runtime.jit import In, Out, kernel
from .runtime.threads import parallel

_NO_BATCH = np.empty(0, np.int64)
# Cells are clamped to this before they become integers. It is beyond int32, so the caller can tell.
_MAX_CELL = 2.0**40
# This many points stay in cache for all their axes.
_BLOCK = 512


def quantize(
    points: np.ndarray, batch: np.ndarray | None, size: np.ndarray, origin: np.ndarray, limit: Box
) -> tuple[np.ndarray, np.ndarray]:
    arguments = points, _NO_BATCH if batch is None else batch, size, origin, np.array(limit, np.float64)
    keep, overflowed = empty(len(points), bool), np.zeros(1, bool)
    for dtype in np.int32, np.int64:
        rows = empty((len(points), 1 + points.shape[1]), dtype)
        parallel(_quantize, len(points), *arguments, rows, keep, overflowed, ns=2 * points.size)
        if not overflowed[0]:
            break
    return rows, keep


@kernel
def _quantize(
    start: int,
    stop: int,
    points: In,
    batch: In,
    size: In,
    origin: In,
    limit: In,
    rows: Out,
    keep: Out,
    overflowed: Out,
) -> None:
    """Fill these points' `rows` and `keep`. `overflowed[0]` is set if a value does not fit in `rows`."""
    for first in range(start, stop, _BLOCK):
        last, overflow = min(first + _BLOCK, stop), False
        block, cells, kept = points[first:last], rows[first:last], keep[first:last]
        for i in range(len(block)):
            entry = batch[first + i] if len(batch) else 0
            cells[i, 0], kept[i] = entry, True
            overflow |= cells[i, 0] != entry
        for d in range(points.shape[1]):
            corner, step, low, high = origin[d], size[d], limit[0, d + 1], limit[1, d + 1]
            least, most = max(low, -(2.0**31)), min(high, 2.0**31 - 1)
            for i in range(len(block)):
                position = np.float64(np.floor((block[i, d] - corner) / step))
                if least <= position <= most:
                    cells[i, d + 1] = np.int64(position)
                    continue
                cell = min(max(float(position), -_MAX_CELL), _MAX_CELL)
                inside = np.isfinite(block[i, d]) and low <= cell <= high
                cells[i, d + 1] = np.int64(cell) if inside else 0
                kept[i] &= inside
                overflow |= inside
        if overflow:
            overflowed[0] = True
