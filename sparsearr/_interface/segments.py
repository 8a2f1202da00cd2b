"""Segmented reductions: each output row combines a list of input rows, in the order listed."""

from typing import Protocol

from .types import Array, Segments


class SegmentReductions(Protocol):
    def bincount(self, index: Array, size: int) -> Array:
        """How often each of `range(size)` occurs in an int32 index, as int64. -1 is skipped."""

    def group_by(self, index: Array, size: int) -> Segments:
        """For each of `range(size)`, the positions in an int32 index that hold it, ascending."""

    def padded_members(self, segments: Segments, width: int) -> Array:
        """An int32 row for each segment: its first `width` members, and then -1."""

    def first_index(self, index: Array, size: int) -> Array:
        """For each of `range(size)`, the first position in an int32 index that holds it, or -1."""

    def segment_sum(self, segments: Segments, values: Array, mean: bool = False) -> Array:
        """Each segment's sum or mean; 0 if it is empty. Integers are 64 bits wide, and have no mean."""

    def segment_extremum(self, segments: Segments, values: Array, largest: bool) -> Array:
        """Each segment's maximum or minimum; NaN if it holds one, and 0 if it is empty."""

    def segment_argmax(self, segments: Segments, values: Array, largest: bool) -> Array:
        """For each segment and channel, the first member that holds `segment_extremum`'s value, or -1."""

    def extremum_backward(self, users: Segments, won: Array, grad: Array) -> Array:
        """The gradient of `segment_extremum`: each input row sums `grad` over the outputs that it `won`.

        `users` lists the outputs that each input row took part in. A member of -1 is skipped.
        """

    def divide_by_length(self, segments: Segments, rows: Array) -> Array:
        """Each float row divided by the length of its segment: the first step of the mean's gradient."""
