"""Statistics over rows, and batch and instance normalisation.

An entry's rows are summed in blocks of a fixed size, and the blocks' sums are added in float64. So long
columns stay accurate, and the thread count cannot change a bit.
"""

import functools
import math
from typing import Any

import numpy as np

from .._interface.norms import NormTerms
from .._interface.types import Segments
from . import activations, norm_coefficients
from .activations import rectified, where_positive
from .arrays import apply, astype, copy, empty, full, widen
from .norm_coefficients import GRAD_CENTRE, GRAD_SCALE, OFFSET, X_CENTRE, X_SCALE
from .runtime.jit import In, Out, inline, kernel
from .runtime.threads import parallel
from .simd.four_vectors import load_four, minus, plus, prefetch_four, splat_four, store_four, times
from .simd.streaming import flush, rows_ahead, write
from .simd.vectors import fma, lanes, load, prefetch, splat, store

_BLOCK = 128
_SAMPLE_STEP = 4


def column_sums(x: np.ndarray) -> np.ndarray:
    x = widen(x)
    return copy(_weighted_sums(x, _as_segments(x, None), x, full((1, 1, x.shape[1]), 0, x.dtype))[0][0, 0])


def moments(x: np.ndarray, entries: Segments | None = None) -> tuple[np.ndarray, np.ndarray]:
    x, entries = widen(x), _as_segments(x, entries)
    partial, shape = empty((_blocks(entries), 3, x.shape[1]), x.dtype), (len(entries.starts) - 1, x.shape[1])
    parallel(_block_moments, len(partial), *entries, x, partial, ns=x.size / 3)
    mean, var = full(shape, 0, np.float64), full(shape, 0, np.float64)
    if not _join_moments(entries.starts, partial, mean, var) and x.itemsize < 8:
        overflowed = ~np.isfinite(var)  # perhaps only in a block's float32 sums
        for first, again in zip((mean, var), moments(astype(x, np.float64), entries), strict=True):
            np.copyto(first, again, where=overflowed)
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
    source, coefficients = _in_working_type(x, NormTerms(mean, var, eps, weight, bias))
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
    dtype, terms = x.dtype, NormTerms(mean, var, eps, weight, np.zeros_like(weight))
    (x, forward), entries = _in_working_type(x, terms), _as_segments(x, entries)
    grad, d_x, d_weight, d_bias = astype(grad, x.dtype), None, None, None
    if for_parameters or own:
        sums, _ = _weighted_sums(x, entries, grad, forward)
        coefficients, d_weight, d_bias = norm_coefficients.backward(entries.starts, terms, sums, x.dtype)
        if for_x and own:
            d_x = _affine(entries, coefficients, x, grad=grad)
    if for_x and not own:
        forward[:, X_CENTRE] = forward[:, OFFSET] = 0
        d_x = _affine(entries, forward, grad)
    return None if d_x is None else astype(d_x, dtype), d_weight, d_bias


def norm_relu(x: np.ndarray, terms: NormTerms, residual: np.ndarray | None) -> np.ndarray:
    coefficients, too_narrow = norm_coefficients.forward(terms, x.dtype)
    if too_narrow:
        return activations.relu(_before_relu(x, terms, residual))
    return _affine(_as_segments(x, None), coefficients, x, residual=residual, relu=True)


def norm_relu_backward(
    x: np.ndarray, terms: NormTerms, residual: np.ndarray | None, grad: np.ndarray
) -> tuple[np.ndarray | None, np.ndarray | None, np.ndarray | None, np.ndarray | None]:
    (forward, too_narrow), entries = norm_coefficients.forward(terms, x.dtype), _as_segments(x, None)
    if too_narrow:
        grad = activations.relu_backward(_before_relu(x, terms, residual), grad)
        gradients = normalize_backward(x, None, grad, *terms[:4], True, True, True)
        return *gradients, None if residual is None else grad
    sums, d_residual = _weighted_sums(x, entries, grad, forward, True, residual)
    coefficients, d_weight, d_bias = norm_coefficients.backward(entries.starts, terms, sums, x.dtype)
    if residual is None:
        return _affine(entries, coefficients, x, grad=grad, gate=forward[0]), d_weight, d_bias, None
    return _affine(entries, coefficients, x, grad=d_residual), d_weight, d_bias, d_residual


def _before_relu(x: np.ndarray, terms: NormTerms, residual: np.ndarray | None) -> np.ndarray:
    y = normalize(x, None, *terms)
    return y if residual is None else apply(np.add, y, residual)


def _in_working_type(x: np.ndarray, terms: NormTerms) -> tuple[np.ndarray, np.ndarray]:
    """`x` and the forward pass's coefficients, in the type that it is normalised in."""
    coefficients, too_narrow = norm_coefficients.forward(terms, (x := widen(x)).dtype)
    return _in_working_type(astype(x, np.float64), terms) if too_narrow else (x, coefficients)


def _as_segments(x: np.ndarray, entries: Segments | None) -> Segments:
    return entries or _in_order(len(x))


