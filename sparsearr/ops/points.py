"""From points to voxels, and back."""

import math
import warnings
from typing import Any

import numpy as np

from .. import _backend, _checks, _frame, _reduce, _room, _types
from .._backend import Array, Backend
from .._gradients import Backward, differentiable
from .._grid import Grid, batch_ids, subgrid
from .._tensor import SparseTensor, tensor

# Points are too coarse when neighbouring values of their type lie this part of a voxel apart.
_COARSE = 1 / 32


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
    _checks.choice(reduce, "reduce", _reduce.MODES)
    backend = _backend.of(points=points, features=features, batch=batch)
    arrays, points = backend.arrays, _checks.array(points, "points", backend)
    grid, index = _locate(backend, points, batch, spatial_shape, batch_size, voxel_size, origin)
    _warn_if_coarse(grid, points, stacklevel=4)
    if features is None:
        dtype = _types.promote(points.dtype)
        counts = (
            backend.segments.count(index, len(grid)) if reduce == "sum" else arrays.full(len(grid), 1, dtype)
        )
        x = SparseTensor._of(grid, arrays.astype(counts, dtype).reshape(len(grid), 1))
        return (x, index), lambda grad, wrt: (None,)

    features = _checks.array(features, "features", backend)
    rows = _checks.features(features, "features", backend, len(points))
    reduced, spread = _reduce.by_index(backend, rows, index, len(grid), reduce)
    # The pullback keeps its own index, since the caller may write to the one returned.
    return (SparseTensor._of(grid, reduced), arrays.copy(index)), lambda grad, wrt: (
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
    max_points = _checks.integer(max_points, "max_points", 1)
    most = _checks.INT32_MAX if max_voxels is None else _checks.integer(max_voxels, "max_voxels", 1)
    backend = _backend.of(points=points, features=features, batch=batch)
    arrays, segments, points = backend.arrays, backend.segments, _checks.array(points, "points", backend)
    grid, index = _locate(backend, points, batch, spatial_shape, batch_size, voxel_size, origin)
    _warn_if_coarse(grid, points, stacklevel=3)
    rows = _checks.features(points if features is None else features, "features", backend, len(points))
    if len(grid) > most:
        grid, index = _earliest(grid, index, most)
    _room.require_rows(backend, rows, len(grid) * max_points, "lower max_points or max_voxels")
    slots = segments.leading(segments.group(index, len(grid)), max_points)
    groups = arrays.take(rows, slots.reshape(slots.size)).reshape(*slots.shape, rows.shape[1])
    counts = arrays.apply(np.minimum, segments.count(index, len(grid)), max_points)
    return grid, groups, arrays.astype(counts, np.int32), index


def _earliest(grid: Grid, index: Array, most: int) -> tuple[Grid, Array]:
    """Cut a sorted grid down to the `most` voxels of each batch entry that come first in `index`."""
    backend, size, ((low, *_), (high, *_)) = grid._backend, len(grid), grid._box
    arrays, batch = backend.arrays, grid._sites[:, :1]
    first = backend.segments.earliest(index, size).reshape(size, 1)
    order = backend.sites.sort_order(
        arrays.concatenate([batch, first], 1, np.int32), ((low, 0), (high, len(index)))
    )
    # In that order, a voxel is late if the one `most` places before it belongs to the same entry.
    early = [arrays.full((most, 1), True, bool), arrays.apply(np.not_equal, batch[most:], batch[:-most])]
    kept, rows = subgrid(grid, arrays.put(arrays.concatenate(early, 0, bool), order, size))
    from_one = arrays.put(arrays.arange(len(rows) + 1)[1:], rows, size)  # `put` and `take` fill in zeros
    return kept, arrays.apply(np.subtract, arrays.take(from_one, index), 1)


def _locate(
    backend: Backend,
    points: Array,
    batch: Any,
    spatial_shape: Any,
    batch_size: Any,
    voxel_size: Any,
    origin: Any,
) -> tuple[Grid, Array]:
    """The sorted grid of the points' voxels, and each point's int32 row in it, or -1."""
    if points.ndim != 2:
        raise ValueError(f"points must have shape (points, axes), not {points.shape}")
    arrays, ndim = backend.arrays, _checks.axes(points.shape[1], "points")
    frame = _frame.frame(ndim, spatial_shape, batch_size, voxel_size, origin)
    dtype = _types.wide(_types.promote(points.dtype))
    with np.errstate(all="ignore"):
        size, corner = np.array(frame.voxel_size, dtype), np.array(frame.origin, dtype)
    if not (np.isfinite([size, corner]).all() and size.all()):
        raise ValueError(
            f"{frame.lattice()} do not fit the points' type, {points.dtype}; give float64 points"
        )
    ids = None if batch is None else arrays.astype(batch_ids(batch, len(points), backend), np.int64)
    limit = frame.limit if spatial_shape is not None else ((-(2**62),) * (1 + ndim), (2**62,) * (1 + ndim))
    rows, keep = backend.points.quantise(arrays.astype(points, dtype), ids, size, corner, limit)
    grid, index = Grid._merging(backend, rows, keep, frame)
    grid._frame = _frame.fit(frame, grid._box, len(grid), batch_size is None)
    return grid, index


def _warn_if_coarse(grid: Grid, points: Array, stacklevel: int) -> None:
    if not len(grid):
        return
    dtype = _types.promote(points.dtype)
    epsilon = 2.0**-7 if dtype.type.__name__ == "bfloat16" else float(np.finfo(dtype).eps)
    (_, *low), (_, *high) = grid._box
    for first, last, size, origin in zip(low, high, *grid._frame[2:], strict=True):
        furthest = max(abs(origin + first * size), abs(origin + (last + 1) * size))
        if furthest * epsilon > size * _COARSE:
            warnings.warn(
                f"{dtype} is too coarse for voxels of {size:g} at positions near {furthest:g}, where it "
                f"steps by up to {furthest * epsilon:.2g}; read the points as float64, or subtract an offset "
                "before you narrow them",
                RuntimeWarning,
                stacklevel=stacklevel,
            )
            return


@differentiable("x")
def devoxelize(x: SparseTensor, voxel_of_point: Any) -> tuple[Array, Backward]:
    """The `(P, C)` array of each point's row of `x`, with zeros where `voxel_of_point` is -1.

    point_logits = sa.devoxelize(logits, voxel_of_point)
    """
    backend = _backend.of(x=tensor(x, "x"), voxel_of_point=voxel_of_point)
    rows = len(x)
    index = _checks.index(voxel_of_point, "voxel_of_point", backend, rows)
    _room.require_rows(backend, x.features, len(index), "pass fewer points at a time")

    def backward(grad: Array, wrt: frozenset[str]) -> tuple[Array]:
        # The index may be the caller's own array. It is checked again, as a changed one must do no harm.
        groups = backend.segments.group(_checks.index(index, "voxel_of_point", backend, rows), rows)
        return (backend.segments.total(groups, grad),)

    return backend.arrays.take(x.features, index), backward


@differentiable("values")
def segment_reduce(values: Any, index: Any, size: int, reduce: str) -> tuple[Array, Backward]:
    """Reduce `(N, ...)` values to `(size, ...)`: row `i` of the result combines those whose `index` is `i`.

    `reduce` is as in `voxelize`. An index of -1 is skipped, and an empty group gives 0. For example,
    `segment_reduce(intensity, voxel_of_point, len(x), "max")` has a value for each voxel.
    """
    _checks.choice(reduce, "reduce", _reduce.MODES)
    backend, size = _backend.of(values=values, index=index), _checks.integer(size, "size", 0)
    values = _checks.array(values, "values", backend)
    # The pullback keeps its own index, since a change to the caller's must do no harm.
    index = backend.arrays.copy(_checks.index(index, "index", backend, size))
    shape, channels = values.shape, math.prod(values.shape[1:])
    if shape[:1] != index.shape or not channels:
        raise ValueError(
            f"values must have {len(index)} rows, as index has, and some channel, not shape {shape}"
        )
    rows = values.reshape(len(index), channels)
    _room.require_rows(backend, rows, size, "number the groups without gaps, as sa.unique does")
    reduced, spread = _reduce.by_index(backend, rows, index, size, reduce)
    return reduced.reshape(size, *shape[1:]), lambda grad, wrt: (
        spread(grad.reshape(size, channels)).reshape(shape),
    )
