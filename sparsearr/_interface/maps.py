"""Kernel maps: which input row each tap brings to each output row. Building and converting them."""

from typing import Protocol, TypeVar

from .sites import OrderedSites
from .types import Array, Segments

PairsT = TypeVar("PairsT")


class Maps(Protocol[PairsT]):
    def search(self, inputs: OrderedSites, outputs: OrderedSites, stride: Array, taps: Array) -> PairsT:
        """Pair each output site with the input at `stride * site + tap`, for each tap.

        `stride` and the `(K, 1 + D)` taps are on the host, int64, and have a first column for the batch.
        """

    def from_table(self, table: Array) -> PairsT:
        """The pairs of an `(N_out, K)` int32 table of input rows, -1 where absent."""

    def identity(self, order: Array) -> PairsT:
        """The map with one tap that takes each row to itself. `order` is an int32 `arange`, and is kept."""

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
