"""Activations and their gradients."""

import math

import numpy as np

from .arrays import astype, empty, widen
from .runtime.jit import In, Out, inline, kernel
from .runtime.threads import parallel
from .simd.exponentials import exp, expm1, normal_tail
from .simd.formulas import Lanes, formula, lane_max, lane_sum, maximum
from .simd.four_vectors import load_four, prefetch_four, splat_four, store_four, times
from .simd.vectors import fma, head, lanes, load, splat, store

_KINDS = ("leaky_relu", "elu", "gelu", "sigmoid", "silu")
_LEAKY_RELU, _ELU, _GELU, _SIGMOID = range(4)
# Long formulas leave the processor no room to run ahead, so memory is fetched this many values early.
_AHEAD = 2048
_SOFTMAX_ROWS = 64


def relu(x: np.ndarray) -> np.ndarray:
    y = empty(x.shape, (source := widen(x)).dtype)
    parallel(_relu, x.size, source.ravel(), y.ravel(), ns=x.size / 3)
    return astype(y, x.dtype)


def relu_backward(x: np.ndarray, grad: np.ndarray) -> np.ndarray:
    d_x = empty(x.shape, (source := widen(x)).dtype)
    parallel(_relu_backward, x.size, source.ravel(), widen(grad).ravel(), d_x.ravel(), ns=x.size / 2)
    return astype(d_x, x.dtype)


def activate(x: np.ndarray, grad: np.ndarray | None, kind: str, parameter: float) -> np.ndarray:
    source = widen(x).reshape(1, x.size)
    y = empty(source.shape, source.dtype)
    factors = source[:0] if grad is None else widen(grad).reshape(source.shape)
    parallel(_activate, x.size, source, factors, _KINDS.index(kind), parameter, y, ns=x.size / 2)
    return astype(y, x.dtype).reshape(x.shape)


def softmax(x: np.ndarray, grad: np.ndarray | None, logarithm: bool) -> np.ndarray:
    source = widen(x)
    y, d_y = empty(x.shape, source.dtype), source[:0] if grad is None else widen(grad)

    def work(start: int, stop: int) -> None:
        _softmax(start, stop, source, d_y, logarithm, np.empty((3, _SOFTMAX_ROWS), y.dtype), y)

    parallel(work, len(x), ns=x.size / 2 + 15 * len(x))
    return astype(y, x.dtype)


@kernel
def _relu(start: int, stop: int, x: In, y: Out) -> None:
    for i in range(np.uint64(start), np.uint64(stop)):
        y[i] = np.float32(0) if x[i] <= 0 else x[i]


@kernel
def _relu_backward(start: int, stop: int, x: In, grad: In, d_x: Out) -> None:
    for i in range(np.uint64(start), np.uint64(stop)):
        value = grad[i]
        d_x[i] = value if x[i] > 0 else np.float32(0)


@formula
def rectified(x: Lanes) -> Lanes:
    return x.relu()


@formula
def where_positive(x: Lanes, grad: Lanes) -> Lanes:
    return (x > 0).choose(grad, 0)


@formula
def _leaky_relu(x: Lanes, slope: Lanes) -> Lanes:
    return x.leaky_relu(slope)


@formula
def _leaky_relu_slope(x: Lanes, slope: Lanes) -> Lanes:
    return (x > 0).choose(1, slope)


@formula
def _elu(x: Lanes, alpha: Lanes) -> Lanes:
    return (x > 0).choose(x, alpha * expm1(-abs(x)))


@formula
def _elu_slope(x: Lanes, alpha: Lanes) -> Lanes:
    return (x > 0).choose(1, alpha * exp(-abs(x)))


@formula
def _gelu(x: Lanes) -> Lanes:
    a, bell, ratio = normal_tail(x)
    return (-a * ratio).fma(bell, x.at_least(0))


@formula
def _gelu_slope(x: Lanes) -> Lanes:
    a, bell, ratio = normal_tail(x)
    below = bell * a.fma(-1 / math.sqrt(2 * math.pi), ratio)
    return (x > 0).choose(1 - below, below)


def _logistic(x: Lanes) -> tuple[Lanes, Lanes]:
    """The sigmoid of `x` and of `-x`, each accurate in its own tail."""
    odds = exp(-abs(x))
    greater = 1 / (odds + 1)
    return (x < 0).choose(odds * greater, greater), (x < 0).choose(greater, odds * greater)


