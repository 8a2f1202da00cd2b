"""Greedy non-maximum suppression, for upright and rotated boxes, in memory linear in their number."""

from typing import Protocol

from .types import Array


class Suppression(Protocol):
    def suppress(
        self, shapes: Array, order: Array, threshold: float, most: int, compact: bool
    ) -> tuple[Array, Array]:
        """Walk each image's `(slots, 5 or 13)` shapes, dropping those that an earlier survivor covers.

        To cover is to have the same group and an IoU above `threshold`, which is at least 0. The walk ends at
        `most` survivors. Gives int32 rows, like `order`, with each survivor's entry of it and -1 elsewhere:
        at the front if `compact`, else in its slot. Then each image's int32 count of survivors.
        """
