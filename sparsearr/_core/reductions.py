"""Reducing groups of rows, with the gradient."""

from collections.abc import Callable

import numpy as np

from .._interface.types import Array, Segments
from . import checks, dtypes
from .backends import Backend

MODES = ("mean", "sum", "max", "min", "first", "mode")


def by_segments(
    backend: Backend, values: Array, groups: Segments, users: Callable[[], Segments], mode: str
) -> tuple[Array, Callable[[Array], Array]]:
    """The sum, mean, max or min of each segment's rows. `users()` lists the segments that each row is in.

    Gives the result, and the function from its gradient to the values'.
    """
    arrays, segments = backend.arrays, backend.segments
    source = arrays.astype(values, _working_type(values.dtype, mode))
    if mode in ("sum", "mean"):
        result = segments.segment_sum(groups, source, mode == "mean")
    else:
        result = arrays.astype(segments.segment_extremum(groups, source, mode == "max"), values.dtype)

    def backward(grad: Array) -> Array:
        if mode == "sum":
            return segments.segment_sum(users(), grad)
        if mode == "mean":  # the shares stay wide, so that a half type is rounded once
            shares = segments.divide_by_length(groups, arrays.astype(grad, dtypes.wide(grad.dtype)))
            return arrays.astype(segments.segment_sum(users(), shares), grad.dtype)
        return segments.extremum_backward(
            users(), segments.segment_argmax(groups, source, mode == "max"), grad
        )

    return result, backward


def by_index(
    backend: Backend, values: Array, index: Array, size: int, mode: str
) -> tuple[Array, Callable[[Array], Array]]:
    """Reduce `(N, C)` values into `size` rows by a trusted int32 index, where -1 is skipped.

    Gives the result, and the function from its gradient to the values'. That function holds `index`.
    """
    arrays, segments, rows = backend.arrays, backend.segments, len(values)
    if mode == "mode":
        labels = arrays.astype(values, _working_type(values.dtype, mode))
        columns = [
            _commonest(backend, arrays.copy(labels[:, c : c + 1]), index, size)
            for c in range(labels.shape[1])
        ]
        result = arrays.concatenate(columns, 1, values.dtype)
        return result, lambda grad: arrays.full((rows, grad.shape[1]), 0, grad.dtype)

    if mode == "first":
        first = segments.first_index(index, size)
        return arrays.gather_rows(values, first), lambda grad: arrays.scatter_rows(grad, first, rows)

    groups = segments.group_by(index, size)
    result, backward = by_segments(
        backend, values, groups, lambda: Segments(arrays.arange(rows + 1, np.int64), index), mode
    )
    if mode in ("max", "min"):
        return result, backward
    # A row is in one group at most, so its gradient is a copy and needs no sum.
    return result, lambda grad: arrays.gather_rows(
        segments.divide_by_length(groups, grad) if mode == "mean" else grad, index
    )


def _working_type(dtype: np.dtype, mode: str) -> np.dtype:
    if dtypes.is_float(dtype):
        if mode == "mode":
            raise TypeError(f'reduce="mode" is for integer labels, not {dtype}; convert them with astype')
        return dtype
    if mode == "mean":
        return dtypes.FLOAT64
    unsigned = dtype.kind == "u" and (mode == "sum" or dtype.itemsize == 8)
    return np.dtype(np.uint64 if unsigned else np.int64)


def _commonest(backend: Backend, labels: Array, index: Array, size: int) -> Array:
    """Each group's commonest value in one column. The (group, label) pairs are sorted, so ties go low."""
    arrays, segments = backend.arrays, backend.segments
    rows = arrays.concatenate([index.reshape(len(index), 1), sortable(backend, labels)], 1, np.int64)
    first, pair_of_row, _ = backend.sites.unique(rows, arrays.apply(np.greater_equal, index, 0))
    votes = segments.bincount(pair_of_row, len(first)).reshape(len(first), 1)
    chosen = segments.segment_argmax(segments.group_by(arrays.gather_rows(index, first), size), votes, True)
    return arrays.gather_rows(arrays.gather_rows(labels, first), chosen.reshape(size))


def sortable(backend: Backend, keys: Array) -> Array:
    """Integers as int32 or int64 that sort the same way."""
    if keys.dtype == np.uint64:
        return backend.arrays.apply(np.bitwise_xor, keys.view(np.int64), np.int64(-(2**63)))
    return checks.signed(keys, backend)
