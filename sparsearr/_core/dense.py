"""A grid's features as a dense array."""

import math
from typing import Any

import numpy as np

from .._interface.types import Array
from . import checks, dtypes, memory
from .backends import Backend
from .grid import Grid


def densify(grid: Grid, features: Array, channels_first: bool, fill: float) -> tuple[Array, Array]:
    """The array that `todense` gives, and each row's position among its cells."""
    backend, channels_first = grid._backend, checks.flag(channels_first, "channels_first")
    if grid.spatial_shape is None:
        raise ValueError(
            "an unbounded tensor has no dense form; give it a spatial_shape, as in "
            "SparseTensor(x.grid.replace(spatial_shape=...), x.features)"
        )
    padded = with_fill_row(backend, features, fill)
    features = features if padded is None else padded
    arrays, shape, channels = backend.arrays, (grid.batch_size, *grid.spatial_shape), features.shape[1]
    size = math.prod(max(n, 1) for n in shape) * channels * features.itemsize * (1 + channels_first)
    what = f"a dense {features.dtype} array of shape {(*shape, channels)}"
    memory.require(backend, size, what, "crop it first")
    positions, last = backend.sites.ravel(grid._sites, shape), len(shape)
    if padded is None:
        cells = arrays.scatter_rows(features, positions, math.prod(shape))
    else:
        rows = arrays.scatter_rows(arrays.arange(len(padded))[1:], positions, math.prod(shape))
        cells = arrays.gather_rows(padded, rows)
    dense = cells.reshape(*shape, channels)
    return arrays.copy(dense.transpose(0, last, *range(1, last))) if channels_first else dense, positions


def with_fill_row(backend: Backend, features: Array, fill: Any) -> Array | None:
    """A row of a caller's `fill` and then the features, promoted as in NumPy; or `None` for a fill of 0."""
    given = checks.host(fill, "fill")
    if given.ndim:
        raise ValueError(f"fill must be one number, not of shape {given.shape}")
    if not (value := given.item()):
        return None
    dtype = features.dtype if dtypes.is_float(features.dtype) else np.result_type(features.dtype, value)
    with np.errstate(all="ignore"):
        stored = given.astype(dtype).item()
    if math.isfinite(stored) != math.isfinite(value) or (dtype.kind in "iu" and stored != value):
        raise ValueError(f"fill is {value}, which {dtype} features cannot hold; convert them with astype")
    return backend.arrays.concatenate(
        [backend.arrays.full((1, features.shape[1]), value, dtype), features], 0, dtype
    )
