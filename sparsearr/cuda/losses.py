"""Losses and their gradients."""

import numpy as np

from .._interface.types import Array
from .arrays import empty, to_host
from .norms import column_sums
from .runtime.launch import FLOATS, Kernel
from .runtime.rows import over_rows

_softmax_loss = Kernel("losses.cu", "softmax_loss", T=FLOATS)
_weighted_mean = Kernel("losses.cu", "weighted_mean")
_binary_loss = Kernel("losses.cu", "binary_loss", T=FLOATS)


def cross_entropy(logits: Array, labels: Array, ignored: int, weight: Array | None) -> tuple[Array, Array]:
    terms, loss = empty((len(logits), 2), np.float64), empty((), np.float64)
    over_rows(_softmax_loss, logits, labels, ignored, weight, None, None, terms, None)
    sums = column_sums(terms)
    _weighted_mean.launch(1, 1, sums, loss)
    return loss, sums[1:].reshape(())


def cross_entropy_backward(
    logits: Array, labels: Array, ignored: int, weight: Array | None, total: Array, grad: Array
) -> Array:
    d_x = empty(logits.shape, logits.dtype)
    over_rows(_softmax_loss, logits, labels, ignored, weight, total, grad, None, d_x)
    return d_x


def binary_cross_entropy(logits: Array, labels: Array) -> tuple[Array, int]:
    """Waits for the GPU."""
    terms = empty((len(logits), 2), np.float64)
    over_rows(_binary_loss, logits, labels, 1 / max(logits.size, 1), None, terms, None)
    sums = column_sums(terms)
    return sums[:1].reshape(()), int(to_host(sums)[1])


def binary_cross_entropy_backward(logits: Array, labels: Array, grad: Array) -> Array:
    d_x = empty(logits.shape, logits.dtype)
    over_rows(_binary_loss, logits, labels, 1 / max(logits.size, 1), grad, None, d_x)
    return d_x
