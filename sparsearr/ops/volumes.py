"""Between sparse tensors and dense arrays."""

import math
from typing import Any

from .._autodiff.rules import Backward, differentiable
from .._core import backends, checks, frames, internal
from .._core.dense import densify
from .._core.tensor import SparseTensor, tensor
from .._interface.types import Array


@differentiable("x")
def todense(x: SparseTensor, channels_first: bool = False) -> tuple[Array, Backward]:
    """The array `(B, *spatial_shape, C)`, or `(B, C, *spatial_shape)`, with zeros at absent sites.

    volume = sa.todense(x, channels_first=True)
    """
    dense, positions = densify(tensor(x, "x").grid, x.features, channels_first)
    arrays, channels, last = internal.backend(x).arrays, x.features.shape[1], x.ndim + 1

    def backward(grad: Array, wrt: frozenset[str]) -> tuple[Array]:
        if channels_first:
            grad = arrays.copy(grad.transpose(0, *range(2, last + 1), 1))
        return (arrays.gather_rows(grad.reshape(grad.size // channels, channels), positions),)

    return dense, backward


def from_dense(array: Any, *, ndim: int | None = None) -> SparseTensor:
    """The sites of a `(B, *spatial_shape, C)` array where some channel is not zero, sorted.

        x = sa.from_dense(mask, ndim=mask.ndim)

    With `ndim=array.ndim`, the array is a bare volume of scalars, with no batch or channel axis.
    """
    backend = backends.of(array=array)
    array = checks.array(array, "array", backend)
    ndim = array.ndim - 2 if ndim is None else checks.integer(ndim, "ndim", 1, checks.MAX_AXES)
    if ndim == array.ndim:
        array = array.reshape(1, *array.shape, 1)
    if ndim < 1 or ndim != array.ndim - 2 or not (array.shape[0] and array.shape[-1]):
        raise ValueError(
            f"array must have shape (batch, *spatial_shape, channels), not {array.shape}; "
            "for a bare volume of scalars, pass ndim=array.ndim"
        )
    shape = array.shape[:-1]
    frame = frames.frame(checks.axes(ndim, "array"), shape[1:], shape[0], 1.0, 0.0)
    rows = array.reshape(math.prod(shape), array.shape[-1])
    positions = backend.arrays.nonzero(rows)
    checks.integer(len(positions), "the number of sites", 0)
    sites = backend.sites.unravel(positions, shape)
    grid = internal.new_grid(
        backend, sites, backend.sites.bounds(sites), frame, backend.arrays.arange(len(sites))
    )
    return internal.new_tensor(grid, backend.arrays.gather_rows(rows, positions))
