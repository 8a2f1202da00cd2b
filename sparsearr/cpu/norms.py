"""Statistics over rows, and batch and instance normalisation.

An entry's rows are summed in blocks of a fixed size, and the blocks' sums are added in float64. So long
columns stay accurate, and the thread count cannot change a bit.
"""

import numpy as np

from .._interface.types import Segments
from .arrays import astype, copy, empty, full, widen
from .runtime.jit import In, Out, inline, kernel
from .runtime.threads import parallel
from .simd.four_vectors import load_four, minus, plus, prefetch_four, splat_four, store_four, times
from .simd.streaming import flush, rows_ahead, write
from .simd.vectors import fma, lanes, load, prefetch, splat, store

_BLOCK = 128
_SAMPLE = 4
# The gradient's slope is about `1 / var`, so beyond this it would lose digits in float32, and then be 0.
_HUGE_VARIANCE = 2.0**100
_IN_ORDER = np.empty(0, np.int32)


def column_sums(x: np.ndarray) -> np.ndarray:
    x = widen(x)
    return _weighted_sums(x, _listed(x, None), x, full((1, x.shape[1]), 0, x.dtype))[0][0]


def moments(x: np.ndarray, entries: Segments | None = None) -> tuple[np.ndarray, np.ndarray]:
    x, entries = widen(x), _listed(x, entries)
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
    with np.errstate(all="ignore"):
        y = _affine(_listed(x, entries), bias, (_wide_enough(x, var), mean, weight / np.sqrt(var + eps)))
    return astype(y, x.dtype)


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
    dtype, x, entries = x.dtype, _wide_enough(x, var), _listed(x, entries)
    grad = astype(grad, x.dtype)
    d_x = d_weight = d_bias = None
    with np.errstate(all="ignore"):
        inverse = 1 / np.sqrt(var + eps)
        scale = weight * inverse
        if for_parameters or own:
            centre, counts = astype(mean, x.dtype), np.diff(entries.starts)[:, None]
            sums, products = _weighted_sums(x, entries, grad, centre)
            products = np.where(counts, (products + (centre - mean) * sums) * inverse, 0)
            d_weight, d_bias = copy(products.sum(0)), copy(sums.sum(0))
            if for_x and own:
                slope = -scale * inverse * products / counts
                d_x = _affine(entries, 0.0, (x, mean, slope), (grad, sums / counts, scale))
        if for_x and not own:
            d_x = _affine(entries, 0.0, (grad, np.zeros_like(mean), scale))
    return None if d_x is None else astype(d_x, dtype), d_weight, d_bias


def _wide_enough(x: np.ndarray, var: np.ndarray) -> np.ndarray:
    """`x` in the type that it is normalised in."""
    return astype(x, np.float64) if (var > _HUGE_VARIANCE).any() else widen(x)


def _listed(x: np.ndarray, entries: Segments | None) -> Segments:
    return entries or Segments(np.array([0, len(x)], np.int64), _IN_ORDER)


def _blocks(entries: Segments) -> int:
    return _first_block(entries.starts, len(entries.starts) - 1)


