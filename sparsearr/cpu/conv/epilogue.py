"""What happens to a convolution's sums on their way to memory: the bias, and then the `Epilogue`."""

from typing import Any

import numpy as np

from ..._interface.conv import ACTIVATIONS, Epilogue
from ..arrays import astype, empty, widen
from ..runtime.jit import In, inline
from ..simd.formulas import Lanes, formula
from ..simd.vectors import fma, load, splat

_RELU, _LEAKY_RELU = map(ACTIVATIONS.index, ("relu", "leaky_relu"))

Finish = tuple[np.ndarray, np.ndarray, int, float]
"""The arguments that a kernel hands on to `finish`: `terms`, `residual`, `activation` and `slope`."""


def fold_norm(
    mean: np.ndarray, var: np.ndarray, eps: float, weight: np.ndarray, bias: np.ndarray
) -> np.ndarray:
    mean, var, weight, bias = map(widen, (mean, var, weight, bias))
    affine = empty((3, len(mean)), mean.dtype)
    with np.errstate(all="ignore"):
        scale = weight / np.sqrt(var.astype(np.float64) + eps)
        affine[0], affine[1], affine[2] = mean, scale, bias + (mean - mean) * scale  # as in `norms._affine`
    return affine


def finishing(bias: np.ndarray | None, epilogue: Epilogue, y: np.ndarray) -> Finish:
    """`terms` has the bias in its first row, and then any affine terms. An absent residual has no rows."""
    terms = np.zeros((1 if epilogue.affine is None else 4, y.shape[1]), y.dtype)
    if bias is not None:
        terms[0] = astype(bias, y.dtype)
    if epilogue.affine is not None:
        terms[1:] = epilogue.affine
    residual = terms[:0] if epilogue.residual is None else widen(epilogue.residual)
    return terms, residual, ACTIVATIONS.index(epilogue.activation), epilogue.slope


@formula
def _relu(x: Lanes) -> Lanes:
    return (x > 0).choose(x, (x < 1).choose(0, x))  # NaN stays, and -0 does not


@formula
def _leaky_relu(x: Lanes, slope: Lanes) -> Lanes:
    return (x > 0).choose(x, x * slope)


@inline
def finish(
    total: Any, terms: In, residual: In, activation: int, slope: float, row: int, c: int, stop: int
) -> Any:
    """The vector to store at `y[row, c:stop]`, from its sums."""
    total = total + load(terms, 0, c, stop)
    if len(terms) > 1:
        total = fma(total - load(terms, 1, c, stop), load(terms, 2, c, stop), load(terms, 3, c, stop))
    if len(residual):
        total = total + load(residual, row, c, stop)
    if activation == _RELU:
        return _relu(total)
    return _leaky_relu(total, splat(terms, slope)) if activation == _LEAKY_RELU else total
