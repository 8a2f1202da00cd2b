"""Normalisation of each row over its channels.

Memory is passed over once, forward and backward: a row's statistics come from the cache.
"""

import math

import numpy as np

from .._interface.types import ceil_div
from .arrays import astype, copy, empty, full, widen
from .norms import column_sums
from .runtime.jit import In, Out, inline, kernel
from .runtime.threads import parallel
from .simd.formulas import lane_sum
from .simd.streaming import flush, rows_ahead, write
from .simd.vectors import fma, head, lanes, load, prefetch, splat, store

# The parameters' gradients are summed in blocks of this many rows, whatever the thread count.
_BLOCK = 128
# Each step is taken for this many rows in turn, so that their long chains of results overlap.
_GROUP = 16
_CENTRE, _SHIFT, _INVERSE, _PULL, _PRODUCT = range(5)


def forward(x: np.ndarray, eps: float, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    source = widen(x)
    y = empty(x.shape, source.dtype)
    weight, bias = copy(weight[None]), copy(bias[None])  # aligned, as every row reads them

    def work(start: int, stop: int) -> None:
        _forward(start, stop, source, eps, weight, bias, np.empty((5, _GROUP), y.dtype), y)

    parallel(work, len(x), ns=x.size / 3 + 10 * len(x))
    return astype(y, x.dtype)


def backward(
    x: np.ndarray, grad: np.ndarray, eps: float, weight: np.ndarray, for_x: bool, for_parameters: bool
) -> tuple[np.ndarray | None, np.ndarray | None, np.ndarray | None]:
    source, grad, blocks = widen(x), widen(grad), ceil_div(len(x), _BLOCK)
    d_x, weight = empty((len(x) * for_x, x.shape[1]), source.dtype), copy(weight[None])
    parts = [full((blocks * for_parameters, x.shape[1]), 0, source.dtype) for _ in range(2)]

    def work(start: int, stop: int) -> None:
        _backward(start, stop, source, grad, eps, weight, np.empty((5, _GROUP), d_x.dtype), d_x, *parts)

    parallel(work, blocks, ns=x.size / 2 + 20 * len(x))
    d_weight, d_bias = map(column_sums, parts) if for_parameters else (None, None)
    return astype(d_x, x.dtype) if for_x else None, d_weight, d_bias


@inline
def _measure(rows: In, eps: float, terms: Out) -> None:
    """A row normalises as `(x - centre - shift) * inverse`. The shift is what the rounded mean lost."""
    channels, lead = rows.shape[1], _GROUP + rows_ahead(rows)
    for i in range(len(rows)):
        total = splat(rows, 0)
        for c in range(0, channels, lanes(rows)):
            total = total + load(rows, i, c, channels)
        terms[_CENTRE, i] = lane_sum(total) * (1 / channels)
    for i in range(len(rows)):
        centre, total, squares = splat(rows, terms[_CENTRE, i]), splat(rows, 0), splat(rows, 0)
        for c in range(0, channels, lanes(rows)):
            prefetch(rows, (i + lead) * channels + c)
            offset = head(load(rows, i, c, channels) - centre, channels - c, 0)
            total, squares = total + offset, fma(offset, offset, squares)
        terms[_SHIFT, i], terms[_INVERSE, i] = lane_sum(total), lane_sum(squares)
    overflowed = False
    for i in range(len(rows)):
        overflowed |= not terms[_INVERSE, i] < math.inf
        shift = terms[_SHIFT, i] / channels
        var = terms[_INVERSE, i] * (1 / channels) - shift * shift
        terms[_SHIFT, i], terms[_INVERSE, i] = shift, 1 / math.sqrt((0.0 if var < 0 else var) + eps)
    for i in range(len(rows) if overflowed else 0):
        if not terms[_INVERSE, i] > 0:
            terms[_CENTRE, i], terms[_SHIFT, i], terms[_INVERSE, i] = _measure_in_float64(rows[i], eps)


@inline
def _measure_in_float64(row: In, eps: float) -> tuple[float, float, float]:
    mean = var = 0.0
    for value in row:
        mean += value
    mean /= len(row)
    for value in row:
        var += (value - mean) * (value - mean)
    centre = row.dtype.type(mean)
    return centre, mean - centre, 1 / math.sqrt(var / len(row) + eps)


@kernel
def _forward(start: int, stop: int, x: In, eps: float, weight: In, bias: In, terms: Out, y: Out) -> None:
    """Fill these rows of `y`. `weight` and `bias` are `(1, C)`, and `terms` is this thread's scratch."""
    channels = x.shape[1]
    for first in range(start, stop, _GROUP):
        rows = x[first : min(first + _GROUP, stop)]
        _measure(rows, eps, terms)
        for i in range(len(rows)):
            centre, shift = splat(x, terms[_CENTRE, i]), splat(x, terms[_SHIFT, i])
            inverse = splat(x, terms[_INVERSE, i])
            for c in range(0, channels, lanes(x)):
                unit = (load(rows, i, c, channels) - centre - shift) * inverse
                value = fma(unit, load(weight, 0, c, channels), load(bias, 0, c, channels))
                write(y, first + i, c, value, first + i + 2 * _GROUP)
    flush()


@kernel
def _backward(
    start: int, stop: int, x: In, grad: In, eps: float, weight: In, terms: Out, d_x: Out, d_w: Out, d_b: Out
) -> None:
    """A task owns one block of rows, and adds them in order to its row of `d_w` and `d_b`, from zeros.

    `d_w` and `d_b` have a row for each block. An output that is not wanted has no rows.
    """
    channels, lead = x.shape[1], _GROUP + rows_ahead(x)
    for first in range(start * _BLOCK, min(stop * _BLOCK, len(x)), _GROUP):
        rows, grads, block = x[first : first + _GROUP], grad[first : first + _GROUP], first // _BLOCK
        _measure(rows, eps, terms)
        for i in range(len(rows)):
            centre, shift = splat(x, terms[_CENTRE, i]), splat(x, terms[_SHIFT, i])
            inverse, pulls, products = splat(x, terms[_INVERSE, i]), splat(x, 0), splat(x, 0)
            for c in range(0, channels, lanes(x)):
                prefetch(grads, (i + lead) * channels + c)
                unit = head((load(rows, i, c, channels) - centre - shift) * inverse, channels - c, 0)
                g = load(grads, i, c, channels)
                pull = g * load(weight, 0, c, channels)
                pulls, products = pulls + pull, fma(pull, unit, products)
                if len(d_w):
                    store(d_w, block, c, channels, fma(g, unit, load(d_w, block, c, channels)))
                    store(d_b, block, c, channels, g + load(d_b, block, c, channels))
            terms[_PULL, i] = lane_sum(pulls) * (1 / channels)
            terms[_PRODUCT, i] = lane_sum(products) * (1 / channels)
        for i in range(len(rows) if len(d_x) else 0):
            centre, shift = splat(x, terms[_CENTRE, i]), splat(x, terms[_SHIFT, i])
            inverse, pulls = splat(x, terms[_INVERSE, i]), splat(x, terms[_PULL, i])
            slope = splat(x, -terms[_PRODUCT, i] * terms[_INVERSE, i])
            for c in range(0, channels, lanes(x)):
                pull = load(grads, i, c, channels) * load(weight, 0, c, channels) - pulls
                value = fma(load(rows, i, c, channels) - centre - shift, slope, pull)
                write(d_x, first + i, c, value * inverse, first + i + 2 * _GROUP)
    flush()
