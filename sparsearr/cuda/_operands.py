"""Choosing between tensor cores and multiply-adds, and laying operands out for either."""

import numpy as np

from .._interface.types import Array, ceil_div
from .arrays import astype, empty
from .runtime.gpu import address, card
from .runtime.launch import FLOATS, HALVES, PIECE, Kernel

TENSOR_TYPES = (*HALVES, "float")
TENSOR_CAPABILITY = 80

_pad_runs = Kernel("operands.cu", "pad_runs", Word=("u16", "u32", "u64"))
_pack_weight = Kernel(
    "operands.cu",
    "pack_weight",
    S=FLOATS,
    T=FLOATS,
    where=lambda S, T: S == T or (S == "float" and T in HALVES),
)


def wide(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float32) if dtype.itemsize == 2 else dtype


def arithmetic(dtype: np.dtype, tf32: bool) -> tuple[np.dtype, bool]:
    """The type that operands are read in, and whether tensor cores multiply them."""
    wanted = dtype.itemsize == 2 or (dtype.itemsize == 4 and tf32)
    return (dtype, True) if wanted and card().capability >= TENSOR_CAPABILITY else (wide(dtype), False)


def in_pieces(rows: Array, groups: int) -> tuple[Array, int]:
    """Rows in which each group's channels fill whole, aligned pieces, and the number of pieces in a group."""
    length, size = rows.shape[1] // groups, rows.dtype.itemsize
    pieces = ceil_div(length * size, PIECE)
    if length * size % PIECE == 0 and address(rows) % PIECE == 0:
        return rows, pieces
    padded = pieces * PIECE // size
    result = empty((len(rows), groups * padded), rows.dtype)
    _pad_runs.over(result.size, rows.view(f"u{size}"), length, padded, result.view(f"u{size}"))
    return result, pieces


def packed(weight: Array, dtype: np.dtype, groups: int, pieces: int, transposed: bool) -> Array:
    """`(groups, K, output channels, input channels)` of one group each, the last axis `pieces` long."""
    if weight.dtype != dtype:
        weight = astype(weight, wide(dtype))
    taps, depth, columns = len(weight), weight.shape[1], weight.shape[2] // groups
    if transposed:
        depth, columns = columns, depth
    result = empty((groups, taps, columns, pieces * PIECE // dtype.itemsize), dtype)
    _pack_weight.over(result.size, weight, taps, groups, columns, depth, result.shape[3], transposed, result)
    return result
