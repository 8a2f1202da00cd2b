"""Finding each tap's matrix in a weight of any layout, so that blocks are packed straight from it."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..arrays import contiguous


class Matrices(NamedTuple):
    """Row `d` and column `c` of a tap's matrix for a group is at this place in `values[0]`:

        corners[tap] + group * group_step + d * depth_step + c * column_step

    One of the last two steps is 1.
    """

    values: np.ndarray
    corners: np.ndarray
    group_step: int
    depth_step: int
    column_step: int


def matrices(weight: np.ndarray, groups: int, transposed: bool) -> Matrices:
    """Those of a `(*kernel_size, Cin // groups, Cout)` weight, which is copied only if no channels adjoin."""
    if not weight.flags.aligned or weight.itemsize not in weight.strides[-2:]:
        weight = contiguous(weight)
    if weight.flags.c_contiguous:
        values, strides = (
            weight.reshape(1, weight.size),
            (*weight.strides[:-2], weight.shape[-1] * weight.itemsize, weight.itemsize),
        )
    else:
        lowest = weight[tuple(slice(None, None, -1 if stride < 0 else 1) for stride in weight.strides)]
        span = weight.itemsize + sum((n - 1) * s for n, s in zip(lowest.shape, lowest.strides, strict=True))
        values, strides = (
            as_strided(lowest, (1, span // weight.itemsize), (span, weight.itemsize)),
            weight.strides,
        )
    down, along = strides[-2] // weight.itemsize, strides[-1] // weight.itemsize
    corners, group_step = _corners(weight.shape, strides, weight.itemsize), weight.shape[-1] // groups * along
    return Matrices(values, corners, group_step, *((along, down) if transposed else (down, along)))


@functools.lru_cache(256)
def _corners(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> np.ndarray:
    """Where each tap's first value lies, counted from the array's lowest address."""
    steps = [stride // itemsize for stride in strides]
    corners = np.array(
        [sum((1 - n) * step for n, step in zip(shape, steps, strict=True) if step < 0)], np.int64
    )
    for n, step in zip(shape[:-2], steps[:-2], strict=True):
        corners = np.add.outer(corners, np.arange(n) * step).ravel()
    return corners
