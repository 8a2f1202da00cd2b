"""A grid's features as a dense array."""

import math

from .._interface.types import Array
from . import checks, memory
from .grid import Grid


def densify(grid: Grid, features: Array, channels_first: bool) -> tuple[Array, Array]:
    """The array that `todense` gives, and each row's position among its cells."""
    backend, channels_first = grid._backend, checks.flag(channels_first, "channels_first")
    if grid.spatial_shape is None:
        raise ValueError(
            "an unbounded tensor has no dense form; give it a spatial_shape, as in "
            "SparseTensor(x.grid.replace(spatial_shape=...), x.features)"
        )
    arrays, shape, channels = backend.arrays, (grid.batch_size, *grid.spatial_shape), features.shape[1]
    size = math.prod(max(n, 1) for n in shape) * channels * features.itemsize * (1 + channels_first)
    what = f"a dense {features.dtype} array of shape {(*shape, channels)}"
    memory.require(backend, size, what, "crop it first")
    positions, last = backend.sites.ravel(grid._sites, shape), len(shape)
    dense = arrays.scatter_rows(features, positions, math.prod(shape)).reshape(*shape, channels)
    return arrays.copy(dense.transpose(0, last, *range(1, last))) if channels_first else dense, positions
