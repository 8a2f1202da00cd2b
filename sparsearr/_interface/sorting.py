"""Stable sorting of each row, or lane, of a contiguous `(lanes, n)` array of any number type.

A key's rank is an unsigned integer of the key's size that rises in the wanted order. Both zeros have one rank
and NaN has the greatest.
"""

from typing import Protocol

from .types import Array


class Sorting(Protocol):
    def argsort(self, keys: Array, descending: bool, valid_count: Array | None = None) -> Array:
        """The int64 positions that sort each lane. From the int32 `valid_count[lane]` on, they stay put."""

    def sort(self, keys: Array, descending: bool) -> Array:
        """`gather(keys, argsort(keys, descending))`, bit for bit, from a sort of the ranks alone."""

    def block_ranks(self, keys: Array, descending: bool, width: int) -> Array:
        """The least rank in each block of `width` keys, a power of two. A lane's last block may be short."""

    def open_blocks(self, keys: Array, descending: bool, width: int, blocks: Array) -> tuple[Array, Array]:
        """The ranks and int64 positions of the keys in each lane's `blocks`.

        Past its end, ranks are greatest.
        """

    def gather(self, values: Array, index: Array) -> Array:
        """`values[lane, index[lane, j]]`, for a contiguous int64 index."""

    def scatter(self, values: Array, index: Array, n: int) -> Array:
        """The transpose of `gather`: lanes of `n` zeros, with the values at their distinct positions."""
