"""Sparse matrices in compressed rows. A matrix is `Segments` of column numbers, and a weight for each.

Weights and dense arrays are all float32 or all float64.
"""

from typing import Protocol

from .types import Array, Segments


class CSR(Protocol):
    def find_invalid(self, starts: Array, indices: Array, columns: int) -> tuple[int, int]:
        """The first start that does not rise from 0 to `len(indices)`, and the first bad index, or -1."""

    def row_indices(self, rows: Segments) -> Array:
        """The int32 row of each entry."""

    def spmm(
        self, rows: Segments, weights: Array, values: Array, bias: Array | None, out: Array | None = None
    ) -> Array:
        """Each row's sum of `weights[e] * values[members[e]]`, in order of `e`, plus that row's bias.

        `out`, some rows of an array from `empty`, takes the result if it is given.
        """

    def sddmm(self, left: Array, left_rows: Array, right: Array, right_rows: Array) -> Array:
        """`left[left_rows[e]] @ right[right_rows[e]]` for each `e`, from two int32 indices."""
