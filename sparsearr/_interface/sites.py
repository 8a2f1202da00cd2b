"""Sets of sites: rows of integers, the batch id first. Sorting them, merging them and deriving new ones.

A box is a pair of tuples of Python integers: the least and the greatest value in each column. The box of no
rows is all zeros.
"""

from typing import NamedTuple, Protocol

from .types import Array, Box


class OrderedSites(NamedTuple):
    """Distinct sites, the permutation that sorts them, and a box that holds them."""

    sites: Array  # (N, 1 + D) int32
    order: Array  # int32
    box: Box


class Sites(Protocol):
    def bounds(self, rows: Array, keep: Array | None = None) -> Box:
        """The box of the rows where `keep`.

        Column 0 covers the others too: their batch entries still exist.
        """

    def find_duplicate(self, rows: Array) -> tuple[Box, int, Array | None]:
        """The box, the first row that is a duplicate (or -1), and the sort order if it came for free."""

    def sort_order(self, rows: Array, box: Box) -> Array:
        """The int32 permutation that sorts rows lexicographically and stably."""

    def unique(self, rows: Array, keep: Array | None = None) -> tuple[Array, Array, Box]:
        """Merge equal rows among those where `keep`.

        Gives the first occurrence of each distinct row, in sorted order; each row's place in that list, or -1
        if it was not kept; and `bounds(rows, keep)`.
        """

    def downsample(self, sites: Array, box: Box, stride: Array, limit: Box) -> OrderedSites:
        """The distinct `floor(site / stride)` that lie in `limit`, sorted. `box` holds `sites`.

        The new box keeps column 0 of `box`, as a batch entry still exists when all its sites are dropped.
        `stride`, like the taps below, is on the host, int64, and has a first column for the batch.
        """

    def output_coords(
        self, sites: Array, stride: Array, taps: Array, limit: Box, transposed: bool
    ) -> tuple[Array, Array | None]:
        """The sites in `limit` that some tap pairs with `sites`, with repeats, and which of them count.

        Those are `stride * site + tap` if transposed, else `(site - tap) / stride` where that is whole.
        """

    def ravel(self, sites: Array, shape: tuple[int, ...]) -> Array:
        """Each site's int64 position in a C-ordered array of this shape, batch axis included."""

    def unravel(self, positions: Array, shape: tuple[int, ...]) -> Array:
        """The inverse of `ravel`."""
