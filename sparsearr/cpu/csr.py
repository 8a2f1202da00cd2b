"""Sparse matrices in compressed rows. A matrix is `Segments` of column numbers, and a weight for each.

Weights and dense arrays are all float32 or all float64.
"""

import numpy as np

from ._dot import dot
from ._jit import In, Out, inline, kernel
from ._lanes import load_four, splat_four, store_four
from ._simd import CACHE_LINE, fma, lanes, load, prefetch, splat, store
from .arrays import arange, empty
from .segments import Segments
from .threads import parallel

# Dense rows are fetched this many entries ahead.
_AHEAD = 24


def faults(starts: np.ndarray, indices: np.ndarray, columns: int) -> tuple[int, int]:
    """The first start that does not rise from 0 to `len(indices)`, and the first bad index, or -1."""
    wrong, unsigned = starts > len(indices), indices.view(f"u{indices.itemsize}")
    wrong[1:] |= starts[1:] < starts[:-1]
    wrong[0] |= starts[0] != 0
    wrong[-1] |= starts[-1] != len(indices)
    return (
        int(wrong.argmax()) if wrong.any() else -1,
        int((unsigned >= columns).argmax()) if len(indices) and unsigned.max() >= columns else -1,
    )


def owners(rows: Segments) -> np.ndarray:
    """The int32 row of each entry."""
    return np.repeat(arange(len(rows.starts) - 1), np.diff(rows.starts))


def multiply(rows: Segments, weights: np.ndarray, values: np.ndarray, bias: np.ndarray | None) -> np.ndarray:
    """Each row's sum of `weights[e] * values[members[e]]`, in order of `e`, plus that row's bias."""
    result = empty((len(rows.starts) - 1, values.shape[1]), values.dtype)
    ns = (len(weights) + len(result)) * (2 + values.shape[1] / 16)
    if result.size:
        bias = weights[:0] if bias is None else bias
        parallel(_multiply, len(weights) + len(result), *rows, weights, values, bias, result, ns=ns)
    return result


def dots(left: np.ndarray, left_rows: np.ndarray, right: np.ndarray, right_rows: np.ndarray) -> np.ndarray:
    """`left[left_rows[e]] @ right[right_rows[e]]` for each `e`, from two int32 indices."""
    result = empty(len(left_rows), left.dtype)
    ns = len(result) * (4 + left.shape[1] / 16)
    parallel(_dots, len(result), left, left_rows, right, right_rows, result, ns=ns)
    return result


@inline
def _row_at(starts: In, work: int) -> int:
    """The first row that has at least this many rows and entries before it."""
    low, high = 0, len(starts) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if starts[middle] + middle < work else (low, middle)
    return low


@inline
def _fetch(values: In, members: In, e: int, column: int, stop: int) -> None:
    """Start to load part of a later entry's row. NumPy's rows need not begin with a cache line."""
    offset = members[np.uint64(min(e + _AHEAD, len(members) - 1))] * values.shape[1]
    while column < stop:
        prefetch(values, offset + column)
        column += CACHE_LINE // values.itemsize
    prefetch(values, offset + stop - 1)


@kernel
def _multiply(
    start: int, stop: int, starts: In, members: In, weights: In, values: In, bias: In, result: Out
) -> None:
    """The range counts rows and entries together, so that threads share uneven rows evenly."""
    u, width, step = np.uint64, values.shape[1], 4 * lanes(values)
    for i in range(_row_at(starts, start), _row_at(starts, stop)):
        first, last, offset = starts[i], starts[i + 1], bias[i] if len(bias) else values.dtype.type(0)
        if width == 1:
            number = values.dtype.type(0)
            for e in range(first, last):
                number += weights[u(e)] * values[u(members[u(e)]), 0]
            result[i, 0] = number + offset
        elif width <= lanes(values):
            a = splat(values, 0)
            for e in range(first, last):
                _fetch(values, members, e, 0, width)
                a = fma(splat(values, weights[u(e)]), load(values, members[u(e)], 0, width), a)
            store(result, i, 0, width, a + splat(values, offset))
        else:
            for column in range(0, width, step):
                a, b, c, d = splat_four(values, 0)
                for e in range(first, last):
                    _fetch(values, members, e, column, min(column + step, width))
                    w, row = splat(values, weights[u(e)]), load_four(values, members[u(e)], column, width)
                    a, b, c, d = fma(w, row[0], a), fma(w, row[1], b), fma(w, row[2], c), fma(w, row[3], d)
                w = splat(values, offset)
                store_four(result, i, column, width, (a + w, b + w, c + w, d + w))


@kernel
def _dots(start: int, stop: int, left: In, left_rows: In, right: In, right_rows: In, result: Out) -> None:
    for e in range(start, stop):
        _fetch(right, right_rows, e, 0, min(right.shape[1], 8 * lanes(right)))
        result[np.uint64(e)] = dot(left, left_rows[np.uint64(e)], right, right_rows[np.uint64(e)])
