"""From positions in space to sites."""

import numpy as np

from .._interface.types import Array, Box
from .arrays import empty
from .runtime.launch import Kernel

_quantize = Kernel("points.cu", "quantize", T=("float", "double"))


def quantize(
    points: Array, batch: Array | None, size: np.ndarray, origin: np.ndarray, limit: Box
) -> tuple[Array, Array]:
    rows, keep = empty((len(points), 1 + points.shape[1]), np.int64), empty(len(points), bool)
    lattice = [values.astype(np.float64).view(np.int64) for values in (size, origin)]
    _quantize.over(len(points), points.shape[1], points, batch, *lattice, *limit, rows, keep)
    return rows, keep
