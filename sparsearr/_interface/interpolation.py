"""Multilinear weights between points and sites, and the sums that use them.

`corners` lists the sites around a chunk of points as two `(P, W)` tables: int32 `rows`, -1 where there is no
site, and float64 `weights`. The other functions read those tables, so one search serves a value and all its
gradients, and a caller may scale the weights first. A weight of 0 adds nothing, even to infinity or NaN.

Positions are `(P, D)` float64, and count from int64 `origins`: `(P, 1 + D)` sites, or `(P, 1)` batch ids
whose coordinates are 0, or `None` for all 0. The two are never added in floats, so a small offset from a far
site stays exact. Features and their gradients are float32 or float64.
"""

from typing import Protocol

from .types import Array


class Interpolation(Protocol):
    CHUNK: int
    """How many entries of the tables to ask for at a time."""
    SAMPLES: int
    """How many interpolated values a deformable convolution holds at a time."""

    def corners(
        self, table: Array, sites: Array, positions: Array, origins: Array | None
    ) -> tuple[Array, Array]:
        """Each point's sites `floor(position) + {0, 1}` and their weights.

        `table` is the hash table of `sites`.

        `W` is the lesser of `2**D` and the number of sites: where sites are fewer, each is tried in turn.
        """

    def gather(self, rows: Array, weights: Array, values: Array, result: Array) -> None:
        """Fill `result[i]` with the sum of `weights[i, j] * values[rows[i, j]]`, in order of `j`."""

    def scatter(self, rows: Array, weights: Array, values: Array, sums: Array) -> None:
        """The transpose: add `weights[i, j] * values[i]` to float64 `sums[rows[i, j]]`, in order of `i`."""

    def weight_gradient(self, rows: Array, values: Array, grad: Array) -> Array:
        """The float64 gradient of `gather`'s weights: `grad[i] @ values[rows[i, j]]`, or 0 without a site."""

    def modulate(self, rows: Array, weights: Array, factors: Array, d_weights: Array | None) -> Array:
        """Multiply each point's weights by its float64 factor, in place.

        `d_weights`, the gradient of those products, becomes that of the weights as they were, and the result
        is that of the factors. Without it the result is empty.
        """

    def position_gradient(
        self,
        rows: Array,
        sites: Array,
        positions: Array,
        origins: Array | None,
        d_weights: Array,
        result: Array,
    ) -> None:
        """Fill the float64 `(P, D)` gradient of the positions from that of `corners`' weights."""

    def corner_cells(self, positions: Array, origins: Array | None) -> tuple[Array, Array]:
        """int64 rows `(batch, lowest corner, spans)` of the int32 corners with weight, and which have any.

        Bit `d` of `spans` tells that there are two along axis `d`.
        """
