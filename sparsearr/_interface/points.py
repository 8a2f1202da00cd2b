"""From positions in space to sites."""

from typing import Protocol

from .types import Array, Box


class Points(Protocol):
    def quantize(
        self, points: Array, batch: Array | None, size: Array, origin: Array, limit: Box
    ) -> tuple[Array, Array]:
        """Rows `(batch, floor((point - origin) / size))`, and whether each is finite and inside `limit`.

        `points` is float32 or float64, and `size` and `origin` are host arrays of the same type. `batch` is
        int64. The rows are int32 if all fit, and else int64. Of a row that is not kept, only the id counts.
        """
