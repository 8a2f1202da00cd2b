"""Which voxel each point falls in, and the grid of those voxels."""

import math
import numbers
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core import checks, dtypes, frames, internal
from .._core.backends import Backend
from .._core.callers import caller_level
from .._core.frames import Frame
from .._core.grid import Grid, batch_ids
from .._interface.types import Array

# Points are too coarse when neighbouring values of their type lie this part of a voxel apart.
_MAX_SPACING = 1 / 32
# Below this, integers and their differences are exact in float64.
_MAX_EXACT_INTEGER = 2**52


def voxel_grid(
    backend: Backend,
    points: Array,
    batch: Any,
    spatial_shape: Any,
    batch_size: Any,
    voxel_size: Any,
    origin: Any,
    first_row: int = 0,
) -> tuple[Grid, Array]:
    """The sorted grid of the points' voxels, and each point's int32 row in it, or -1.

    Errors count rows from `first_row`, for points that are a part of the user's.
    """
    if points.ndim != 2:
        raise ValueError(f"points must have shape (points, axes), not {points.shape}")
    arrays, ndim = backend.arrays, checks.axes(points.shape[1], "points")
    frame = frames.frame(ndim, spatial_shape, batch_size, voxel_size, origin)
    positions, lattice = points, frame
    if _beyond_float64(backend, points, frame):
        positions, lattice = _from_integers(backend, points, frame, voxel_size, origin)
    dtype = dtypes.wide(dtypes.promote(positions.dtype))
    with np.errstate(all="ignore"):
        size, corner = np.array(lattice.voxel_size, dtype), np.array(lattice.origin, dtype)
    if not all(0 < abs(value) < math.inf for value in size.tolist()) or not all(
        map(math.isfinite, corner.tolist())
    ):
        raise ValueError(
            f"{frame.lattice()} do not fit the points' type, {points.dtype}; give float64 points"
        )
    ids = None if batch is None else arrays.astype(batch_ids(batch, len(points), backend), np.int64)
    limit = frame.limit if spatial_shape is not None else ((-(2**62),) * (1 + ndim), (2**62,) * (1 + ndim))
    rows, keep = backend.points.quantize(arrays.astype(positions, dtype), ids, size, corner, limit)
    grid, index = internal.merged_grid(backend, rows, keep, frame)
    low, high = box = internal.bounds(grid)
    if min(low[1:]) < checks.INT32_MIN or max(high[1:]) > checks.INT32_MAX:
        cells = arrays.to_host(rows)[:, 1:]
        raise _out_of_range(arrays.to_host(points), cells, arrays.to_host(keep), frame, first_row)
    grid = internal.reframed(grid, frames.fit(frame, box, len(grid), batch_size is None))
    _warn_if_coarse(grid, dtypes.promote(positions.dtype), lattice)
    return grid, index


def _beyond_float64(backend: Backend, points: Array, frame: Frame) -> bool:
    """Whether these are integers that float64 would round, or that count from an origin that it would."""
    if points.dtype.kind not in "iu" or points.itemsize < 8:
        return False
    return (
        max(map(abs, (*checks.extremes(checks.signed(points, backend), backend), *frame.origin)))
        >= _MAX_EXACT_INTEGER
    )


def _from_integers(
    backend: Backend, points: Array, frame: Frame, voxel_size: Any, origin: Any
) -> tuple[Array, Frame]:
    """float64 positions and a lattice that put 64-bit integers in their true cells.

    A whole origin is subtracted, and a whole voxel size divided by, before anything becomes a float.
    """
    arrays, apply, ndim = backend.arrays, backend.arrays.apply, points.shape[1]
    axes = []
    for size, corner in zip(as_given(voxel_size, ndim), as_given(origin, ndim), strict=True):
        base = int(corner) if corner % 1 == 0 else 0
        step = int(size) if size % 1 == 0 and size < 2**63 and base == corner else 1
        axes.append((step, base, size / step, corner - base))
    steps, bases, sizes, corners = zip(*axes, strict=True)

    def row(values: Sequence[int], dtype: Any) -> Array:
        return arrays.from_host(np.array(values, dtype))

    # floor((p - base) / step) is the difference of the quotients, less 1 if the remainders borrow.
    base_quotients, base_remainders = zip(*map(divmod, bases, steps), strict=True)
    quotients = apply(np.floor_divide, points, row(steps, points.dtype))
    borrows = apply(
        np.less, apply(np.remainder, points, row(steps, points.dtype)), row(base_remainders, points.dtype)
    )
    # Subtracting 32 bits at a time in float64 cannot overflow, and is exact for any result within int32.
    upper = arrays.astype(apply(np.right_shift, quotients, 32), np.float64)
    lower = arrays.astype(apply(np.bitwise_and, quotients, 2**32 - 1), np.float64)
    upper = apply(np.subtract, upper, row([q >> 32 for q in base_quotients], np.float64))
    lower = apply(np.subtract, lower, row([q & 2**32 - 1 for q in base_quotients], np.float64))
    positions = apply(np.add, apply(np.multiply, upper, 2.0**32), apply(np.subtract, lower, borrows))
    return positions, frame._replace(voxel_size=sizes, origin=corners)


def as_given(value: Any, ndim: int) -> list[Any]:
    """A checked option for each axis, with its integers unrounded."""
    items = np.broadcast_to(np.asarray(value, object), ndim)
    return [int(item) if isinstance(item, numbers.Integral) else float(item) for item in items]


def _out_of_range(
    points: np.ndarray, cells: np.ndarray, keep: np.ndarray, frame: Frame, first_row: int
) -> ValueError:
    outside = keep[:, None] & ((cells < checks.INT32_MIN) | (cells > checks.INT32_MAX))
    row, axis = np.argwhere(outside)[0].tolist()
    return ValueError(
        f"row {first_row + row:,} of points has {points[row, axis]!s} on axis {axis}. With voxels of "
        f"{frame.voxel_size[axis]:g} from origin {frame.origin[axis]:.17g}, its site is outside int32; drop "
        "that point, or use a nearer origin, larger voxels or a spatial_shape"
    )


def _warn_if_coarse(grid: Grid, dtype: np.dtype, lattice: Frame) -> None:
    if not len(grid):
        return
    epsilon = 2.0**-7 if dtype.type.__name__ == "bfloat16" else float(np.finfo(dtype).eps)
    (_, *low), (_, *high) = internal.bounds(grid)
    for first, last, size, origin in zip(low, high, lattice.voxel_size, lattice.origin, strict=True):
        furthest = max(abs(origin + first * size), abs(origin + (last + 1) * size))
        if furthest * epsilon > size * _MAX_SPACING:
            warnings.warn(
                f"{dtype} is too coarse for voxels of {size:g} at positions near {furthest:g}, where it "
                f"steps by up to {furthest * epsilon:.2g}; read the points as float64, or subtract an offset "
                "before you narrow them",
                RuntimeWarning,
                stacklevel=caller_level(),
            )
            return
