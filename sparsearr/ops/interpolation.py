"""Multilinear interpolation at points, and its transpose."""

from __future__ import annotations

import math

import numpy as np

from .._autodiff.rules import Backward, differentiable
from .._core import backends, checks, dtypes, frames, internal, memory
from .._core.backends import Backend
from .._core.grid import Grid, grid_of
from .._core.tensor import SparseTensor, tensor
from .._interface.types import Array, ArrayLike
from ._corners import Points
from ._types import Sites


@differentiable("x", "positions")
def interpolate(
    x: SparseTensor, positions: ArrayLike, batch: ArrayLike | None = None, *, normalize: bool = False
) -> tuple[Array, Backward]:
    """Sample a tensor between its sites by multilinear (bilinear, trilinear) interpolation.

    Absent corners count as 0, unless you ask to `normalize`.

    Parameters
    ----------
    x : SparseTensor
        `(N, C)` features on `D` axes.
    positions : array_like
        `(P, D)`, in units of sites: site `c` is at position `c`. `x.to_lattice(points)` converts points in
        space. A position that is not finite reads 0.
    batch : array_like, optional
        The `(P,)` batch entry of each position: 0 by default.
    normalize : bool
        Divide by the weight of the corners that are present, so that values do not fade beside a hole. A
        position with no such weight still reads 0.

    Returns
    -------
    ndarray
        `(P, C)`. Float positions promote with the features, so a float32 result needs float32 positions.

    See Also
    --------
    splat, deposit : Its transpose.
    devoxelize : The row of each point's own voxel.

    Notes
    -----
    The pullback of `interpolate.vjp` gives `(d_x, d_positions)`. On a cell's face, the gradient of a position
    is the slope on the upper side.

    Examples
    --------
    >>> x = sa.SparseTensor([[0], [1]], np.float32([2, 4]))
    >>> sa.interpolate(x, np.float32([[0.25], [1.5], [7]])).ravel().tolist()
    [2.5, 2.0, 0.0]
    """
    backend = backends.of(x=tensor(x, "x"), positions=positions, batch=batch)
    points, grid, features = Points.checked(backend, positions, batch), x.grid, x.features
    _require_axes(points, grid, "x")
    normalize = checks.flag(normalize, "normalize")
    arrays, kernels, dtype = backend.arrays, backend.interpolation, points.promote(x.dtype)
    shape = len(points.positions), features.shape[1]
    memory.require_array(backend, shape, dtypes.wide(dtype), "pass fewer positions at a time")

    def backward(grad: Array, wrt: frozenset[str]) -> tuple[Array | None, Array | None]:
        grad, d_x, d_positions = dtypes.widened(backend, grad, dtype), None, None
        if "x" in wrt:
            d_x = arrays.full(features.shape, 0, np.float64)
        if "positions" in wrt:
            values = dtypes.widened(backend, features, dtype)
            d_positions = arrays.empty(points.positions.shape, np.float64)
        for part, at, origins, rows, weights in points.corners(grid):
            d_weights = None if d_positions is None else kernels.weight_gradient(rows, values, grad[part])
            if normalize:
                points.normalize(rows, weights, d_weights)
            if d_x is not None:
                kernels.scatter(rows, weights, grad[part], d_x)
            if d_positions is not None and d_weights is not None:
                kernels.position_gradient(
                    rows, internal.sites(grid), at, origins, d_weights, d_positions[part]
                )
        return (
            _as_gradient(backend, d_x, features, dtype),
            _as_gradient(backend, d_positions, points.positions, dtype),
        )

    result = points.gather(grid, dtypes.widened(backend, features, dtype), normalize)
    return arrays.astype(result, dtype), backward


@differentiable("features")
def splat(
    positions: ArrayLike, features: ArrayLike, batch: ArrayLike | None = None
) -> tuple[SparseTensor, Backward]:
    """Share each point's features among the sites around it, with multilinear weights.

    This is the transpose of `interpolate`, also known as cloud-in-cell deposition.

    Parameters
    ----------
    positions : array_like
        `(P, D)`, in units of sites: site `c` is at position `c`. Positions that are not finite, and corners
        beyond int32, are left out.
    features : array_like
        `(P, C)`, or `(P,)` for one channel.
    batch : array_like, optional
        The `(P,)` batch entry of each position: 0 by default.

    Returns
    -------
    SparseTensor
        The sums on the corners that get any weight. It is sorted and unbounded, with a `voxel_size` of 1.

    See Also
    --------
    interpolate
    deposit : The same on a given grid, with a gradient for the positions.
    voxelize : Each point into one voxel.

    Notes
    -----
    The pullback of `splat.vjp` gives `(d_features,)`.

    Examples
    --------
    >>> mass = sa.splat(np.float32([[0.25]]), np.float32([8]))
    >>> mass.coords.ravel().tolist(), mass.features.ravel().tolist()
    ([0, 1], [6.0, 2.0])
    """
    backend = backends.of(positions=positions, features=features, batch=batch)
    points = Points.checked(backend, positions, batch)
    features = checks.array(features, "features", backend)
    values = checks.features(features, "features", backend, len(points.positions))
    dtype, channels = points.promote(values.dtype), values.shape[1]
    grid = _corner_grid(points, channels)
    sums = points.scatter(grid, dtypes.widened(backend, values, dtype))

    def backward(grad: Array, wrt: frozenset[str]) -> tuple[Array | None]:
        d_features = points.gather(grid, dtypes.widened(backend, grad, dtype))
        return (_as_gradient(backend, d_features, features, dtype),)

    return internal.new_tensor(grid, backend.arrays.astype(sums, dtype)), backward


