"""From points to voxels, and back."""

import math
from typing import Any

import numpy as np

from .._autodiff.rules import Backward, differentiable
from .._core import backends, checks, dtypes, internal, memory, reductions
from .._core.grid import Grid, subgrid
from .._core.tensor import SparseTensor, tensor
from .._interface.types import Array
from ._quantize import voxel_grid


@differentiable("features")
def voxelize(
    points: Any,
    voxel_size: Any,
    features: Any = None,
    batch: Any = None,
    *,
    origin: Any = 0.0,
    spatial_shape: Any = None,
    batch_size: int | None = None,
    reduce: str = "mean",
) -> tuple[tuple[SparseTensor, Array], Backward]:
    """Merge `(P, D)` points into sorted voxels. Gives `(x, voxel_of_point)`.

        x, voxel_of_point = sa.voxelize(points, 0.1, features=colours)

    A point's site is `floor((point - origin) / voxel_size)`, computed in the points' own float type. A point
    that is not finite, or lies outside `spatial_shape`, gets -1. `reduce` is `"mean"`, `"sum"`, `"max"`,
    `"min"`, `"first"`, or `"mode"` for integer labels. Without `features` there is one channel of ones.
    """
    checks.choice(reduce, "reduce", reductions.MODES)
    backend = backends.of(points=points, features=features, batch=batch)
    arrays, points = backend.arrays, checks.array(points, "points", backend)
    grid, index = voxel_grid(
        backend, points, batch, spatial_shape, batch_size, voxel_size, origin, stacklevel=5
    )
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
    points: Any,
    voxel_size: Any,
    features: Any = None,
    batch: Any = None,
    *,
    max_points: int,
    max_voxels: int | None = None,
    origin: Any = 0.0,
    spatial_shape: Any = None,
    batch_size: int | None = None,
) -> tuple[Grid, Array, Array, Array]:
    """Collect each voxel's points, as detectors do. Gives `(grid, groups, counts, voxel_of_point)`.

        grid, groups, counts, voxel_of_point = sa.group_points(points, 0.2, max_points=32)

    Voxels are sorted, and found as in `voxelize`. `groups` is `(M, max_points, C)`: the `features` of each
    one's first `counts` points, and then zeros. `features` defaults to the points. A point past `max_points`
    still gets its voxel's row.

    Each batch entry keeps the first `max_voxels` voxels that its points reach. Other voxels' points get -1.
    """
    max_points = checks.integer(max_points, "max_points", 1)
    most = checks.INT32_MAX if max_voxels is None else checks.integer(max_voxels, "max_voxels", 1)
    backend = backends.of(points=points, features=features, batch=batch)
    arrays, segments, points = backend.arrays, backend.segments, checks.array(points, "points", backend)
    grid, index = voxel_grid(
        backend, points, batch, spatial_shape, batch_size, voxel_size, origin, stacklevel=4
    )
    rows = checks.features(points if features is None else features, "features", backend, len(points))
    if len(grid) > most:
        grid, index = _earliest(grid, index, most)
    memory.require_rows(backend, rows, len(grid) * max_points, "lower max_points or max_voxels")
    slots = segments.padded_members(segments.group_by(index, len(grid)), max_points)
    groups = arrays.gather_rows(rows, slots.reshape(slots.size)).reshape(*slots.shape, rows.shape[1])
    counts = arrays.apply(np.minimum, segments.bincount(index, len(grid)), max_points)
    return grid, groups, arrays.astype(counts, np.int32), index


def _earliest(grid: Grid, index: Array, most: int) -> tuple[Grid, Array]:
    """Cut a sorted grid down to the `most` voxels of each batch entry that come first in `index`."""
    backend, size, ((low, *_), (high, *_)) = internal.backend(grid), len(grid), internal.bounds(grid)
    arrays, batch = backend.arrays, internal.sites(grid)[:, :1]
    first = backend.segments.first_index(index, size).reshape(size, 1)
    order = backend.sites.sort_order(
        arrays.concatenate([batch, first], 1, np.int32), ((low, 0), (high, len(index)))
    )
    # In that order, a voxel is late if the one `most` places before it belongs to the same entry.
    early = [arrays.full((most, 1), True, bool), arrays.apply(np.not_equal, batch[most:], batch[:-most])]
    kept, rows = subgrid(grid, arrays.scatter_rows(arrays.concatenate(early, 0, bool), order, size))
    from_one = arrays.scatter_rows(
        arrays.arange(len(rows) + 1)[1:], rows, size
    )  # `put` and `take` fill in zeros
    return kept, arrays.apply(np.subtract, arrays.gather_rows(from_one, index), 1)


@differentiable("x")
def devoxelize(x: SparseTensor, voxel_of_point: Any) -> tuple[Array, Backward]:
    """The `(P, C)` array of each point's row of `x`, with zeros where `voxel_of_point` is -1.

    point_logits = sa.devoxelize(logits, voxel_of_point)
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
def segment_reduce(values: Any, index: Any, size: int, reduce: str) -> tuple[Array, Backward]:
    """Reduce `(N, ...)` values to `(size, ...)`: row `i` of the result combines those whose `index` is `i`.

    `reduce` is as in `voxelize`. An index of -1 is skipped, and an empty group gives 0. For example,
    `segment_reduce(intensity, voxel_of_point, len(x), "max")` has a value for each voxel.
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
