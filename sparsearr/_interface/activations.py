"""Elementwise activations and their gradients."""

from typing import Protocol

from .types import Array


class Activations(Protocol):
    def relu(self, x: Array) -> Array:
        """`max(x, 0)`. NaN stays NaN."""

    def relu_backward(self, x: Array, grad: Array) -> Array:
        """`grad` where `x > 0`, else 0."""

    def activate(self, x: Array, grad: Array | None, kind: str, parameter: float) -> Array:
        """`"leaky_relu"`, `"elu"` or `"gelu"` of `x`; or with `grad`, that times the slope at `x`."""
