"""Normalisation of each row over its channels. Parameters have the type that `x` is computed in."""

from typing import Protocol

from .types import Array


class LayerNorm(Protocol):
    def forward(self, x: Array, eps: float, weight: Array, bias: Array) -> Array:
        """`(x - mean) / sqrt(var + eps) * weight + bias`, in `x`'s type."""

    def backward(
        self, x: Array, grad: Array, eps: float, weight: Array, for_x: bool, for_parameters: bool
    ) -> tuple[Array | None, Array | None, Array | None]:
        """The gradient of `x`, and in float64 those of `weight` and `bias`, where wanted."""
