"""Functions that rearrange, join and repeat elements."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..._core import dtypes
from ..arrays import on_device, shape_of
from ..traced import derived, operands, rule_for


def along(axis: int, item: Any) -> tuple[Any, ...]:
    """The index that applies `item` to one axis."""
    return (slice(None),) * axis + (item,)


def as_arrays(*items: Any) -> list[Any]:
    """The items with a shape each: lists and numbers become arrays on the others' device."""
    values = operands(*items, arrays=True)[1]
    return [derived("asarray", value, (item, lambda g: g)) for item, value in zip(items, values, strict=True)]


def hollow(a: Any) -> np.ndarray:
    """An array of the same shape and no memory, on which NumPy works out a shape or refuses an argument."""
    return np.broadcast_to(np.False_, shape_of(a))


@rule_for(np.reshape)
def reshape(a: Any, shape: Any) -> Any:
    backend, (value,) = operands(a, arrays=True)
    before = value.shape
    with on_device(backend):
        return derived("reshape", value.reshape(shape), (a, lambda g: g.reshape(before)))


@rule_for(np.transpose)
def transpose(a: Any, axes: Sequence[int] | None = None) -> Any:
    (value,) = operands(a, arrays=True)[1]
    order = tuple(range(value.ndim))[::-1] if axes is None else normalize_axis_tuple(axes, value.ndim)
    back = tuple(np.argsort(order).tolist())
    return derived("transpose", value.transpose(order), (a, lambda g: g.transpose(back)))


@rule_for(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> Any:
    (value,) = operands(array, arrays=True)[1]
    return derived("broadcast_to", np.broadcast_to(value, shape), (array, lambda g: g))


@rule_for(np.concatenate)
def concatenate(arrays: Any, axis: int | None = 0) -> Any:
    parts = [reshape(part, -1) for part in as_arrays(*arrays)] if axis is None else list(arrays)
    backend, values = operands(*parts, arrays=True)
    axis = normalize_axis_index(axis or 0, values[0].ndim)
    if len({(value.ndim, value.shape[:axis], value.shape[axis + 1 :]) for value in values}) > 1:
        shapes = [value.shape for value in values]
        raise ValueError(
            f"arrays joined along axis {axis} must agree on the others, but have shapes {shapes}"
        )
    result = backend.arrays.concatenate(values, axis, dtypes.common(*(value.dtype for value in values)))
    ends = itertools.pairwise(itertools.accumulate((value.shape[axis] for value in values), initial=0))
    pullbacks = [operator.itemgetter(along(axis, slice(*pair))) for pair in ends]
    return derived("concatenate", result, *zip(parts, pullbacks, strict=True))


@rule_for(np.ravel)
def _ravel(a: Any) -> Any:
    return reshape(a, -1)


@rule_for(np.expand_dims)
def _expand_dims(a: Any, axis: Any) -> Any:
    return reshape(a, np.expand_dims(hollow(a), axis).shape)


@rule_for(np.squeeze)
def _squeeze(a: Any, axis: Any = None) -> Any:
    return reshape(a, np.squeeze(hollow(a), axis).shape)


@rule_for(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    source, destination = (normalize_axis_tuple(axes, a.ndim) for axes in (source, destination))
    placed = dict(zip(destination, source, strict=True))
    others = (axis for axis in range(a.ndim) if axis not in source)
    return transpose(a, [placed[axis] if axis in placed else next(others) for axis in range(a.ndim)])


@rule_for(np.swapaxes)
def _swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    order = list(range(a.ndim))
    first, second = (normalize_axis_index(axis, a.ndim) for axis in (axis1, axis2))
    order[first], order[second] = second, first
    return transpose(a, order)


@rule_for(np.stack)
def _stack(arrays: Any, axis: int = 0) -> Any:
    return concatenate([_expand_dims(part, axis) for part in as_arrays(*arrays)], axis)


@rule_for(np.vstack)
def _vstack(tup: Any) -> Any:
    return concatenate([part if part.ndim > 1 else reshape(part, (1, -1)) for part in as_arrays(*tup)])


@rule_for(np.hstack)
def _hstack(tup: Any) -> Any:
    parts = as_arrays(*tup)
    return concatenate(parts, 1 if any(part.ndim > 1 for part in parts) else None)


@rule_for(np.column_stack)
def _column_stack(tup: Any) -> Any:
    return concatenate([part if part.ndim > 1 else reshape(part, (-1, 1)) for part in as_arrays(*tup)], 1)


@rule_for(np.split)
def _split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    axis = normalize_axis_index(axis, ary.ndim)
    pieces = np.split(np.arange(ary.shape[axis]), indices_or_sections)
    return [ary[along(axis, slice(p[0], p[-1] + 1) if p.size else slice(0))] for p in pieces]


@rule_for(np.flip)
def _flip(m: Any, axis: Any = None) -> Any:
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if i in axes else 1) for i in range(m.ndim))]


@rule_for(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    if axis is None:
        return reshape(_roll(_ravel(a), shift, 0), a.shape)
    for step, i in np.broadcast(shift, normalize_axis_tuple(axis, a.ndim, allow_duplicate=True)):
        cut = -step % max(a.shape[i], 1)
        a = concatenate([a[along(i, slice(cut, None))], a[along(i, slice(cut))]], i)
    return a


@rule_for(np.tile)
def _tile(A: Any, reps: Any) -> Any:
    counts = np.atleast_1d(reps).tolist()
    pairs = list(itertools.zip_longest(counts[::-1], A.shape[::-1], fillvalue=1))[::-1]
    spread = reshape(A, [n for _, size in pairs for n in (1, size)])
    return reshape(broadcast_to(spread, sum(pairs, ())), [count * size for count, size in pairs])


@rule_for(np.pad)
def _pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: float = 0) -> Any:
    backend = operands(array)[0]
    for axis, widths in enumerate(np.broadcast_to(pad_width, (array.ndim, 2)).tolist()):
        if mode == "constant":
            shapes = [(*array.shape[:axis], width, *array.shape[axis + 1 :]) for width in widths]
            low, high = (backend.arrays.full(shape, float(constant_values), array.dtype) for shape in shapes)
            array = concatenate([low, array, high], axis)
        elif mode in ("edge", "reflect", "symmetric", "wrap"):
            array = array[along(axis, np.pad(np.arange(array.shape[axis]), widths, mode))]  # type: ignore[call-overload]
        else:
            raise TypeError(f"pad has no gradient rule for mode={mode!r}; use one that copies elements")
    return array
