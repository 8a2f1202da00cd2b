"""Statistics over rows, and batch and instance normalisation. Shape and entries fix every sum's order."""

from typing import Any

import numpy as np

from .._interface.norms import NormTerms
from .._interface.types import Array, Segments, ceil_div
from .arrays import empty
from .runtime.launch import BLOCK, FLOATS, HALVES, Kernel

_STRIP, _RUN = 32, 8  # as in norms.cu
_MAX_BLOCKS = 1024  # enough to fill a large card, and few enough to join quickly
_NO_RELU = (None,) * 4  # for `weight`, `bias`, `residual` and `passed` of `slab_sums`

_slab_moments = Kernel("norms.cu", "slab_moments", T=FLOATS)
_slab_sums = Kernel("norms.cu", "slab_sums", T=FLOATS)
_join_slabs = Kernel("norms.cu", "join_slabs")
_affine = Kernel(
    "norms.cu",
    "affine",
    T=FLOATS,
    P=FLOATS,
    where=lambda T, P: P in (T, "double") or (P == "float" and T in HALVES),
)


class _Slabs:
    """The slabs of an array's rows, which give every thread whole runs, and the strips of its channels."""

    def __init__(self, x: Array, entries: Segments | None) -> None:
        rows, self.channels = x.shape
        starts = None if entries is None else entries.starts
        self.members = None if entries is None else entries.members
        self.entries = 1 if starts is None else len(starts) - 1
        self.strips, unit = ceil_div(self.channels, _STRIP), _RUN * (BLOCK // min(self.channels, _STRIP))
        slab_rows = unit * max(2, ceil_div(rows * self.strips, unit * _MAX_BLOCKS))
        self.count = rows // slab_rows + self.entries
        self.layout = rows, self.channels, slab_rows, self.entries, starts

    def statistic(self) -> Array:
        return empty((self.entries, self.channels), np.float64)

    def launch(self, kernel: Kernel, *arguments: Any) -> None:
        kernel.launch(self.strips * self.count, BLOCK, *self.layout, self.members, *arguments)

    def reduce(self, kernel: Kernel, first: Array, *arguments: Any) -> tuple[Array, Array]:
        """Run a kernel that gives two sums for each slab, and join them into `first` and a new array."""
        partial = [empty((self.count, self.channels), np.float64) for _ in range(2)]
        self.launch(kernel, *arguments, *partial)
        joined, blocks = (first, self.statistic()), self.strips * self.entries
        _join_slabs.launch(blocks, BLOCK, *self.layout, kernel is _slab_moments, *partial, *joined)
        return joined


def column_sums(x: Array) -> Array:
    return sums_by_row_terms(x, None, None)[0]


def sums_by_row_terms(grad: Array, x: Array | None, terms: Array | None) -> tuple[Array, Array]:
    """The column sums of `grad`, and of `grad` times `x` normalised by the terms of `layer_norm.cu`."""
    slabs = _Slabs(grad, None)
    plain, weighted = slabs.reduce(_slab_sums, slabs.statistic(), grad, x, None, None, 0.0, terms, *_NO_RELU)
    return plain.reshape(slabs.channels), weighted.reshape(slabs.channels)


def moments(x: Array, entries: Segments | None = None) -> tuple[Array, Array]:
    slabs = _Slabs(x, entries)
    mean = slabs.statistic()
    return slabs.reduce(_slab_moments, mean, x, mean)


def normalize(
    x: Array, entries: Segments | None, mean: Array, var: Array, eps: float, weight: Array, bias: Array
) -> Array:
    y = empty(x.shape, x.dtype)
    _Slabs(x, entries).launch(_affine, x, None, mean, var, eps, weight, bias, None, None, False, y)
    return y


def normalize_backward(
    x: Array,
    entries: Segments | None,
    grad: Array,
    mean: Array,
    var: Array,
    eps: float,
    weight: Array,
    own: bool,
    for_x: bool,
    for_parameters: bool,
) -> tuple[Array | None, Array | None, Array | None]:
    slabs, d_x, d_weight, d_bias = _Slabs(x, entries), None, None, None
    if for_parameters or own:
        d_bias, d_weight = slabs.reduce(
            _slab_sums, slabs.statistic(), grad, x, mean, var, eps, None, *_NO_RELU
        )
    if for_x:
        d_x = empty(x.shape, x.dtype)
        slabs.launch(
            _affine, x if own else None, grad, mean, var, eps, weight, d_bias, d_weight, None, False, d_x
        )
    if for_parameters and d_weight is not None and d_bias is not None:
        return d_x, _over_entries(d_weight), _over_entries(d_bias)
    return d_x, None, None


def norm_relu(x: Array, terms: NormTerms, residual: Array | None) -> Array:
    y = empty(x.shape, x.dtype)
    _Slabs(x, None).launch(_affine, x, None, *terms, None, residual, True, y)
    return y


def norm_relu_backward(
    x: Array, terms: NormTerms, residual: Array | None, grad: Array
) -> tuple[Array | None, Array | None, Array | None, Array | None]:
    slabs, (mean, var, eps, weight, bias) = _Slabs(x, None), terms
    passed, d_x = empty(x.shape, x.dtype), empty(x.shape, x.dtype)
    d_bias, d_weight = slabs.reduce(
        _slab_sums, slabs.statistic(), grad, x, mean, var, eps, None, weight, bias, residual, passed
    )
    slabs.launch(_affine, x, passed, mean, var, eps, weight, d_bias, d_weight, None, False, d_x)
    return d_x, _over_entries(d_weight), _over_entries(d_bias), None if residual is None else passed


def _over_entries(parts: Array) -> Array:
    return parts.reshape(parts.shape[1]) if len(parts) == 1 else column_sums(parts)
