"""Losses for labelling sites, on tensors or plain `(N, C)` arrays."""

from __future__ import annotations

import numpy as np

from .._autodiff.rules import Backward, differentiable
from .._core import backends, checks, dtypes
from .._core.backends import Backend
from .._core.grid import require_same_sites
from .._core.tensor import SparseTensor, rows_of
from .._interface.types import Array, ArrayLike
from ._types import Rows


@differentiable("logits")
def cross_entropy(
    logits: Rows, labels: Rows, *, weight: ArrayLike | None = None, ignore_index: int = -1
) -> tuple[Array, Backward]:
    """The softmax cross-entropy loss: the mean of `-log(softmax(logits)[label])` over the rows.

    Parameters
    ----------
    logits : SparseTensor or array_like
        `(N, C)` raw scores, not probabilities.
    labels : array_like or SparseTensor
        The `(N,)` or `(N, 1)` integer class of each row, from 0 to `C - 1`, or a tensor of them on the same
        sites. Any other value but `ignore_index` is an error.
    weight : array_like, optional
        `(C,)` class weights. The weighted sum is divided by the sum of the rows' weights.
    ignore_index : int
        Rows with this label add nothing, and get a gradient of 0.

    Returns
    -------
    ndarray
        0-D, on the device of `logits`. If no row counts, the loss and its gradient are 0, not NaN.

    See Also
    --------
    binary_cross_entropy

    Notes
    -----
    The pullback of `cross_entropy.vjp` gives `(d_logits,)`. Its argument is a scale, which is 1 by default.

    Examples
    --------
    >>> loss, pullback = sa.cross_entropy.vjp(np.float32([[0, 0], [5, 1]]), [1, -1])
    >>> round(float(loss), 3)
    0.693
    >>> pullback()[0].round(3).tolist()
    [[0.5, -0.5], [0.0, 0.0]]
    """
    backend = backends.of(logits=logits, labels=labels, weight=weight)
    arrays, source = backend.arrays, rows_of(logits, "logits", backend)
    ignored = checks.integer(ignore_index, "ignore_index", -(2**63), 2**63 - 1)
    classes = _classes(_labels(labels, logits), backend, source.shape, ignored)
    if weight is not None:
        weight = arrays.astype(checks.shaped(weight, "weight", backend, source.shape[1:]), np.float64)
    rows = arrays.astype(source, dtypes.promote(source.dtype))
    loss, weight_sum = backend.losses.cross_entropy(rows, classes, ignored, weight)
    return arrays.astype(loss, dtypes.wide(rows.dtype)), lambda grad, wrt: (
        backend.losses.cross_entropy_backward(rows, classes, ignored, weight, weight_sum, grad),
    )


@differentiable("logits")
def binary_cross_entropy(logits: Rows, labels: Rows) -> tuple[Array, Backward]:
    """The binary cross-entropy loss of logits, as for predicting which voxels are occupied.

    It is the mean of `-y * log(p) - (1 - y) * log(1 - p)` over all rows and channels, where `y` is the label
    and `p = sigmoid(logit)`.

    Parameters
    ----------
    logits : SparseTensor or array_like
        `(N, C)` raw scores, not probabilities.
    labels : array_like or SparseTensor
        `(N, C)` booleans or numbers from 0 to 1, or a tensor of them on the same sites. For one channel it
        may be `(N,)`.

    Returns
    -------
    ndarray
        0-D, on the device of `logits`. No rows give 0.

    See Also
    --------
    cross_entropy

    Notes
    -----
    The pullback of `binary_cross_entropy.vjp` gives `(d_logits,)`. Its argument is a scale, 1 by default.

    Examples
    --------
    >>> loss, pullback = sa.binary_cross_entropy.vjp(np.float32([[0], [0]]), [True, False])
    >>> round(float(loss), 3), pullback()[0].round(3).tolist()
    (0.693, [[-0.25], [0.25]])
    """
    backend = backends.of(logits=logits, labels=labels)
    arrays, source = backend.arrays, rows_of(logits, "logits", backend)
    targets = checks.features(_labels(labels, logits), "labels", backend)
    if targets.shape != source.shape:
        raise ValueError(f"labels must have the shape of logits, {source.shape}, not {targets.shape}")
    rows = arrays.astype(source, dtypes.promote(source.dtype))
    targets = arrays.astype(targets, dtypes.wide(rows.dtype))
    loss, invalid = backend.losses.binary_cross_entropy(rows, targets)
    if invalid:
        raise ValueError(
            f"labels must be from 0 to 1, but {invalid:,} of them are not; leave unlabelled rows out of "
            "both logits and labels"
        )
    return arrays.astype(loss, targets.dtype), lambda grad, wrt: (
        backend.losses.binary_cross_entropy_backward(rows, targets, grad),
    )


def _labels(labels: Rows, logits: Rows) -> ArrayLike:
    """Labels may be a tensor, as `voxelize` makes them."""
    if not isinstance(labels, SparseTensor):
        return labels
    if isinstance(logits, SparseTensor):
        require_same_sites(logits.grid, labels.grid, "logits and labels")
    return labels.features


def _classes(labels: ArrayLike, backend: Backend, shape: tuple[int, int], ignored: int) -> Array:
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
