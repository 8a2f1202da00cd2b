"""Which sites a convolution or a pool writes to."""

import functools
import math
from typing import Any

from .._interface.types import ceil_div
from . import backends, checks, memory
from .checks import INT32_MAX, INT32_MIN
from .frames import Frame
from .geometry import Geometry, Ints
from .grid import Grid, grid_of


def output_grid(
    grid: Grid, geometry: Geometry, transposed: bool, expand: bool, output_padding: Any, onto: Any
) -> Grid:
    """The caller's grid, the input's own, or one that the input derives and then owns."""
    expand = checks.flag(expand, "expand")
    extra = checks.per_axis(output_padding, "output_padding", len(geometry.stride), 0)
    if not transposed and any(extra):
        raise ValueError("output_padding is only for a transposed map")
    if onto is not None:
        if expand or any(extra):
            raise ValueError("onto gives the output sites, so it cannot go with expand or output_padding")
        onto = _given(grid, geometry, transposed, grid_of(onto, "onto"))
        if onto is grid and geometry.unstrided and not transposed:
            _require_centred(geometry)
        return onto
    if geometry.unstrided and not expand and not transposed:
        _require_centred(geometry)
        return grid

    shape = _shape(grid._frame.spatial_shape, geometry, transposed, expand, extra)
    by_taps = transposed or (expand and not geometry.is_cell)
    key = geometry.key if by_taps else geometry.stride, transposed, shape
    if (known := grid._child(key)) is not None:
        return known
    backend, frame = grid._backend, _scaled(grid._frame, geometry, transposed)._replace(spatial_shape=shape)
    backend.require_not_capturing()
    stride, taps = geometry.with_batch
    if by_taps:
        if shape is None and len(grid):
            _require_int32(grid, geometry, transposed)
        _require_memory(grid, geometry, frame, transposed)
        rows, keep = backend.sites.output_coords(grid._sites, stride, taps, frame.limit, transposed)
        derived, _ = Grid._merging(backend, rows, keep, frame, grid._box)
    else:
        sites, order, box = backend.sites.downsample(grid._sites, grid._box, stride, frame.limit)
        derived = Grid._of(backend, sites, box, frame, order)
    return grid._adopt(key, derived)


def _require_memory(grid: Grid, geometry: Geometry, frame: Frame, transposed: bool) -> None:
    """Refuse a kernel that reaches too many sites. Even counting them takes long, so a sample is counted."""
    backend, most = grid._backend, len(grid) * len(geometry.taps)
    pair_bytes = 4 * grid.ndim + 32  # a site, and what sorting it takes
    if most * pair_bytes > memory.ALWAYS_FITS:
        sample = backend.arrays.copy(grid._sites[:: most // memory.SAMPLED_PAIRS + 1])
        rows, _ = backend.sites.output_coords(sample, *geometry.with_batch, frame.limit, transposed)
        pairs = len(rows) * len(grid) // len(sample)
        what = f"a kernel map of about {pairs:,} pairs"
        memory.require(backend, pairs * pair_bytes, what, "use fewer taps, or give the output sites as onto=")


def _scaled(frame: Frame, geometry: Geometry, transposed: bool) -> Frame:
    size = [v / s if transposed else v * s for v, s in zip(frame.voxel_size, geometry.stride, strict=True)]
    if not 0 < min(size) <= max(size) < math.inf:
        raise ValueError(
            f"stride {geometry.stride} takes voxel_size {frame.voxel_size} out of float64's range"
        )
    return frame._replace(voxel_size=tuple(size))


def _given(grid: Grid, geometry: Geometry, transposed: bool, onto: Grid) -> Grid:
    backends.of(x=grid, onto=onto)
    if onto.ndim != grid.ndim:
        raise ValueError(f"onto has {onto.ndim} axes, but the input has {grid.ndim}")
    _require_lattice(grid._frame, geometry, transposed, onto._frame)
    return onto


@functools.lru_cache(128)
def _require_lattice(frame: Frame, geometry: Geometry, transposed: bool, onto: Frame) -> None:
    implied = _scaled(frame, geometry, transposed)
    if not implied.aligns_with(onto):
        raise ValueError(
            f"onto has {onto.lattice()}, but stride {geometry.stride} leads to {implied.lattice()}; "
            "it may be the wrong level. If it is right, say so with onto.replace(voxel_size=, origin=)"
        )


@functools.lru_cache(128)
def _require_centred(geometry: Geometry) -> None:
    if geometry.padding is None or geometry.kernel_size is None:
        return
    for k, low, high in zip(geometry.kernel_size, geometry.low, geometry.high, strict=True):
        if k % 2 and low != -high:
            raise ValueError(
                f"padding {geometry.padding} puts the odd kernel {geometry.kernel_size} off-centre on the "
                "input's own sites; leave padding out, or give the shifted offsets as taps="
            )


@functools.lru_cache(256)
def _shape(
    shape: Ints | None, geometry: Geometry, transposed: bool, expand: bool, extra: Ints
) -> Ints | None:
    if shape is None:
        return None
    result = []
    for axis, (n, s) in enumerate(zip(shape, geometry.stride, strict=True)):
        if geometry.padding is None or not (transposed or expand):
            result.append(n * s + extra[axis] if transposed else ceil_div(n, s))
        else:
            overhang = geometry.high[axis] - geometry.low[axis] + 1 - 2 * geometry.padding[axis]
            result.append(
                max(0, (n - 1) * s + overhang + extra[axis] if transposed else (n - overhang) // s + 1)
            )
    if max(result) > 2**31:
        raise ValueError(f"the output's shape {tuple(result)} is beyond int32 coordinates")
    return tuple(result)


def _require_int32(grid: Grid, geometry: Geometry, transposed: bool) -> None:
    """Refuse an unbounded result that would leave int32, since dropping its sites would be silent."""
    for axis, s in enumerate(geometry.stride):
        low, high = grid._box[0][axis + 1], grid._box[1][axis + 1]
        if transposed:
            low, high = low * s + geometry.low[axis], high * s + geometry.high[axis]
        else:
            low, high = -((geometry.high[axis] - low) // s), (high - geometry.low[axis]) // s
        if low < INT32_MIN or high > INT32_MAX:
            raise ValueError(
                f"the output's coordinates on axis {axis} would run from {low} to {high}, outside int32; "
                "shift the input towards 0"
            )
