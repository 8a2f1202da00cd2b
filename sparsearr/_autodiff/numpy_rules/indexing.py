"""Indexing. Where an index repeats, the gradient is a segment sum, whose order is fixed."""

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..._core import backends, checks, internal
from ..._core.backends import CPU, Backend
from ..._core.numpy_functions import feature_axis
from ..._core.tensor import SparseTensor
from ..._interface.types import Array
from ..arrays import moved, on_device, snapshot
from ..traced import derived, operands, rule_for, untraced
from .shapes import along, as_arrays, moveaxis, reshape


@rule_for(operator.getitem)
def getitem(a: Any, key: Any) -> Any:
    key = untraced(key) if isinstance(key, tuple) else (untraced(key),)
    if isinstance(a, SparseTensor):
        return _of_tensor(a, key)
    return _basic(a, key) if all(map(_is_basic, key)) else _advanced(as_arrays(a)[0], key)


def _is_integer(item: Any) -> bool:
    return isinstance(item, int | np.integer) and not isinstance(item, bool)


def _is_basic(item: Any) -> bool:
    return item is None or item is ... or isinstance(item, slice) or _is_integer(item)


def _basic(a: Any, key: tuple[Any, ...]) -> Any:
    backend, (value,) = operands(a, arrays=True)
    shape = value.shape

    def pullback(grad: Array) -> Array:
        whole = backend.arrays.full(shape, 0, grad.dtype)
        whole[key] = grad
        return whole

    return derived("indexing", value[key], (a, pullback))


def _advanced(a: Any, key: tuple[Any, ...]) -> Any:
    """Apply the slices, bring the indexed axes to the front as one, and take rows of that."""
    items = [item if _is_basic(item) and not _is_integer(item) else _index_array(item) for item in key]
    spans = [
        0 if item is None or item is ... else item.ndim if getattr(item, "dtype", None) == np.bool_ else 1
        for item in items
    ]
    if sum(spans) > a.ndim:
        raise IndexError(f"too many indices for an array of shape {a.shape}")
    slices: list[Any] = []
    indexed, axis = [], 0  # `axis` counts those left after the slices
    for item, span in zip(items, spans, strict=True):
        if _is_basic(item):
            slices.append(item)
            axis += a.ndim - sum(spans) if item is ... else 1
        else:
            slices += [slice(None)] * span or [None]
            indexed.append((axis, item))
            axis += span or 1
    if any(item is not ... and item != slice(None) for item in slices):
        a = _basic(a, tuple(slices))
    axes, rows = _flat_index(backends.of(a=a), a.shape, indexed)
    a = moveaxis(a, axes, range(len(axes)))
    count, rest = math.prod(a.shape[: len(axes)]), a.shape[len(axes) :]
    taken = reshape(take_rows(reshape(a, (count, math.prod(rest))), rows), rows.shape + rest)
    places = [i for i, item in enumerate(items) if not _is_basic(item)]
    if places[-1] - places[0] >= len(places):  # NumPy leaves separated indices' axes in front
        return taken
    return moveaxis(taken, range(rows.ndim), range(axes[0], axes[0] + rows.ndim))


def _index_array(item: Any) -> Array:
    array = checks.array_on_any_device(item, "an index")
    if array.dtype == np.bool_:
        return array
    if array.size and array.dtype.kind not in "iu":
        raise IndexError(f"an index must hold integers or booleans, not {array.dtype}")
    return checks.signed_integers(array, "an index", backends.of(index=array))


def _flat_index(
    backend: Backend, shape: tuple[int, ...], indexed: list[tuple[int, Array]]
) -> tuple[list[int], Array]:
    """The indexed axes, and the checked int32 positions in them as if they were one."""
    axes: list[int] = []
    rows: Any = None
    for axis, item in indexed:
        home = backends.of(index=item)
        if item.dtype == np.bool_:
            own = shape[axis : axis + (item.ndim or 1)]
            if item.ndim and item.shape != own:
                raise IndexError(f"a mask of shape {item.shape} does not match axes of the sizes {own}")
            positions = home.arrays.nonzero(item.reshape(item.size, 1))
        else:
            own = shape[axis : axis + 1]
            low, high = checks.extremes(item, home)
            if item.size and (low < -own[0] or high >= own[0]):
                raise IndexError(f"index {low if low < -own[0] else high} is beyond an axis of size {own[0]}")
            positions = home.arrays.apply(np.remainder, item, own[0]) if low < 0 else item
        axes += range(axis, axis + len(own))
        checks.integer(math.prod(shape[i] for i in axes), "the number of indexed elements", 0)
        positions = np.asarray(positions) if home is CPU else positions
        with on_device(backend):
            positions = backend.arrays.astype(moved(positions, backend), np.int32)
            rows = snapshot(positions) if rows is None else rows * math.prod(own) + positions
    return axes, checks.array(rows, "an index", backend)


