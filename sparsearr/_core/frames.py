"""Where a grid's sites lie in space, and how far they may go."""

import math
from typing import Any, NamedTuple

from .._interface.types import Box
from . import checks
from .checks import INT32_MAX, INT32_MIN


class Frame(NamedTuple):
    """A grid's options, checked."""

    spatial_shape: tuple[int, ...] | None
    batch_size: int
    voxel_size: tuple[float, ...]
    origin: tuple[float, ...]

    @property
    def limit(self) -> Box:
        """The box that sites may lie in."""
        ndim = len(self.origin)
        if self.spatial_shape is None:
            return (0, *[INT32_MIN] * ndim), (INT32_MAX,) * (1 + ndim)
        return (0,) * (1 + ndim), (INT32_MAX, *[n - 1 for n in self.spatial_shape])

    def aligns_with(self, other: "Frame") -> bool:
        """Whether a site is the same cell in both, up to rounding."""
        return self[2:] == other[2:] or (
            len(self.origin) == len(other.origin)
            and all(
                math.isclose(size, other_size, rel_tol=1e-6)
                and math.isclose(origin, other_origin, rel_tol=1e-14, abs_tol=1e-6 * size)
                for size, origin, other_size, other_origin in zip(*self[2:], *other[2:], strict=True)
            )
        )

    def lattice(self) -> str:
        return f"voxel_size {self.voxel_size} and origin {self.origin}"


def frame(ndim: int, spatial_shape: Any, batch_size: Any, voxel_size: Any, origin: Any) -> Frame:
    """Check the options. A `batch_size` of `None` becomes 1, for `fit` to raise."""
    return Frame(
        None if spatial_shape is None else checks.per_axis(spatial_shape, "spatial_shape", ndim, 0, 2**31),
        1 if batch_size is None else checks.integer(batch_size, "batch_size", 1, 2**31),
        checks.reals_per_axis(voxel_size, "voxel_size", ndim, positive=True),
        checks.reals_per_axis(origin, "origin", ndim),
    )


def fit(options: Frame, box: Box, rows: int, grow_batch: bool) -> Frame:
    """Check that `rows` sites within `box` obey the options. With `grow_batch`, `batch_size` follows them."""
    (first, *low), (last, *high) = box
    if first < 0 or last > INT32_MAX:
        raise ValueError(f"batch ids must be from 0 to {INT32_MAX}, not {first if first < 0 else last}")
    if grow_batch:
        options = options._replace(batch_size=last + 1)
    elif last >= options.batch_size:
        raise ValueError(f"batch holds the id {last}, but batch_size is {options.batch_size}")
    least, most = options.limit
    for axis in range(len(low) if rows else 0):
        if low[axis] < least[axis + 1] or high[axis] > most[axis + 1]:
            bound = "int32" if options.spatial_shape is None else f"spatial_shape {options.spatial_shape}"
            raise ValueError(
                f"coordinates on axis {axis} run from {low[axis]} to {high[axis]}, outside {bound}; "
                "shift them, or use larger voxels or a larger shape"
            )
    return options
