"""Which tiles a point belongs to: the one that owns its voxel, and those whose halo holds it."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._core import backends, checks, memory
from .._core.hash_table import unique
from .._interface.types import ceil_div
from ..ops._quantize import voxel_grid
from ..ops.sorting import argsort

Key = tuple[int, ...]
"""A tile's number along each axis."""

# Points are binned so many at a time that their copies for halos come to about this many.
_COPIES = 1 << 20


class Tiling(NamedTuple):
    """Tile `k` owns the sites from `k * tile` up to the next. An axis whose `tile` is None is not cut."""

    voxel_size: tuple[float, ...]
    origin: tuple[float, ...]
    tile: tuple[int | None, ...]
    halo: tuple[int, ...]

    @classmethod
    def checked(cls, ndim: int, voxel_size: Any, origin: Any, tile: Any, halo: Any, align: Key) -> "Tiling":
        sizes = [tile] * ndim if checks.length(tile) is None else tile
        if checks.length(sizes) != ndim:
            raise ValueError(f"tile must be one integer or {ndim}, one for each axis, not {tile!r}")
        given = checks.per_axis([1 if size is None else size for size in sizes], "tile", ndim, 1)
        tiling = cls(
            checks.reals_per_axis(voxel_size, "voxel_size", ndim, positive=True),
            checks.reals_per_axis(origin, "origin", ndim),
            tuple(
                None if size is None else ceil_div(n, a) * a
                for size, n, a in zip(sizes, given, align, strict=True)
            ),
            checks.per_axis(halo, "halo", ndim, 0),
        )
        if tiling._copies() > _COPIES / 16:
            raise ValueError(
                f"a halo of {halo} around tiles of {tile} puts each point in about {tiling._copies():,.0f} "
                "tiles; make the tiles larger"
            )
        return tiling

    @property
    def chunk(self) -> int:
        """How many points to bin at a time."""
        return math.ceil(_COPIES / self._copies())

    def _copies(self) -> float:
        return math.prod(1 + 2 * halo / n for n, halo in zip(self.tile, self.halo, strict=True) if n)

    def sites(self, points: np.ndarray, first_row: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the finite points, and the int32 site of each, exactly as `voxelize` finds it."""
        points = checks.array(points, "points", backends.CPU)
        grid, index = voxel_grid(
            backends.CPU, points, None, None, None, self.voxel_size, self.origin, first_row
        )
        rows = np.flatnonzero(index >= 0)
        return rows, backends.CPU.arrays.gather_rows(grid.coords, index[rows])

    def members(self, sites: np.ndarray) -> Iterator[tuple[Key, np.ndarray]]:
        """Each tile that owns some of these sites or has them in its halo, with their ascending rows."""
        rows, keys = np.arange(len(sites), dtype=np.int32), np.zeros(sites.shape, np.int64)
        for axis, (size, halo) in enumerate(zip(self.tile, self.halo, strict=True)):
            if size:
                position = sites[:, axis][rows].astype(np.int64)
                first = (position - halo) // size
                counts = (position + halo) // size - first + 1
                total = int(counts.sum())
                memory.require(
                    backends.CPU, 32 * total * len(self.tile), "the halos", "make the tiles larger"
                )
                rows, keys = np.repeat(rows, counts), np.repeat(keys, counts, axis=0)
                keys[:, axis] = np.arange(total) + np.repeat(first - (np.cumsum(counts) - counts), counts)
        tiles, inverse, counts = unique(keys, return_inverse=True, return_counts=True)
        groups = np.split(rows[argsort(inverse)], np.cumsum(counts))
        return zip(map(tuple, tiles.tolist()), groups, strict=False)

    def owned(self, key: Key, sites: np.ndarray) -> np.ndarray:
        """Whether each site is in the tile itself."""
        inside = np.ones(len(sites), bool)
        for number, size, column in zip(key, self.tile, sites.T, strict=True):
            if size:
                inside &= (column >= number * size) & (column < (number + 1) * size)
        return inside

    def describe(self, key: Key) -> str:
        spans = [
            f"{origin + number * size * step:.12g} to {origin + (number + 1) * size * step:.12g}"
            if size
            else "all"
            for number, size, step, origin in zip(key, self.tile, self.voxel_size, self.origin, strict=True)
        ]
        return f"tile {key}, which covers {' by '.join(spans)},"