@differentiable("positions", "features")
def deposit(
    positions: ArrayLike, features: ArrayLike, onto: Sites, batch: ArrayLike | None = None
) -> tuple[SparseTensor, Backward]:
    """Share each point's features among the sites of a given grid around it (particle to grid).

    This is the transpose of `interpolate` on that grid. What would go to an absent corner is left out.

    Parameters
    ----------
    positions : array_like
        `(P, D)`, in units of sites, as from `onto.to_lattice(points)`. One that is not finite adds nothing.
    features : array_like
        `(P, C)`, or `(P,)` for one channel.
    onto : Grid or SparseTensor
        The sites of the result.
    batch : array_like, optional
        The `(P,)` batch entry of each position: 0 by default.

    Returns
    -------
    SparseTensor
        The sums, on the grid of `onto`.

    See Also
    --------
    interpolate
    splat : The same on every corner that gets any weight.

    Notes
    -----
    The pullback of `deposit.vjp` gives `(d_positions, d_features)`.

    Examples
    --------
    >>> sa.deposit(np.float32([[0.25]]), np.float32([8]), sa.Grid([[1], [2]])).features.ravel().tolist()
    [2.0, 0.0]
    """
    grid = grid_of(onto, "onto")
    backend = backends.of(positions=positions, features=features, onto=grid, batch=batch)
    points, features = Points.checked(backend, positions, batch), checks.array(features, "features", backend)
    _require_axes(points, grid, "onto")
    given = checks.features(features, "features", backend, len(points.positions))
    dtype, kernels = points.promote(given.dtype), backend.interpolation
    memory.require_array(backend, (len(grid), given.shape[1]), dtypes.FLOAT64, "use fewer sites or channels")
    values = dtypes.widened(backend, given, dtype)

    def backward(grad: Array, wrt: frozenset[str]) -> tuple[Array | None, Array | None]:
        grad, d_positions, d_features = dtypes.widened(backend, grad, dtype), None, None
        if "positions" in wrt:
            d_positions = backend.arrays.empty(points.positions.shape, np.float64)
        if "features" in wrt:
            d_features = backend.arrays.empty(values.shape, values.dtype)
        for part, at, origins, rows, weights in points.corners(grid):
            if d_features is not None:
                kernels.gather(rows, weights, grad, d_features[part])
            if d_positions is not None:
                d_weights = kernels.weight_gradient(rows, grad, values[part])
                kernels.position_gradient(
                    rows, internal.sites(grid), at, origins, d_weights, d_positions[part]
                )
        return (
            _as_gradient(backend, d_positions, points.positions, dtype),
            _as_gradient(backend, d_features, features, dtype),
        )

    return internal.new_tensor(grid, backend.arrays.astype(points.scatter(grid, values), dtype)), backward


def _require_axes(points: Points, grid: Grid, name: str) -> None:
    if points.positions.shape[1] != grid.ndim:
        raise ValueError(f"positions has {points.positions.shape[1]} axes, but {name} has {grid.ndim}")


def _as_gradient(backend: Backend, sums: Array | None, argument: Array, dtype: np.dtype) -> Array | None:
    if sums is None:
        return None
    return backend.arrays.astype(sums, dtypes.of_gradient(argument.dtype, dtype)).reshape(argument.shape)


def _corner_grid(points: Points, channels: int) -> Grid:
    """The sorted grid of the corners with weight.

    The distinct cells are split along one axis at a time and merged again, so shared corners are never
    listed `2**D` times.
    """
    backend, arrays, ndim = points.backend, points.backend.arrays, points.positions.shape[1]
    cells, keep = backend.interpolation.corner_cells(
        arrays.astype(points.positions, np.float64), points.origins
    )
    first, _, (low, high) = backend.sites.unique(cells, keep)
    frame = frames.fit(frames.frame(ndim, None, None, 1.0, 0.0), (low[:-1], high[:-1]), len(first), True)
    cells = arrays.astype(arrays.gather_rows(cells, first), np.int32)
    _require_memory(backend, cells, (low, high), channels)
    units = np.eye(ndim + 2, dtype=np.int32)
    for axis in range(ndim):
        checks.integer(2 * len(cells), "the number of corners, counting repeats,", 0)
        spans = arrays.apply(np.bitwise_and, arrays.apply(np.right_shift, cells[:, -1:], axis), 1)
        lower = arrays.apply(np.bitwise_and, cells, arrays.from_host(~(units[-1] << axis)))
        upper = arrays.apply(
            np.add, lower, arrays.apply(np.multiply, spans, arrays.from_host(units[axis + 1]))
        )
        cells = arrays.concatenate([lower, upper], 0, np.int32)
        first, _, (lowest, highest) = backend.sites.unique(cells)
        cells = arrays.gather_rows(cells, first)
    # A batch entry still exists when all its points are left out.
    box = (low[0], *lowest[1:-1]), (high[0], *highest[1:-1])
    return internal.new_grid(backend, arrays.copy(cells[:, :-1]), box, frame, arrays.arange(len(cells)))


def _require_memory(backend: Backend, cells: Array, box: frames.Box, channels: int) -> None:
    """Refuse at once a result that may not fit, where it would otherwise double until memory ran out."""
    entries, *sides, _ = (high - low + 1 for low, high in zip(*box, strict=True))
    spans = np.bitwise_count(backend.arrays.to_host(backend.arrays.copy(cells[:, -1])))
    max_sites = min(int(np.sum(1 << spans.astype(np.int64))), entries * math.prod(side + 1 for side in sides))
    what = f"a result of up to {max_sites:,} sites in {len(sides)} axes"
    memory.require(
        backend, 8 * max_sites * (cells.shape[1] + channels), what, "splat fewer points, or use voxelize"
    )
    checks.integer(max_sites, "the number of sites that the points may reach", 0)
