"""Stable sorting and selection along an axis of a plain array."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._autodiff.rules import Backward, differentiable
from .._core import backends, checks, dtypes, memory
from .._core.backends import Backend
from .._interface.types import Array

# Selecting by blocks takes more steps than sorting, which fewer keys or narrower blocks do not repay.
_LEAST_KEYS, _LEAST_WIDTH = 4096, 4
_ADVICE = "sort fewer lines at a time"
_MANTISSA_BITS = {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53}


class _Lanes:
    """An array seen as `keys`, with a contiguous row for each line along one axis."""

    def __init__(self, a: Any, axis: int, backend: Backend) -> None:
        a = checks.array(a, "a", backend)
        if not a.ndim:
            raise ValueError("a is a single number, but must have an axis to sort along")
        axis = checks.integer(axis, f"axis, for shape {a.shape},", -a.ndim, a.ndim - 1) % a.ndim
        self.backend = backend
        self.before, self.n, self.after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
        if self.n > checks.INT32_MAX:
            raise ValueError(f"a has {self.n:,} values along axis {axis}; the limit is {checks.INT32_MAX:,}")
        self.keys = self.split(a)

    def split(self, array: Array) -> Array:
        outer, length, inner = math.prod(self.before), array.shape[len(self.before)], math.prod(self.after)
        turned = array.reshape(outer, length, inner).transpose(0, 2, 1)
        return self.backend.arrays.contiguous(turned).reshape(outer * inner, length)

    def join(self, rows: Array) -> Array:
        """The inverse of `split`."""
        turned = rows.reshape(math.prod(self.before), math.prod(self.after), rows.shape[1]).transpose(0, 2, 1)
        return self.backend.arrays.contiguous(turned).reshape(*self.before, rows.shape[1], *self.after)

    def put_back(self, grad: Array, order: Array) -> Array:
        return self.join(self.backend.sorting.scatter(self.split(grad), order, self.n))


@differentiable("a")
def sort(a: Any, axis: int = -1, *, descending: bool = False) -> tuple[Array, Backward]:
    """The values of `a` in order along an axis: `a` taken at `argsort(a, axis, descending=descending)`.

    The pullback puts each gradient back where its value came from.

        best_first = sa.sort(scores, descending=True)
    """
    backend, descending = backends.of(a=a), checks.flag(descending, "descending")
    lanes = _Lanes(a, axis, backend)
    memory.require(backend, lanes.keys.nbytes, f"a sorted copy of {lanes.keys.size:,} values", _ADVICE)

    def backward(grad: Array, wrt: frozenset[str]) -> tuple[Array | None]:
        return (lanes.put_back(grad, _order(backend, lanes.keys, descending)) if wrt else None,)

    return lanes.join(backend.sorting.sort(lanes.keys, descending)), backward


def argsort(
    a: Any, axis: int = -1, *, descending: bool = False, valid_count: Any = None, dtype: DTypeLike = np.int64
) -> Array:
    """The indices that sort `a` along an axis, in `dtype`, which must hold each of them exactly.

    In both directions equal keys keep their order, `-0.0` equals `0.0`, and NaN goes last. `valid_count` has
    `a`'s shape without the axis: only that many leading keys of a line are sorted, and each later place `j`
    holds `j`.

        order = sa.argsort(scores, descending=True, valid_count=boxes_in_image)
    """
    backend, descending = backends.of(a=a, valid_count=valid_count), checks.flag(descending, "descending")
    lanes = _Lanes(a, axis, backend)
    dtype, counts = _index_type(dtype, lanes.n), None
    if valid_count is not None:
        shape = lanes.before + lanes.after
        counts, _ = checks.valid_count(valid_count, backend, shape, "a's without the axis", lanes.n)
    return lanes.join(backend.arrays.astype(_order(backend, lanes.keys, descending, counts), dtype))


@differentiable("a")
def topk(a: Any, k: int, axis: int = -1, *, largest: bool = True) -> tuple[tuple[Array, Array], Backward]:
    """The `k` largest or smallest values along an axis, best first, and their int64 indices.

    They are the first `k` of `sort`, so a tie goes to the lower index and NaN is chosen last. The pullback
    takes the gradient of the values.

        values, indices = sa.topk(scores, 100)
    """
    backend, largest = backends.of(a=a), checks.flag(largest, "largest")
    lanes = _Lanes(a, axis, backend)
    k = checks.integer(k, f"k, for an axis of {lanes.n:,} values,", 0, lanes.n)
    order = _select(backend, lanes.keys, k, largest)

    def backward(grad: Array, wrt: frozenset[str]) -> tuple[Array | None]:
        return (lanes.put_back(grad, order) if wrt else None,)

    # The pullback's kernel trusts `order`, so the caller gets a copy.
    indices = lanes.join(backend.arrays.copy(order))
    return (lanes.join(backend.sorting.gather(lanes.keys, order)), indices), backward


def _order(backend: Backend, keys: Array, descending: bool, counts: Array | None = None) -> Array:
    memory.require(backend, 8 * keys.size, f"the order of {keys.size:,} values", _ADVICE)
    return backend.sorting.argsort(keys, descending, counts)


def _select(backend: Backend, keys: Array, k: int, descending: bool) -> Array:
    """The first `k` of each lane's order.

    Cut a lane into blocks, and order those by their best keys: the best `k` keys lie in the best `k` blocks.
    So one pass and two sorts of about `sqrt(n * k)` ranks find them, whatever order the keys come in.
    """
    sorting, arrays = backend.sorting, backend.arrays
    if not k:
        return arrays.empty((len(keys), 0), np.int64)

    def leading(values: Array, descending: bool = False) -> Array:
        return arrays.contiguous(_order(backend, values, descending)[:, :k])

    width = 1 << (keys.shape[1] // k).bit_length() // 2
    if keys.size < _LEAST_KEYS or width < _LEAST_WIDTH:
        return leading(keys, descending)
    blocks = sorting.sort(leading(sorting.block_ranks(keys, descending, width)), False)
    ranks, positions = sorting.open_blocks(keys, descending, width, blocks)
    return sorting.gather(positions, leading(ranks))


def _index_type(value: DTypeLike, n: int) -> np.dtype:
    dtype = checks.dtype(np.int64 if value is None else value, "dtype")
    if not dtype.isnative or not (dtype.kind in "iu" or dtypes.is_float(dtype)):
        raise TypeError(f"dtype must be an integer or float type in this machine's byte order, not {dtype}")
    most = np.iinfo(dtype.name).max if dtype.kind in "iu" else 2 ** _MANTISSA_BITS[dtype.name]
    if n - 1 > most:
        raise ValueError(
            f"dtype {dtype} holds indices exactly up to {most:,}, but they reach {n - 1:,}; use a wider type"
        )
    return dtype
