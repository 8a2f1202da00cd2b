"""Boxes in the form that suppression reads, and the IoU of rotated ones.

A shape is a row that starts with an upright hull `(x1, y1, x2, y2)` and a group. Only shapes of one group
suppress each other, and group -1 marks an empty slot. A box that has no area, or is not finite, has the hull
`(inf, inf, -inf, -inf)`, and an IoU of 0 with everything. A rotated shape goes on with its centre, half
sizes, cosine and sine, and the centre and half size of its height.
"""

from typing import Protocol

from .types import Array


class Overlaps(Protocol):
    def upright(
        self,
        data: Array,
        order: Array,
        counts: Array | None,
        slots: int,
        columns: tuple[int, int, int],
        grouped: bool,
        pixels: bool,
    ) -> Array:
        """The `(B, slots, 5)` shapes of the rows of `data` in `order`, of which each image has `counts`.

        `columns` are those of the first coordinate, the score and the id; -1 stands for no score or no id. A
        score that is not positive, or a negative id, empties a slot. If `grouped`, the id is the group. With
        `pixels` the far ends count as inside, and ends are not put in order.
        """

    def rotated(self, boxes: Array, order: Array | None, heights: bool) -> Array:
        """The `(n, 13)` shapes of `boxes[order]`, of 5 or 7 columns. Without `heights`, each is 1 high."""

    def iou(self, a: Array, b: Array) -> Array:
        """The `(N, M)` IoU of two lists of rotated shapes."""
