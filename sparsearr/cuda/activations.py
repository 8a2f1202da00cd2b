"""Elementwise activations and their gradients."""

from ._cupy import Array
from ._launch import FLOATS, Kernel
from .arrays import empty

_PIECE = 16  # bytes

_relu = Kernel("activations.cu", "relu", T=FLOATS)


def relu(x: Array) -> Array:
    return _gate(x, None)


def relu_backward(x: Array, grad: Array) -> Array:
    return _gate(x, grad)


def _gate(x: Array, grad: Array | None) -> Array:
    y = empty(x.shape, x.dtype)
    aligned = all(array.data.ptr % _PIECE == 0 for array in (x, grad, y) if array is not None)
    _relu.over(-(-x.size * x.dtype.itemsize // _PIECE), x.size, aligned, x, grad, y)
    return y
