"""Normalisation, on tensors or plain `(..., C)` arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from .._autodiff.rules import Backward, differentiable
from .._core import backends, checks, dtypes, internal
from .._core.grid import Grid
from .._core.tensor import SparseTensor, like, rows_of
from .._interface.norms import NormTerms
from .._interface.types import Array, ArrayLike, Segments
from ._leading_axes import as_rows, leading_axes
from ._types import Rows, tensor_or_array

# Batch ids are renumbered without gaps unless there are few, or there are several rows for each.
_FEW_ENTRIES, _FEW_ROWS = 256, 16


def batch_stats(x: Rows) -> tuple[Array, Array]:
    """Each channel's mean and variance over all rows, as `batch_norm` takes them.

    Parameters
    ----------
    x : SparseTensor or array_like
        `(N, C)` features, or a dense `(..., C)` array.

    Returns
    -------
    mean, var : ndarray
        `(C,)` each, and float32 for half features. The variance is the biased one, which divides by `N`.
        No rows give zeros.

    See Also
    --------
    batch_norm

    Examples
    --------
    >>> mean, var = sa.batch_stats(np.float32([[1, 10], [3, 30]]))
    >>> mean.tolist(), var.tolist()
    ([2.0, 20.0], [1.0, 100.0])
    """
    if not isinstance(x, SparseTensor) and (array := checks.array_on_any_device(x, "x")).ndim > 2:
        x = as_rows(array)
    norm = _Operands(x)
    return norm.as_vectors(*norm.backend.norms.moments(norm.rows))


@tensor_or_array
@differentiable("x", "weight", "bias")
@leading_axes(2)
def batch_norm(
    x: Rows,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    mean: ArrayLike | None = None,
    var: ArrayLike | None = None,
    eps: float = 1e-5,
) -> tuple[Rows, Backward]:
    """Batch normalisation of each channel: `(x - mean) / sqrt(var + eps) * weight + bias`.

    Parameters
    ----------
    x : SparseTensor or array_like
        `(N, C)` features, or a dense `(..., C)` array.
    weight, bias : array_like, optional
        The `(C,)` scale and shift: 1 and 0 by default.
    mean, var : array_like, optional
        Fixed `(C,)` statistics, as for inference. Give both or neither. By default they are the mean and
        the biased variance of all the rows, so a single row gives `bias`.
    eps : float
        Added to the variance.

    Returns
    -------
    SparseTensor or ndarray
        The shape of `x`: a tensor on the same grid if `x` is a tensor.

    See Also
    --------
    batch_stats : The statistics alone.
    instance_norm, layer_norm
    sparsearr.nn.BatchNorm : A layer that keeps running statistics.

    Notes
    -----
    The pullback of `batch_norm.vjp` gives `(d_x, d_weight, d_bias)`. A given `mean` and `var` are constants.

    Examples
    --------
    >>> x = np.float32([[1], [3]])
    >>> sa.batch_norm(x, eps=0).tolist()
    [[-1.0], [1.0]]
    >>> sa.batch_norm(x, mean=np.float32([1]), var=np.float32([4]), eps=0).tolist()
    [[0.0], [1.0]]
    """
    if (mean is None) != (var is None):
        raise ValueError("give both mean and var, or neither")
    y, backward = _over_rows(_Operands(x, weight=weight, bias=bias, mean=mean, var=var), None, eps)
    return like(x, y), backward


@differentiable("x", "weight", "bias", "residual")
@leading_axes(2)
def training_batch_norm(
    x: Rows,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    residual: SparseTensor | None = None,
    *,
    relu: bool,
    eps: float,
    track: Callable[[Array, Array, int], None],
) -> tuple[Rows, Backward]:
    """`batch_norm` for its layer, which gets `batch_stats` and the number of rows through `track`.

    With `relu` it gives `relu(batch_norm(x) + residual)`. Then all must be float32 or all float64, and any
    residual like `x`.
    """
    norm, eps = _Operands(x, weight=weight, bias=bias), checks.real(eps, "eps", 0)
    kernels, rows = norm.backend.norms, norm.rows
    moments = kernels.moments(rows)
    track(*norm.as_vectors(*moments), len(rows))
    if not relu:
        y, backward = _over_rows(norm, None, eps, moments)
        return like(x, y), lambda grad, wrt: [*backward(grad, wrt), None]
    terms = NormTerms(*moments, eps, norm.vector("weight", 1), norm.vector("bias", 0))
    added = None if residual is None else residual.features

    def rectified_backward(grad: Array, wrt: frozenset[str]) -> list[Array | None]:
        *gradients, d_residual = kernels.norm_relu_backward(rows, terms, added, grad)
        return [*norm.typed(gradients, wrt), d_residual]

    return like(x, kernels.norm_relu(rows, terms, added)), rectified_backward


@tensor_or_array
@differentiable("x", "weight", "bias")
def instance_norm(
    x: Rows, weight: ArrayLike | None = None, bias: ArrayLike | None = None, *, eps: float = 1e-5
) -> tuple[Rows, Backward]:
    """Instance normalisation: `batch_norm` of each batch entry by its own statistics.

    Parameters
    ----------
    x : SparseTensor or array_like
        `(N, C)` features, with the entries' rows in any order. A plain `(N, C)` array is one entry, and a
        dense `(B, ..., C)` one has `B`. An entry of one row gives `bias`.
    weight, bias : array_like, optional
        The `(C,)` scale and shift: 1 and 0 by default.
    eps : float
        Added to the variance.

    Returns
    -------
    SparseTensor or ndarray
        The shape of `x`: a tensor on the same grid if `x` is a tensor.

    See Also
    --------
    batch_norm, layer_norm

    Notes
    -----
    The pullback of `instance_norm.vjp` gives `(d_x, d_weight, d_bias)`.

    Examples
    --------
    >>> x = sa.SparseTensor([[0], [1], [0], [1]], np.float32([1, 3, 50, 10]), batch=[0, 0, 1, 1])
    >>> sa.instance_norm(x).features.ravel().round(3).tolist()
    [-1.0, 1.0, 1.0, -1.0]
    """
    if isinstance(x, SparseTensor):
        return _by_entry(x, _entries(x.grid), weight, bias, eps)
    backend = backends.of(x=x, weight=weight, bias=bias)
    x, entries = checks.array(x, "x", backend), None
    if x.ndim > 2 and x.size:
        rows = checks.integer(x.size // x.shape[-1], "the number of rows", 0)
        starts = backend.arrays.from_host(np.arange(len(x) + 1, dtype=np.int64) * (rows // len(x)))
        entries = Segments(starts, backend.arrays.arange(rows))
    return _by_entry(x, entries, weight, bias, eps)


@leading_axes(2)
def _by_entry(
    x: Rows, entries: Segments | None, weight: ArrayLike | None, bias: ArrayLike | None, eps: float
) -> tuple[Rows, Backward]:
    y, backward = _over_rows(_Operands(x, weight=weight, bias=bias), entries, eps)
    return like(x, y), backward


@tensor_or_array
@differentiable("x", "weight", "bias")
@leading_axes(2)
def layer_norm(
    x: Rows, weight: ArrayLike | None = None, bias: ArrayLike | None = None, *, eps: float = 1e-5
) -> tuple[Rows, Backward]:
    """Layer normalisation of each row over its channels: `(x - mean) / sqrt(var + eps) * weight + bias`.

    Parameters
    ----------
    x : SparseTensor or array_like
        `(N, C)` features, or a dense `(..., C)` array. A single channel gives `bias`.
    weight, bias : array_like, optional
        The `(C,)` scale and shift: 1 and 0 by default.
    eps : float
        Added to the variance, which is the biased one.

    Returns
    -------
    SparseTensor or ndarray
        The shape of `x`: a tensor on the same grid if `x` is a tensor.

    See Also
    --------
    batch_norm, instance_norm

    Notes
    -----
    The pullback of `layer_norm.vjp` gives `(d_x, d_weight, d_bias)`.

    Examples
    --------
    >>> sa.layer_norm(np.float32([[1, 3], [50, 10]])).round(3).tolist()
    [[-1.0, 1.0], [1.0, -1.0]]
    """
    norm, eps = _Operands(x, weight=weight, bias=bias), checks.real(eps, "eps", 0)
    kernels, wide = norm.backend.layer_norm, dtypes.wide(norm.rows.dtype)
    scale = norm.vector("weight", 1, wide)

    def backward(grad: Array, wrt: frozenset[str]) -> list[Array | None]:
        return norm.typed(kernels.backward(norm.rows, grad, eps, scale, *norm.wanted(wrt)), wrt)

    return like(x, kernels.forward(norm.rows, eps, scale, norm.vector("bias", 0, wide))), backward


class _Operands:
    """A norm's `rows`, in the type of its result, and those of its `(C,)` vectors that were `given`."""

    def __init__(self, x: Rows, **vectors: ArrayLike | None) -> None:
        self.backend = backend = backends.of(x=x, **vectors)
        source = rows_of(x, "x", backend)
        self.given = {
            name: checks.shaped(value, name, backend, source.shape[1:])
            for name, value in vectors.items()
            if value is not None
        }
        dtype = dtypes.promote(source.dtype, *(value.dtype for value in self.given.values()))
        self.rows, self._source_type = backend.arrays.astype(source, dtype), source.dtype

    def vector(self, name: str, default: float, dtype: DTypeLike = np.float64) -> Array:
        if name in self.given:
            return self.backend.arrays.astype(self.given[name], dtype)
        return self.backend.arrays.full(self.rows.shape[1], default, dtype)

    def as_vectors(self, mean: Array, var: Array) -> tuple[Array, Array]:
        """The `moments` of all the rows, as `batch_stats` gives them."""
        astype, dtype = self.backend.arrays.astype, dtypes.wide(self.rows.dtype)
        return astype(mean.reshape(mean.size), dtype), astype(var.reshape(var.size), dtype)

    def wanted(self, wrt: frozenset[str]) -> tuple[bool, bool]:
        """Whether the gradient of `x` is wanted, and whether that of any parameter is."""
        return "x" in wrt, bool(wrt & self.given.keys())

    def typed(self, gradients: Sequence[Array | None], wrt: frozenset[str]) -> list[Array | None]:
        """The wanted gradients of `x`, `weight` and `bias`, each in its proper type."""
        types = {"x": dtypes.of_gradient(self._source_type, self.rows.dtype)} | {
            name: dtypes.of_parameter_gradient(value.dtype, self.rows.dtype)
            for name, value in self.given.items()
        }
        return [
            self.backend.arrays.astype(gradient, types[name])
            if gradient is not None and name in wrt and name in types
            else None
            for name, gradient in zip(("x", "weight", "bias"), gradients, strict=True)
        ]


