"""Sparse matrices in compressed rows."""

import numpy as np

from .._interface.types import Array, Segments
from .arrays import empty, full, to_host
from .runtime.launch import INDICES, Kernel
from .runtime.rows import team_size
from .runtime.tree import over_tree

_WIDE = ("float", "double")

_find_invalid = Kernel("csr.cu", "find_invalid", Index=INDICES)
_row_indices = Kernel("csr.cu", "row_indices")
_spmm = Kernel("csr.cu", "spmm", T=_WIDE)
_sddmm = Kernel("csr.cu", "sddmm", T=_WIDE)


def find_invalid(starts: Array, indices: Array, columns: int) -> tuple[int, int]:
    """Waits for the GPU."""
    first = full(2, -1, np.int32)
    sizes = len(starts) - 1, len(indices), columns
    _find_invalid.over(max(len(starts), len(indices)), *sizes, starts, indices, first.view(np.uint32))
    bad_start, bad_entry = to_host(first).tolist()
    return bad_start, bad_entry


def row_indices(rows: Segments) -> Array:
    result = empty(len(rows.members), np.int32)
    _row_indices.over(len(result), len(rows.starts) - 1, rows.starts, result)
    return result


def spmm(
    rows: Segments, weights: Array, values: Array, bias: Array | None, out: Array | None = None
) -> Array:
    result = empty((len(rows.starts) - 1, values.shape[1]), values.dtype) if out is None else out
    over_tree(_spmm, rows, values, values.dtype, weights, bias, result)
    return result


def sddmm(left: Array, left_rows: Array, right: Array, right_rows: Array) -> Array:
    result, channels = empty(len(left_rows), left.dtype), left.shape[1]
    team = team_size(channels)
    _sddmm.over(len(result) * team, team, channels, left, left_rows, right, right_rows, result)
    return result
