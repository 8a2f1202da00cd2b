"""Products with sparse matrices in compressed rows, and sums along the edges of graphs."""

import math
from typing import Any

import numpy as np

from .._autodiff.rules import Backward, differentiable
from .._core import backends, checks, dtypes, memory
from .._core.backends import Backend
from .._core.csr_matrix import CSR, parts
from .._interface.types import Array, Segments
from ._pattern import Pattern

_ADVICE = "compute a part of it at a time"


@differentiable("a", "dense", "bias")
def csrmm(a: Any, dense: Any, bias: Any = None) -> tuple[Array, Backward]:
    """`a @ dense + bias[:, None]`, for a CSR matrix `(M, K)` and a dense `(K, N)`.

        out = sa.csr.csrmm(scipy.sparse.csr_array(weights), samples)

    `bias` is `(M,)`, and is added to each **row**, unlike in NumPy's broadcasting. The gradient of `a` is
    that of `a.data`.
    """
    backend = backends.of(**parts(a, "a"), dense=dense, bias=bias)
    pattern = Pattern.of(a, "a", backend)
    dense = _table(dense, "dense", backend, 0, pattern.shape[1], "a row for each of a's columns")
    return _product(pattern, pattern.data(a), dense, bias)


@differentiable("data", "w", "bias")
def sparse_dense(data: Any, w: Any, bias: Any = None) -> tuple[Array, Backward]:
    """`data @ w.T + bias`, for a dense `(M, K)` and a CSR matrix `(N, K)`: a pruned linear layer.

        out = sa.csr.sparse_dense(samples, scipy.sparse.csr_array(weights), bias)

    `bias` is `(N,)`, and is added to each column. The gradient of `w` is that of `w.data`.
    """
    backend = backends.of(data=data, **parts(w, "w"), bias=bias)
    pattern = Pattern.of(w, "w", backend)
    data = _table(data, "data", backend, 1, pattern.shape[1], "a column for each of w's")
    shape = len(data), pattern.shape[0]
    memory.require(backend, 2 * math.prod(shape) * data.dtype.itemsize, f"a result of shape {shape}", _ADVICE)
    result, inner = _product(pattern, pattern.data(w), _flipped(backend, data), bias)

    def backward(grad: Array, wrt: frozenset[str]) -> tuple[Array | None, ...]:
        names = {"data": "dense", "w": "a", "bias": "bias"}
        d_w, d_data, d_bias = inner(_flipped(backend, grad), frozenset(names[name] for name in wrt))
        return None if d_data is None else _flipped(backend, d_data), d_w, d_bias

    return _flipped(backend, result), backward


@differentiable("a")
def transpose(a: Any) -> tuple[CSR, Backward]:
    """The transpose of a CSR matrix, as a `CSR` with the same types.

        data, indices, indptr, shape = sa.csr.transpose(a)

    Entries are sorted stably by column, so indices ascend within each new row. Repeats and stored zeros stay.
    """
    backend = backends.of(**parts(a, "a"))
    pattern, arrays = Pattern.of(a, "a", backend), backend.arrays
    data = pattern.data(a)
    columns, order = _by_column(pattern, pattern.rows())
    indices = arrays.astype(columns.members, pattern.indices.dtype)
    indptr = arrays.copy(columns.starts, pattern.indptr.dtype)
    result = CSR(arrays.gather_rows(data, order), indices, indptr, (pattern.shape[1], pattern.shape[0]))
    return result, lambda grad, wrt: (arrays.scatter_rows(grad, order, len(order)),)


@differentiable("x")
def copy_reduce_sum(x: Any, *, graph: Any) -> tuple[Array, Backward]:
    """For each node, the sum of `x` over its incoming edges: `graph.T @ x`, with every entry counted as 1.

        gathered = sa.csr.copy_reduce_sum(features, graph=adjacency)

    `graph` is a CSR matrix `(n_src, n_dst)`, whose entries are edges from their row to their column. `x` is
    `(n_src, F)`, and the result `(n_dst, F)`.
    """
    backend = backends.of(x=x, **parts(graph, "graph", with_data=False))
    pattern = Pattern.of(graph, "graph", backend)
    x = _table(x, "x", backend, 0, pattern.shape[0], "a row for each of graph's rows, the sources")
    dtype, total = dtypes.promote(x.dtype), backend.segments.segment_sum
    memory.require_array(backend, (pattern.shape[1], x.shape[1]), dtypes.wide(dtype), _ADVICE)
    result = total(_by_column(pattern, pattern.rows())[0], backend.arrays.astype(x, dtype))
    return result, lambda grad, wrt: (total(pattern.rows(), grad),)


