"""Segmented reductions: each output row combines a list of input rows, in the order listed."""

import numpy as np

from .._interface.types import Segments
from .arrays import astype, empty, full
from .runtime.jit import In, Out, inline, kernel
from .runtime.threads import parallel
from .simd.argmax import select_better, select_row, splat_row
from .simd.vectors import lanes, load, prefetch, prefetch_row, splat, store

# Rows are fetched this many members ahead.
_AHEAD = 16


def bincount(index: np.ndarray, size: int) -> np.ndarray:
    counts = full(size, 0, np.int64)
    _bincount(index, counts)
    return counts


def group_by(index: np.ndarray, size: int) -> Segments:
    starts = full(size + 2, 0, np.int64)
    _bincount(index, starts[2:])
    np.cumsum(starts, out=starts)
    members = empty(int(starts[-1]), np.int32)
    _scatter_members(index, starts[1:], members)  # this moves each start one segment on, into its place
    return Segments(starts[:-1], members)


def padded_members(segments: Segments, width: int) -> np.ndarray:
    result = empty((len(segments.starts) - 1, width), np.int32)
    _padded_members(*segments, result)
    return result


def first_index(index: np.ndarray, size: int) -> np.ndarray:
    result = full(size + 1, -1, np.int32)
    _first_index(index, result)
    return result[1:]


def segment_sum(segments: Segments, values: np.ndarray, mean: bool = False) -> np.ndarray:
    source = _computable(values)
    result = empty((len(segments.starts) - 1, values.shape[1]), source.dtype)

    def work(start: int, stop: int) -> None:
        sums = empty(values.shape[1], np.float64 if source.dtype.kind == "f" else source.dtype)
        _segment_sum(start, stop, *segments, source, mean, sums, result)

    parallel(work, len(result), ns=_cost(segments, values))
    return astype(result, values.dtype)


def segment_extremum(segments: Segments, values: np.ndarray, largest: bool) -> np.ndarray:
    return astype(_extrema(segments, values, largest, False)[0], values.dtype)


def segment_argmax(segments: Segments, values: np.ndarray, largest: bool) -> np.ndarray:
    return astype(_extrema(segments, values, largest, True)[1], np.int32)


