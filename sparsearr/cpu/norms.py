"""Statistics over rows, and batch and instance normalisation.

An entry's rows are summed in blocks of a fixed size, and the blocks' sums are added in float64. So long
columns stay accurate, and the thread count cannot change a bit.
"""

from typing import Any

import numpy as np

from .._interface.norms import NormTerms
from .._interface.types import Segments
from . import activations
from .activations import rectified, where_positive
from .arrays import apply, astype, copy, empty, full, widen
from .runtime.jit import In, Out, inline, kernel
from .runtime.threads import parallel
from .simd.four_vectors import load_four, minus, plus, prefetch_four, splat_four, store_four, times
from .simd.streaming import flush, rows_ahead, write
from .simd.vectors import fma, lanes, load, prefetch, splat, store

_BLOCK = 128
_SAMPLE_STEP = 4
# The gradient's slope is about `1 / var`, so beyond this it would lose digits in float32, and then be 0.
_HUGE_VARIANCE = 2.0**100
_IN_ORDER = np.empty(0, np.int32)
# An entry's coefficients in `(x - X_CENTRE) * X_SCALE + OFFSET + (grad - GRAD_CENTRE) * GRAD_SCALE`.
_X_CENTRE, _X_SCALE, _GRAD_CENTRE, _GRAD_SCALE, _OFFSET = range(5)


def column_sums(x: np.ndarray) -> np.ndarray:
    x = widen(x)
    centre, absent = full((1, x.shape[1]), 0, x.dtype), x[:0]
    return _weighted_sums(x, _as_segments(x, None), x, centre, absent, absent)[0][0]


def moments(x: np.ndarray, entries: Segments | None = None) -> tuple[np.ndarray, np.ndarray]:
    x, entries = widen(x), _as_segments(x, entries)
    partial = empty((_blocks(entries), 3, x.shape[1]), x.dtype)
    parallel(_block_moments, len(partial), *entries, x, partial, ns=x.size / 3)
    mean, var = (full((len(entries.starts) - 1, x.shape[1]), 0, np.float64) for _ in range(2))
    _join_moments(entries.starts, partial, mean, var)
    if x.itemsize < 8 and not (finite := np.isfinite(var)).all():  # a block's sums may have overflowed
        for first, again in zip((mean, var), moments(astype(x, np.float64), entries), strict=True):
            np.copyto(first, again, where=~finite)
    return mean, var


def normalize(
    x: np.ndarray,
    entries: Segments | None,
    mean: np.ndarray,
    var: np.ndarray,
    eps: float,
    weight: np.ndarray,
    bias: np.ndarray,
) -> np.ndarray:
    mean, var, weight, bias = (astype(vector, np.float64) for vector in (mean, var, weight, bias))
    source = _in_working_type(x, var)
    coefficients = _forward_coefficients(source, NormTerms(mean, var, eps, weight, bias))
    return astype(_affine(_as_segments(x, entries), coefficients, source), x.dtype)


def normalize_backward(
    x: np.ndarray,
    entries: Segments | None,
    grad: np.ndarray,
    mean: np.ndarray,
    var: np.ndarray,
    eps: float,
    weight: np.ndarray,
    own: bool,
    for_x: bool,
    for_parameters: bool,
) -> tuple[np.ndarray | None, np.ndarray | None, np.ndarray | None]:
    dtype, x, entries = x.dtype, _in_working_type(x, var), _as_segments(x, entries)
    grad, absent = astype(grad, x.dtype), x[:0]
    d_x = d_weight = d_bias = None
    with np.errstate(all="ignore"):
        inverse = 1 / np.sqrt(var + eps)
        if for_parameters or own:
            sums = _weighted_sums(x, entries, grad, astype(mean, x.dtype), absent, absent)
            coefficients, d_weight, d_bias = _backward_coefficients(
                x, entries, mean, inverse, weight, *sums[:2]
            )
            if for_x and own:
                d_x = _affine(entries, coefficients, x, grad=grad)
        if for_x and not own:
            d_x = _affine(entries, _coefficients(x, 0.0, (np.zeros_like(mean), weight * inverse)), grad)
    return None if d_x is None else astype(d_x, dtype), d_weight, d_bias


