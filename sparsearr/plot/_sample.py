"""The rows of a tensor or cloud that a picture shows, on the host."""

from typing import Any, NamedTuple

import numpy as np

from .._core import backends, checks, dtypes
from .._core.grid import Grid, require_same_sites
from .._core.tensor import SparseTensor

_FARTHEST = 1e150  # an area, the product of two lengths, must be finite


class Sample(NamedTuple):
    positions: np.ndarray
    """Finite float64 `(N, 3)`, lowest first, so that higher points are drawn over them."""
    values: list[np.ndarray]
    """`(N, C)` for each panel."""
    ndim: int
    cell: float | None
    """The side of a voxel, enlarged to make up for thinning. A cloud has none."""
    notes: list[str]
    """What was left out."""


def sample(x: Any, panels: dict[str, Any], entry: int, max_points: int | None) -> Sample:
    """A panel that is `None` gets a tensor's features, or else the heights."""
    grid = x.grid if isinstance(x, SparseTensor) else x if isinstance(x, Grid) else None
    points = _host(x if grid is None else grid.centers(), "x").astype(np.float64, copy=False)
    if points.shape == (0,):
        points = points.reshape(0, 3)
    if points.ndim != 2 or not points.shape[1]:
        raise ValueError(f"x must be a tensor, a grid or points of shape (points, axes), not {points.shape}")
    ndim, points, notes = points.shape[1], points[:, :3], []
    default = x if isinstance(x, SparseTensor) else points[:, -1]
    values = [_rows(default if v is None else v, name, grid, len(points)) for name, v in panels.items()]

    entries = 1 if grid is None else grid.batch_size
    entry = checks.integer(entry, "entry", 0, entries - 1)
    wanted = np.isfinite(points).all(axis=1)
    if grid is not None and entries > 1:
        wanted &= _host(grid.batch, "batch") == entry
        notes.append(f"entry {entry} of {entries:,}")
    if ndim > 3:
        notes.append(f"the first 3 of {ndim} axes")
    rows = np.flatnonzero(wanted)
    count = len(rows)
    if max_points is not None and count > checks.integer(max_points, "max_points", 1):
        rows = np.sort(np.random.default_rng(0).choice(rows, max_points, replace=False))
        notes.append(f"{len(rows):,} of {count:,} {'points' if grid is None else 'sites'}")
    positions = np.pad(points[rows], ((0, 0), (0, 3 - points.shape[1])))
    order = np.argsort(positions[:, 2], kind="stable")
    cell = None if grid is None else float(grid.voxel_size[:2].max() * (count / max(len(rows), 1)) ** 0.5)
    if (farthest := max(abs(positions).max(initial=0), cell or 0)) > _FARTHEST:
        raise ValueError(f"x reaches {farthest:.3g}, and a picture only {_FARTHEST:g}; scale it down")
    return Sample(positions[order], [v[rows[order]] for v in values], ndim, cell, notes)


def _rows(values: Any, name: str, grid: Grid | None, count: int) -> np.ndarray:
    if isinstance(values, SparseTensor):
        if grid is not None:
            require_same_sites(grid, values.grid, f"x and {name}")
        values = values.features
    return checks.features(_host(values, name), name, backends.CPU, count)


def _host(value: Any, name: str) -> np.ndarray:
    array = checks.host_copy(value, name)
    return array.astype(np.float32) if dtypes.is_half(array.dtype) else array
