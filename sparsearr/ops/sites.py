"""Joining, thinning and matching the sites of tensors."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from .._autodiff.rules import Backward, differentiable
from .._core import backends, checks, dtypes, internal, memory, reductions
from .._core.dense import with_fill_row
from .._core.grid import Grid, grid_of, require_aligned, require_same_sites, subgrid
from .._core.tensor import SparseTensor, tensor, tensor_list
from .._interface.types import Array
from ._types import Rows, Sites


@differentiable("x", "y", "others")
def union(x: SparseTensor, y: SparseTensor, *others: SparseTensor) -> tuple[SparseTensor, Backward]:
    """Add tensors that hold different sites. A site that one of them lacks counts as 0 there.

    Parameters
    ----------
    x, y, *others : SparseTensor
        Their channels, voxel sizes, origins and spatial shapes must agree.

    Returns
    -------
    SparseTensor
        The sum on all their sites, sorted. Its `batch_size` is the largest of theirs.

    See Also
    --------
    reindex : To add on the sites of one tensor only.
    stack : To keep tensors apart as batch entries.

    Notes
    -----
    The pullback of `union.vjp` gives a gradient for each tensor, on its own rows: `(d_x, d_y, ...)`.

    Examples
    --------
    >>> x = sa.SparseTensor([[0], [2]], np.float32([1, 2]))
    >>> y = sa.SparseTensor([[2], [1]], np.float32([10, 20]))
    >>> both = sa.union(x, y)
    >>> both.coords.ravel().tolist(), both.features.ravel().tolist()
    ([0, 1, 2], [1.0, 20.0, 12.0])
    """
    named = {"x": x, "y": y} | {f"others[{i}]": other for i, other in enumerate(others)}
    parts = [tensor(value, name) for name, value in named.items()]
    backend = backends.of(**named)
    for part in parts[1:]:
        if part.features.shape[1] != x.features.shape[1]:
            raise ValueError(
                f"the tensors of a union must have equal channels, not {x.features.shape[1]} and "
                f"{part.features.shape[1]}"
            )
    ends = list(itertools.accumulate(map(len, parts), initial=0))
    arrays, types = backend.arrays, [part.dtype for part in parts]
    memory.require_rows(backend, x.features, ends[-1], "join fewer tensors at a time")
    grid, index = _all_sites([part.grid for part in parts], "the tensors of a union")
    rows = arrays.concatenate([part.features for part in parts], 0, dtypes.common(*types))
    sums, _ = reductions.by_index(backend, rows, index, len(grid), "sum")

    def backward(grad: Array, wrt: frozenset[str]) -> tuple[Any, ...]:
        def gradient_of(i: int, name: str) -> Array | None:
            if name not in wrt:
                return None
            own = arrays.gather_rows(grad, index[ends[i] : ends[i + 1]])
            return arrays.astype(own, dtypes.of_gradient(types[i], grad.dtype))

        return (
            gradient_of(0, "x"),
            gradient_of(1, "y"),
            [gradient_of(i, "others") for i in range(2, len(types))],
        )

    return internal.new_tensor(grid, arrays.astype(sums, rows.dtype)), backward


@differentiable("x")
def prune(x: SparseTensor, mask: Rows) -> tuple[SparseTensor, Backward]:
    """Keep the sites where a mask is true, and drop the others.

    Parameters
    ----------
    x : SparseTensor
        A tensor of `N` rows.
    mask : array_like or SparseTensor
        `(N,)` or `(N, 1)` booleans, or a boolean tensor of one channel on the same sites, such as `x > 0`.

    Returns
    -------
    SparseTensor
        The kept rows in their order, on a new grid.

    See Also
    --------
    reindex : To bring the dropped sites back, as zeros.

    Notes
    -----
    The pullback of `prune.vjp` gives `(d_x,)`, which is 0 in the dropped rows.

    Examples
    --------
    >>> x = sa.SparseTensor([[0], [1], [5]], np.float32([1, -2, 4]))
    >>> sa.prune(x, x.features[:, 0] > 0).coords.tolist()
    [[0], [5]]
    """
    backend = backends.of(x=tensor(x, "x"), mask=mask)
    if isinstance(mask, SparseTensor):
        require_same_sites(x.grid, mask.grid, "x and mask")
        mask = mask.features
    arrays, size, mask = backend.arrays, len(x), checks.array(mask, "mask", backend)
    if mask.shape not in ((size,), (size, 1)):
        raise ValueError(f"mask must have shape ({size},), one boolean for each row of x, not {mask.shape}")
    if size and mask.dtype != bool:
        raise TypeError(
            f"mask must hold booleans, not {mask.dtype}; make it by a comparison such as mask != 0"
        )
    grid, rows = subgrid(x.grid, mask)
    y = internal.new_tensor(grid, arrays.gather_rows(x.features, rows))
    return y, lambda grad, wrt: (arrays.scatter_rows(grad, rows, size),)


@differentiable("x")
def reindex(x: SparseTensor, onto: Sites, *, fill: float = 0) -> tuple[SparseTensor, Backward]:
    """Look up a tensor's features at the sites of another grid, with `fill` where it has none.

    So `y + reindex(x, y)` adds `x` on the sites of `y`.

    Parameters
    ----------
    x : SparseTensor
        The features to read.
    onto : Grid or SparseTensor
        The sites to read them at. Its voxel size and origin must be those of `x`.
    fill : float
        The value at sites that `x` lacks. Where 0 would pass for a measurement, as among heights, give
        `np.nan`. A float makes integer features float64.

    Returns
    -------
    SparseTensor
        The channels of `x` on the grid of `onto`, in that grid's order.

    See Also
    --------
    align, union, prune, interpolate

    Notes
    -----
    The pullback of `reindex.vjp` gives `(d_x,)`.

    Examples
    --------
    >>> x = sa.SparseTensor([[0], [2]], np.float32([1, 2]))
    >>> sa.reindex(x, sa.Grid([[2], [1], [0]])).features.ravel().tolist()
    [2.0, 0.0, 1.0]
    """
    source, target = tensor(x, "x").grid, grid_of(onto, "onto")
    backend = backends.of(x=source, onto=target)
    require_aligned(source, target, "x and onto")
    memory.require_rows(backend, x.features, len(target), "use fewer sites or channels")
    arrays, size = backend.arrays, len(source)
    if internal.sites(source) is internal.sites(target):
        rows = arrays.arange(size)
    else:
        rows = backend.hashing.lookup(
            internal.hash_index(source), internal.sites(source), internal.sites(target)
        )
    if (padded := with_fill_row(backend, x.features, fill)) is None:
        y = internal.new_tensor(target, arrays.gather_rows(x.features, rows))
    else:
        y = internal.new_tensor(target, arrays.gather_rows(padded, arrays.apply(np.add, rows, 1)))
    return y, lambda grad, wrt: (arrays.scatter_rows(grad, rows, size),)


def align(
    x: SparseTensor,
    y: SparseTensor,
    *others: SparseTensor,
    how: Literal["outer", "inner"] = "outer",
    fill: float = 0,
) -> tuple[SparseTensor, ...]:
    """Put tensors on one grid, so that they can be combined row by row: an outer or inner join on sites.

    Parameters
    ----------
    x, y, *others : SparseTensor
        Their voxel sizes, origins and shapes must agree. Their channels and types need not.
    how : {"outer", "inner"}
        The sites that any of them has, or that all of them have.
    fill : float
        The value where a tensor lacks a site, as in `reindex`.

    Returns
    -------
    tuple of SparseTensor
        One for each argument, all on one sorted grid.

    See Also
    --------
    reindex, union

    Notes
    -----
    Each result is a `reindex` of its argument, so `sa.vjp` differentiates through it.

    Examples
    --------
    >>> surface = sa.SparseTensor([[0], [1]], np.float32([31, 45]))
    >>> ground = sa.SparseTensor([[1], [2]], np.float32([30, 29]))
    >>> surface, ground = sa.align(surface, ground, how="inner")
    >>> surface.coords.tolist(), (surface - ground).features.tolist()
    ([[1]], [[15.0]])
    """
    named = {"x": x, "y": y} | {f"others[{i}]": other for i, other in enumerate(others)}
    grids = {name: grid_of(value, name) for name, value in named.items()}
    checks.choice(how, "how", ("outer", "inner"))
    backend = backends.of(**grids)
    grid, index = _all_sites(list(grids.values()), "aligned tensors")
    if how == "inner":
        in_all = backend.arrays.apply(np.equal, backend.segments.bincount(index, len(grid)), len(grids))
        grid, _ = subgrid(grid, in_all)
    return tuple(reindex(value, grid, fill=fill) for value in named.values())


def _all_sites(grids: list[Grid], subject: str) -> tuple[Grid, Array]:
    """The sorted grid of all these grids' sites, and the place in it of each of their rows in turn."""
    first, backend = grids[0], internal.backend(grids[0])
    for grid in grids[1:]:
        require_aligned(first, grid, subject)
        if grid.spatial_shape != first.spatial_shape:
            raise ValueError(
                f"{subject} must have one spatial_shape, not {first.spatial_shape} and "
                f"{grid.spatial_shape}; change one with grid.replace(spatial_shape=)"
            )
    checks.integer(sum(map(len, grids)), "the number of rows", 0)
    frame = internal.frame(first)._replace(batch_size=max(grid.batch_size for grid in grids))
    sites = backend.arrays.concatenate([internal.sites(grid) for grid in grids], 0, np.int32)
    merged, index = internal.merged_grid(backend, sites, None, frame)
    unchanged = internal.is_sorted(first) and len(merged) == len(first) and frame == internal.frame(first)
    return first if unchanged else merged, index


