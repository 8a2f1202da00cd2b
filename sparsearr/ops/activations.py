"""Activations, on tensors or plain arrays."""

from __future__ import annotations

from .._autodiff.rules import Backward, differentiable
from .._core import backends, checks, dtypes
from .._core.backends import Backend
from .._core.tensor import like, rows_of
from .._interface.types import Array
from ._leading_axes import leading_axes
from ._types import Rows, tensor_or_array


@tensor_or_array
@differentiable("x")
@leading_axes(0)
def relu(x: Rows) -> tuple[Rows, Backward]:
    """The rectified linear unit, `max(x, 0)`. NaN stays NaN.

    Parameters
    ----------
    x : SparseTensor or array_like
        Features, or an array of any shape.

    Returns
    -------
    SparseTensor or ndarray
        Floats of the same shape: a tensor on the same grid if `x` is one. Sites that become 0 stay present.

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
    backend, rows = _float_rows(x)
    return like(x, backend.activations.relu(rows)), lambda grad, wrt: (
        backend.activations.relu_backward(rows, grad),
    )


@tensor_or_array
@differentiable("x")
@leading_axes(0)
def leaky_relu(x: Rows, negative_slope: float = 0.01) -> tuple[Rows, Backward]:
    """The leaky rectified linear unit: `x` where it is positive, else `negative_slope * x`.

    Parameters
    ----------
    x : SparseTensor or array_like
        Features, or an array of any shape.
    negative_slope : float
        The slope at 0 and below.

    Returns
    -------
    SparseTensor or ndarray
        Floats of the same shape: a tensor on the same grid if `x` is a tensor.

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
@leading_axes(0)
def elu(x: Rows, alpha: float = 1.0) -> tuple[Rows, Backward]:
    """The exponential linear unit: `x` where it is positive, else `alpha * (exp(x) - 1)`.

    Parameters
    ----------
    x : SparseTensor or array_like
        Features, or an array of any shape.
    alpha : float
        Far below 0, the result approaches `-alpha`.

    Returns
    -------
    SparseTensor or ndarray
        Floats of the same shape: a tensor on the same grid if `x` is a tensor.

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
@leading_axes(0)
def gelu(x: Rows) -> tuple[Rows, Backward]:
    """The Gaussian error linear unit, `x * (1 + erf(x / sqrt(2))) / 2`.

    This is the exact form, and not the approximation by `tanh`.

    Parameters
    ----------
    x : SparseTensor or array_like
        Features, or an array of any shape.

    Returns
    -------
    SparseTensor or ndarray
        Floats of the same shape: a tensor on the same grid if `x` is a tensor.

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


@tensor_or_array
@differentiable("x")
@leading_axes(0)
def sigmoid(x: Rows) -> tuple[Rows, Backward]:
    """The logistic function, `1 / (1 + exp(-x))`, which turns logits into probabilities.

    Parameters
    ----------
    x : SparseTensor or array_like
        Features, or an array of any shape.

    Returns
    -------
    SparseTensor or ndarray
        Floats of the same shape: a tensor on the same grid if `x` is a tensor.

    See Also
    --------
    silu, softmax
    binary_cross_entropy : Takes the logits themselves.

    Notes
    -----
    The pullback of `sigmoid.vjp` gives `(d_x,)`.

    Examples
    --------
    >>> sa.sigmoid(np.float32([[-1, 0, 1]])).round(3)
    array([[0.269, 0.5  , 0.731]], dtype=float32)
    """
    return _activate(x, "sigmoid", 0.0)


@tensor_or_array
@differentiable("x")
@leading_axes(0)
def silu(x: Rows) -> tuple[Rows, Backward]:
    """The sigmoid linear unit, `x * sigmoid(x)`, also known as swish.

    Parameters
    ----------
    x : SparseTensor or array_like
        Features, or an array of any shape.

    Returns
    -------
    SparseTensor or ndarray
        Floats of the same shape: a tensor on the same grid if `x` is a tensor.

    See Also
    --------
    sigmoid, gelu

    Notes
    -----
    The pullback of `silu.vjp` gives `(d_x,)`.

    Examples
    --------
    >>> sa.silu(np.float32([[-1, 0, 1]])).round(3)
    array([[-0.269,  0.   ,  0.731]], dtype=float32)
    """
    return _activate(x, "silu", 0.0)


@tensor_or_array
@differentiable("x")
@leading_axes(0)
def softmax(x: Rows) -> tuple[Rows, Backward]:
    """Turn each row's logits into probabilities that sum to 1 over the channels, the last axis.

    A logit of `-inf` masks its channel. A row with no other gives NaN.

    Parameters
    ----------
    x : SparseTensor or array_like
        Features, or an array of any shape.

    Returns
    -------
    SparseTensor or ndarray
        Floats of the same shape: a tensor on the same grid if `x` is a tensor.

    See Also
    --------
    log_softmax, sigmoid
    cross_entropy : Takes the logits themselves.

    Notes
    -----
    The pullback of `softmax.vjp` gives `(d_x,)`.

    Examples
    --------
    >>> sa.softmax(np.float32([[0, 1, -np.inf]])).round(3)
    array([[0.269, 0.731, 0.   ]], dtype=float32)
    """
    return _softmax(x, False)


@tensor_or_array
@differentiable("x")
@leading_axes(0)
def log_softmax(x: Rows) -> tuple[Rows, Backward]:
    """The logarithm of `softmax`, which stays accurate where the probability would round to 0.

    Parameters
    ----------
    x : SparseTensor or array_like
        Features, or an array of any shape.

    Returns
    -------
    SparseTensor or ndarray
        Floats of the same shape: a tensor on the same grid if `x` is a tensor.

    See Also
    --------
    softmax, cross_entropy

    Notes
    -----
    The pullback of `log_softmax.vjp` gives `(d_x,)`.

    Examples
    --------
    >>> sa.log_softmax(np.float32([[0, 200]])).round(3)
    array([[-200.,    0.]], dtype=float32)
    """
    return _softmax(x, True)


def _softmax(x: Rows, logarithm: bool) -> tuple[Rows, Backward]:
    backend, rows = _float_rows(x)
    softmax = backend.activations.softmax
    return like(x, softmax(rows, None, logarithm)), lambda grad, wrt: (softmax(rows, grad, logarithm),)


def _float_rows(x: Rows) -> tuple[Backend, Array]:
    backend = backends.of(x=x)
    rows = rows_of(x, "x", backend)
    return backend, backend.arrays.astype(rows, dtypes.promote(rows.dtype))


def _activate(x: Rows, kind: str, parameter: float) -> tuple[Rows, Backward]:
    backend, rows = _float_rows(x)
    activate = backend.activations.activate
    y = activate(rows, None, kind, parameter)
    return like(x, y), lambda grad, wrt: (activate(rows, grad, kind, parameter),)