def _over_rows(
    norm: _Operands, entries: Segments | None, eps: float, moments: tuple[Array, Array] | None = None
) -> tuple[Array, Backward]:
    """Normalise each channel, by given statistics or by each entry's own `moments`, which may be known."""
    kernels, rows, own_stats = norm.backend.norms, norm.rows, "mean" not in norm.given
    eps, types = checks.real(eps, "eps", 0), {vector.dtype for vector in norm.given.values()}
    # On a GPU each conversion is a launch, so vectors that the kernels can read go as they are.
    readable = not own_stats and types in ({rows.dtype}, {dtypes.wide(rows.dtype)})
    dtype = types.pop() if readable else dtypes.FLOAT64
    scale, shift = norm.vector("weight", 1, dtype), norm.vector("bias", 0, dtype)
    if own_stats:
        mean, var = moments or kernels.moments(rows, entries)
    else:
        mean, var = (norm.vector(name, 0, dtype).reshape(1, rows.shape[1]) for name in ("mean", "var"))

    def backward(grad: Array, wrt: frozenset[str]) -> list[Array | None]:
        centre, spread, factor = (norm.backend.arrays.astype(a, np.float64) for a in (mean, var, scale))
        gradients = kernels.normalize_backward(
            rows, entries, grad, centre, spread, eps, factor, own_stats, *norm.wanted(wrt)
        )
        return norm.typed(gradients, wrt)

    return kernels.normalize(rows, entries, mean, var, eps, scale, shift), backward


def _entries(grid: Grid) -> Segments | None:
    """The rows of each batch entry as segments, some perhaps empty; or `None` if one entry has them all."""
    backend, low, high = internal.backend(grid), internal.bounds(grid)[0][0], internal.bounds(grid)[1][0]
    if low == high or not len(grid):
        return None
    ids = backend.arrays.copy(internal.sites(grid)[:, :1])
    if high < max(_FEW_ENTRIES, len(grid) // _FEW_ROWS):
        return backend.segments.group_by(ids.reshape(len(ids)), high + 1)
    distinct, index, _ = backend.sites.unique(ids)
    return backend.segments.group_by(index, len(distinct))
