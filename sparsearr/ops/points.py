"""From points to voxels, and back."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from .._autodiff.rules import Backward, differentiable
from .._core import backends, checks, dtypes, internal, memory, reductions
from .._core.grid import Grid, subgrid
from .._core.tensor import SparseTensor, tensor
from .._interface.types import Array, ArrayLike, FloatPerAxis, IntPerAxis
from ._quantize import voxel_grid

Reduction = Literal["mean", "sum", "max", "min", "first", "mode"]


@differentiable("features")
def voxelize(
    points: ArrayLike,
    voxel_size: FloatPerAxis,
    features: ArrayLike | None = None,
    batch: ArrayLike | None = None,
    *,
    origin: FloatPerAxis = 0.0,
    spatial_shape: IntPerAxis | None = None,
    batch_size: int | None = None,
    reduce: Reduction = "mean",
) -> tuple[tuple[SparseTensor, Array], Backward]:
    """Quantise a point cloud: merge its points into voxels.

    A point's site is `floor((point - origin) / voxel_size)`, computed in the points' own float type, with a
    warning if that is too coarse. Integer points with a whole origin are exact at any magnitude.

    Parameters
    ----------
    points : array_like
        `(P, D)` positions in space.
    voxel_size : float or sequence of float
    features : array_like, optional
        `(P, C)`, or `(P,)` for one channel. By default each point has a 1.
    batch : array_like, optional
        The `(P,)` batch entry of each point: all 0 by default.
    origin : float or sequence of float
        The lower corner of site 0.
    spatial_shape : int or sequence of int, optional
        With it, sites lie in `0 <= c < spatial_shape`. Without it they may be any int32.
    batch_size : int, optional
        The number of batch entries: by default one more than the largest id.
    reduce : {"mean", "sum", "max", "min", "first", "mode"}
        How a voxel's features are merged. `"mode"` is for integer labels, and a tie goes to the smallest.
        Integers stay integers, except under `"mean"`.

    Returns
    -------
    x : SparseTensor
        The voxels, sorted.
    voxel_of_point : ndarray
        Each point's int32 row in `x`. A point that is not finite, or is outside `spatial_shape`, gets -1.

    See Also
    --------
    devoxelize : Back from voxels to points.
    group_points : Keep each voxel's points apart.

    Notes
    -----
    The pullback of `voxelize.vjp` takes the gradient of `x`, and gives `(d_features,)`.

    Examples
    --------
    >>> points = np.float32([[0.1, 0.1], [0.2, 0.3], [1.7, 0.4]])
    >>> x, voxel_of_point = sa.voxelize(points, 1.0, features=np.float32([2, 4, 9]))
    >>> x.coords.tolist(), x.features.tolist(), voxel_of_point.tolist()
    ([[0, 0], [1, 0]], [[3.0], [9.0]], [0, 0, 1])
    """
    checks.choice(reduce, "reduce", reductions.MODES)
    backend = backends.of(points=points, features=features, batch=batch)
    arrays, points = backend.arrays, checks.array(points, "points", backend)
    grid, index = voxel_grid(backend, points, batch, spatial_shape, batch_size, voxel_size, origin)
    if features is None:
        dtype = dtypes.promote(points.dtype)
        counts = (
            backend.segments.bincount(index, len(grid))
            if reduce == "sum"
            else arrays.full(len(grid), 1, dtype)
        )
        x = internal.new_tensor(grid, arrays.astype(counts, dtype).reshape(len(grid), 1))
        return (x, index), lambda grad, wrt: (None,)

    features = checks.array(features, "features", backend)
    rows = checks.features(features, "features", backend, len(points))
    reduced, spread = reductions.by_index(backend, rows, index, len(grid), reduce)
    # The pullback keeps its own index, since the caller may write to the one returned.
    return (internal.new_tensor(grid, reduced), arrays.copy(index)), lambda grad, wrt: (
        spread(grad).reshape(features.shape),
    )


def group_points(
    points: ArrayLike,
    voxel_size: FloatPerAxis,
    features: ArrayLike | None = None,
    batch: ArrayLike | None = None,
    *,
    max_points: int,
    max_voxels: int | None = None,
    origin: FloatPerAxis = 0.0,
    spatial_shape: IntPerAxis | None = None,
    batch_size: int | None = None,
) -> tuple[Grid, Array, Array, Array]:
    """Collect up to a fixed number of points in each voxel, as pillar and voxel detectors do.

    This is also known as hard voxelisation. The points that come first are kept.

    Parameters
    ----------
    points, voxel_size, batch, origin, spatial_shape, batch_size
        As in `voxelize`.
    features : array_like, optional
        `(P, C)`: the points themselves by default.
    max_points : int
        The most points to keep in a voxel.
    max_voxels : int, optional
        Each batch entry keeps the first this many voxels that its points reach.

    Returns
    -------
    grid : Grid
        The `M` voxels, sorted.
    groups : ndarray
        `(M, max_points, C)`: the features of each voxel's first points, and then zeros.
    counts : ndarray
        `(M,)` int32: how many points each holds.
    voxel_of_point : ndarray
        Each point's int32 row, even past `max_points`; or -1 if its voxel is not kept.

    See Also
    --------
    voxelize

    Examples
    --------
    >>> grid, groups, counts, _ = sa.group_points(np.float32([[0.5], [3.5], [0.25]]), 1.0, max_points=2)
    >>> groups[..., 0].tolist(), counts.tolist()
    ([[0.5, 0.25], [3.5, 0.0]], [2, 1])
    """
    max_points = checks.integer(max_points, "max_points", 1)
    limit = checks.INT32_MAX if max_voxels is None else checks.integer(max_voxels, "max_voxels", 1)
    backend = backends.of(points=points, features=features, batch=batch)
    arrays, segments, points = backend.arrays, backend.segments, checks.array(points, "points", backend)
    grid, index = voxel_grid(backend, points, batch, spatial_shape, batch_size, voxel_size, origin)
    rows = checks.features(points if features is None else features, "features", backend, len(points))
    if len(grid) > limit:
        grid, index = _first_voxels(grid, index, limit)
    memory.require_rows(backend, rows, len(grid) * max_points, "lower max_points or max_voxels")
    slots = segments.padded_members(segments.group_by(index, len(grid)), max_points)
    groups = arrays.gather_rows(rows, slots.reshape(slots.size)).reshape(*slots.shape, rows.shape[1])
    counts = arrays.apply(np.minimum, segments.bincount(index, len(grid)), max_points)
    return grid, groups, arrays.astype(counts, np.int32), index


def _first_voxels(grid: Grid, index: Array, limit: int) -> tuple[Grid, Array]:
    """Cut a sorted grid down to the `limit` voxels of each batch entry that come first in `index`."""
    backend, size, ((low, *_), (high, *_)) = internal.backend(grid), len(grid), internal.bounds(grid)
    arrays, batch = backend.arrays, internal.sites(grid)[:, :1]
    first = backend.segments.first_index(index, size).reshape(size, 1)
    order = backend.sites.sort_order(
        arrays.concatenate([batch, first], 1, np.int32), ((low, 0), (high, len(index)))
    )
    # In that order, a voxel is late if the one `limit` places before it belongs to the same entry.
    early = [arrays.full((limit, 1), True, bool), arrays.apply(np.not_equal, batch[limit:], batch[:-limit])]
    kept, rows = subgrid(grid, arrays.scatter_rows(arrays.concatenate(early, 0, bool), order, size))
    from_one = arrays.scatter_rows(
        arrays.arange(len(rows) + 1)[1:], rows, size
    )  # gathering and scattering fill in zeros
    return kept, arrays.apply(np.subtract, arrays.gather_rows(from_one, index), 1)


@differentiable("x")
def devoxelize(x: SparseTensor, voxel_of_point: ArrayLike) -> tuple[Array, Backward]:
    """Give each point the features of its voxel.

    Parameters
    ----------
    x : SparseTensor
        On the rows that `voxelize` gave.
    voxel_of_point : array_like
        `(P,)` rows of `x`, or -1.

    Returns
    -------
    ndarray
        `(P, C)`, with zeros for -1.

    See Also
    --------
    voxelize
    interpolate : Blend the voxels around each point.

    Notes
    -----
    The pullback of `devoxelize.vjp` gives `(d_x,)`.

    Examples
    --------
    >>> sa.devoxelize(sa.SparseTensor([[0], [1]], np.float32([3, 9])), [1, -1, 0]).ravel().tolist()
    [9.0, 0.0, 3.0]
    """
    backend = backends.of(x=tensor(x, "x"), voxel_of_point=voxel_of_point)
    rows = len(x)
    index = checks.index(voxel_of_point, "voxel_of_point", backend, rows)
    memory.require_rows(backend, x.features, len(index), "pass fewer points at a time")

    def backward(grad: Array, wrt: frozenset[str]) -> tuple[Array]:
        # The index may be the caller's own array. It is checked again, as a changed one must do no harm.
        groups = backend.segments.group_by(checks.index(index, "voxel_of_point", backend, rows), rows)
        return (backend.segments.segment_sum(groups, grad),)

    return backend.arrays.gather_rows(x.features, index), backward


@differentiable("values")
def segment_reduce(
    values: ArrayLike, index: ArrayLike, size: int, reduce: Reduction
) -> tuple[Array, Backward]:
    """Combine the rows that share an index: a scatter-add, -mean or -max with repeatable bits.

    Parameters
    ----------
    values : array_like
        `(N, ...)`.
    index : array_like
        The `(N,)` group of each row, below `size`. -1 is skipped.
    size : int
        The number of groups.
    reduce : {"mean", "sum", "max", "min", "first", "mode"}
        As in `voxelize`.

    Returns
    -------
    ndarray
        `(size, ...)`, with 0 for an empty group.

    See Also
    --------
    voxelize, global_pool, unique

    Notes
    -----
    The pullback of `segment_reduce.vjp` gives `(d_values,)`.

    Examples
    --------
    >>> sa.segment_reduce(np.float32([1, 5, 2]), [0, 2, 0], 3, "max").tolist()
    [2.0, 0.0, 5.0]
    """
    checks.choice(reduce, "reduce", reductions.MODES)
    backend, size = backends.of(values=values, index=index), checks.integer(size, "size", 0)
    values = checks.array(values, "values", backend)
    # The pullback keeps its own index, since a change to the caller's must do no harm.
    index = backend.arrays.copy(checks.index(index, "index", backend, size))
    shape, channels = values.shape, math.prod(values.shape[1:])
    if shape[:1] != index.shape or not channels:
        raise ValueError(
            f"values must have {len(index)} rows, as index has, and some channel, not shape {shape}"
        )
    rows = values.reshape(len(index), channels)
    memory.require_rows(backend, rows, size, "number the groups without gaps, as sa.unique does")
    reduced, spread = reductions.by_index(backend, rows, index, size, reduce)
    return reduced.reshape(size, *shape[1:]), lambda grad, wrt: (
        spread(grad.reshape(size, channels)).reshape(shape),
    )
