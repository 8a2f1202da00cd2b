"""Activations, on tensors or plain `(N, C)` arrays."""

from typing import Any

from .._autodiff.rules import Backward, differentiable
from .._core import backends, checks, dtypes
from .._core.tensor import like, rows_of


@differentiable("x")
def relu(x: Any) -> tuple[Any, Backward]:
    """`max(x, 0)`. NaN stays NaN, and the slope at 0 is 0.

    y = sa.relu(x)
    """
    backend = backends.of(x=x)
    rows = rows_of(x, "x", backend)
    rows = backend.arrays.astype(rows, dtypes.promote(rows.dtype))
    return like(x, backend.activations.relu(rows)), lambda grad, wrt: (
        backend.activations.relu_backward(rows, grad),
    )


@differentiable("x")
def leaky_relu(x: Any, negative_slope: float = 0.01) -> tuple[Any, Backward]:
    """`x` where it is positive, else `negative_slope * x`. The slope at 0 is `negative_slope`.

    y = sa.leaky_relu(x, 0.1)
    """
    return _activate(x, "leaky_relu", checks.real(negative_slope, "negative_slope"))


@differentiable("x")
def elu(x: Any, alpha: float = 1.0) -> tuple[Any, Backward]:
    """`x` where it is positive, else `alpha * (exp(x) - 1)`. The slope at 0 is `alpha`.

    y = sa.elu(x)
    """
    return _activate(x, "elu", checks.real(alpha, "alpha"))


@differentiable("x")
def gelu(x: Any) -> tuple[Any, Backward]:
    """`x * (1 + erf(x / sqrt(2))) / 2`: the exact form, and not the approximation by `tanh`.

    y = sa.gelu(x)
    """
    return _activate(x, "gelu", 0.0)


def _activate(x: Any, kind: str, parameter: float) -> tuple[Any, Backward]:
    backend = backends.of(x=x)
    rows, activate = rows_of(x, "x", backend), backend.activations.activate
    rows = backend.arrays.astype(rows, dtypes.promote(rows.dtype))
    y = activate(rows, None, kind, parameter)
    return like(x, y), lambda grad, wrt: (activate(rows, grad, kind, parameter),)
