"""Choosing between tensor cores and multiply-adds, and laying operands out for either."""

import functools
import math
from typing import NamedTuple

import numpy as np

from .._interface.types import Array, ceil_div
from .arrays import astype, contiguous, empty
from .runtime.gpu import Card, address
from .runtime.launch import FLOATS, HALVES, PIECE, Kernel

Ints = tuple[int, ...]

TENSOR_TYPES = (*HALVES, "float")
TENSOR_CAPABILITY = 80
_FLOAT32 = np.dtype(np.float32)

_pad_runs = Kernel("operands.cu", "pad_runs", Word=("u16", "u32", "u64"))
_pack_weight = Kernel(
    "operands.cu",
    "pack_weight",
    S=FLOATS,
    T=FLOATS,
    where=lambda S, T: S == T or (S == "float" and T in HALVES),
)


def wide(dtype: np.dtype) -> np.dtype:
    return _FLOAT32 if dtype.itemsize == 2 else dtype


def arithmetic(dtype: np.dtype, tf32: bool, gpu: Card) -> tuple[np.dtype, bool]:
    """The type that operands are read in, and whether tensor cores multiply them."""
    wanted = dtype.itemsize == 2 or (dtype.itemsize == 4 and tf32)
    return (dtype, True) if wanted and gpu.capability >= TENSOR_CAPABILITY else (wide(dtype), False)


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


class Matrices(NamedTuple):
    """A weight as `convolve` in conv.cu reads it. The strides are its group, tap and pitch, in pieces."""

    array: Array
    strides: tuple[int, ...]
    row_major: bool


def matrices(weight: Array, dtype: np.dtype, groups: int, transposed: bool) -> Matrices:
    """The weight where it lies, if it has this type, fills whole pieces and is stored as ours or spconv's.

    Any other is packed.
    """
    axes, strides, in_place = layout(weight.shape, weight.strides, weight.dtype.itemsize, groups, transposed)
    stored = contiguous(weight) if axes is None else weight.transpose(axes) if axes else weight
    if in_place and stored.dtype == dtype and address(stored) % PIECE == 0:
        return Matrices(stored, *in_place)
    stored = contiguous(stored) if stored.dtype == dtype else astype(contiguous(stored), wide(dtype))
    taps, depth, columns = math.prod(weight.shape[:-2]), weight.shape[-2], weight.shape[-1] // groups
    depth, columns = (columns, depth) if transposed else (depth, columns)
    pieces = ceil_div(depth * dtype.itemsize, PIECE)
    result = empty((groups, taps, columns, pieces * PIECE // dtype.itemsize), dtype)
    _pack_weight.over(result.size, stored, strides, taps, columns, depth, result.shape[3], result)
    return Matrices(result, (taps * columns * pieces, columns * pieces, pieces), False)


@functools.lru_cache(1024)
def layout(
    shape: Ints, byte_strides: Ints, itemsize: int, groups: int, transposed: bool
) -> tuple[Ints | None, Ints, tuple[Ints, bool] | None]:
    """How a weight is stored.

    Gives the transposition that makes it contiguous, which is `()` for none and `None` if it must be copied;
    then the strides in items of its groups, taps, output and input channels; and, if `convolve` can read it
    like that, the last two fields of its `Matrices`.
    """

    def is_contiguous(axes: Ints) -> bool:
        steps = [itemsize * math.prod(shape[later] for later in axes[i + 1 :]) for i in range(len(axes))]
        return all(shape[a] == 1 or byte_strides[a] == step for a, step in zip(axes, steps, strict=True))

    *kernel, inputs, outputs = shape
    ours = tuple(range(len(shape)))
    spconvs = ours[-1], *ours[:-1]
    axes = () if is_contiguous(ours) else spconvs if is_contiguous(spconvs) else None
    tap, depth, column = (inputs, 1, math.prod(kernel) * inputs) if axes else (inputs * outputs, outputs, 1)
    group, run = outputs // groups * column, inputs if axes else outputs // groups
    pitch, row_major = max(depth, column), bool(axes) == transposed
    strides = (group, tap, depth, column) if transposed else (group, tap, column, depth)
    if run * itemsize % PIECE:
        return axes, strides, None
    return axes, strides, (tuple(step * itemsize // PIECE for step in (group, tap, pitch)), row_major)
