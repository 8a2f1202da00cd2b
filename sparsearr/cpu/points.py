"""From positions in space to sites."""

import numpy as np

from ._jit import In, Out, kernel
from .arrays import empty
from .sites import Box
from .threads import parallel

_NO_BATCH = np.empty(0, np.int64)
# Cells are clamped to this before they become integers. It is beyond int32, so the caller can tell.
_FAR = 2.0**40


def quantise(
    points: np.ndarray, batch: np.ndarray | None, size: np.ndarray, origin: np.ndarray, limit: Box
) -> tuple[np.ndarray, np.ndarray]:
    """int64 rows `(batch, floor((point - origin) / size))`, and whether each is finite and inside `limit`.

    `points` is float32 or float64, and `size` and `origin` are host arrays of the same type. `batch` is
    int64.
    """
    rows, keep = empty((len(points), 1 + points.shape[1]), np.int64), empty(len(points), bool)
    arguments = points, _NO_BATCH if batch is None else batch, size, origin, np.array(limit)
    parallel(_quantise, len(points), *arguments, rows, keep, ns=3 * points.size)
    return rows, keep


@kernel
def _quantise(
    start: int, stop: int, points: In, batch: In, size: In, origin: In, limit: In, rows: Out, keep: Out
) -> None:
    for i in range(start, stop):
        rows[i, 0], inside = batch[i] if len(batch) else 0, True
        for d in range(points.shape[1]):
            finite = np.isfinite(points[i, d])
            position = np.floor((points[i, d] - origin[d]) / size[d])
            cell = np.int64(min(max(position, -_FAR), _FAR) if finite else 0.0)
            rows[i, d + 1] = cell
            inside &= finite & (limit[0, d + 1] <= cell) & (cell <= limit[1, d + 1])
        keep[i] = inside