def _extrema(
    segments: Segments, values: np.ndarray, largest: bool, with_argmax: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The extrema, and if asked their rows, in integers as wide as the values to fit the same vectors."""
    source, size = _computable(values), len(segments.starts) - 1
    best = empty((size, values.shape[1]), source.dtype)
    argmax = empty((size * with_argmax, values.shape[1]), f"i{source.itemsize}")
    work, argmax_bits = (
        (_float_extrema, argmax.view(best.dtype)) if best.dtype.kind == "f" else (_integer_extrema, argmax)
    )
    parallel(work, size, *segments, source, largest, best, argmax_bits, ns=_cost(segments, values))
    return best, argmax


def extremum_backward(users: Segments, won: np.ndarray, grad: np.ndarray) -> np.ndarray:
    source = _computable(grad)
    result = empty((len(users.starts) - 1, grad.shape[1]), source.dtype)
    argmax_bits = astype(won, f"i{source.itemsize}").view(source.dtype)
    parallel(_extremum_backward, len(result), *users, argmax_bits, source, result, ns=_cost(users, grad))
    return astype(result, grad.dtype)


def divide_by_length(segments: Segments, rows: np.ndarray) -> np.ndarray:
    source = _computable(rows)
    result = empty(rows.shape, source.dtype)
    parallel(_divide_by_length, len(rows), segments.starts, source, result, ns=rows.size / 3)
    return astype(result, rows.dtype)


def _computable(values: np.ndarray) -> np.ndarray:
    return values if values.dtype.kind in "iu" or values.itemsize > 2 else astype(values, np.float32)


def _cost(segments: Segments, values: np.ndarray) -> float:
    return len(segments.members) * (3 + values.shape[1] / 4)


@kernel
def _bincount(index: In, counts: Out) -> None:
    """Add 1 to `counts[index[i]]`, unless that is -1."""
    for i in range(len(index)):
        prefetch(counts, index[np.uint64(min(i + 4 * _AHEAD, len(index) - 1))])
        if index[i] >= 0:
            counts[np.uint64(index[i])] += 1


@kernel
def _scatter_members(index: In, cursors: Out, members: Out) -> None:
    """Write each position at its segment's cursor, and advance that."""
    for i in range(len(index)):
        if index[i] >= 0:
            members[np.uint64(cursors[np.uint64(index[i])])] = i
            cursors[np.uint64(index[i])] += 1


@kernel
def _first_index(index: In, result: Out) -> None:
    """`result[1 + value]` gets the value's first position, written last. Place 0 spares -1 a branch."""
    for i in range(len(index) - 1, -1, -1):
        result[np.uint64(index[np.uint64(i)] + 1)] = i


@kernel
def _padded_members(starts: In, members: In, result: Out) -> None:
    for s in range(len(result)):
        for k in range(result.shape[1]):
            result[s, k] = members[np.uint64(starts[s] + k)] if starts[s] + k < starts[s + 1] else -1


@inline
def _prefetch_member(members: In, p: int, values: In) -> None:
    prefetch_row(values, members[np.uint64(min(p + _AHEAD, len(members) - 1))], 0, values.shape[1])


@kernel
def _segment_sum(
    start: int, stop: int, starts: In, members: In, values: In, mean: bool, sums: Out, result: Out
) -> None:
    """Fill these segments' rows of `result`. Members are added in order into the 64-bit `sums`."""
    for s in range(start, stop):
        for c in range(len(sums)):
            sums[c] = 0
        for p in range(starts[s], starts[s + 1]):
            _prefetch_member(members, p, values)
            row = values[members[p]]
            for c in range(len(sums)):
                sums[c] += row[c]
        if mean and starts[s + 1] - starts[s] > 1:
            for c in range(len(sums)):
                sums[c] /= starts[s + 1] - starts[s]
        for c in range(len(sums)):
            result[s, c] = sums[c]


@kernel
def _float_extrema(
    start: int, stop: int, starts: In, members: In, values: In, largest: bool, best: Out, argmax: Out
) -> None:
    """Fill these segments' rows of `best`, and of `argmax` if it has any. That is viewed as floats."""
    width, step = values.shape[1], lanes(values)
    for s in range(start, stop):
        first, last, row = starts[s], starts[s + 1], -1
        if first < last:
            _prefetch_member(members, first, values)
            row = members[np.uint64(first)]
        for c in range(0, width, step):
            prefetch(best, (s + _AHEAD) * width + c)
            store(best, s, c, width, load(values, row, c, width) if first < last else splat(best, 0))
            if len(argmax):
                store(argmax, s, c, width, splat_row(argmax, row))
        for p in range(first + 1, last):
            _prefetch_member(members, p, values)
            row = members[np.uint64(p)]
            for c in range(0, width, step):
                new, old = load(values, row, c, width), load(best, s, c, width)
                store(best, s, c, width, select_better(new, old, largest, new, old))
                if len(argmax):
                    store(
                        argmax,
                        s,
                        c,
                        width,
                        select_better(new, old, largest, splat_row(argmax, row), load(argmax, s, c, width)),
                    )


@kernel
def _integer_extrema(
    start: int, stop: int, starts: In, members: In, values: In, largest: bool, best: Out, argmax: Out
) -> None:
    """Like `_float_extrema`, with plain row numbers in `argmax`."""
    for s in range(start, stop):
        for c in range(values.shape[1]):
            best[s, c], row = 0, -1
            for p in range(starts[s], starts[s + 1]):
                value = values[members[p], c]
                if row < 0 or (value > best[s, c] if largest else value < best[s, c]):
                    best[s, c], row = value, members[p]
            if len(argmax):
                argmax[s, c] = row


@kernel
def _extremum_backward(
    start: int, stop: int, starts: In, members: In, argmax: In, grad: In, result: Out
) -> None:
    """Fill these input rows of `result`, summing in order. `argmax` is viewed as floats."""
    width = grad.shape[1]
    for i in range(start, stop):
        for c in range(0, width, lanes(grad)):
            total = splat(grad, 0)
            for p in range(starts[i], starts[i + 1]):
                s = members[np.uint64(p)]
                if s >= 0:
                    total = total + select_row(
                        load(argmax, s, c, width), splat_row(argmax, i), load(grad, s, c, width)
                    )
            store(result, i, c, width, total)


@kernel
def _divide_by_length(start: int, stop: int, starts: In, rows: In, result: Out) -> None:
    for s in range(start, stop):
        length = max(starts[s + 1] - starts[s], 1)
        for c in range(rows.shape[1]):
            result[s, c] = rows[s, c] / length