def _capped(x: Lanes) -> Lanes:
    """Beyond this a sigmoid is 0 or 1, and infinity must not meet that 0."""
    return (x > 1e4).choose(1e4, x.at_least(-1e4))


@formula
def _sigmoid(x: Lanes) -> Lanes:
    return _logistic(x)[0]


@formula
def _sigmoid_slope(x: Lanes) -> Lanes:
    on, off = _logistic(x)
    return on * off


@formula
def _silu(x: Lanes) -> Lanes:
    return x.at_least(-1e4) * _logistic(x)[0]


@formula
def _silu_slope(x: Lanes) -> Lanes:
    on, off = _logistic(x)
    return on * _capped(x).fma(off, 1)


_exp = formula(exp)


@kernel
def _activate(start: int, stop: int, x: In, grad: In, kind: int, parameter: float, y: Out) -> None:
    """`y[0, start:stop]` gets the activation of `x`, or its slope times `grad`.

    The arrays are one long row. Forward, `grad` has no row.
    """
    p = splat_four(x, parameter)
    for i in range(start, stop, 4 * lanes(x)):
        prefetch_four(x, i + _AHEAD)
        prefetch_four(y, i + _AHEAD)
        v = load_four(x, 0, i, stop)
        if len(grad):
            prefetch_four(grad, i + _AHEAD)
            if kind == _LEAKY_RELU:
                v = _leaky_relu_slope(v, p)
            elif kind <= _GELU:
                v = _elu_slope(v, p) if kind == _ELU else _gelu_slope(v)
            else:
                v = _sigmoid_slope(v) if kind == _SIGMOID else _silu_slope(v)
            v = times(v, load_four(grad, 0, i, stop))
        elif kind == _LEAKY_RELU:
            v = _leaky_relu(v, p)
        elif kind <= _GELU:
            v = _elu(v, p) if kind == _ELU else _gelu(v)
        else:
            v = _sigmoid(v) if kind == _SIGMOID else _silu(v)
        store_four(y, 0, i, stop, v)


@kernel
def _softmax(start: int, stop: int, x: In, grad: In, logarithm: bool, scratch: Out, y: Out) -> None:
    """Fill these rows of `y` with the result, or if `grad` has rows with the gradient of `x`.

    Each step is taken for a block of rows in turn, so that their long chains of results overlap.
    """
    channels, maxima, totals, dots = x.shape[1], scratch[0], scratch[1], scratch[2]
    for first in range(start, stop, _SOFTMAX_ROWS):
        rows = min(_SOFTMAX_ROWS, stop - first)
        for i in range(rows):
            maxima[i] = row_max(x, first + i)
        for i in range(rows):
            top, total, dot = splat(x, maxima[i]), splat(x, 0), splat(x, 0)
            for c in range(0, channels, lanes(x)):
                odds = _exp(head(load(x, first + i, c, channels) - top, channels - c, -math.inf))
                store(y, first + i, c, channels, odds)
                total = total + odds
                if len(grad):
                    dot = fma(load(grad, first + i, c, channels), splat(x, 1) if logarithm else odds, dot)
            totals[i], dots[i] = lane_sum(total), lane_sum(dot)
        for i in range(rows):
            row, inverse = first + i, splat(x, 1 / totals[i])
            mean = splat(x, dots[i] if logarithm else dots[i] / totals[i])
            shift = splat(x, math.log(totals[i]) if logarithm and not len(grad) else 0.0)
            for c in range(0, channels, lanes(x)):
                value = load(y, row, c, channels) * inverse
                if len(grad):
                    g = load(grad, row, c, channels)
                    value = g - value * mean if logarithm else value * (g - mean)
                elif logarithm:
                    value = load(x, row, c, channels) - splat(x, maxima[i]) - shift
                store(y, row, c, channels, value)


@inline
def row_max(x: In, row: int) -> float:
    channels, top = x.shape[1], splat(x, -math.inf)
    for c in range(0, channels, lanes(x)):
        top = maximum(top, head(load(x, row, c, channels), channels - c, -math.inf))
    return lane_max(top)
