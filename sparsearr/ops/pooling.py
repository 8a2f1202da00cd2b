"""Pooling over windows and over whole batch entries, and the ways back."""

from typing import Any

import numpy as np

from .. import _backend, _checks, _reduce, _room, _types
from .._backend import Array
from .._gradients import Backward, differentiable
from .._kernel_map import kernel_map
from .._tensor import SparseTensor, tensor


@differentiable("x")
def max_pool(
    x: SparseTensor,
    kernel_size: Any = None,
    *,
    stride: Any = None,
    padding: Any = None,
    dilation: Any = 1,
    taps: Any = None,
    expand: bool = False,
    onto: Any = None,
) -> tuple[SparseTensor, Backward]:
    """Each window's maximum over its present sites, as in `coarse = max_pool(x, 2)`.

    Windows and output sites are those of `conv`, but `stride` defaults to `kernel_size`, or to 1 with `taps`.
    A maximum can be negative, NaN propagates, and an empty window gives 0. Of tied sites, the first tap's
    gets the gradient.
    """
    return _pool(x, "max", kernel_size, stride, taps, padding, dilation, expand=expand, onto=onto)


@differentiable("x")
def avg_pool(
    x: SparseTensor,
    kernel_size: Any = None,
    *,
    stride: Any = None,
    padding: Any = None,
    dilation: Any = 1,
    taps: Any = None,
    expand: bool = False,
    onto: Any = None,
) -> tuple[SparseTensor, Backward]:
    """Each window's mean over its present sites, or 0 if it has none. Arguments are as in `max_pool`.

    coarse = sa.avg_pool(x, 2)
    """
    return _pool(x, "mean", kernel_size, stride, taps, padding, dilation, expand=expand, onto=onto)


@differentiable("x")
def sum_pool(
    x: SparseTensor,
    kernel_size: Any = None,
    *,
    stride: Any = None,
    padding: Any = None,
    dilation: Any = 1,
    taps: Any = None,
    expand: bool = False,
    onto: Any = None,
) -> tuple[SparseTensor, Backward]:
    """Each window's sum. Arguments are as in `max_pool`, and integers are added in 64 bits.

    totals = sa.sum_pool(x, 3, stride=1)
    """
    return _pool(x, "sum", kernel_size, stride, taps, padding, dilation, expand=expand, onto=onto)


@differentiable("x")
def unpool(
    x: SparseTensor,
    kernel_size: Any = None,
    *,
    stride: Any = None,
    padding: Any = None,
    dilation: Any = 1,
    taps: Any = None,
    onto: Any = None,
) -> tuple[SparseTensor, Backward]:
    """The transpose of `sum_pool`: each row is added to every site of its window.

    The output sites are all those reached, or with `onto` those of that grid or tensor. So
    `unpool(max_pool(x, 2), 2, onto=x)` gives each site of `x` the maximum of its cell.
    """
    return _pool(x, "sum", kernel_size, stride, taps, padding, dilation, transposed=True, onto=onto)


def _pool(
    x: SparseTensor,
    mode: str,
    kernel_size: Any,
    stride: Any,
    taps: Any,
    padding: Any,
    dilation: Any,
    **sites: Any,
) -> tuple[SparseTensor, Backward]:
    grid = tensor(x, "x").grid
    if stride is None:
        stride = 1 if kernel_size is None else _checks.per_axis(kernel_size, "kernel_size", grid.ndim, 1)
    kmap = kernel_map(
        grid, kernel_size, stride=stride, padding=padding, dilation=dilation, taps=taps, **sites
    )
    _room.require_rows(x._backend, x.features, len(kmap.output), "use fewer output sites or channels")
    link, up = kmap._link, kmap._transposed
    rows, spread = _reduce.by_segments(
        x._backend, x.features, link.segments(up), lambda: link.segments(not up), mode
    )
    return SparseTensor._of(kmap.output, rows), lambda grad, wrt: (spread(grad),)


@differentiable("x")
def global_pool(x: SparseTensor, mode: str) -> tuple[Array, Backward]:
    """The `(batch_size, C)` array of each batch entry's `"sum"`, `"mean"` or `"max"`; 0 for an empty one.

    summary = sa.global_pool(x, "mean")
    """
    backend = tensor(x, "x")._backend
    _checks.choice(mode, "mode", ("sum", "mean", "max"))
    batch = backend.arrays.copy(x.grid._sites[:, 0])
    _room.require_rows(backend, x.features, x.batch_size, "number the batch entries from 0 without gaps")
    rows, spread = _reduce.by_index(backend, x.features, batch, x.batch_size, mode)
    return rows, lambda grad, wrt: (spread(grad),)


@differentiable("x", "rows")
def broadcast(x: SparseTensor, rows: Any, mode: str) -> tuple[SparseTensor, Backward]:
    """Combine each site with its batch entry's row of a `(batch_size, C)` array.

    `mode` is `"add"`, `"mul"`, or `"cat"` to put the row's channels after those of `x`. For example,
    `broadcast(x, -global_pool(x, "mean"), "add")` centres each entry.
    """
    backend = _backend.of(x=tensor(x, "x"), rows=rows)
    _checks.choice(mode, "mode", ("add", "mul", "cat"))
    arrays, features, given = backend.arrays, x.features, _checks.array(rows, "rows", backend)
    rows, channels = _checks.features(given, "rows", backend), features.shape[1]
    if len(rows) != x.batch_size or (mode != "cat" and rows.shape[1] != channels):
        raise ValueError(
            f"rows must have shape ({x.batch_size}, {'C' if mode == 'cat' else channels}), one row for each "
            f"batch entry of x, not {given.shape}"
        )
    batch, dtype = arrays.copy(x.grid._sites[:, 0]), _types.common(features.dtype, rows.dtype)

    shape = len(x), rows.shape[1] + channels * (mode == "cat")
    _room.require_array(backend, shape, dtype, "use fewer sites or channels")

    def combine(ufunc: np.ufunc, values: Array) -> Array:
        """`ufunc(values, rows[batch])` in the type of `values`."""
        wide = _types.wide(values.dtype)
        result = arrays.take(arrays.astype(rows, wide), batch)
        arrays.apply(ufunc, arrays.astype(values, wide), result, out=result)
        return arrays.astype(result, values.dtype)

    def backward(grad: Array, wrt: frozenset[str]) -> tuple[Array | None, Array | None]:
        d_x = d_rows = None
        if "x" in wrt:
            d_x = combine(np.multiply, grad) if mode == "mul" else arrays.copy(grad[:, :channels])
            d_x = arrays.astype(d_x, _types.of_gradient(features.dtype, grad.dtype))
        if "rows" in wrt:
            terms = arrays.copy(grad[:, channels:]) if mode == "cat" else grad
            if mode == "mul":
                terms = arrays.copy(features, _types.wide(grad.dtype))
                arrays.apply(np.multiply, arrays.astype(grad, terms.dtype), terms, out=terms)
            d_rows = backend.segments.total(backend.segments.group(batch, len(rows)), terms)
            d_rows = arrays.astype(d_rows, _types.of_gradient(rows.dtype, grad.dtype)).reshape(given.shape)
        return d_x, d_rows

    if mode == "cat":
        result = arrays.concatenate([features, arrays.take(rows, batch)], 1, dtype)
    else:
        result = combine(np.add if mode == "add" else np.multiply, arrays.astype(features, dtype))
    return SparseTensor._of(x.grid, result), backward