def norm_relu(x: np.ndarray, terms: NormTerms, residual: np.ndarray | None) -> np.ndarray:
    if _needs_float64(x, terms.var):
        return activations.relu(_before_relu(x, terms, residual))
    return _affine(_as_segments(x, None), _forward_coefficients(x, terms), x, residual=residual, relu=True)


def norm_relu_backward(
    x: np.ndarray, terms: NormTerms, residual: np.ndarray | None, grad: np.ndarray
) -> tuple[np.ndarray | None, np.ndarray | None, np.ndarray | None, np.ndarray | None]:
    mean, var, eps, weight, _ = terms
    if _needs_float64(x, var):
        grad = activations.relu_backward(_before_relu(x, terms, residual), grad)
        gradients = normalize_backward(x, None, grad, mean, var, eps, weight, True, True, True)
        return *gradients, None if residual is None else grad
    entries, gate = _as_segments(x, None), _forward_coefficients(x, terms)[0]
    *sums, d_residual = _weighted_sums(
        x, entries, grad, astype(mean, x.dtype), gate, x[:0] if residual is None else residual
    )
    with np.errstate(all="ignore"):
        coefficients, d_weight, d_bias = _backward_coefficients(
            x, entries, mean, 1 / np.sqrt(var + eps), weight, *sums
        )
    if residual is None:
        return _affine(entries, coefficients, x, grad=grad, gate=gate), d_weight, d_bias, None
    return _affine(entries, coefficients, x, grad=d_residual), d_weight, d_bias, d_residual


def _before_relu(x: np.ndarray, terms: NormTerms, residual: np.ndarray | None) -> np.ndarray:
    y = normalize(x, None, *terms)
    return y if residual is None else apply(np.add, y, residual)


def _needs_float64(x: np.ndarray, var: np.ndarray) -> bool:
    return x.itemsize < 8 and bool((var > _HUGE_VARIANCE).any())


def _in_working_type(x: np.ndarray, var: np.ndarray) -> np.ndarray:
    """`x` in the type that it is normalised in."""
    return astype(x, np.float64) if _needs_float64(x, var) else widen(x)


def _as_segments(x: np.ndarray, entries: Segments | None) -> Segments:
    return entries or Segments(np.array([0, len(x)], np.int64), _IN_ORDER)


def _blocks(entries: Segments) -> int:
    return _first_block(entries.starts, len(entries.starts) - 1)


