"""Reducing rows that are grouped by an index, with the gradient."""

from collections.abc import Callable

import numpy as np

from . import _types
from ._backend import Array, Backend

MODES = ("mean", "sum", "max", "min", "first", "mode")


def by_index(
    backend: Backend, values: Array, index: Array, size: int, mode: str
) -> tuple[Array, Callable[[Array], Array]]:
    """Reduce `(N, C)` values into `size` rows by a trusted int32 index, where -1 is skipped.

    Gives the result, and the function from its gradient to the values'. That function holds `index`.
    """
    arrays, segments = backend.arrays, backend.segments
    source = arrays.astype(values, _working_type(values.dtype, mode))
    groups = segments.group(index, size)
    if mode in ("sum", "mean"):
        result = segments.total(groups, source, mode == "mean")
    elif mode in ("max", "min"):
        result = arrays.astype(segments.extreme(groups, source, mode == "max"), values.dtype)
    elif mode == "first":
        result = arrays.take(values, segments.first(groups))
    else:
        columns = [
            _commonest(backend, arrays.copy(source[:, c : c + 1]), index, size)
            for c in range(source.shape[1])
        ]
        result = arrays.concatenate(columns, 1, values.dtype)

    def backward(grad: Array) -> Array:
        if mode == "mode":
            return arrays.full(values.shape, 0, grad.dtype)
        if mode == "first":
            return arrays.put(grad, segments.first(groups), len(values))
        if mode in ("max", "min"):
            users = segments.Segments(arrays.arange(len(values) + 1, np.int64), index)
            return segments.route(users, segments.winners(groups, source, mode == "max"), grad)
        return arrays.take(segments.share(groups, grad) if mode == "mean" else grad, index)

    return result, backward


def _working_type(dtype: np.dtype, mode: str) -> np.dtype:
    if _types.is_float(dtype):
        if mode == "mode":
            raise TypeError(f'reduce="mode" is for integer labels, not {dtype}; convert them with astype')
        return dtype
    if mode == "first":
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
    return backend.arrays.astype(keys, np.int32 if np.can_cast(keys.dtype, np.int32) else np.int64)
