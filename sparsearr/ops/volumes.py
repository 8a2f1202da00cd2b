"""Between sparse tensors and dense arrays."""

import math
from typing import Any

from .. import _backend, _checks, _frame, _room
from .._backend import Array
from .._gradients import Backward, differentiable
from .._grid import Grid
from .._tensor import SparseTensor, tensor


@differentiable("x")
def todense(x: SparseTensor, channels_first: bool = False) -> tuple[Array, Backward]:
    """The array `(B, *spatial_shape, C)`, or `(B, C, *spatial_shape)`, with zeros at absent sites.

    volume = sa.todense(x, channels_first=True)
    """
    backend, channels_first = tensor(x, "x")._backend, _checks.flag(channels_first, "channels_first")
    if x.spatial_shape is None:
        raise ValueError(
            "an unbounded tensor has no dense form; give it a spatial_shape, as in "
            "SparseTensor(x.grid.replace(spatial_shape=...), x.features)"
        )
    arrays, shape, channels = backend.arrays, (x.batch_size, *x.spatial_shape), x.features.shape[1]
    cells, last = math.prod(shape), x.ndim + 1
    size = math.prod(max(n, 1) for n in shape) * channels * x.dtype.itemsize * (1 + channels_first)
    _room.require(backend, size, f"a dense {x.dtype} array of shape {(*shape, channels)}", "crop it first")
    positions = backend.sites.ravel(x.grid._sites, shape)
    dense = arrays.put(x.features, positions, cells).reshape(*shape, channels)

    def backward(grad: Array, wrt: frozenset[str]) -> tuple[Array]:
        if channels_first:
            grad = arrays.copy(grad.transpose(0, *range(2, last + 1), 1))
        return (arrays.take(grad.reshape(cells, channels), positions),)

    return arrays.copy(dense.transpose(0, last, *range(1, last))) if channels_first else dense, backward


def from_dense(array: Any, *, ndim: int | None = None) -> SparseTensor:
    """The sites of a `(B, *spatial_shape, C)` array where some channel is not zero, sorted.

        x = sa.from_dense(mask, ndim=mask.ndim)

    With `ndim=array.ndim`, the array is a bare volume of scalars, with no batch or channel axis.
    """
    backend = _backend.of(array=array)
    array = _checks.array(array, "array", backend)
    ndim = array.ndim - 2 if ndim is None else _checks.integer(ndim, "ndim", 1, _checks.MOST_AXES)
    if ndim == array.ndim:
        array = array.reshape(1, *array.shape, 1)
    if ndim < 1 or ndim != array.ndim - 2 or not (array.shape[0] and array.shape[-1]):
        raise ValueError(
            f"array must have shape (batch, *spatial_shape, channels), not {array.shape}; "
            "for a bare volume of scalars, pass ndim=array.ndim"
        )
    shape = array.shape[:-1]
    frame = _frame.frame(_checks.axes(ndim, "array"), shape[1:], shape[0], 1.0, 0.0)
    rows = array.reshape(math.prod(shape), array.shape[-1])
    positions = backend.arrays.nonzero(rows)
    _checks.integer(len(positions), "the number of sites", 0)
    sites = backend.sites.unravel(positions, shape)
    grid = Grid._of(backend, sites, backend.sites.bounds(sites), frame, backend.arrays.arange(len(sites)))
    return SparseTensor._of(grid, backend.arrays.take(rows, positions))
