"""Products with sparse matrices in compressed rows, and sums along the edges of graphs."""

from __future__ import annotations

import math

import numpy as np

from .._autodiff.rules import Backward, differentiable
from .._core import backends, checks, dtypes, memory
from .._core.backends import Backend
from .._core.csr_matrix import CSR, CSRLike, parts
from .._interface.types import Array, ArrayLike, Segments
from ._pattern import Pattern

_ADVICE = "compute a part of it at a time"


@differentiable("a", "dense", "bias")
def csrmm(a: CSRLike, dense: ArrayLike, bias: ArrayLike | None = None) -> tuple[Array, Backward]:
    """Multiply a sparse matrix by a dense one (SpMM): `a @ dense + bias[:, None]`.

    Parameters
    ----------
    a : CSR matrix
        `(M, K)`: a `CSR`, or SciPy's or CuPy's CSR type.
    dense : array_like
        `(K, N)`.
    bias : array_like, optional
        `(M,)`, with one value for each **row** of the result, unlike in NumPy's broadcasting.

    Returns
    -------
    ndarray
        `(M, N)`.

    See Also
    --------
    sparse_dense : The same with the sparse matrix on the right.

    Notes
    -----
    The pullback of `csrmm.vjp` gives `(d_a, d_dense, d_bias)`, where `d_a` is the gradient of `a.data`.

    Examples
    --------
    >>> from scipy.sparse import csr_array
    >>> a = csr_array(np.float32([[0, 2, 0], [1, 0, 3]]))
    >>> sa.csr.csrmm(a, np.float32([[1, 0], [0, 1], [1, 1]]), np.float32([10, 20])).tolist()
    [[10.0, 12.0], [24.0, 23.0]]
    """
    backend = backends.of(**parts(a, "a"), dense=dense, bias=bias)
    pattern = Pattern.of(a, "a", backend)
    dense = _dense_matrix(dense, "dense", backend, 0, pattern.shape[1], "a row for each of a's columns")
    return _product(pattern, pattern.data(a), dense, bias)


@differentiable("data", "w", "bias")
def sparse_dense(data: ArrayLike, w: CSRLike, bias: ArrayLike | None = None) -> tuple[Array, Backward]:
    """A linear layer with a pruned, sparse weight: `data @ w.T + bias`.

    Parameters
    ----------
    data : array_like
        `(M, K)`.
    w : CSR matrix
        `(N, K)`: a `CSR`, or SciPy's or CuPy's CSR type.
    bias : array_like, optional
        `(N,)`, with one value for each column of the result.

    Returns
    -------
    ndarray
        `(M, N)`.

    See Also
    --------
    csrmm, sparsearr.linear

    Notes
    -----
    The pullback of `sparse_dense.vjp` gives `(d_data, d_w, d_bias)`, where `d_w` is the gradient of `w.data`.

    Examples
    --------
    >>> from scipy.sparse import csr_array
    >>> w = csr_array(np.float32([[0, 2, 0], [1, 0, 3]]))
    >>> sa.csr.sparse_dense(np.float32([[1, 10, 100]]), w).tolist()
    [[20.0, 301.0]]
    """
    backend = backends.of(data=data, **parts(w, "w"), bias=bias)
    pattern = Pattern.of(w, "w", backend)
    data = _dense_matrix(data, "data", backend, 1, pattern.shape[1], "a column for each of w's")
    shape = len(data), pattern.shape[0]
    memory.require(backend, 2 * math.prod(shape) * data.dtype.itemsize, f"a result of shape {shape}", _ADVICE)
    result, inner = _product(pattern, pattern.data(w), _dense_transpose(backend, data), bias)

    def backward(grad: Array, wrt: frozenset[str]) -> tuple[Array | None, ...]:
        names = {"data": "dense", "w": "a", "bias": "bias"}
        d_w, d_data, d_bias = inner(_dense_transpose(backend, grad), frozenset(names[name] for name in wrt))
        return None if d_data is None else _dense_transpose(backend, d_data), d_w, d_bias

    return _dense_transpose(backend, result), backward


