"""Reducing groups of rows, with the gradient."""

from collections.abc import Callable
from typing import Any

import numpy as np

from . import _checks, _types
from ._backend import Array, Backend

MODES = ("mean", "sum", "max", "min", "first", "mode")


def by_segments(
    backend: Backend, values: Array, groups: Any, users: Callable[[], Any], mode: str
) -> tuple[Array, Callable[[Array], Array]]:
    """The sum, mean, max or min of each segment's rows. `users()` lists the segments that each row is in.

    Gives the result, and the function from its gradient to the values'.
    """
    arrays, segments = backend.arrays, backend.segments
    source = arrays.astype(values, _working_type(values.dtype, mode))
    if mode in ("sum", "mean"):
        result = segments.total(groups, source, mode == "mean")
    else:
        result = arrays.astype(segments.extreme(groups, source, mode == "max"), values.dtype)

    def backward(grad: Array) -> Array:
        if mode == "sum":
            return segments.total(users(), grad)
        if mode == "mean":  # the shares stay wide, so that a half type is rounded once
            shares = segments.share(groups, arrays.astype(grad, _types.wide(grad.dtype)))
            return arrays.astype(segments.total(users(), shares), grad.dtype)
        return segments.route(users(), segments.winners(groups, source, mode == "max"), grad)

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
        first = segments.earliest(index, size)
        return arrays.take(values, first), lambda grad: arrays.put(grad, first, rows)

    groups = segments.group(index, size)
    result, backward = by_segments(
        backend, values, groups, lambda: segments.Segments(arrays.arange(rows + 1, np.int64), index), mode
    )
    if mode in ("max", "min"):
        return result, backward
    # A row is in one group at most, so its gradient is a copy and needs no sum.
    return result, lambda grad: arrays.take(segments.share(groups, grad) if mode == "mean" else grad, index)


def _working_type(dtype: np.dtype, mode: str) -> np.dtype:
    if _types.is_float(dtype):
        if mode == "mode":
            raise TypeError(f'reduce="mode" is for integer labels, not {dtype}; convert them with astype')
        return dtype
    if mode == "mean":
        return _types.FLOAT64
    unsigned = dtype.kind == "u" and (mode == "sum" or dtype.itemsize == 8)
    return np.dtype(np.uint64 if unsigned else np.int64)


def _commonest(backend: Backend, labels: Array, index: Array, size: int) -> Array:
    """Each group's commonest value in one column. The (group, label) pairs are sorted, so ties go low."""
    arrays, segments = backend.arrays, backend.segments
    rows = arrays.concatenate([index.reshape(len(index), 1), sortable(backend, labels)], 1, np.int64)
    first, pair_of_row, _ = backend.sites.unique(rows, arrays.apply(np.greater_equal, index, 0))
    votes = segments.count(pair_of_row, len(first)).reshape(len(first), 1)
    chosen = segments.winners(segments.group(arrays.take(index, first), size), votes, True)
    return arrays.take(arrays.take(labels, first), chosen.reshape(size))


def sortable(backend: Backend, keys: Array) -> Array:
    """Integers as int32 or int64 that sort the same way."""
    if keys.dtype == np.uint64:
        return backend.arrays.apply(np.bitwise_xor, keys.view(np.int64), np.int64(-(2**63)))
    return _checks.signed(keys, backend)
