"""Activations, on tensors or plain `(N, C)` arrays."""

from typing import Any

from .. import _backend, _types
from .._gradients import Backward, differentiable
from .._tensor import like, rows_of


@differentiable("x")
def relu(x: Any) -> tuple[Any, Backward]:
    """`max(x, 0)`. NaN stays NaN, and the slope at 0 is 0."""
    backend = _backend.of(x=x)
    rows = rows_of(x, "x", backend)
    rows = backend.arrays.astype(rows, _types.promote(rows.dtype))
    return like(x, backend.activations.relu(rows)), lambda grad, wrt: (
        backend.activations.relu_backward(rows, grad),
    )
