"""Launching the kernels of `rows.cuh`."""

from typing import Any

from ..._interface.types import Array
from .launch import WARP, Kernel

_VALUES_PER_THREAD = 4


def team_size(channels: int) -> int:
    """How many threads share a row: a power of two, up to a warp."""
    return min(WARP, 1 << (max(channels - 1, 0) // _VALUES_PER_THREAD).bit_length())


def over_rows(kernel: Kernel, x: Array, *arguments: Any) -> None:
    """Launch `kernel(threads, team size, channels, x, *arguments)` with a team for each row of `x`."""
    rows, channels = x.shape
    size = team_size(channels)
    kernel.over(rows * size, size, channels, x, *arguments)
