"""Normalisation, on tensors or plain `(N, C)` arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._autodiff.rules import Backward, differentiable
from .._core import backends, checks, dtypes, internal
from .._core.grid import Grid
from .._core.tensor import SparseTensor, like, rows_of
from .._interface.types import Array

# Batch ids are renumbered without gaps unless there are few, or there are several rows for each.
_FEW_ENTRIES, _FEW_ROWS = 256, 16


def batch_stats(x: Any) -> tuple[Array, Array]:
    """The `(C,)` mean and biased variance over all rows, as `batch_norm` takes them. No rows give zeros.

    mean, var = sa.batch_stats(x)
    """
    norm = _Operands(x)
    mean, var = (
        norm.backend.arrays.astype(moment.reshape(moment.size), dtypes.wide(norm.rows.dtype))
        for moment in norm.backend.norms.moments(norm.rows)
    )
    return mean, var


@differentiable("x", "weight", "bias")
def batch_norm(
    x: Any, weight: Any = None, bias: Any = None, *, mean: Any = None, var: Any = None, eps: float = 1e-5
) -> tuple[Any, Backward]:
    """`(x - mean) / sqrt(var + eps) * weight + bias`, for each channel.

        y = sa.batch_norm(x, scale, bias, mean=mean, var=var)

    The statistics are those of all the rows, unless `mean` and `var` are both given, as they are for
    inference.
    """
    if (mean is None) != (var is None):
        raise ValueError("give both mean and var, or neither")
    y, backward = _over_rows(_Operands(x, weight=weight, bias=bias, mean=mean, var=var), None, eps)
    return like(x, y), backward


@differentiable("x", "weight", "bias")
def instance_norm(x: Any, weight: Any = None, bias: Any = None, *, eps: float = 1e-5) -> tuple[Any, Backward]:
    """`batch_norm` of each batch entry by its own statistics. A plain array is one entry.

    y = sa.instance_norm(x, scale, bias)
    """
    norm = _Operands(x, weight=weight, bias=bias)
    y, backward = _over_rows(norm, _entries(x.grid) if isinstance(x, SparseTensor) else None, eps)
    return like(x, y), backward


@differentiable("x", "weight", "bias")
def layer_norm(x: Any, weight: Any = None, bias: Any = None, *, eps: float = 1e-5) -> tuple[Any, Backward]:
    """`(x - mean) / sqrt(var + eps) * weight + bias`, with each row's statistics over its own channels.

    y = sa.layer_norm(x, scale, bias)
    """
    norm, eps = _Operands(x, weight=weight, bias=bias), checks.real(eps, "eps", 0)
    kernels, wide = norm.backend.layer_norm, dtypes.wide(norm.rows.dtype)
    scale = norm.vector("weight", 1, wide)

    def backward(grad: Array, wrt: frozenset[str]) -> list[Array | None]:
        return norm.typed(kernels.backward(norm.rows, grad, eps, scale, *norm.wanted(wrt)), wrt)

    return like(x, kernels.forward(norm.rows, eps, scale, norm.vector("bias", 0, wide))), backward


class _Operands:
    """A norm's `rows`, in the type of its result, and those of its `(C,)` vectors that were `given`."""

    def __init__(self, x: Any, **vectors: Any) -> None:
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


def _over_rows(norm: _Operands, entries: Any, eps: float) -> tuple[Array, Backward]:
    """Normalise each channel, by given statistics or by those of each entry's rows."""
    kernels, rows, own = norm.backend.norms, norm.rows, "mean" not in norm.given
    eps, scale = checks.real(eps, "eps", 0), norm.vector("weight", 1)
    if own:
        mean, var = kernels.moments(rows, entries)
    else:
        mean, var = (norm.vector(name, 0).reshape(1, rows.shape[1]) for name in ("mean", "var"))

    def backward(grad: Array, wrt: frozenset[str]) -> list[Array | None]:
        gradients = kernels.normalize_backward(
            rows, entries, grad, mean, var, eps, scale, own, *norm.wanted(wrt)
        )
        return norm.typed(gradients, wrt)

    return kernels.normalize(rows, entries, mean, var, eps, scale, norm.vector("bias", 0)), backward


def _entries(grid: Grid) -> Any:
    """The rows of each batch entry as segments, some perhaps empty; or `None` if one entry has them all."""
    backend, low, high = internal.backend(grid), internal.bounds(grid)[0][0], internal.bounds(grid)[1][0]
    if low == high or not len(grid):
        return None
    ids = backend.arrays.copy(internal.sites(grid)[:, :1])
    if high < max(_FEW_ENTRIES, len(grid) // _FEW_ROWS):
        return backend.segments.group_by(ids.reshape(len(ids)), high + 1)
    distinct, index, _ = backend.sites.unique(ids)
    return backend.segments.group_by(index, len(distinct))
