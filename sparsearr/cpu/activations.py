"""Elementwise activations and their gradients."""

import numpy as np

from ._jit import In, Out, kernel
from .arrays import astype, empty, widen
from .threads import parallel


def relu(x: np.ndarray) -> np.ndarray:
    """`max(x, 0)`. NaN stays NaN."""
    y = empty(x.shape, (source := widen(x)).dtype)
    parallel(_relu, x.size, source.ravel(), y.ravel(), ns=x.size / 3)
    return astype(y, x.dtype)


def relu_backward(x: np.ndarray, grad: np.ndarray) -> np.ndarray:
    """`grad` where `x > 0`, else 0."""
    d_x = empty(x.shape, (source := widen(x)).dtype)
    parallel(_relu_backward, x.size, source.ravel(), widen(grad).ravel(), d_x.ravel(), ns=x.size / 2)
    return astype(d_x, x.dtype)


@kernel
def _relu(start: int, stop: int, x: In, y: Out) -> None:
    for i in range(np.uint64(start), np.uint64(stop)):
        y[i] = np.float32(0) if x[i] <= 0 else x[i]


@kernel
def _relu_backward(start: int, stop: int, x: In, grad: In, d_x: Out) -> None:
    for i in range(np.uint64(start), np.uint64(stop)):
        value = grad[i]
        d_x[i] = value if x[i] > 0 else np.float32(0)
