"""Segmented reductions: each output row combines a list of input rows, in the order listed."""

from typing import NamedTuple

import numpy as np

from ._jit import In, Out, inline, kernel
from ._simd import lanes, load, prefetch, prefetch_row, splat, store
from ._winners import if_beats, if_tagged, tag
from .arrays import astype, empty, full
from .threads import parallel

# Rows are fetched this many members ahead.
_AHEAD = 16


class Segments(NamedTuple):
    """Segment `s` is the input rows `members[starts[s] : starts[s + 1]]`."""

    starts: np.ndarray  # int64
    members: np.ndarray  # int32


def count(index: np.ndarray, size: int) -> np.ndarray:
    """How often each of `range(size)` occurs in an int32 index, as int64. -1 is skipped."""
    counts = full(size, 0, np.int64)
    _count(index, counts)
    return counts


def group(index: np.ndarray, size: int) -> Segments:
    """For each of `range(size)`, the positions in an int32 index that hold it, ascending. -1 is skipped."""
    starts = full(size + 2, 0, np.int64)
    _count(index, starts[2:])
    np.cumsum(starts, out=starts)
    members = empty(int(starts[-1]), np.int32)
    _place(index, starts[1:], members)  # this moves each start one segment on, into its place
    return Segments(starts[:-1], members)


def leading(segments: Segments, width: int) -> np.ndarray:
    """An int32 row for each segment: its first `width` members, and then -1."""
    result = empty((len(segments.starts) - 1, width), np.int32)
    _leading(*segments, result)
    return result


def earliest(index: np.ndarray, size: int) -> np.ndarray:
    """For each of `range(size)`, the first position in an int32 index that holds it, or -1."""
    result = full(size + 1, -1, np.int32)
    _earliest(index, result)
    return result[1:]


def total(segments: Segments, values: np.ndarray, mean: bool = False) -> np.ndarray:
    """Each segment's sum or mean; 0 if it is empty. Integers are 64 bits wide, and have no mean."""
    source = _computable(values)
    result = empty((len(segments.starts) - 1, values.shape[1]), source.dtype)

    def work(start: int, stop: int) -> None:
        sums = empty(values.shape[1], np.float64 if source.dtype.kind == "f" else source.dtype)
        _total(start, stop, *segments, source, mean, sums, result)

    parallel(work, len(result), ns=_cost(segments, values))
    return astype(result, values.dtype)


def extreme(segments: Segments, values: np.ndarray, largest: bool) -> np.ndarray:
    """Each segment's maximum or minimum; NaN if it holds one, and 0 if it is empty."""
    return astype(_extremes(segments, values, largest, False)[0], values.dtype)


def winners(segments: Segments, values: np.ndarray, largest: bool) -> np.ndarray:
    """For each segment and channel, the first member that holds `extreme`'s value, or -1."""
    return astype(_extremes(segments, values, largest, True)[1], np.int32)


