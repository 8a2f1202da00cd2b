"""Losses for labelling sites, on tensors or plain `(N, C)` arrays."""

from typing import Any

import numpy as np

from .._autodiff.rules import Backward, differentiable
from .._core import backends, checks, dtypes
from .._core.backends import Backend
from .._core.grid import require_same_sites
from .._core.tensor import SparseTensor, rows_of
from .._interface.types import Array


@differentiable("logits")
def cross_entropy(
    logits: Any, labels: Any, *, weight: Any = None, ignore_index: int = -1
) -> tuple[Array, Backward]:
    """The mean of `-log(softmax(logits)[label])` over the rows, as a 0-D array.

    `labels` holds a class from 0 to `C - 1` for each row, or `ignore_index` to leave the row out. With
    `weight`, one for each class, it is the weighted mean. If no row counts, the loss and its gradient are 0.

        loss, pullback = sa.cross_entropy.vjp(logits, labels)
        (d_logits,) = pullback()
    """
    backend = backends.of(logits=logits, labels=labels, weight=weight)
    arrays, source = backend.arrays, rows_of(logits, "logits", backend)
    ignored = checks.integer(ignore_index, "ignore_index", -(2**63), 2**63 - 1)
    classes = _classes(_labels(labels, logits), backend, source.shape, ignored)
    if weight is not None:
        weight = arrays.astype(checks.shaped(weight, "weight", backend, source.shape[1:]), np.float64)
    rows = arrays.astype(source, dtypes.promote(source.dtype))
    loss, total = backend.losses.cross_entropy(rows, classes, ignored, weight)
    return arrays.astype(loss, dtypes.wide(rows.dtype)), lambda grad, wrt: (
        backend.losses.cross_entropy_backward(rows, classes, ignored, weight, total, grad),
    )


@differentiable("logits")
def binary_cross_entropy(logits: Any, labels: Any) -> tuple[Array, Backward]:
    """The mean of `-y * log(p) - (1 - y) * log(1 - p)` with `p = sigmoid(logits)`, as a 0-D array.

        loss = sa.binary_cross_entropy(logits, occupied)

    `labels` holds a `y` from 0 to 1 for each logit, and may be boolean. For one channel it may be `(N,)`.
    No rows give 0.
    """
    backend = backends.of(logits=logits, labels=labels)
    arrays, source = backend.arrays, rows_of(logits, "logits", backend)
    targets = checks.features(_labels(labels, logits), "labels", backend)
    if targets.shape != source.shape:
        raise ValueError(f"labels must have the shape of logits, {source.shape}, not {targets.shape}")
    rows = arrays.astype(source, dtypes.promote(source.dtype))
    targets = arrays.astype(targets, dtypes.wide(rows.dtype))
    loss, strays = backend.losses.binary_cross_entropy(rows, targets)
    if strays:
        raise ValueError(
            f"labels must be from 0 to 1, but {strays:,} of them are not; leave unlabelled rows out of both "
            "logits and labels"
        )
    return arrays.astype(loss, targets.dtype), lambda grad, wrt: (
        backend.losses.binary_cross_entropy_backward(rows, targets, grad),
    )


def _labels(labels: Any, logits: Any) -> Any:
    """Labels may be a tensor, as `voxelize` makes them."""
    if not isinstance(labels, SparseTensor):
        return labels
    if isinstance(logits, SparseTensor):
        require_same_sites(logits.grid, labels.grid, "logits and labels")
    return labels.features


def _classes(labels: Any, backend: Backend, shape: tuple[int, int], ignored: int) -> Array:
    """`(N,)` int64 labels, each of them a class or `ignored`."""
    arrays, (rows, classes) = backend.arrays, shape
    labels = checks.signed_integers(labels, "labels", backend)
    if labels.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"labels must have shape ({rows},), a class for each row, not {labels.shape}")
    labels = arrays.astype(labels, np.int64).reshape(rows)
    counted = arrays.apply(np.multiply, labels, arrays.apply(np.not_equal, labels, ignored))
    low, high = checks.extremes(counted, backend)
    if low < 0 or high >= classes:
        raise ValueError(
            f"labels holds {low if low < 0 else high}, but must be a class from 0 to {classes - 1} or "
            f"ignore_index, which is {ignored}"
        )
    return labels
