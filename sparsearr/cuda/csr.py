"""Sparse matrices in compressed rows."""

import numpy as np

from .._interface.types import Array, Segments
from .arrays import empty, full, to_host
from .runtime.launch import INDICES, Kernel
from .runtime.rows import team_size
from .runtime.tree import over_tree

_WIDE = ("float", "double")

_faults = Kernel("csr.cu", "faults", Index=INDICES)
_owners = Kernel("csr.cu", "owners")
_multiply = Kernel("csr.cu", "multiply", T=_WIDE)
_dots = Kernel("csr.cu", "dots", T=_WIDE)


def find_invalid(starts: Array, indices: Array, columns: int) -> tuple[int, int]:
    """Waits for the GPU."""
    first = full(2, -1, np.int32)
    sizes = len(starts) - 1, len(indices), columns
    _faults.over(max(len(starts), len(indices)), *sizes, starts, indices, first.view(np.uint32))
    bad_start, bad_entry = to_host(first).tolist()
    return bad_start, bad_entry


def row_indices(rows: Segments) -> Array:
    result = empty(len(rows.members), np.int32)
    _owners.over(len(result), len(rows.starts) - 1, rows.starts, result)
    return result


def spmm(
    rows: Segments, weights: Array, values: Array, bias: Array | None, out: Array | None = None
) -> Array:
    result = empty((len(rows.starts) - 1, values.shape[1]), values.dtype) if out is None else out
    over_tree(_multiply, rows, values, values.dtype, weights, bias, result)
    return result


def sddmm(left: Array, left_rows: Array, right: Array, right_rows: Array) -> Array:
    result, channels = empty(len(left_rows), left.dtype), left.shape[1]
    team = team_size(channels)
    _dots.over(len(result) * team, team, channels, left, left_rows, right, right_rows, result)
    return result
