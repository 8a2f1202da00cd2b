"""Weighted bilinear samples from a pyramid of maps, and their gradients.

Samples have the shape `(B, Q, G, L, K)`: batch entry, query, group, level and point. The `L * K` samples of
a group are summed, in order, into one row of channels. A group reads one slot, which is a view or a head.

`maps` has a matrix for each level, or one for all. For a level's `height, width, first, entry, slot, step`,
pixel `(y, x)` of slot `v` of batch entry `b` is row `first + b * entry + v * slot + (y * width + x) * step`.
"""

from collections.abc import Sequence
from typing import Protocol, TypeVar

from .types import Array

CellsT = TypeVar("CellsT")


class Sampling(Protocol[CellsT]):
    def locate(
        self,
        maps: Sequence[Array],
        levels: Array,
        shape: tuple[int, ...],
        slots: int,
        locations: Array,
        views: Array | None,
    ) -> CellsT:
        """Find each sample's cell.

        Any value is safe in `locations`, which has the type that sums are kept in.

        Without `views`, it has an `(x, y)` for each sample, 0 and 1 are a map's edges, and group `g` reads
        slot `g`. With them, it has an `(x, y, _)` for each group, 0 and 1 are the outer pixels' centres, and
        a group reads the slot nearest to its view.
        """

    def gather(self, cells: CellsT, weights: Array, groups_last: bool) -> Array:
        """Each group's sum, as `(B * Q, G, C)` or else `(B * Q, C, G)`, in the maps' type."""

    def by_group(self, grad: Array, groups_last: bool) -> Array:
        """The gradient of `gather`'s result in the form that `sample_gradients` and `scatter` take."""

    def sample_gradients(self, cells: CellsT, weights: Array, grad: Array) -> tuple[Array, Array]:
        """The gradients of the locations and of the weights, flat and in the weights' type."""

    def scatter(self, cells: CellsT, weights: Array, grad: Array) -> list[Array]:
        """The gradient of each matrix, in the weights' type or the maps'."""
