"""Losses and their gradients. A loss is a 0-D float64 array, and `grad` is 0-D too."""

from typing import Protocol

from .types import Array


class Losses(Protocol):
    def cross_entropy(
        self, logits: Array, labels: Array, ignored: int, weight: Array | None
    ) -> tuple[Array, Array]:
        """The weighted mean loss, and the sum of the weights. `labels` is int64, and `weight` float64."""

    def cross_entropy_backward(
        self, logits: Array, labels: Array, ignored: int, weight: Array | None, total: Array, grad: Array
    ) -> Array: ...

    def binary_cross_entropy(self, logits: Array, labels: Array) -> tuple[Array, int]:
        """The mean loss, and how many labels are not from 0 to 1.

        They have the type that `logits` widens to.
        """

    def binary_cross_entropy_backward(self, logits: Array, labels: Array, grad: Array) -> Array: ...
