"""Searching among points, with a k-d tree that has sixteen children to a node.

The points are put in an order where every aligned run of 2^n positions is a cell of a k-d tree. So the tree
needs no links: node `i` of level `l` is the 16^l positions from `i * 16^l`, and level 0 is the points. Block
`b` of a level is its nodes `16 * b` to `16 * b + 15`, which are the children of node `b` one level up. Each
batch entry is a span of positions, and a search reads only its own.

A squared distance is the float64 sum of the squared differences, axis by axis, with no fused multiply-add.
Rounding is monotonic, so the same sum to a box's nearest or farthest corner bounds it exactly. A `limit` is
the greatest squared distance allowed, and is finite.
"""

from typing import NamedTuple, Protocol

import numpy as np

from .types import Array, ceil_div

FANOUT = 16


class Queries(NamedTuple):
    """Places to search from. Near ones should be adjacent."""

    points: Array  # (Q, D) float64
    spans: Array  # (Q, 2) int32: the first position to search, and the one after the last

    def part(self, start: int, stop: int) -> "Queries":
        return Queries(self.points[start:stop], self.spans[start:stop])


class Tree(NamedTuple):
    """Points left out of the tree come first. They have the id -1, an empty span and NaN for coordinates."""

    rows: Array  # (N,) int32: the caller's row at each position
    ids: Array  # (N,) int32, ascending: the batch id at each position
    own: Queries  # the points by position, each with its batch entry's span
    leaves: Array  # (blocks of level 0, D, 16) float64: the points again
    boxes: Array  # (blocks above level 0, 2 * D, 16) float64: each node's least corner, then its greatest
    lowest: Array  # (16 * blocks above level 0,) int32: each node's lowest row
    levels: np.ndarray  # `level_starts(N)`, on the host


def level_starts(count: int) -> np.ndarray:
    """For each level from 1, its first block in `Tree.boxes`, and then their number. Item 0 is not used."""
    blocks = [ceil_div(count, FANOUT**2), ceil_div(count, FANOUT**3)]
    while blocks[-1] > 1:
        blocks.append(ceil_div(blocks[-1], FANOUT))
    return np.cumsum([0, 0, *blocks], dtype=np.int64)


class Spatial(Protocol):
    def build(self, columns: Array, ids: Array) -> Tree:
        """The tree of `(D, N)` float32 or float64 coordinates. Points whose int32 id is -1 are left out.

        A cell is split across its longest side, and equal coordinates go in the order of their rows.
        """

    def spans(self, sorted_ids: Array, ids: Array) -> Array:
        """`Queries.spans`: the run of each of `ids` in `sorted_ids`, which is empty for -1."""

    def count_within(self, tree: Tree, queries: Queries, limit: float, most: int) -> Array:
        """How many points are within `limit` of each query, as int32, or `most` if that is less."""

    def nearest(
        self,
        tree: Tree,
        queries: Queries,
        limit: float,
        places: Array,
        sizes: Array,
        total: int,
        by_row: bool,
    ) -> tuple[Array, Array]:
        """The int32 rows and float64 distances of each query's nearest points, ties to the lower row.

        Query `q` fills the int32 `sizes[q]` items from the int64 `places[q]`, and together they cover
        `total`. They go nearest first, or else `by_row`. What `limit` leaves unfilled is -1 and infinity.
        """

    def moments_within(self, tree: Tree, queries: Queries, limit: float) -> Array:
        """For each query, the float64 sum of `np.outer(u, u)` over the points within `limit`.

        `u` is 1, followed by the point less the query. Only the lower triangle is set, and the rest is 0.
        """

    def moments_of(self, points: Array, centers: Array, table: Array) -> Array:
        """Likewise about each centre, over the rows of float64 `points` in its row of `table`, -1 aside."""

    def principal_axes(self, moments: Array) -> tuple[Array, Array]:
        """The float64 eigenvalues and eigenvectors of each covariance, by Jacobi's method.

        Values ascend from 0. Vectors are columns, with no negative last item. Without points, all is NaN.
        `moments` is overwritten.
        """

    def components(self, tree: Tree, limit: float) -> Array:
        """For each row, the lowest int32 row that steps within `limit` lead to; -1 if it is left out."""

    def farthest(self, tree: Tree, entries: np.ndarray, total: int) -> Array:
        """`total` int32 rows, each the farthest from those before it in its entry, ties to the lower row.

        A row of the host's int64 `entries` is an entry's span, the row to begin with, and the span of the
        result to fill. If it lacks that row, it begins with its lowest.
        """
