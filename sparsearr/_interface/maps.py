"""Kernel maps: which input row each tap brings to each output row. Building and converting them."""

from typing import Protocol, TypeVar

from .types import Array, Segments

PairsT = TypeVar("PairsT")


class Maps(Protocol[PairsT]):
    def pack(self, sites: Array, order: Array, corner: Array, scale: Array) -> Array:
        """The int64 keys `(sites[order] - corner) @ scale`."""

    def search_sorted(
        self, keys: Array, order: Array, out_keys: Array, out_order: Array, offsets: Array
    ) -> PairsT:
        """Pair each output with the input whose key is its own plus a tap's offset. Keys come from `pack`."""

    def search_hashed(
        self, table: Array, sites: Array, out_sites: Array, out_order: Array, stride: Array, taps: Array
    ) -> PairsT:
        """Pair each output with the input at `stride * site + tap`, through the inputs' hash table."""

    def from_table(self, table: Array) -> PairsT:
        """The pairs of an `(N_out, K)` int32 table of input rows, -1 where absent."""

    def mirror(self, pairs: PairsT) -> PairsT:
        """The reverse of a map from a grid to itself whose taps, read backwards, are their own negatives."""

    def reverse(self, pairs: PairsT, order: Array) -> PairsT:
        """The map with inputs and outputs exchanged. `order` lists the old inputs, in sorted site order."""

    def count(self, pairs: PairsT) -> int: ...

    def of_tap(self, pairs: PairsT, tap: int) -> tuple[Array, Array]:
        """The input rows and the output rows of one tap, in order of output row."""

    def to_table(self, pairs: PairsT) -> Array:
        """A new `(N_out, K)` int32 table of input rows, -1 where absent."""

    def to_segments(self, pairs: PairsT, with_taps: bool = False) -> tuple[Segments, Array | None]:
        """Each output row's input rows, in tap order, and if asked the int32 tap of each of those."""
