"""An open-addressing hash table over rows of integers.

The table is an int32 array of row numbers, -1 where empty, a power of two long and at most a third full.
Probing is linear, and a match compares the whole key.
"""

from typing import Protocol

from .types import Array


class Hashing(Protocol):
    def build(self, keys: Array) -> tuple[Array, int]:
        """The table for `(N, D)` int32 or int64 keys, and the first row that is a duplicate, or -1."""

    def index(self, keys: Array) -> Array:
        """The table for keys that are known to be distinct."""

    def lookup(self, table: Array, keys: Array, queries: Array, nonnegative: bool = False) -> Array:
        """Each query's row in `keys`, or -1.

        With `nonnegative`, a query that holds a negative number misses.
        """
