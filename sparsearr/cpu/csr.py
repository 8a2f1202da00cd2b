"""Sparse matrices in compressed rows."""

import numpy as np

from .._interface.types import Segments
from .arrays import arange, empty
from .runtime.jit import In, Out, inline, kernel
from .runtime.threads import parallel
from .simd.formulas import lane_sum
from .simd.four_vectors import fma_four, load_four, prefetch_four, splat_four
from .simd.streaming import flush, write
from .simd.vectors import fma, lanes, load, prefetch, splat, store

# Dense rows are fetched this many entries ahead. From main memory, 24 took a third longer, and so did 128.
_AHEAD = 56


def find_invalid(starts: np.ndarray, indices: np.ndarray, columns: int) -> tuple[int, int]:
    invalid, unsigned = starts > len(indices), indices.view(f"u{indices.itemsize}")
    invalid[1:] |= starts[1:] < starts[:-1]
    invalid[0] |= starts[0] != 0
    invalid[-1] |= starts[-1] != len(indices)
    return (
        int(invalid.argmax()) if invalid.any() else -1,
        int((unsigned >= columns).argmax()) if len(indices) and unsigned.max() >= columns else -1,
    )


def row_indices(rows: Segments) -> np.ndarray:
    return np.repeat(arange(len(rows.starts) - 1), np.diff(rows.starts))


def spmm(
    rows: Segments,
    weights: np.ndarray,
    values: np.ndarray,
    bias: np.ndarray | None,
    out: np.ndarray | None = None,
) -> np.ndarray:
    result = empty((len(rows.starts) - 1, values.shape[1]), values.dtype) if out is None else out
    ns = (len(weights) + len(result)) * (2 + values.shape[1] / 16)
    if result.size:
        bias = weights[:0] if bias is None else bias
        parallel(_spmm, len(weights) + len(result), *rows, weights, values, bias, result, ns=ns)
    return result


def sddmm(left: np.ndarray, left_rows: np.ndarray, right: np.ndarray, right_rows: np.ndarray) -> np.ndarray:
    result = empty(len(left_rows), left.dtype)
    ns = len(result) * (4 + left.shape[1] / 16)
    parallel(_sddmm, len(result), left, left_rows, right, right_rows, result, ns=ns)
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
def _prefetch_offset(values: In, members: In, e: int) -> int:
    """Where the row of an entry that comes soon begins. It may begin in mid-line, so fetch its end too."""
    return members[np.uint64(min(e + _AHEAD, len(members) - 1))] * values.shape[1]


@kernel
def _spmm(
    start: int, stop: int, starts: In, members: In, weights: In, values: In, bias: In, result: Out
) -> None:
    """Fill whole rows of `result`, each summed in order of its entries. An empty `bias` is none.

    The range counts rows and entries together, so that threads share uneven rows evenly.

    Each width has a loop of its own, because the fewer instructions an entry takes, the more misses overlap.
    """
    u, width, n = np.uint64, values.shape[1], lanes(values)
    whole = width // (4 * n) * (4 * n)
    for i in range(_row_at(starts, start), _row_at(starts, stop)):
        first, last, offset = starts[i], starts[i + 1], bias[i] if len(bias) else values.dtype.type(0)
        if width == 1:
            number = values.dtype.type(0)
            for e in range(first, last):
                number += weights[u(e)] * values[u(members[u(e)]), 0]
            result[i, 0] = number + offset
            continue
        for c in range(0, whole, 4 * n):
            sums = splat_four(values, 0)
            for e in range(first, last):
                ahead = _prefetch_offset(values, members, e) + c
                prefetch_four(values, ahead)
                prefetch(values, ahead + 4 * n - 1)
                sums = fma_four(
                    splat(values, weights[u(e)]), load_four(values, members[u(e)], c, c + 4 * n), sums
                )
            for k in range(4):
                write(result, i, c + k * n, sums[k] + splat(values, offset), i + 4)
        for c in range(whole, width, n):
            accumulator = splat(values, 0)
            for e in range(first, last):
                ahead = _prefetch_offset(values, members, e)
                prefetch(values, ahead + c)
                prefetch(values, ahead + min(c + n, width) - 1)
                accumulator = fma(
                    splat(values, weights[u(e)]), load(values, members[u(e)], c, width), accumulator
                )
            store(result, i, c, width, accumulator + splat(values, offset))
    flush()


@kernel
def _sddmm(start: int, stop: int, left: In, left_rows: In, right: In, right_rows: In, result: Out) -> None:
    """Fill `result[start:stop]`. Each lane sums its own columns, and then the lanes are added."""
    u, width = np.uint64, left.shape[1]
    for e in range(start, stop):
        accumulator, ahead = splat(left, 0), _prefetch_offset(right, right_rows, e)
        for c in range(0, width, lanes(left)):
            prefetch(right, ahead + c)
            accumulator = fma(
                load(left, left_rows[u(e)], c, width), load(right, right_rows[u(e)], c, width), accumulator
            )
        prefetch(right, ahead + width - 1)
        result[u(e)] = lane_sum(accumulator)
