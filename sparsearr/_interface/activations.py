"""Activations and their gradients."""

from typing import Protocol

from .types import Array


class Activations(Protocol):
    def relu(self, x: Array) -> Array:
        """`max(x, 0)`. NaN stays NaN."""

    def relu_backward(self, x: Array, grad: Array) -> Array:
        """`grad` where `x > 0`, else 0."""

    def activate(self, x: Array, grad: Array | None, kind: str, parameter: float) -> Array:
        """An elementwise function of `x`; or with `grad`, that times its slope at `x`.

        `kind` is `"leaky_relu"`, `"elu"`, `"gelu"`, `"sigmoid"` or `"silu"`.
        """

    def softmax(self, x: Array, grad: Array | None, logarithm: bool) -> Array:
        """The softmax of each row, or its logarithm; or with that result's `grad`, the gradient of `x`."""