def _extremes(
    segments: Segments, values: np.ndarray, largest: bool, with_winners: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The extremes, and if asked their rows. Those are as wide as the values, to fit the same vectors."""
    source, size = _computable(values), len(segments.starts) - 1
    best = empty((size, values.shape[1]), source.dtype)
    won = empty((size * with_winners, values.shape[1]), f"i{source.itemsize}")
    work, tags = (
        (_float_extremes, won.view(best.dtype)) if best.dtype.kind == "f" else (_integer_extremes, won)
    )
    parallel(work, size, *segments, source, largest, best, tags, ns=_cost(segments, values))
    return best, won


def route(users: Segments, won: np.ndarray, grad: np.ndarray) -> np.ndarray:
    """The gradient of `extreme`: each input row sums `grad` over the outputs that it `won`.

    `users` lists the outputs that each input row took part in. A member of -1 is skipped.
    """
    source = _computable(grad)
    result = empty((len(users.starts) - 1, grad.shape[1]), source.dtype)
    tags = astype(won, f"i{source.itemsize}").view(source.dtype)
    parallel(_route, len(result), *users, tags, source, result, ns=_cost(users, grad))
    return astype(result, grad.dtype)


def share(segments: Segments, rows: np.ndarray) -> np.ndarray:
    """Each float row divided by the length of its segment: the first step of the mean's gradient."""
    source = _computable(rows)
    result = empty(rows.shape, source.dtype)
    parallel(_share, len(rows), segments.starts, source, result, ns=rows.size / 3)
    return astype(result, rows.dtype)


def _computable(values: np.ndarray) -> np.ndarray:
    return values if values.dtype.kind in "iu" or values.itemsize > 2 else astype(values, np.float32)


def _cost(segments: Segments, values: np.ndarray) -> float:
    return len(segments.members) * (3 + values.shape[1] / 4)


@kernel
def _count(index: In, counts: Out) -> None:
    """Add 1 to `counts[index[i]]`, unless that is -1."""
    for i in range(len(index)):
        prefetch(counts, index[np.uint64(min(i + 4 * _AHEAD, len(index) - 1))])
        if index[i] >= 0:
            counts[np.uint64(index[i])] += 1


@kernel
def _place(index: In, cursors: Out, members: Out) -> None:
    """Write each position at its segment's cursor, and advance that."""
    for i in range(len(index)):
        if index[i] >= 0:
            members[np.uint64(cursors[np.uint64(index[i])])] = i
            cursors[np.uint64(index[i])] += 1


@kernel
def _earliest(index: In, result: Out) -> None:
    """`result[1 + value]` gets the value's first position, written last. Place 0 spares -1 a branch."""
    for i in range(len(index) - 1, -1, -1):
        result[np.uint64(index[np.uint64(i)] + 1)] = i


@kernel
def _leading(starts: In, members: In, result: Out) -> None:
    for s in range(len(result)):
        for k in range(result.shape[1]):
            result[s, k] = members[np.uint64(starts[s] + k)] if starts[s] + k < starts[s + 1] else -1


@inline
def _fetch_ahead(members: In, p: int, values: In) -> None:
    prefetch_row(values, members[np.uint64(min(p + _AHEAD, len(members) - 1))], 0, values.shape[1])


@kernel
def _total(
    start: int, stop: int, starts: In, members: In, values: In, mean: bool, sums: Out, result: Out
) -> None:
    """Fill these segments' rows of `result`. Members are added in order into the 64-bit `sums`."""
    for s in range(start, stop):
        for c in range(len(sums)):
            sums[c] = 0
        for p in range(starts[s], starts[s + 1]):
            _fetch_ahead(members, p, values)
            row = values[members[p]]
            for c in range(len(sums)):
                sums[c] += row[c]
        if mean and starts[s + 1] - starts[s] > 1:
            for c in range(len(sums)):
                sums[c] /= starts[s + 1] - starts[s]
        for c in range(len(sums)):
            result[s, c] = sums[c]


@kernel
def _float_extremes(
    start: int, stop: int, starts: In, members: In, values: In, largest: bool, best: Out, won: Out
) -> None:
    """Fill these segments' rows of `best`, and if `won` has rows, the tag of each first winner."""
    width, step = values.shape[1], lanes(values)
    for s in range(start, stop):
        first, last, row = starts[s], starts[s + 1], -1
        if first < last:
            _fetch_ahead(members, first, values)
            row = members[np.uint64(first)]
        for c in range(0, width, step):
            prefetch(best, (s + _AHEAD) * width + c)
            store(best, s, c, width, load(values, row, c, width) if first < last else splat(best, 0))
            if len(won):
                store(won, s, c, width, tag(won, row))
        for p in range(first + 1, last):
            _fetch_ahead(members, p, values)
            row = members[np.uint64(p)]
            for c in range(0, width, step):
                new, old = load(values, row, c, width), load(best, s, c, width)
                store(best, s, c, width, if_beats(new, old, largest, new, old))
                if len(won):
                    store(
                        won, s, c, width, if_beats(new, old, largest, tag(won, row), load(won, s, c, width))
                    )


@kernel
def _integer_extremes(
    start: int, stop: int, starts: In, members: In, values: In, largest: bool, best: Out, won: Out
) -> None:
    """Like `_float_extremes`, with plain row numbers in `won`."""
    for s in range(start, stop):
        for c in range(values.shape[1]):
            best[s, c], row = 0, -1
            for p in range(starts[s], starts[s + 1]):
                value = values[members[p], c]
                if row < 0 or (value > best[s, c] if largest else value < best[s, c]):
                    best[s, c], row = value, members[p]
            if len(won):
                won[s, c] = row


@kernel
def _route(start: int, stop: int, starts: In, members: In, won: In, grad: In, result: Out) -> None:
    """Fill these input rows of `result`, summing their users in order. `won` holds tags."""
    width = grad.shape[1]
    for i in range(start, stop):
        for c in range(0, width, lanes(grad)):
            total = splat(grad, 0)
            for p in range(starts[i], starts[i + 1]):
                s = members[np.uint64(p)]
                if s >= 0:
                    total = total + if_tagged(load(won, s, c, width), tag(won, i), load(grad, s, c, width))
            store(result, i, c, width, total)


@kernel
def _share(start: int, stop: int, starts: In, rows: In, result: Out) -> None:
    for s in range(start, stop):
        length = max(starts[s + 1] - starts[s], 1)
        for c in range(rows.shape[1]):
            result[s, c] = rows[s, c] / length