def _weighted_sums(
    x: np.ndarray,
    entries: Segments,
    grad: np.ndarray,
    centre: np.ndarray,
    gate: np.ndarray,
    residual: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each entry's column sums of `grad` and of `grad * (x - centre)`, and `passed` of `_block_sums`."""
    partial, passed = empty((_blocks(entries), 2, x.shape[1]), x.dtype), empty(residual.shape, x.dtype)
    arrays = x, grad, centre, gate, residual, passed, partial
    parallel(_block_sums, len(partial), *entries, *arrays, ns=x.size / 3)
    grad_sums, product_sums = full(centre.shape, 0, np.float64), full(centre.shape, 0, np.float64)
    _join_sums(entries.starts, partial, grad_sums, product_sums)
    return grad_sums, product_sums, passed


def _backward_coefficients(
    x: np.ndarray,
    entries: Segments,
    mean: np.ndarray,
    inverse: np.ndarray,
    weight: np.ndarray,
    sums: np.ndarray,
    products: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The coefficients of the gradient through `x`'s own statistics, and the gradients of weight and bias."""
    counts, scale = np.diff(entries.starts)[:, None], weight * inverse
    products = np.where(counts, (products + (mean.astype(x.dtype) - mean) * sums) * inverse, 0)
    coefficients = _coefficients(x, 0.0, (mean, -scale * inverse * products / counts), (sums / counts, scale))
    return coefficients, copy(products.sum(0)), copy(sums.sum(0))


def _forward_coefficients(x: np.ndarray, terms: NormTerms) -> np.ndarray:
    with np.errstate(all="ignore"):
        return _coefficients(x, terms.bias, (terms.mean, terms.weight / np.sqrt(terms.var + terms.eps)))


def _coefficients(
    x: np.ndarray, offset: np.ndarray | float, *pairs: tuple[np.ndarray, np.ndarray]
) -> np.ndarray:
    """Each entry's coefficients in `x`'s type, from a centre and a scale for `x`, and perhaps for `grad`."""
    result = empty((len(pairs[0][0]), 5, x.shape[1]), x.dtype)
    for row, (centre, scale) in zip((_X_CENTRE, _GRAD_CENTRE), pairs, strict=False):
        result[:, row], result[:, row + 1] = centre, scale
        offset = offset + (result[:, row] - centre) * scale  # what rounding took from the centre
    result[:, _OFFSET] = offset
    return result


def _affine(
    entries: Segments,
    coefficients: np.ndarray,
    x: np.ndarray,
    *,
    grad: np.ndarray | None = None,
    gate: np.ndarray | None = None,
    residual: np.ndarray | None = None,
    relu: bool = False,
) -> np.ndarray:
    y, optional = empty(x.shape, x.dtype), (x[:0] if a is None else a for a in (grad, gate, residual))
    parallel(_apply, _blocks(entries), *entries, coefficients, x, *optional, relu, y, ns=x.size / 3)
    return y


@inline
def _first_block(starts: In, entry: int) -> int:
    """Blocks are numbered with room to spare, so that no table is needed. A spare one has no rows."""
    return int(starts[entry]) // _BLOCK + entry


@inline
def _block(starts: In, block: int) -> tuple[int, int, int]:
    """A block's entry, and its range in the list of rows."""
    entry, high = 0, len(starts) - 1
    while entry + 1 < high:
        middle = (entry + high) >> 1
        entry, high = (middle, high) if _first_block(starts, middle) <= block else (entry, middle)
    first = starts[entry] + (block - _first_block(starts, entry)) * _BLOCK
    return entry, first, min(first + _BLOCK, starts[entry + 1])


@inline
def _row(members: In, place: int) -> int:
    """The row at a place in the list. A place past the end gives a row that is fit to prefetch only."""
    return members[np.uint64(place)] if place < len(members) else place


@kernel
def _block_moments(start: int, stop: int, starts: In, members: In, x: In, partial: Out) -> None:
    """For each block: a centre near its mean, and the sums of `x - centre` and of its square.

    The centre is the mean of every `_SAMPLE_STEP`-th row. However those lie, the squares about it are at most
    `_SAMPLE_STEP + 1` times those about the true mean, so little cancels.
    """
    channels = x.shape[1]
    for block in range(start, stop):
        _, first, last = _block(starts, block)
        sums, part = partial[block], splat_four(x, 1 / max(-((first - last) // _SAMPLE_STEP), 1))
        for c in range(0, channels, 4 * lanes(x)):
            centre = offsets = squares = splat_four(x, 0)
            for p in range(first, last, _SAMPLE_STEP):
                centre = plus(centre, times(load_four(x, _row(members, p), c, channels), part))
            for p in range(first, last):
                prefetch_four(x, _row(members, p + _BLOCK) * channels + c)
                offset = minus(load_four(x, _row(members, p), c, channels), centre)
                offsets, squares = plus(offsets, offset), plus(squares, times(offset, offset))
            store_four(sums, 0, c, channels, centre)
            store_four(sums, 1, c, channels, offsets)
            store_four(sums, 2, c, channels, squares)


@kernel
def _join_moments(starts: In, partial: In, mean: Out, var: Out) -> None:
    """Merge the blocks one by one, by the update of Chan, Golub and LeVeque."""
    for block in range(len(partial)):
        e, first, last = _block(starts, block)
        seen, new, rows = first - starts[e], last - first, starts[e + 1] - starts[e]
        for c in range(mean.shape[1] if new > 0 else 0):
            shift = partial[block, 1, c] / np.float64(new)
            step = partial[block, 0, c] + shift - mean[e, c]
            mean[e, c] += step * (new / (seen + new))
            inner = partial[block, 2, c] - shift * shift * new
            var[e, c] += ((0.0 if inner < 0 else inner) + step * (step * (seen * new / (seen + new)))) / rows


@inline
def _scaled(value: Any, coefficients: In, c: int, stop: int) -> Any:
    """The terms of the formula that do not hold `grad`, for a vector of `x`."""
    centred = value - load(coefficients, _X_CENTRE, c, stop)
    return fma(centred, load(coefficients, _X_SCALE, c, stop), load(coefficients, _OFFSET, c, stop))


@kernel
def _block_sums(
    start: int,
    stop: int,
    starts: In,
    members: In,
    x: In,
    grad: In,
    centre: In,
    gate: In,
    residual: In,
    passed: Out,
    partial: Out,
) -> None:
    """For each block, in order of its rows: the sums of `grad` and of `grad * (x - centre)`.

    If `gate` has a forward pass's coefficients, `grad` first goes back through the ReLU after that pass. If
    that ReLU's input also had a `residual`, what gets through is kept in `passed`.
    """
    channels, prefetch_rows = x.shape[1], rows_ahead(x)
    for block in range(start, stop):
        (e, first, last), sums = _block(starts, block), partial[block]
        for k in range(2):
            for c in range(0, channels, lanes(x)):
                store(sums, k, c, channels, splat(x, 0))
        for p in range(first, last):
            i, ahead = _row(members, p), _row(members, p + prefetch_rows)
            for c in range(0, channels, lanes(x)):
                prefetch(x, ahead * channels + c)
                prefetch(grad, ahead * channels + c)
                g, value = load(grad, i, c, channels), load(x, i, c, channels)
                if len(residual):
                    prefetch(residual, ahead * channels + c)
                    g = where_positive(_scaled(value, gate, c, channels) + load(residual, i, c, channels), g)
                    write(passed, i, c, g, ahead)
                elif len(gate):
                    g = where_positive(_scaled(value, gate, c, channels), g)
                offset = value - load(centre, e, c, channels)
                store(sums, 0, c, channels, load(sums, 0, c, channels) + g)
                store(sums, 1, c, channels, fma(g, offset, load(sums, 1, c, channels)))
    flush()


@kernel
def _join_sums(starts: In, partial: In, grad_sums: Out, product_sums: Out) -> None:
    """Add each entry's blocks, in order, to float64 zeros."""
    for e in range(len(grad_sums)):
        for block in range(_first_block(starts, e), _first_block(starts, e + 1)):
            for c in range(grad_sums.shape[1]):
                grad_sums[e, c] += partial[block, 0, c]
                product_sums[e, c] += partial[block, 1, c]


@kernel
def _apply(
    start: int,
    stop: int,
    starts: In,
    members: In,
    by_entry: In,
    x: In,
    grad: In,
    gate: In,
    residual: In,
    relu: bool,
    y: Out,
) -> None:
    """Fill these blocks' rows of `y` by their entries' coefficients, add `residual`, and apply any ReLU.

    `gate` is as in `_block_sums`. An array without rows is left out.
    """
    channels, prefetch_rows = x.shape[1], rows_ahead(x)
    for block in range(start, stop):
        e, first, last = _block(starts, block)
        coefficients = by_entry[e]
        for p in range(first, last):
            i, ahead = _row(members, p), _row(members, p + prefetch_rows)
            for c in range(0, channels, lanes(x)):
                prefetch(x, ahead * channels + c)
                source = load(x, i, c, channels)
                value = _scaled(source, coefficients, c, channels)
                if len(grad):
                    prefetch(grad, ahead * channels + c)
                    g = load(grad, i, c, channels)
                    if len(gate):
                        g = where_positive(_scaled(source, gate, c, channels), g)
                    centred = g - load(coefficients, _GRAD_CENTRE, c, channels)
                    value = fma(centred, load(coefficients, _GRAD_SCALE, c, channels), value)
                elif len(residual):
                    prefetch(residual, ahead * channels + c)
                    value = value + load(residual, i, c, channels)
                write(y, i, c, rectified(value) if relu else value, ahead)
    flush()
