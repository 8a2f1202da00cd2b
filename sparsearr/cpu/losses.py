"""Losses and their gradients, each in one pass over memory.

Terms are summed in blocks of a fixed size and the blocks in float64, so the thread count cannot change a bit.
"""

import math

import numpy as np

from .._interface.types import ceil_div
from .activations import row_max
from .arrays import astype, empty, full, widen
from .runtime.jit import In, Out, inline, kernel
from .runtime.threads import parallel
from .simd.exponentials import exp, log1p
from .simd.formulas import Lanes, formula, lane_sum
from .simd.vectors import fma, head, lanes, load, splat, store

_BLOCK = 256  # rows, or for the binary loss values


def cross_entropy(
    logits: np.ndarray, labels: np.ndarray, ignored: int, weight: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    x = widen(logits)
    sums = _run_softmax(x, labels, ignored, weight, 0.0, empty((0, x.shape[1]), x.dtype))
    with np.errstate(all="ignore"):
        loss, total = sums.sum(0)
        return full((), loss / total if total else 0, np.float64), full((), total, np.float64)


def cross_entropy_backward(
    logits: np.ndarray,
    labels: np.ndarray,
    ignored: int,
    weight: np.ndarray | None,
    total: np.ndarray,
    grad: np.ndarray,
) -> np.ndarray:
    x = widen(logits)
    d_x = empty(x.shape, x.dtype)
    _run_softmax(x, labels, ignored, weight, float(grad) / float(total) if total else 0.0, d_x)
    return astype(d_x, logits.dtype)


def binary_cross_entropy(logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, int]:
    sums = _run_binary(logits, labels, 1.0, empty((0, logits.size), labels.dtype))
    with np.errstate(all="ignore"):
        loss, invalid = sums.sum(0)
    return full((), loss, np.float64), int(invalid)


def binary_cross_entropy_backward(logits: np.ndarray, labels: np.ndarray, grad: np.ndarray) -> np.ndarray:
    d_x = empty((1, logits.size), labels.dtype)
    _run_binary(logits, labels, float(grad), d_x)
    return astype(d_x, logits.dtype).reshape(logits.shape)


def _run_softmax(
    x: np.ndarray, labels: np.ndarray, ignored: int, weight: np.ndarray | None, scale: float, d_x: np.ndarray
) -> np.ndarray:
    sums = empty((ceil_div(len(x), _BLOCK), 2), np.float64)
    weight = np.ones(x.shape[1]) if weight is None else weight

    def work(start: int, stop: int) -> None:
        _softmax(start, stop, x, labels, ignored, weight, scale, np.empty((2, _BLOCK), x.dtype), sums, d_x)

    parallel(work, len(sums), ns=x.size / 2 + 15 * len(x))
    return sums


def _run_binary(logits: np.ndarray, labels: np.ndarray, scale: float, d_x: np.ndarray) -> np.ndarray:
    x, sums = widen(logits).reshape(1, logits.size), empty((ceil_div(logits.size, _BLOCK), 2), np.float64)
    parallel(_binary, len(sums), x, labels.reshape(x.shape), scale / max(x.size, 1), sums, d_x, ns=x.size)
    return sums


_exp = formula(exp)


@inline
def _weight_of(label: int, ignored: int, weight: In) -> float:
    """A label that is no class is left out too, as the caller may have changed it since it was checked."""
    return weight[label] if label != ignored and 0 <= label < len(weight) else 0.0


@kernel
def _softmax(
    start: int,
    stop: int,
    x: In,
    labels: In,
    ignored: int,
    weight: In,
    scale: float,
    scratch: Out,
    sums: Out,
    d_x: Out,
) -> None:
    """Each block's sums of weighted losses and of weights; or if `d_x` has rows, `scale` times the gradient.

    Each step is taken for all of a block's rows in turn, so that their long chains of results overlap.
    """
    channels, maxima, exp_sums = x.shape[1], scratch[0], scratch[1]
    for block in range(start, stop):
        first, rows = block * _BLOCK, min(_BLOCK, len(x) - block * _BLOCK)
        for i in range(rows):
            maxima[i] = row_max(x, first + i)
        for i in range(rows):
            total = splat(x, 0)
            for c in range(0, channels, lanes(x)):
                exponential = _exp(
                    head(load(x, first + i, c, channels) - splat(x, maxima[i]), channels - c, -math.inf)
                )
                total = total + exponential
                if len(d_x):
                    store(d_x, first + i, c, channels, exponential)
            exp_sums[i] = lane_sum(total)
        loss = weights = 0.0
        for i in range(rows):
            row, label = first + i, labels[first + i]
            w = _weight_of(label, ignored, weight)
            if len(d_x):
                factor = splat(x, w * scale / exp_sums[i])
                d_label = (d_x[row, label] / np.float64(exp_sums[i]) - 1) * w * scale if w else 0.0
                for c in range(0, channels, lanes(x)):
                    store(d_x, row, c, channels, load(d_x, row, c, channels) * factor if w else splat(x, 0))
                if w:
                    d_x[row, label] = d_label
            elif w:
                loss += w * (np.float64(maxima[i]) - x[row, label] + math.log(exp_sums[i]))
                weights += w
        sums[block, 0], sums[block, 1] = loss, weights


@formula
def _binary_loss(x: Lanes, y: Lanes) -> Lanes:
    wrong = (x > 0).choose(1 - y, y)  # an infinite logit on the right side costs 0
    return (wrong > 0).choose(wrong * abs(x), 0) + log1p(exp(-abs(x)))


@formula
def _binary_gradient(x: Lanes, y: Lanes) -> Lanes:
    exponential = exp(-abs(x))
    sigmoid = exponential / (exponential + 1)
    return (x > 0).choose(1 - y - sigmoid, sigmoid - y)


@formula
def _is_invalid(y: Lanes) -> Lanes:
    """1 for a label outside 0 to 1, or NaN, and else 0."""
    return (y < 2).choose((y < 0).choose(1, (y > 1).choose(1, 0)), 1)


@kernel
def _binary(start: int, stop: int, x: In, labels: In, scale: float, sums: Out, d_x: Out) -> None:
    """On one long row: each block's loss and invalid labels; or if `d_x` has a row, the gradient."""
    factor = splat(x, scale)
    for block in range(start, stop):
        end, loss, invalid = min((block + 1) * _BLOCK, x.size), splat(x, 0), splat(x, 0)
        for i in range(block * _BLOCK, end, lanes(x)):
            logit, y = load(x, 0, i, end), load(labels, 0, i, end)
            if len(d_x):
                store(d_x, 0, i, end, _binary_gradient(logit, y) * factor)
            else:
                loss, invalid = (
                    fma(head(_binary_loss(logit, y), end - i, 0), factor, loss),
                    invalid + _is_invalid(y),
                )
        sums[block, 0], sums[block, 1] = lane_sum(loss), lane_sum(invalid)
