"""Pooling over windows and over whole batch entries, and the ways back."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from .._autodiff.rules import Backward, differentiable
from .._core import backends, checks, dtypes, internal, memory, reductions
from .._core.kernel_map import kernel_map
from .._core.tensor import SparseTensor, tensor
from .._interface.types import Array, ArrayLike, IntPerAxis
from ._types import Sites


@differentiable("x")
def max_pool(
    x: SparseTensor,
    kernel_size: IntPerAxis | None = None,
    *,
    stride: IntPerAxis | None = None,
    padding: IntPerAxis | None = None,
    dilation: IntPerAxis = 1,
    taps: ArrayLike | None = None,
    expand: bool = False,
    onto: Sites | None = None,
) -> tuple[SparseTensor, Backward]:
    """Max pooling: each channel's maximum over the sites that are present in a window.

    Absent sites do not count, so a maximum can be negative. NaN propagates, and an empty window gives 0.

    Parameters
    ----------
    x : SparseTensor
        `(N, C)` features on `D` axes.
    kernel_size : int or sequence of int, optional
        The window's size. Give either this or `taps`.
    stride : int or sequence of int, optional
        The downsampling factor: `kernel_size` by default, or 1 with `taps`.
    padding, dilation : int or sequence of int, optional
        They place the window as in `conv`. By default it is centred on the stride's cell.
    taps : array_like, optional
        `(K, D)` distinct integer offsets, for a window that is not a box.
    expand : bool
        Give every site whose window holds an input, and not only `floor(c / stride)` for each input `c`.
    onto : Grid or SparseTensor, optional
        Give exactly these sites, in their order.

    Returns
    -------
    SparseTensor
        `C` channels in the type of `x`, on the sites that `conv` gives for this geometry.

    See Also
    --------
    avg_pool, sum_pool, unpool, global_pool

    Notes
    -----
    The pullback of `max_pool.vjp` gives `(d_x,)`. Of tied sites, the first tap's gets the gradient.

    Examples
    --------
    >>> x = sa.SparseTensor([[0], [1], [4]], np.float32([-3, -1, 6]))
    >>> coarse = sa.max_pool(x, 2)
    >>> coarse.coords.ravel().tolist(), coarse.features.ravel().tolist()
    ([0, 2], [-1.0, 6.0])
    """
    return _pool(x, "max", kernel_size, stride, taps, padding, dilation, expand=expand, onto=onto)


@differentiable("x")
def avg_pool(
    x: SparseTensor,
    kernel_size: IntPerAxis | None = None,
    *,
    stride: IntPerAxis | None = None,
    padding: IntPerAxis | None = None,
    dilation: IntPerAxis = 1,
    taps: ArrayLike | None = None,
    expand: bool = False,
    onto: Sites | None = None,
) -> tuple[SparseTensor, Backward]:
    """Average pooling: the mean of the sites that are present in a window.

    It divides by their number, and not by the window's size. An empty window gives 0.

    Parameters
    ----------
    x : SparseTensor
        `(N, C)` features.
    kernel_size, stride, padding, dilation : int or sequence of int, optional
        The window, as in `max_pool`. `stride` defaults to `kernel_size`, or to 1 with `taps`.
    taps : array_like, optional
        `(K, D)` distinct integer offsets, in place of `kernel_size`.
    expand : bool
        Give every site whose window holds an input.
    onto : Grid or SparseTensor, optional
        Give exactly these sites, in their order.

    Returns
    -------
    SparseTensor
        `C` channels, on the sites that `conv` gives for this geometry. Integers give float64.

    See Also
    --------
    max_pool, sum_pool, unpool, global_pool

    Notes
    -----
    The pullback of `avg_pool.vjp` gives `(d_x,)`.

    Examples
    --------
    >>> x = sa.SparseTensor([[0], [1], [4]], np.float32([-3, -1, 6]))
    >>> sa.avg_pool(x, 2).features.ravel().tolist()
    [-2.0, 6.0]
    """
    return _pool(x, "mean", kernel_size, stride, taps, padding, dilation, expand=expand, onto=onto)


@differentiable("x")
def sum_pool(
    x: SparseTensor,
    kernel_size: IntPerAxis | None = None,
    *,
    stride: IntPerAxis | None = None,
    padding: IntPerAxis | None = None,
    dilation: IntPerAxis = 1,
    taps: ArrayLike | None = None,
    expand: bool = False,
    onto: Sites | None = None,
) -> tuple[SparseTensor, Backward]:
    """Sum pooling: the sum of the sites in a window.

    Parameters
    ----------
    x : SparseTensor
        `(N, C)` features.
    kernel_size, stride, padding, dilation : int or sequence of int, optional
        The window, as in `max_pool`. `stride` defaults to `kernel_size`, or to 1 with `taps`.
    taps : array_like, optional
        `(K, D)` distinct integer offsets, in place of `kernel_size`.
    expand : bool
        Give every site whose window holds an input.
    onto : Grid or SparseTensor, optional
        Give exactly these sites, in their order.

    Returns
    -------
    SparseTensor
        `C` channels, on the sites that `conv` gives for this geometry. Integers are added in 64 bits.

    See Also
    --------
    max_pool, avg_pool, unpool, global_pool

    Notes
    -----
    The pullback of `sum_pool.vjp` gives `(d_x,)`.

    Examples
    --------
    >>> x = sa.SparseTensor([[0], [1], [4]], np.float32([-3, -1, 6]))
    >>> sa.sum_pool(x, 3, stride=1).features.ravel().tolist()
    [-4.0, -4.0, 6.0]
    """
    return _pool(x, "sum", kernel_size, stride, taps, padding, dilation, expand=expand, onto=onto)


@differentiable("x")
def unpool(
    x: SparseTensor,
    kernel_size: IntPerAxis | None = None,
    *,
    stride: IntPerAxis | None = None,
    padding: IntPerAxis | None = None,
    dilation: IntPerAxis = 1,
    taps: ArrayLike | None = None,
    onto: Sites | None = None,
) -> tuple[SparseTensor, Backward]:
    """Upsample by adding each row to every site of its window: the transpose of `sum_pool`.

    With the default stride the windows do not overlap, and this is nearest-neighbour upsampling.

    Parameters
    ----------
    x : SparseTensor
        `(N, C)` features on the coarse grid.
    kernel_size, stride, padding, dilation : int or sequence of int, optional
        The window, as in `max_pool`. `stride` defaults to `kernel_size`, or to 1 with `taps`.
    taps : array_like, optional
        `(K, D)` distinct integer offsets, in place of `kernel_size`.
    onto : Grid or SparseTensor, optional
        Give exactly these sites, in their order, such as those that were pooled.

    Returns
    -------
    SparseTensor
        `C` channels on the sites of `onto`, or else on all the sites reached, sorted.

    See Also
    --------
    sum_pool, conv_transpose

    Notes
    -----
    The pullback of `unpool.vjp` gives `(d_x,)`.

    Examples
    --------
    >>> x = sa.SparseTensor([[0], [1], [4]], np.float32([-3, -1, 6]))
    >>> sa.unpool(sa.max_pool(x, 2), 2, onto=x).features.ravel().tolist()
    [-1.0, -1.0, 6.0]
    """
    return _pool(x, "sum", kernel_size, stride, taps, padding, dilation, transposed=True, onto=onto)


def _pool(
    x: SparseTensor,
    mode: str,
    kernel_size: IntPerAxis | None,
    stride: IntPerAxis | None,
    taps: ArrayLike | None,
    padding: IntPerAxis | None,
    dilation: IntPerAxis,
    **sites: Any,
) -> tuple[SparseTensor, Backward]:
    grid = tensor(x, "x").grid
    if stride is None:
        stride = 1 if kernel_size is None else checks.per_axis(kernel_size, "kernel_size", grid.ndim, 1)
    kmap = kernel_map(
        grid, kernel_size, stride=stride, padding=padding, dilation=dilation, taps=taps, **sites
    )
    memory.require_rows(
        internal.backend(x), x.features, len(kmap.output), "use fewer output sites or channels"
    )
    rulebook, up = internal.rulebook(kmap)
    rows, reduce_backward = reductions.by_segments(
        internal.backend(x), x.features, rulebook.segments(up), lambda: rulebook.segments(not up), mode
    )
    return internal.new_tensor(kmap.output, rows), lambda grad, wrt: (reduce_backward(grad),)


@differentiable("x")
def global_pool(x: SparseTensor, mode: Literal["sum", "mean", "max"]) -> tuple[Array, Backward]:
    """Global pooling: reduce all the sites of each batch entry to one row.

    Parameters
    ----------
    x : SparseTensor
        `(N, C)` features.
    mode : {"sum", "mean", "max"}
        The reduction. Only present sites count.

    Returns
    -------
    ndarray
        `(batch_size, C)`. An empty entry gives 0.

    See Also
    --------
    broadcast : The way back to the sites.
    segment_reduce : The same for any grouping of rows.

    Notes
    -----
    The pullback of `global_pool.vjp` gives `(d_x,)`. Of tied maxima, the first row gets the gradient.

    Examples
    --------
    >>> x = sa.SparseTensor([[0], [1], [0]], np.float32([1, 3, 5]), batch=[0, 0, 1])
    >>> sa.global_pool(x, "mean").tolist()
    [[2.0], [5.0]]
    """
    backend = internal.backend(tensor(x, "x"))
    checks.choice(mode, "mode", ("sum", "mean", "max"))
    batch = backend.arrays.copy(internal.sites(x.grid)[:, 0])
    memory.require_rows(backend, x.features, x.batch_size, "number the batch entries from 0 without gaps")
    rows, reduce_backward = reductions.by_index(backend, x.features, batch, x.batch_size, mode)
    return rows, lambda grad, wrt: (reduce_backward(grad),)


@differentiable("x", "rows")
def broadcast(
    x: SparseTensor, rows: ArrayLike, mode: Literal["add", "mul", "cat"]
) -> tuple[SparseTensor, Backward]:
    """Combine each site's features with its batch entry's row, as squeeze-and-excitation does.

    Parameters
    ----------
    x : SparseTensor
        `(N, C)` features.
    rows : array_like
        `(batch_size, C)`. With `"cat"` it may have any number of channels.
    mode : {"add", "mul", "cat"}
        Add the row, multiply by it, or put its channels after those of `x`.

    Returns
    -------
    SparseTensor
        On the grid of `x`. The two types promote as in NumPy.

    See Also
    --------
    global_pool

    Notes
    -----
    The pullback of `broadcast.vjp` gives `(d_x, d_rows)`.

    Examples
    --------
    >>> x = sa.SparseTensor([[0], [1], [0]], np.float32([1, 3, 5]), batch=[0, 0, 1])
    >>> sa.broadcast(x, -sa.global_pool(x, "mean"), "add").features.ravel().tolist()
    [-1.0, 1.0, 0.0]
    """
    backend = backends.of(x=tensor(x, "x"), rows=rows)
    checks.choice(mode, "mode", ("add", "mul", "cat"))
    arrays, features, given = backend.arrays, x.features, checks.array(rows, "rows", backend)
    rows, channels = checks.features(given, "rows", backend), features.shape[1]
    if len(rows) != x.batch_size or (mode != "cat" and rows.shape[1] != channels):
        raise ValueError(
            f"rows must have shape ({x.batch_size}, {'C' if mode == 'cat' else channels}), one row for each "
            f"batch entry of x, not {given.shape}"
        )
    batch, dtype = arrays.copy(internal.sites(x.grid)[:, 0]), dtypes.common(features.dtype, rows.dtype)

    shape = len(x), rows.shape[1] + channels * (mode == "cat")
    memory.require_array(backend, shape, dtype, "use fewer sites or channels")

    def combine(ufunc: np.ufunc, values: Array) -> Array:
        """`ufunc(values, rows[batch])` in the type of `values`."""
        wide = dtypes.wide(values.dtype)
        result = arrays.gather_rows(arrays.astype(rows, wide), batch)
        arrays.apply(ufunc, arrays.astype(values, wide), result, out=result)
        return arrays.astype(result, values.dtype)

    def backward(grad: Array, wrt: frozenset[str]) -> tuple[Array | None, Array | None]:
        d_x = d_rows = None
        if "x" in wrt:
            d_x = combine(np.multiply, grad) if mode == "mul" else arrays.copy(grad[:, :channels])
            d_x = arrays.astype(d_x, dtypes.of_gradient(features.dtype, grad.dtype))
        if "rows" in wrt:
            terms = arrays.copy(grad[:, channels:]) if mode == "cat" else grad
            if mode == "mul":
                terms = arrays.copy(features, dtypes.wide(grad.dtype))
                arrays.apply(np.multiply, arrays.astype(grad, terms.dtype), terms, out=terms)
            d_rows = backend.segments.segment_sum(backend.segments.group_by(batch, len(rows)), terms)
            d_rows = arrays.astype(d_rows, dtypes.of_gradient(rows.dtype, grad.dtype)).reshape(given.shape)
        return d_x, d_rows

    if mode == "cat":
        result = arrays.concatenate([features, arrays.gather_rows(rows, batch)], 1, dtype)
    else:
        result = combine(np.add if mode == "add" else np.multiply, arrays.astype(features, dtype))
    return internal.new_tensor(x.grid, result), backward
