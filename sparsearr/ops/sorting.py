"""Stable sorting and selection along an axis of a plain array."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import DTypeLike

from .._autodiff.rules import Backward, differentiable
from .._core import backends, checks, dtypes, memory
from .._core.backends import Backend
from .._interface.types import Array, ArrayLike

# Selecting by blocks takes more steps than sorting, which fewer keys or narrower blocks do not repay.
_MIN_KEYS, _MIN_WIDTH = 4096, 4
_ADVICE = "sort fewer lines at a time"
_MANTISSA_BITS = {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53}


class _Lanes:
    """An array seen as `keys`, with a contiguous row for each line along one axis."""

    def __init__(self, a: ArrayLike, axis: int, backend: Backend) -> None:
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
        transposed = array.reshape(outer, length, inner).transpose(0, 2, 1)
        return self.backend.arrays.contiguous(transposed).reshape(outer * inner, length)

    def join(self, rows: Array) -> Array:
        """The inverse of `split`."""
        transposed = rows.reshape(math.prod(self.before), math.prod(self.after), rows.shape[1]).transpose(
            0, 2, 1
        )
        return self.backend.arrays.contiguous(transposed).reshape(*self.before, rows.shape[1], *self.after)

    def scatter_gradient(self, grad: Array, order: Array) -> Array:
        return self.join(self.backend.sorting.scatter(self.split(grad), order, self.n))


@differentiable("a")
def sort(a: ArrayLike, axis: int = -1, *, descending: bool = False) -> tuple[Array, Backward]:
    """Sort an array along an axis, stably in both directions.

    Parameters
    ----------
    a : array_like
        Booleans, integers or floats, in any shape with at least one axis.
    axis : int
        The axis to sort along.
    descending : bool
        Put the largest first. NaN goes last either way.

    Returns
    -------
    ndarray
        The values of `a` in the order of `argsort`, with its shape and type.

    See Also
    --------
    argsort, topk

    Notes
    -----
    The pullback of `sort.vjp` gives `(d_a,)`: each gradient goes back to where its value came from.

    Examples
    --------
    >>> sa.sort(np.float32([2, np.nan, 9, 4]), descending=True).tolist()
    [9.0, 4.0, 2.0, nan]
    """
    backend, descending = backends.of(a=a), checks.flag(descending, "descending")
    lanes = _Lanes(a, axis, backend)
    memory.require(backend, lanes.keys.nbytes, f"a sorted copy of {lanes.keys.size:,} values", _ADVICE)

    def backward(grad: Array, wrt: frozenset[str]) -> tuple[Array | None]:
        return (lanes.scatter_gradient(grad, _order(backend, lanes.keys, descending)) if wrt else None,)

    return lanes.join(backend.sorting.sort(lanes.keys, descending)), backward


def argsort(
    a: ArrayLike,
    axis: int = -1,
    *,
    descending: bool = False,
    valid_count: ArrayLike | None = None,
    dtype: DTypeLike = np.int64,
) -> Array:
    """The indices that sort an array along an axis, stably in both directions.

    Equal keys keep their order, `-0.0` equals `0.0`, and NaN goes last.

    Parameters
    ----------
    a : array_like
        Booleans, integers or floats, in any shape with at least one axis.
    axis : int
        The axis to sort along.
    descending : bool
        Put the largest first.
    valid_count : array_like, optional
        Integers from 0 to the axis's length, in the shape of `a` without that axis. Only that many leading
        keys of a line are sorted, and each later place `j` holds `j`.
    dtype : dtype
        The result's type: any integer or float type that holds every index exactly.

    Returns
    -------
    ndarray
        Indices along `axis`, in the shape of `a`.

    See Also
    --------
    sort, topk

    Examples
    --------
    >>> scores = np.float32([[2, np.nan, 9, 2], [1, 7, 8, 9]])
    >>> sa.argsort(scores, descending=True).tolist()
    [[2, 0, 3, 1], [3, 2, 1, 0]]
    >>> sa.argsort(scores, descending=True, valid_count=[0, 2]).tolist()
    [[0, 1, 2, 3], [1, 0, 2, 3]]
    """
    backend, descending = backends.of(a=a, valid_count=valid_count), checks.flag(descending, "descending")
    lanes = _Lanes(a, axis, backend)
    dtype, counts = _index_type(dtype, lanes.n), None
    if valid_count is not None:
        shape = lanes.before + lanes.after
        counts, _ = checks.valid_count(valid_count, backend, shape, "a's without the axis", lanes.n)
    return lanes.join(backend.arrays.astype(_order(backend, lanes.keys, descending, counts), dtype))


@differentiable("a")
def topk(
    a: ArrayLike, k: int, axis: int = -1, *, largest: bool = True
) -> tuple[tuple[Array, Array], Backward]:
    """The `k` largest or smallest values along an axis, best first, and their indices.

    They are the first `k` of `sort`, so a tie goes to the lower index and NaN is chosen last.

    Parameters
    ----------
    a : array_like
        Booleans, integers or floats, in any shape with at least one axis.
    k : int
        From 0 to the axis's length.
    axis : int
        The axis to select along.
    largest : bool
        Whether to take the largest values, or else the smallest.

    Returns
    -------
    values : ndarray
        In the shape of `a`, but with `k` along the axis.
    indices : ndarray
        Their int64 positions along it.

    See Also
    --------
    sort, argsort

    Notes
    -----
    The pullback of `topk.vjp` takes the gradient of `values`, and gives `(d_a,)`.

    Examples
    --------
    >>> values, indices = sa.topk(np.float32([2, 7, 9, 7]), 2)
    >>> values.tolist(), indices.tolist()
    ([9.0, 7.0], [2, 1])
    """
    backend, largest = backends.of(a=a), checks.flag(largest, "largest")
    lanes = _Lanes(a, axis, backend)
    k = checks.integer(k, f"k, for an axis of {lanes.n:,} values,", 0, lanes.n)
    order = _select(backend, lanes.keys, k, largest)

    def backward(grad: Array, wrt: frozenset[str]) -> tuple[Array | None]:
        return (lanes.scatter_gradient(grad, order) if wrt else None,)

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
    if keys.size < _MIN_KEYS or width < _MIN_WIDTH:
        return leading(keys, descending)
    blocks = sorting.sort(leading(sorting.block_ranks(keys, descending, width)), False)
    ranks, positions = sorting.open_blocks(keys, descending, width, blocks)
    return sorting.gather(positions, leading(ranks))


def _index_type(value: DTypeLike, n: int) -> np.dtype:
    dtype = checks.dtype(np.int64 if value is None else value, "dtype")
    if not dtype.isnative or not (dtype.kind in "iu" or dtypes.is_float(dtype)):
        raise TypeError(f"dtype must be an integer or float type in this machine's byte order, not {dtype}")
    limit = np.iinfo(dtype.name).max if dtype.kind in "iu" else 2 ** _MANTISSA_BITS[dtype.name]
    if n - 1 > limit:
        raise ValueError(
            f"dtype {dtype} holds indices exactly up to {limit:,}, but they reach {n - 1:,}; use a wider type"
        )
    return dtype
