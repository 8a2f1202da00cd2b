"""Elementwise activations and their gradients."""

from ._cupy import Array
from ._launch import FLOATS, PIECE, Kernel
from .arrays import empty

_KINDS = ("relu", "leaky_relu", "elu", "gelu")  # as in activations.cu

_activate = Kernel("activations.cu", "activate", T=FLOATS)


def relu(x: Array) -> Array:
    return activate(x, None, "relu", 0.0)


def relu_backward(x: Array, grad: Array) -> Array:
    return activate(x, grad, "relu", 0.0)


def activate(x: Array, grad: Array | None, kind: str, parameter: float) -> Array:
    y, pieces = empty(x.shape, x.dtype), -(-x.size * x.dtype.itemsize // PIECE)
    aligned = all(array.data.ptr % PIECE == 0 for array in (x, grad, y) if array is not None)
    _activate.over(pieces, x.size, aligned, _KINDS.index(kind), parameter, x, grad, y)
    return y
