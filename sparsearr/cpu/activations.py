"""Elementwise activations and their gradients."""

import math

import numpy as np

from .arrays import astype, empty, widen
from .runtime.jit import In, Out, kernel
from .runtime.threads import parallel
from .simd.exponentials import exp, expm1, normal_tail
from .simd.formulas import Lanes, formula
from .simd.four_vectors import load_four, prefetch_four, splat_four, store_four, times
from .simd.vectors import lanes

_KINDS = ("leaky_relu", "elu", "gelu")
_LEAKY_RELU, _ELU = 0, 1
# Long formulas leave the processor no room to run ahead, so memory is fetched this many values early.
_AHEAD = 2048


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
def _leaky_relu(x: Lanes, slope: Lanes) -> Lanes:
    return (x > 0).choose(x, x * slope)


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
            else:
                v = _elu_slope(v, p) if kind == _ELU else _gelu_slope(v)
            v = times(v, load_four(grad, 0, i, stop))
        elif kind == _LEAKY_RELU:
            v = _leaky_relu(v, p)
        else:
            v = _elu(v, p) if kind == _ELU else _gelu(v)
        store_four(y, 0, i, stop, v)
