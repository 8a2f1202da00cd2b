"""Morton and Hilbert codes."""

from typing import Protocol

from .types import Array


class Order(Protocol):
    def encode(self, sites: Array, corner: Array, bits: int, hilbert: bool) -> Array:
        """The int64 codes of the last `len(corner)` columns of int32 rows, measured from `corner`."""

    def decode(self, codes: Array, ndim: int, bits: int, hilbert: bool) -> Array:
        """The int32 coordinates of int64 codes."""
