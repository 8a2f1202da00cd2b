"""Dense volumes: the map of a box of cells, which takes arithmetic and no search, and changing layout."""

from typing import Protocol, TypeVar

from .types import Array

PairsT = TypeVar("PairsT", covariant=True)


class Volumes(Protocol[PairsT]):
    SLAB: int
    """The most outputs times taps to put in one map."""

    def pairs(self, box: Array, pitches: Array) -> PairsT:
        """The map of four axes. Outputs and taps are numbered in C order, and an input is `cell @ pitches`.

        A row of `box` is an axis: `(inputs, outputs, taps, stride, step, offset, divisor)`. On it, tap `t`
        brings input `(o * stride + t * step + offset) / divisor` to output `o`, if that is whole and below
        `inputs`.
        """

    def transpose(self, array: Array) -> Array:
        """A new `(B, N, M)` array from a `(B, M, N)` one."""
