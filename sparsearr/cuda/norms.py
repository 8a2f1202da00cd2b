"""Statistics over rows, and batch normalisation. The shape alone fixes the order of every sum."""

from typing import Any

import numpy as np

from ._cupy import Array
from ._launch import BLOCK, FLOATS, Kernel
from .arrays import empty, full

_STRIP, _RUN = 32, 8  # as in norms.cu
_MOST_BLOCKS = 1024  # enough to fill a large card, and few enough to join quickly

_slab_moments = Kernel("norms.cu", "slab_moments", T=FLOATS)
_slab_sums = Kernel("norms.cu", "slab_sums", T=FLOATS)
_join_slabs = Kernel("norms.cu", "join_slabs")
_affine = Kernel("norms.cu", "affine", T=FLOATS)


def column_sums(x: Array) -> Array:
    return _sums(x, None, None, None, 0.0)[0]


def moments(x: Array) -> tuple[Array, Array]:
    mean = empty(x.shape[1], np.float64)
    return _reduce(_slab_moments, x, mean, len(x), mean)


def normalise(x: Array, mean: Array, var: Array, eps: float, weight: Array, bias: Array) -> Array:
    return _map(x, x, None, mean, var, eps, weight, bias, None)


def normalise_backward(
    x: Array,
    grad: Array,
    mean: Array,
    var: Array,
    eps: float,
    weight: Array,
    own: bool,
    for_x: bool,
    for_parameters: bool,
) -> tuple[Array | None, Array | None, Array | None]:
    d_bias, d_weight = _sums(grad, x, mean, var, eps) if for_parameters or own else (None, None)
    d_x = _map(x, x if own else None, grad, mean, var, eps, weight, d_bias, d_weight) if for_x else None
    return d_x, d_weight, d_bias


def _sums(grad: Array, x: Array | None, mean: Array | None, var: Array | None, eps: float) -> Any:
    """The column sums of `grad`, and of `grad` times the normalised `x`."""
    return _reduce(_slab_sums, grad, empty(grad.shape[1], np.float64), 0, x, mean, var, eps)


def _cut(rows: int, channels: int) -> tuple[int, int, int]:
    """The number of strips, the number of slabs, and the rows in a slab: whole runs for every thread."""
    strips, unit = -(-channels // _STRIP), _RUN * (BLOCK // min(channels, _STRIP))
    slab_rows = unit * max(2, -(-rows * strips // (unit * _MOST_BLOCKS)))
    return strips, -(-rows // slab_rows), slab_rows


def _reduce(kernel: Kernel, x: Array, first: Array, moment_rows: int, *rest: Any) -> tuple[Array, Array]:
    """Run a kernel that gives two sums for each slab of `x`, and join them into `first` and a new array."""
    rows, channels = x.shape
    if not rows:
        return full(channels, 0, np.float64), full(channels, 0, np.float64)
    (strips, slabs, slab_rows), second = _cut(rows, channels), empty(channels, np.float64)
    partial = empty((slabs, channels), np.float64), empty((slabs, channels), np.float64)
    kernel.launch(strips * slabs, BLOCK, rows, channels, slab_rows, x, *rest, *partial)
    _join_slabs.launch(strips, BLOCK, slabs, channels, moment_rows, *partial, first, second)
    return first, second


def _map(like: Array, *arguments: Any) -> Array:
    y, (strips, slabs, slab_rows) = empty(like.shape, like.dtype), _cut(*like.shape)
    _affine.launch(strips * slabs, BLOCK, *like.shape, slab_rows, *arguments, y)
    return y
