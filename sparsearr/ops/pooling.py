"""Pooling over windows and over whole batch entries, and the ways back."""

from typing import Any

import numpy as np

from .._autodiff.rules import Backward, differentiable
from .._core import backends, checks, dtypes, internal, memory, reductions
from .._core.kernel_map import kernel_map
from .._core.tensor import SparseTensor, tensor
from .._interface.types import Array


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
        stride = 1 if kernel_size is None else checks.per_axis(kernel_size, "kernel_size", grid.ndim, 1)
    kmap = kernel_map(
        grid, kernel_size, stride=stride, padding=padding, dilation=dilation, taps=taps, **sites
    )
    memory.require_rows(
        internal.backend(x), x.features, len(kmap.output), "use fewer output sites or channels"
    )
    rulebook, up = internal.rulebook(kmap)
    rows, spread = reductions.by_segments(
        internal.backend(x), x.features, rulebook.segments(up), lambda: rulebook.segments(not up), mode
    )
    return internal.new_tensor(kmap.output, rows), lambda grad, wrt: (spread(grad),)


@differentiable("x")
def global_pool(x: SparseTensor, mode: str) -> tuple[Array, Backward]:
    """The `(batch_size, C)` array of each batch entry's `"sum"`, `"mean"` or `"max"`; 0 for an empty one.

    summary = sa.global_pool(x, "mean")
    """
    backend = internal.backend(tensor(x, "x"))
    checks.choice(mode, "mode", ("sum", "mean", "max"))
    batch = backend.arrays.copy(internal.sites(x.grid)[:, 0])
    memory.require_rows(backend, x.features, x.batch_size, "number the batch entries from 0 without gaps")
    rows, spread = reductions.by_index(backend, x.features, batch, x.batch_size, mode)
    return rows, lambda grad, wrt: (spread(grad),)


@differentiable("x", "rows")
def broadcast(x: SparseTensor, rows: Any, mode: str) -> tuple[SparseTensor, Backward]:
    """Combine each site with its batch entry's row of a `(batch_size, C)` array.

    `mode` is `"add"`, `"mul"`, or `"cat"` to put the row's channels after those of `x`. For example,
    `broadcast(x, -global_pool(x, "mean"), "add")` centres each entry.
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
