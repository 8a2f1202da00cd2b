"""Normalisation, on tensors or plain `(N, C)` arrays."""

from typing import Any

import numpy as np

from .. import _backend, _checks, _types
from .._backend import Array
from .._gradients import Backward, differentiable
from .._tensor import like, rows_of


def batch_stats(x: Any) -> tuple[Array, Array]:
    """The `(C,)` mean and biased variance over all rows, as `batch_norm` takes them. No rows give zeros."""
    backend = _backend.of(x=x)
    rows = rows_of(x, "x", backend)
    dtype = _types.promote(rows.dtype)
    mean, var = backend.norms.moments(backend.arrays.astype(rows, dtype))
    return backend.arrays.astype(mean, _types.wide(dtype)), backend.arrays.astype(var, _types.wide(dtype))


@differentiable("x", "weight", "bias")
def batch_norm(
    x: Any, weight: Any = None, bias: Any = None, *, mean: Any = None, var: Any = None, eps: float = 1e-5
) -> tuple[Any, Backward]:
    """`(x - mean) / sqrt(var + eps) * weight + bias`, for each channel.

    The statistics are those of all the rows, unless `mean` and `var` are both given, as they are for
    inference.
    """
    given = {"weight": weight, "bias": bias, "mean": mean, "var": var}
    backend, eps, own = _backend.of(x=x, **given), _checks.real(eps, "eps", 0), mean is None
    if own != (var is None):
        raise ValueError("give both mean and var, or neither")
    arrays, source = backend.arrays, rows_of(x, "x", backend)
    given = {
        name: _checks.shaped(v, name, backend, source.shape[1:]) for name, v in given.items() if v is not None
    }
    dtype = _types.promote(source.dtype, *(value.dtype for value in given.values()))
    rows = arrays.astype(source, dtype)

    def vector(name: str, default: float) -> Array:
        return (
            arrays.astype(given[name], np.float64)
            if name in given
            else arrays.full(rows.shape[1], default, np.float64)
        )

    mean, var = backend.norms.moments(rows) if own else (vector("mean", 0), vector("var", 1))
    scale = vector("weight", 1)

    def backward(grad: Array, wrt: frozenset[str]) -> list[Array | None]:
        names = wrt & given.keys()
        d_x, *d_parameters = backend.norms.normalise_backward(
            rows, grad, mean, var, eps, scale, own, "x" in wrt, bool(names)
        )
        return [None if d_x is None else arrays.astype(d_x, _types.of_gradient(source.dtype, dtype))] + [
            arrays.astype(gradient, _types.of_parameter_gradient(given[name].dtype, dtype))
            if name in names
            else None
            for name, gradient in zip(("weight", "bias"), d_parameters, strict=True)
        ]

    return like(x, backend.norms.normalise(rows, mean, var, eps, scale, vector("bias", 0))), backward
