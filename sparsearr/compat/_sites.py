"""Grids from tensors of coordinates, and back. Both libraries put the batch index in the first column."""

from collections.abc import Sequence
from typing import NamedTuple

import sparsearr as sa

from .._core import internal
from .._interface.types import Array
from ..interop._tensors import beside, to_array, to_tensor, torch

Ints = tuple[int, ...]


class Merged(NamedTuple):
    """The distinct sites of some rows, in order of first appearance. Both indices are int64."""

    grid: sa.Grid
    first: torch.Tensor  # each site's first row
    inverse: torch.Tensor  # each row's site

    @property
    def has_repeats(self) -> bool:
        return len(self.first) < len(self.inverse)


def merge(coordinates: torch.Tensor, voxel_size: Ints | int = 1) -> Merged:
    """Merge the repeats among `(N, 1 + D)` integer coordinates."""
    rows = torch.arange(len(coordinates), device=coordinates.device)
    with beside(coordinates):
        sites = to_array(coordinates)
        x = sa.SparseTensor(
            sites[:, 1:], to_array(rows), sites[:, 0], duplicates="first", voxel_size=voxel_size
        )
    if len(x) == len(rows):
        return Merged(x.grid, rows, rows)
    return Merged(x.grid, to_tensor(x.features)[:, 0], lookup(x.grid, coordinates))


def lookup(grid: sa.Grid, coordinates: torch.Tensor) -> torch.Tensor:
    """The int64 row of each of these `(M, 1 + D)` sites, or -1."""
    with beside(coordinates):
        sites = to_array(coordinates)
        return to_tensor(grid.lookup(sites[:, 1:], sites[:, 0])).long()


def coordinates_of(grid: sa.Grid) -> torch.Tensor:
    """A new `(N, 1 + D)` int32 tensor."""
    return to_tensor(internal.sites(grid).copy())


def per_axis(value: int | Sequence[int] | Array | torch.Tensor, name: str, ndim: int) -> list[int]:
    """One integer for each axis, from one for all or from any sequence of them."""
    value = value.tolist() if hasattr(value, "tolist") else value
    values = list(value) if isinstance(value, Sequence) else [value] * ndim
    if len(values) != ndim or any(int(v) != v for v in values):
        raise ValueError(f"{name} must be an integer, or one for each of {ndim} axes, not {value!r}")
    return [int(v) for v in values]