@functools.lru_cache(64)
def _in_order(rows: int) -> Segments:
    return Segments(np.array([0, rows], np.int64), np.empty(0, np.int32))


def _blocks(entries: Segments) -> int:
    return _first_block(entries.starts, len(entries.starts) - 1)


def _weighted_sums(
    x: np.ndarray,
    entries: Segments,
    grad: np.ndarray,
    forward: np.ndarray,
    gated: bool = False,
    residual: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Each entry's two sums of `_block_sums` in float64, and `passed`."""
    partial, sums = empty((_blocks(entries), 2, x.shape[1]), x.dtype), np.zeros((len(forward), 2, x.shape[1]))
    residual, passed = (x[:0], partial[:0, 0]) if residual is None else (residual, empty(x.shape, x.dtype))
    arguments = x, grad, forward, gated, residual, passed, partial
    parallel(_block_sums, len(partial), *entries, *arguments, ns=x.size / 3)
    _join_sums(entries.starts, partial, sums)
    return sums, passed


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
        ahead, column = first + _BLOCK, 0  # the next block is fetched row by row, which memory serves best
        for c in range(0, channels, 4 * lanes(x)):
            centre = offsets = squares = splat_four(x, 0)
            for p in range(first, last, _SAMPLE_STEP):
                centre = plus(centre, times(load_four(x, _row(members, p), c, channels), part))
            for p in range(first, last):
                prefetch_four(x, _row(members, ahead) * channels + column)
                column += 4 * lanes(x)
                ahead, column = (ahead, column) if column < channels else (ahead + 1, 0)
                offset = minus(load_four(x, _row(members, p), c, channels), centre)
                offsets, squares = plus(offsets, offset), plus(squares, times(offset, offset))
            store_four(sums, 0, c, channels, centre)
            store_four(sums, 1, c, channels, offsets)
            store_four(sums, 2, c, channels, squares)


@kernel
def _join_moments(starts: In, partial: In, mean: Out, var: Out) -> bool:
    """Merge the blocks one by one, by the update of Chan, Golub and LeVeque. Tells if `var` is finite."""
    for block in range(len(partial)):
        e, first, last = _block(starts, block)
        seen, new, rows = first - starts[e], last - first, starts[e + 1] - starts[e]
        for c in range(mean.shape[1] if new > 0 else 0):
            shift = partial[block, 1, c] / np.float64(new)
            step = partial[block, 0, c] + shift - mean[e, c]
            mean[e, c] += step * (new / (seen + new))
            inner = partial[block, 2, c] - shift * shift * new
            var[e, c] += ((0.0 if inner < 0 else inner) + step * (step * (seen * new / (seen + new)))) / rows
    finite = True
    for value in var.flat:
        finite &= math.isfinite(value)
    return finite


@inline
def _scaled(value: Any, coefficients: In, c: int, stop: int) -> Any:
    """The terms of the formula that do not hold `grad`, for a vector of `x`."""
    centred = value - load(coefficients, X_CENTRE, c, stop)
    return fma(centred, load(coefficients, X_SCALE, c, stop), load(coefficients, OFFSET, c, stop))


@kernel
def _block_sums(
    start: int,
    stop: int,
    starts: In,
    members: In,
    x: In,
    grad: In,
    forward: In,
    gated: bool,
    residual: In,
    passed: Out,
    partial: Out,
) -> None:
    """For each block, in order of its rows: the sums of `grad` and of `grad * (x - centre)`.

    The centre is that of the `forward` coefficients. If `gated`, `grad` first goes back through the ReLU
    after that pass. If that ReLU's input also had a `residual`, what gets through is kept in `passed`.
    """
    channels, prefetch_rows = x.shape[1], rows_ahead(x)
    for block in range(start, stop):
        (e, first, last), sums = _block(starts, block), partial[block]
        terms = forward[e]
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
                    g = where_positive(_scaled(value, terms, c, channels) + load(residual, i, c, channels), g)
                    write(passed, i, c, g, ahead)
                elif gated:
                    g = where_positive(_scaled(value, terms, c, channels), g)
                offset = value - load(terms, X_CENTRE, c, channels)
                store(sums, 0, c, channels, load(sums, 0, c, channels) + g)
                store(sums, 1, c, channels, fma(g, offset, load(sums, 1, c, channels)))
    flush()


@kernel
def _join_sums(starts: In, partial: In, sums: Out) -> None:
    """Add each entry's blocks, in order, to float64 zeros."""
    for e in range(len(sums)):
        for block in range(_first_block(starts, e), _first_block(starts, e + 1)):
            for k in range(2):
                for c in range(sums.shape[2]):
                    sums[e, k, c] += partial[block, k, c]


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

    `gate` has the `forward` coefficients of `_block_sums`. An array without rows is left out.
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
                    centred = g - load(coefficients, GRAD_CENTRE, c, channels)
                    value = fma(centred, load(coefficients, GRAD_SCALE, c, channels), value)
                elif len(residual):
                    prefetch(residual, ahead * channels + c)
                    value = value + load(residual, i, c, channels)
                write(y, i, c, rectified(value) if relu else value, ahead)
    flush()