@differentiable("lhs", "rhs")
def edge_dot(lhs: Any, rhs: Any, *, graph: Any, out_mapping: Any = None) -> tuple[Array, Backward]:
    """For each edge, the dot product of its source's row of `lhs` and its destination's row of `rhs`.

        scores = sa.csr.edge_dot(queries, keys, graph=adjacency)

    `graph` is as in `copy_reduce_sum`. `lhs` is `(n_src, F)`, and `rhs` `(n_dst, F)`. Entry `e`'s result
    is at `e`, or at `out_mapping[e]` if that permutation is given.
    """
    backend = backends.of(lhs=lhs, rhs=rhs, **parts(graph, "graph", with_data=False), out_mapping=out_mapping)
    pattern, arrays, kernels = Pattern.of(graph, "graph", backend), backend.arrays, backend.csr
    lhs = _table(lhs, "lhs", backend, 0, pattern.shape[0], "a row for each of graph's rows, the sources")
    rhs = _table(rhs, "rhs", backend, 0, pattern.shape[1], "a row for each of graph's columns")
    if lhs.shape[1] != rhs.shape[1]:
        raise ValueError(f"lhs and rhs must have equally many columns, not {lhs.shape[1]} and {rhs.shape[1]}")
    dtype = dtypes.promote(dtypes.common(lhs.dtype, rhs.dtype))
    wide, rows = dtypes.wide(dtype), pattern.rows()
    places = None if out_mapping is None else _permutation(out_mapping, len(rows.members), backend)

    def backward(grad: Array, wrt: frozenset[str]) -> tuple[Array | None, ...]:
        grad = arrays.astype(grad if places is None else arrays.gather_rows(grad, places), wide)
        rows, d_lhs, d_rhs = pattern.rows(), None, None
        if "lhs" in wrt:
            d_lhs = kernels.spmm(rows, grad, arrays.astype(rhs, wide), None)
            d_lhs = arrays.astype(d_lhs, dtypes.of_gradient(lhs.dtype, dtype))
        if "rhs" in wrt:
            columns, order = _by_column(pattern, rows)
            d_rhs = kernels.spmm(columns, arrays.gather_rows(grad, order), arrays.astype(lhs, wide), None)
            d_rhs = arrays.astype(d_rhs, dtypes.of_gradient(rhs.dtype, dtype))
        return d_lhs, d_rhs

    dots = kernels.sddmm(
        arrays.astype(lhs, wide), kernels.row_indices(rows), arrays.astype(rhs, wide), rows.members
    )
    return arrays.astype(
        dots if places is None else arrays.scatter_rows(dots, places, len(places)), dtype
    ), backward


def _product(pattern: Pattern, data: Array, dense: Array, bias: Any) -> tuple[Array, Backward]:
    """`csrmm` on a checked matrix and dense array. The matrix and the bias count as a layer's weights."""
    backend, height = pattern.backend, pattern.shape[0]
    arrays, kernels = backend.arrays, backend.csr
    bias = None if bias is None else checks.shaped(bias, "bias", backend, (height,))
    dtype = dtypes.of_result(dense, data, bias)
    wide = dtypes.wide(dtype)
    memory.require_array(backend, (height, dense.shape[1]), wide, _ADVICE)

    def backward(grad: Array, wrt: frozenset[str]) -> tuple[Array | None, ...]:
        grad, rows, d_data, d_dense, d_bias = arrays.astype(grad, wide), pattern.rows(), None, None, None
        if "a" in wrt:
            d_data = kernels.sddmm(grad, kernels.row_indices(rows), arrays.astype(dense, wide), rows.members)
            d_data = arrays.astype(d_data, dtypes.of_parameter_gradient(data.dtype, dtype))
        if "dense" in wrt:
            columns, order = _by_column(pattern, rows)
            d_dense = kernels.spmm(columns, arrays.gather_rows(arrays.astype(data, wide), order), grad, None)
            d_dense = arrays.astype(d_dense, dtypes.of_gradient(dense.dtype, dtype))
        if "bias" in wrt and bias is not None:
            ones = arrays.full((1, grad.shape[1]), 1, wide)
            d_bias = kernels.sddmm(grad, arrays.arange(height), ones, arrays.full(height, 0, np.int32))
            d_bias = arrays.astype(d_bias, dtypes.of_parameter_gradient(bias.dtype, dtype))
        return d_data, d_dense, d_bias

    offset = None if bias is None else arrays.astype(bias, wide)
    result = kernels.spmm(pattern.rows(), arrays.astype(data, wide), arrays.astype(dense, wide), offset)
    return arrays.astype(result, dtype), backward


def _by_column(pattern: Pattern, rows: Any) -> tuple[Any, Array]:
    """The transpose's `Segments`, and for each of its entries the place that it had."""
    backend, width = pattern.backend, pattern.shape[1]
    what = f"the transpose of {pattern.name}, with {width:,} rows,"
    memory.require(backend, 16 * width, what, "number the columns that are used consecutively")
    starts, order = backend.segments.group_by(rows.members, width)
    return Segments(starts, backend.arrays.gather_rows(backend.csr.row_indices(rows), order)), order


def _table(value: Any, name: str, backend: Backend, axis: int, size: int, why: str) -> Array:
    """A 2-D array with this size along one axis."""
    result = checks.array(value, name, backend)
    if result.ndim != 2 or result.shape[axis] != size:
        shape = f"(rows, {size})" if axis else f"({size}, columns)"
        raise ValueError(f"{name} must be 2-D with shape {shape}, {why}, not {result.shape}")
    return result


def _flipped(backend: Backend, array: Array) -> Array:
    return backend.volumes.transpose(array.reshape(1, *array.shape)).reshape(array.shape[::-1])


def _permutation(value: Any, count: int, backend: Backend) -> Array:
    """A private int32 copy of a caller's `out_mapping`."""
    places = checks.signed_integers(value, "out_mapping", backend)
    if places.shape != (count,):
        raise ValueError(f"out_mapping must have shape ({count},), one for each edge, not {places.shape}")
    rule = f"out_mapping must hold each number from 0 to {count - 1:,} once"
    low, high = checks.extremes(places, backend)
    if count and (low < 0 or high >= count):
        raise ValueError(f"{rule}, but holds {low if low < 0 else high:,}")
    places = backend.arrays.copy(places, np.int32)
    if checks.extremes(backend.segments.bincount(places, count), backend)[1] > 1:
        raise ValueError(f"{rule}, but repeats one")
    return places
