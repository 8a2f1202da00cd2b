"""Activations, on tensors or plain `(N, C)` arrays."""

from __future__ import annotations

from .._autodiff.rules import Backward, differentiable
from .._core import backends, checks, dtypes
from .._core.tensor import like, rows_of
from ._types import Rows, tensor_or_array


@tensor_or_array
@differentiable("x")
def relu(x: Rows) -> tuple[Rows, Backward]:
    """The rectified linear unit, `max(x, 0)`. NaN stays NaN.

    Parameters
    ----------
    x : SparseTensor or array_like
        `(N, C)` features.

    Returns
    -------
    SparseTensor or ndarray
        `(N, C)` floats: a tensor on the same grid if `x` is a tensor. Sites that become 0 stay present.

    See Also
    --------
    leaky_relu, elu, gelu

    Notes
    -----
    The pullback of `relu.vjp` gives `(d_x,)`. The slope at 0 is 0.

    Examples
    --------
    >>> sa.relu(np.float32([[-2, 0, 3]])).tolist()
    [[0.0, 0.0, 3.0]]
    """
    backend = backends.of(x=x)
    rows = rows_of(x, "x", backend)
    rows = backend.arrays.astype(rows, dtypes.promote(rows.dtype))
    return like(x, backend.activations.relu(rows)), lambda grad, wrt: (
        backend.activations.relu_backward(rows, grad),
    )


@tensor_or_array
@differentiable("x")
def leaky_relu(x: Rows, negative_slope: float = 0.01) -> tuple[Rows, Backward]:
    """The leaky rectified linear unit: `x` where it is positive, else `negative_slope * x`.

    Parameters
    ----------
    x : SparseTensor or array_like
        `(N, C)` features.
    negative_slope : float
        The slope at 0 and below.

    Returns
    -------
    SparseTensor or ndarray
        `(N, C)` floats: a tensor on the same grid if `x` is a tensor.

    See Also
    --------
    relu, elu, gelu

    Notes
    -----
    The pullback of `leaky_relu.vjp` gives `(d_x,)`.

    Examples
    --------
    >>> sa.leaky_relu(np.float32([[-2, 0, 3]]), 0.25).tolist()
    [[-0.5, 0.0, 3.0]]
    """
    return _activate(x, "leaky_relu", checks.real(negative_slope, "negative_slope"))


@tensor_or_array
@differentiable("x")
def elu(x: Rows, alpha: float = 1.0) -> tuple[Rows, Backward]:
    """The exponential linear unit: `x` where it is positive, else `alpha * (exp(x) - 1)`.

    Parameters
    ----------
    x : SparseTensor or array_like
        `(N, C)` features.
    alpha : float
        Far below 0, the result approaches `-alpha`.

    Returns
    -------
    SparseTensor or ndarray
        `(N, C)` floats: a tensor on the same grid if `x` is a tensor.

    See Also
    --------
    relu, leaky_relu, gelu

    Notes
    -----
    The pullback of `elu.vjp` gives `(d_x,)`. The slope at 0 is `alpha`.

    Examples
    --------
    >>> sa.elu(np.float32([[-1, 0, 3]])).round(3)
    array([[-0.632,  0.   ,  3.   ]], dtype=float32)
    """
    return _activate(x, "elu", checks.real(alpha, "alpha"))


@tensor_or_array
@differentiable("x")
def gelu(x: Rows) -> tuple[Rows, Backward]:
    """The Gaussian error linear unit, `x * (1 + erf(x / sqrt(2))) / 2`.

    This is the exact form, and not the approximation by `tanh`.

    Parameters
    ----------
    x : SparseTensor or array_like
        `(N, C)` features.

    Returns
    -------
    SparseTensor or ndarray
        `(N, C)` floats: a tensor on the same grid if `x` is a tensor.

    See Also
    --------
    relu, leaky_relu, elu

    Notes
    -----
    The pullback of `gelu.vjp` gives `(d_x,)`.

    Examples
    --------
    >>> sa.gelu(np.float32([[-1, 0, 1]])).round(3)
    array([[-0.159,  0.   ,  0.841]], dtype=float32)
    """
    return _activate(x, "gelu", 0.0)


def _activate(x: Rows, kind: str, parameter: float) -> tuple[Rows, Backward]:
    backend = backends.of(x=x)
    rows, activate = rows_of(x, "x", backend), backend.activations.activate
    rows = backend.arrays.astype(rows, dtypes.promote(rows.dtype))
    y = activate(rows, None, kind, parameter)
    return like(x, y), lambda grad, wrt: (activate(rows, grad, kind, parameter),)