@differentiable("tensors")
def concatenate(tensors: Iterable[SparseTensor]) -> tuple[SparseTensor, Backward]:
    """Join the channels of tensors on the same sites, as a U-Net's skip connection does.

    Parameters
    ----------
    tensors : iterable of SparseTensor
        One or more, which hold the same sites in the same order.

    Returns
    -------
    SparseTensor
        Each one's channels in turn, on the grid of the first. Their types promote as in NumPy.

    See Also
    --------
    reindex : To bring a tensor onto another's sites first.
    stack : To join rows instead.

    Notes
    -----
    The pullback of `concatenate.vjp` gives `(gradients,)`: a list with an array for each tensor.

    Examples
    --------
    >>> x = sa.SparseTensor([[0], [2]], np.float32([1, 2]))
    >>> sa.concatenate([x, 10 * x]).features.tolist()
    [[1.0, 10.0], [2.0, 20.0]]
    """
    parts = tensor_list(tensors, "tensors")
    grid, arrays, types = parts[0].grid, internal.backend(parts[0]).arrays, [x.dtype for x in parts]
    for x in parts[1:]:
        require_same_sites(grid, x.grid, "concatenated tensors")
    ends = list(itertools.accumulate((x.features.shape[1] for x in parts), initial=0))
    common = dtypes.common(*types)
    memory.require_array(internal.backend(grid), (len(grid), ends[-1]), common, "join fewer channels")

    def backward(grad: Array, wrt: frozenset[str]) -> tuple[list[Array]]:
        gradients = [
            arrays.copy(grad[:, start:stop], dtypes.of_gradient(dtype, grad.dtype))
            for (start, stop), dtype in zip(itertools.pairwise(ends), types, strict=True)
        ]
        return (gradients,)

    joined = arrays.concatenate([x.features for x in parts], 1, common)
    return internal.new_tensor(grid, joined), backward
