"""A norm's arithmetic on each channel's statistics, in float64, which gives the coefficients for its rows.

These are kernels because a few dozen NumPy calls on cold caches take as long as a pass over the rows.
"""

import math

import numpy as np

from .._interface.norms import NormTerms
from .arrays import empty, widen
from .runtime.jit import In, Out, inline, kernel

# An entry's coefficients in `(x - X_CENTRE) * X_SCALE + OFFSET + (grad - GRAD_CENTRE) * GRAD_SCALE`.
X_CENTRE, X_SCALE, OFFSET, GRAD_CENTRE, GRAD_SCALE = range(5)
# The gradient's slope is about `1 / var`, so beyond this it would lose digits in float32, and then be 0.
_HUGE_VARIANCE = 2.0**100


def forward(terms: NormTerms, dtype: np.dtype) -> tuple[np.ndarray, bool]:
    """Each entry's first three coefficients, and whether the gradient needs a wider type than theirs."""
    mean, var, eps, weight, bias = terms
    result = empty((len(mean), 3, mean.shape[1]), dtype)
    huge = _forward(widen(mean), widen(var), eps, widen(weight), widen(bias), result)
    return result, huge and dtype.itemsize < 8


def backward(
    starts: np.ndarray, terms: NormTerms, sums: np.ndarray, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The coefficients of the gradient through `x`'s own statistics, and the gradients of weight and bias.

    `sums[entry]` has the column sums of `grad` and of `grad * (x - centre)`, for the centre of `forward`.
    """
    channels = sums.shape[2]
    results = empty((len(sums), 5, channels), dtype), empty(channels, np.float64), empty(channels, np.float64)
    _backward(starts, *terms[:4], sums, *results)
    return results


@inline
def _put(coefficients: Out, row: int, c: int, centre: float, scale: float) -> float:
    """Set a centre and its scale, and give the offset that makes up for rounding the centre."""
    coefficients[row, c], coefficients[row + 1, c] = centre, scale
    return (np.float64(coefficients[row, c]) - centre) * scale


@kernel
def _forward(mean: In, var: In, eps: float, weight: In, bias: In, result: Out) -> bool:
    huge = False
    for e in range(len(result)):
        for c in range(len(weight)):
            scale = weight[c] / math.sqrt(np.float64(var[e, c]) + eps)
            result[e, OFFSET, c] = bias[c] + _put(result[e], X_CENTRE, c, np.float64(mean[e, c]), scale)
            huge |= var[e, c] > _HUGE_VARIANCE
    return huge


@kernel
def _backward(
    starts: In, mean: In, var: In, eps: float, weight: In, sums: In, result: Out, d_weight: Out, d_bias: Out
) -> None:
    for c in range(len(weight)):
        d_weight[c] = d_bias[c] = 0
        for e in range(len(result)):
            count, total, inverse = starts[e + 1] - starts[e], sums[e, 0, c], 1 / math.sqrt(var[e, c] + eps)
            scale, rounding = weight[c] * inverse, np.float64(result.dtype.type(mean[e, c])) - mean[e, c]
            product = (sums[e, 1, c] + rounding * total) * inverse if count else 0.0
            offset = _put(result[e], X_CENTRE, c, mean[e, c], -scale * inverse * product / count)
            result[e, OFFSET, c] = offset + _put(result[e], GRAD_CENTRE, c, total / count, scale)
            d_weight[c] += product
            d_bias[c] += total
