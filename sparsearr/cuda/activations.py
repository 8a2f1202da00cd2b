"""Activations and their gradients."""

from .._interface.types import Array, ceil_div
from .arrays import empty
from .runtime.gpu import address
from .runtime.launch import FLOATS, PIECE, Kernel
from .runtime.rows import over_rows

_KINDS = ("relu", "leaky_relu", "elu", "gelu", "sigmoid", "silu")  # as in activations.cu

_activate = Kernel("activations.cu", "activate", T=FLOATS)
_softmax = Kernel("activations.cu", "softmax", T=FLOATS)


def relu(x: Array) -> Array:
    return activate(x, None, "relu", 0.0)


def relu_backward(x: Array, grad: Array) -> Array:
    return activate(x, grad, "relu", 0.0)


def activate(x: Array, grad: Array | None, kind: str, parameter: float) -> Array:
    y, pieces = empty(x.shape, x.dtype), ceil_div(x.size * x.dtype.itemsize, PIECE)
    aligned = (address(x) | address(y) | (0 if grad is None else address(grad))) % PIECE == 0
    _activate.over(pieces, x.size, aligned, _KINDS.index(kind), parameter, x, grad, y)
    return y


def softmax(x: Array, grad: Array | None, logarithm: bool) -> Array:
    y = empty(x.shape, x.dtype)
    over_rows(_softmax, x, grad, logarithm, y)
    return y
