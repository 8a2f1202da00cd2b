"""Decoding a detector's outputs into boxes, and choosing rows. Floats are float32 or float64."""

from typing import Protocol

from .types import Array


class Detection(Protocol):
    def valid_rows(self, data: Array, threshold: float, score: int, label: int) -> tuple[Array, Array]:
        """Each image's rows with a score above `threshold` and an id of at least 0, then -1, and their count.

        A column of -1 is not tested. Both results are int32.
        """

    def leading_rows(self, counts: Array, size: int, most: int) -> Array:
        """`(B, size)` int32: each image's first `counts` row numbers, but at most `most`, then -1."""

    def take_rows(self, data: Array, rows: Array) -> Array:
        """`data[b, rows[b]]` for each image, with -1 in every column where the row is -1."""

    def repeat_rows(self, candidates: Array, rows: Array, counts: Array, size: int) -> Array:
        """`size` rows `(image, box)` for each image, going round and round its first `counts` of `rows`."""

    def decode_anchors(
        self,
        scores: Array,
        deltas: Array,
        anchors: Array,
        threshold: float,
        variances: tuple[float, ...],
        clip: bool,
    ) -> Array:
        """A row `(class, score, box)` for each image and `(N, 4)` anchor; empty below the threshold."""

    def decode_proposals(
        self,
        scores: Array,
        deltas: Array,
        images: Array,
        sizes: Array,
        stride: int,
        least: float,
        corners: bool,
    ) -> Array:
        """A row `(score, box)` for each image, cell and anchor. `sizes` has the anchors' widths and heights.

        With `corners` the deltas move the corners, and else the centre and the size.
        """