def take_rows(a: Any, rows: Array) -> Any:
    """The rows of a matrix at trusted int32 indices, which the pullback holds."""
    backend, (value,) = operands(a)
    index, count = rows.reshape(rows.size), len(value)

    def pullback(grad: Array) -> Array:
        if not grad.size:
            return backend.arrays.full((count, grad.shape[1]), 0, grad.dtype)
        groups = backend.segments.group_by(index, count)
        return backend.segments.segment_sum(groups, backend.arrays.contiguous(grad))

    return derived(
        "indexing", backend.arrays.gather_rows(backend.arrays.contiguous(value), index), (a, pullback)
    )


def _of_tensor(x: Any, key: tuple[Any, ...]) -> Any:
    """The plain tensor chooses the sites and checks the key."""
    grid = x.value[key if len(key) > 1 else key[0]].grid
    rows = x.features
    if internal.sites(grid) is not internal.sites(x.grid):
        sites, backend = internal.sites(x.grid), internal.backend(grid)
        rows = take_rows(
            rows, backend.hashing.lookup(internal.hash_index(x.grid), sites, internal.sites(grid))
        )
    return SparseTensor(grid, rows[:, key[1]] if len(key) > 1 else rows)


@rule_for(np.take)
def take(a: Any, indices: Any, axis: int | None = None) -> Any:
    a = reshape(a, -1) if axis is None else a
    index = _index_array(untraced(indices))
    index = snapshot(index, np.int32) if index.dtype == np.bool_ else index  # to `take`, these are 0 and 1
    return getitem(a, along(normalize_axis_index(axis or 0, a.ndim), index))


@rule_for(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    arr = reshape(arr, -1) if axis is None else arr
    if indices.ndim != arr.ndim:
        raise ValueError(f"indices must have {arr.ndim} axes, as the array has, not {indices.ndim}")
    key = list(np.indices(arr.shape, sparse=True))
    key[normalize_axis_index(axis or 0, arr.ndim)] = indices
    return getitem(arr, tuple(key))


@rule_for(np.repeat)
def _repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    size = a.size if axis is None else a.shape[normalize_axis_index(axis, a.ndim)]
    return take(a, np.repeat(np.arange(size), checks.host_copy(repeats, "repeats")), axis)


@rule_for(np.sort)
def _sort(a: Any, axis: int | None = -1, kind: str | None = None) -> Any:
    return _take_along_axis(a, np.argsort(a, axis=axis, kind="stable"), axis)


@rule_for(np.percentile, tensors=True)
def _percentile(a: Any, q: Any, axis: int | None = None) -> Any:
    """Linear interpolation between two of the sorted values. NaN, which sorts last, spreads as in NumPy."""
    if isinstance(a, SparseTensor):
        result = _percentile(a.features, q, axis := feature_axis(axis))
        return a.with_features(result.T) if axis == 1 else result
    backend, percent = backends.of(a=a), checks.host_copy(q, "q").astype(np.float64)
    ordered = _sort(reshape(a, -1) if axis is None else moveaxis(a, axis, 0), 0)
    if not len(ordered) or not ((percent >= 0) & (percent <= 100)).all():
        raise ValueError(f"np.percentile needs some values, and q from 0 to 100, not {q}")
    rank = percent / 100 * (len(ordered) - 1)
    dtype = np.float64 if percent.ndim else a.dtype  # as NumPy has it
    share = np.asarray(rank % 1, dtype).reshape(percent.shape + (1,) * (ordered.ndim - 1))
    low, high = (ordered[np.asarray(end(rank), np.int32)] for end in (np.floor, np.ceil))
    result = low + (high - low) * backend.arrays.from_host(share)
    return np.where(np.isnan(ordered[-1]), ordered[-1], result)[()]


@rule_for(np.diagonal)
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    a, first, second = moveaxis(a, (axis1, axis2), (-2, -1)), max(-offset, 0), max(offset, 0)
    steps = np.arange(min(a.shape[-2] - first, a.shape[-1] - second))
    return getitem(a, (..., steps + first, steps + second))