def _weighted_sums(
    x: np.ndarray, entries: Segments, grad: np.ndarray, centre: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each entry's column sums of `grad` and of `grad * (x - centre)`."""
    partial = empty((_blocks(entries), 2, x.shape[1]), x.dtype)
    parallel(_block_sums, len(partial), *entries, x, grad, centre, partial, ns=x.size / 3)
    plain, weighted = full(centre.shape, 0, np.float64), full(centre.shape, 0, np.float64)
    _join_sums(entries.starts, partial, plain, weighted)
    return plain, weighted


def _affine(entries: Segments, offset: np.ndarray | float, *parts: tuple[np.ndarray, ...]) -> np.ndarray:
    """`offset`, plus `(x - mean) * scale` for each of one or two such triples."""
    x, extra = parts[0][0], parts[1][0] if len(parts) > 1 else parts[0][0][:0]
    terms, y = empty((len(entries.starts) - 1, 5, x.shape[1]), x.dtype), empty(x.shape, x.dtype)
    for k, (_, mean, scale) in enumerate(parts):
        terms[:, 2 * k], terms[:, 2 * k + 1] = mean, scale
        offset = offset + (terms[:, 2 * k] - mean) * scale  # what rounding took from the mean
    terms[:, 4] = offset
    parallel(_apply, _blocks(entries), *entries, x, extra, terms, y, ns=x.size / 3)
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

    The centre is the mean of every `_SAMPLE`-th row. However those lie, the squares about it are at most
    `_SAMPLE + 1` times those about the true mean, so little cancels.
    """
    channels = x.shape[1]
    for block in range(start, stop):
        _, first, last = _block(starts, block)
        sums, part = partial[block], splat_four(x, 1 / max(-((first - last) // _SAMPLE), 1))
        for c in range(0, channels, 4 * lanes(x)):
            centre = total = squares = splat_four(x, 0)
            for p in range(first, last, _SAMPLE):
                centre = plus(centre, times(load_four(x, _row(members, p), c, channels), part))
            for p in range(first, last):
                prefetch_four(x, _row(members, p + _BLOCK) * channels + c)
                offset = minus(load_four(x, _row(members, p), c, channels), centre)
                total, squares = plus(total, offset), plus(squares, times(offset, offset))
            store_four(sums, 0, c, channels, centre)
            store_four(sums, 1, c, channels, total)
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


@kernel
def _block_sums(
    start: int, stop: int, starts: In, members: In, x: In, grad: In, centre: In, partial: Out
) -> None:
    """For each block, in order of its rows: the sums of `grad` and of `grad * (x - centre)`."""
    channels, lead = x.shape[1], rows_ahead(x)
    for block in range(start, stop):
        (e, first, last), sums = _block(starts, block), partial[block]
        for k in range(2):
            for c in range(0, channels, lanes(x)):
                store(sums, k, c, channels, splat(x, 0))
        for p in range(first, last):
            i, ahead = _row(members, p), _row(members, p + lead)
            for c in range(0, channels, lanes(x)):
                prefetch(x, ahead * channels + c)
                prefetch(grad, ahead * channels + c)
                g, offset = load(grad, i, c, channels), load(x, i, c, channels) - load(centre, e, c, channels)
                store(sums, 0, c, channels, load(sums, 0, c, channels) + g)
                store(sums, 1, c, channels, fma(g, offset, load(sums, 1, c, channels)))


@kernel
def _join_sums(starts: In, partial: In, plain: Out, weighted: Out) -> None:
    """Add each entry's blocks, in order, to float64 zeros."""
    for e in range(len(plain)):
        for block in range(_first_block(starts, e), _first_block(starts, e + 1)):
            for c in range(plain.shape[1]):
                plain[e, c] += partial[block, 0, c]
                weighted[e, c] += partial[block, 1, c]


@kernel
def _apply(start: int, stop: int, starts: In, members: In, x: In, extra: In, by_entry: In, y: Out) -> None:
    """Fill these blocks' rows of `y` with `(x - t[0]) * t[1] + t[4] + (extra - t[2]) * t[3]`.

    `t` is the entry's row of `by_entry`. If `extra` has no rows, its term is left out.
    """
    channels, lead = x.shape[1], rows_ahead(x)
    for block in range(start, stop):
        e, first, last = _block(starts, block)
        terms = by_entry[e]
        for p in range(first, last):
            i, ahead = _row(members, p), _row(members, p + lead)
            for c in range(0, channels, lanes(x)):
                prefetch(x, ahead * channels + c)
                offset = load(x, i, c, channels) - load(terms, 0, c, channels)
                value = fma(offset, load(terms, 1, c, channels), load(terms, 4, c, channels))
                if len(extra):
                    prefetch(extra, ahead * channels + c)
                    offset = load(extra, i, c, channels) - load(terms, 2, c, channels)
                    value = fma(offset, load(terms, 3, c, channels), value)
                write(y, i, c, value, ahead)
    flush()