@differentiable("a")
def transpose(a: CSRLike) -> tuple[CSR, Backward]:
    """Transpose a CSR matrix into another CSR matrix, where SciPy's `a.T` gives CSC.

    Parameters
    ----------
    a : CSR matrix
        `(M, K)`: a `CSR`, or SciPy's or CuPy's CSR type.

    Returns
    -------
    CSR
        `(K, M)`. Entries are sorted stably by column, so indices ascend within each new row. Repeats and
        stored zeros stay, as do the types of the values and of int32 and int64 indices.

    See Also
    --------
    csrmm

    Notes
    -----
    The pullback of `transpose.vjp` takes the gradient of the result's `data`, and gives `(d_a,)`, which is
    that of `a.data`.

    Examples
    --------
    >>> t = sa.csr.transpose(sa.csr.CSR(np.float32([2, 1, 3]), [1, 0, 2], [0, 1, 3], (2, 3)))
    >>> t.data.tolist(), t.indices.tolist(), t.indptr.tolist(), t.shape
    ([1.0, 2.0, 3.0], [1, 0, 1], [0, 1, 2, 3], (3, 2))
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
def copy_reduce_sum(x: ArrayLike, *, graph: CSRLike) -> tuple[Array, Backward]:
    """Message passing by sums: each node of a graph adds up the features of its incoming edges' sources.

    It is `graph.T @ x`, with every stored entry counted as 1.

    Parameters
    ----------
    x : array_like
        `(n_src, F)` features of the sources.
    graph : CSR matrix
        `(n_src, n_dst)`. Each entry is an edge from its row to its column, and its value is ignored.

    Returns
    -------
    ndarray
        `(n_dst, F)`. A node with no incoming edge gets 0.

    See Also
    --------
    edge_dot
    csrmm : For weighted edges, or for many sums on one graph.

    Notes
    -----
    The pullback of `copy_reduce_sum.vjp` gives `(d_x,)`.

    Examples
    --------
    >>> graph = sa.csr.CSR(None, [1, 2, 2], [0, 2, 3, 3], (3, 3))  # 0 to 1, 0 to 2, and 1 to 2
    >>> sa.csr.copy_reduce_sum(np.float32([[1], [10], [100]]), graph=graph).tolist()
    [[0.0], [1.0], [11.0]]
    """
    backend = backends.of(x=x, **parts(graph, "graph", with_data=False))
    pattern = Pattern.of(graph, "graph", backend)
    x = _dense_matrix(x, "x", backend, 0, pattern.shape[0], "a row for each of graph's rows, the sources")
    dtype, segment_sum = dtypes.promote(x.dtype), backend.segments.segment_sum
    memory.require_array(backend, (pattern.shape[1], x.shape[1]), dtypes.wide(dtype), _ADVICE)
    result = segment_sum(_by_column(pattern, pattern.rows())[0], backend.arrays.astype(x, dtype))
    return result, lambda grad, wrt: (segment_sum(pattern.rows(), grad),)


@differentiable("lhs", "rhs")
def edge_dot(
    lhs: ArrayLike, rhs: ArrayLike, *, graph: CSRLike, out_mapping: ArrayLike | None = None
) -> tuple[Array, Backward]:
    """The dot product of the features at the two ends of each edge of a graph (SDDMM).

    Parameters
    ----------
    lhs : array_like
        `(n_src, F)` features of the sources.
    rhs : array_like
        `(n_dst, F)` features of the destinations.
    graph : CSR matrix
        `(n_src, n_dst)`. Each entry is an edge from its row to its column, and its value is ignored.
    out_mapping : array_like, optional
        A permutation of the `nnz` edges: entry `e`'s result goes to `out_mapping[e]`, and not to `e`.

    Returns
    -------
    ndarray
        `(nnz,)`.

    See Also
    --------
    copy_reduce_sum

    Notes
    -----
    The pullback of `edge_dot.vjp` gives `(d_lhs, d_rhs)`.

    Examples
    --------
    >>> graph = sa.csr.CSR(None, [1, 2, 2], [0, 2, 3, 3], (3, 3))  # 0 to 1, 0 to 2, and 1 to 2
    >>> x = np.float32([[1], [10], [100]])
    >>> sa.csr.edge_dot(x, x, graph=graph).tolist()
    [10.0, 100.0, 1000.0]
    """
    backend = backends.of(lhs=lhs, rhs=rhs, **parts(graph, "graph", with_data=False), out_mapping=out_mapping)
    pattern, arrays, kernels = Pattern.of(graph, "graph", backend), backend.arrays, backend.csr
    lhs = _dense_matrix(
        lhs, "lhs", backend, 0, pattern.shape[0], "a row for each of graph's rows, the sources"
    )
    rhs = _dense_matrix(rhs, "rhs", backend, 0, pattern.shape[1], "a row for each of graph's columns")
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


def _product(pattern: Pattern, data: Array, dense: Array, bias: ArrayLike | None) -> tuple[Array, Backward]:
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


def _by_column(pattern: Pattern, rows: Segments) -> tuple[Segments, Array]:
    """The transpose's `Segments`, and for each of its entries the place that it had."""
    backend, width = pattern.backend, pattern.shape[1]
    what = f"the transpose of {pattern.name}, with {width:,} rows,"
    memory.require(backend, 16 * width, what, "number the columns that are used consecutively")
    starts, order = backend.segments.group_by(rows.members, width)
    return Segments(starts, backend.arrays.gather_rows(backend.csr.row_indices(rows), order)), order


def _dense_matrix(value: ArrayLike, name: str, backend: Backend, axis: int, size: int, why: str) -> Array:
    """A 2-D array with this size along one axis."""
    result = checks.array(value, name, backend)
    if result.ndim != 2 or result.shape[axis] != size:
        shape = f"(rows, {size})" if axis else f"({size}, columns)"
        raise ValueError(f"{name} must be 2-D with shape {shape}, {why}, not {result.shape}")
    return result


def _dense_transpose(backend: Backend, array: Array) -> Array:
    return backend.volumes.transpose(array.reshape(1, *array.shape)).reshape(array.shape[::-1])


def _permutation(value: ArrayLike, count: int, backend: Backend) -> Array:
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
