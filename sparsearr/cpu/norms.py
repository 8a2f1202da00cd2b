"""Statistics over rows, and batch normalisation.

Rows are summed in blocks of a fixed size, and the blocks' sums are added in float64. So long columns stay
accurate, and the thread count cannot change a bit. Statistics are `(C,)` float64.
"""

import numpy as np

from ._jit import In, Out, kernel
from ._simd import fma, lanes, load, splat, store
from .arrays import astype, copy, empty, full, widen
from .threads import parallel

_BLOCK = 128


def column_sums(x: np.ndarray) -> np.ndarray:
    """The sum of the rows."""
    x = widen(x)
    return _weighted_sums(x, x, full(x.shape[1], 0, x.dtype))[0]


def moments(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and biased variance; zeros if there are no rows."""
    x, blocks = widen(x), -(-len(x) // _BLOCK)
    partial = full((blocks, 3, x.shape[1]), 0, x.dtype)
    parallel(_block_moments, blocks, x, partial, ns=x.size / 3)
    mean, var = full(x.shape[1], 0, np.float64), full(x.shape[1], 0, np.float64)
    _join_moments(partial, len(x), mean, var)
    return mean, var


def normalise(
    x: np.ndarray, mean: np.ndarray, var: np.ndarray, eps: float, weight: np.ndarray, bias: np.ndarray
) -> np.ndarray:
    """`(x - mean) / sqrt(var + eps) * weight + bias` in `x`'s type. The other arrays are float64."""
    with np.errstate(all="ignore"):
        return astype(_affine(widen(x), mean, weight / np.sqrt(var + eps), bias), x.dtype)


def normalise_backward(
    x: np.ndarray,
    grad: np.ndarray,
    mean: np.ndarray,
    var: np.ndarray,
    eps: float,
    weight: np.ndarray,
    own: bool,
    for_x: bool,
    for_parameters: bool,
) -> tuple[np.ndarray | None, np.ndarray | None, np.ndarray | None]:
    """The gradients of `x`, `weight` and `bias`, where wanted. With `own`, the statistics are `x`'s own."""
    dtype, x, grad = x.dtype, widen(x), widen(grad)
    d_x = d_weight = d_bias = None
    with np.errstate(all="ignore"):
        inverse = 1 / np.sqrt(var + eps)
        scale = weight * inverse
        if for_parameters or own:
            centre = astype(mean, x.dtype)
            d_bias, products = _weighted_sums(x, grad, centre)
            d_weight = copy((products + (centre - mean) * d_bias) * inverse)
            if for_x and own:
                slope, offset = -scale * inverse * d_weight / len(x), -scale * d_bias / len(x)
                d_x = _affine(x, mean, slope, offset, grad, scale)
        if for_x and not own:
            d_x = _affine(grad, np.zeros_like(mean), scale, np.zeros_like(mean))
    return None if d_x is None else astype(d_x, dtype), d_weight, d_bias


def _weighted_sums(x: np.ndarray, grad: np.ndarray, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The column sums of `grad` and of `grad * (x - centre)`."""
    blocks = -(-len(x) // _BLOCK)
    partial = full((blocks, 2, x.shape[1]), 0, x.dtype)
    parallel(_block_sums, blocks, x, grad, centre[None], partial, ns=x.size / 3)
    with np.errstate(all="ignore"):
        plain, weighted = (partial[:, i].sum(0, np.float64, empty(x.shape[1], np.float64)) for i in range(2))
    return plain, weighted


def _affine(
    x: np.ndarray,
    mean: np.ndarray,
    scale: np.ndarray,
    offset: np.ndarray,
    extra: np.ndarray | None = None,
    factor: np.ndarray | None = None,
) -> np.ndarray:
    """`(x - mean) * scale + offset + extra * factor`. What rounding takes from `mean` goes to the offset."""
    centre = mean.astype(x.dtype)
    rows = [centre, scale, offset + (centre - mean) * scale, scale if factor is None else factor]
    y = empty(x.shape, x.dtype)
    parallel(_apply, len(x), x, x[:0] if extra is None else extra, np.array(rows, x.dtype), y, ns=x.size / 3)
    return y


@kernel
def _block_moments(start: int, stop: int, x: In, partial: Out) -> None:
    """For each block: a centre near its mean, and the sums of `x - centre` and of its square."""
    channels = x.shape[1]
    for block in range(start, stop):
        rows, sums = x[block * _BLOCK : (block + 1) * _BLOCK], partial[block]
        part = splat(x, 1 / len(rows))
        for i in range(len(rows)):
            for c in range(0, channels, lanes(x)):
                store(sums, 0, c, channels, fma(load(rows, i, c, channels), part, load(sums, 0, c, channels)))
        for i in range(len(rows)):
            for c in range(0, channels, lanes(x)):
                offset = load(rows, i, c, channels) - load(sums, 0, c, channels)
                store(sums, 1, c, channels, load(sums, 1, c, channels) + offset)
                store(sums, 2, c, channels, fma(offset, offset, load(sums, 2, c, channels)))


@kernel
def _join_moments(partial: In, rows: int, mean: Out, var: Out) -> None:
    """Merge the blocks one by one, by the update of Chan, Golub and LeVeque."""
    for block in range(len(partial)):
        seen, new = block * _BLOCK, min(_BLOCK, rows - block * _BLOCK)
        for c in range(len(mean)):
            shift = partial[block, 1, c] / np.float64(new)
            step = partial[block, 0, c] + shift - mean[c]
            mean[c] += step * (new / (seen + new))
            inner = partial[block, 2, c] - shift * shift * new
            var[c] += ((0.0 if inner < 0 else inner) + step * (step * (seen * new / (seen + new)))) / rows


@kernel
def _block_sums(start: int, stop: int, x: In, grad: In, centre: In, partial: Out) -> None:
    channels = x.shape[1]
    for block in range(start, stop):
        sums = partial[block]
        for i in range(block * _BLOCK, min((block + 1) * _BLOCK, len(x))):
            for c in range(0, channels, lanes(x)):
                g, offset = load(grad, i, c, channels), load(x, i, c, channels) - load(centre, 0, c, channels)
                store(sums, 0, c, channels, load(sums, 0, c, channels) + g)
                store(sums, 1, c, channels, fma(g, offset, load(sums, 1, c, channels)))


@kernel
def _apply(start: int, stop: int, x: In, extra: In, terms: In, y: Out) -> None:
    channels = x.shape[1]
    for i in range(start, stop):
        for c in range(0, channels, lanes(x)):
            offset = load(x, i, c, channels) - load(terms, 0, c, channels)
            value = fma(offset, load(terms, 1, c, channels), load(terms, 2, c, channels))
            if len(extra):
                value = fma(load(extra, i, c, channels), load(terms, 3, c, channels), value)
            store(y, i, c, channels, value)
