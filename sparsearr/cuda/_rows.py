"""Launching the kernels of `rows.cuh`."""

from typing import Any

from ._cupy import Array
from ._launch import Kernel

_WARP = 32
_VALUES_PER_THREAD = 4


def over_rows(kernel: Kernel, x: Array, *arguments: Any) -> None:
    """Launch `kernel(threads, team size, channels, x, *arguments)` with a team for each row of `x`."""
    rows, channels = x.shape
    size = min(_WARP, 1 << ((channels - 1) // _VALUES_PER_THREAD).bit_length())
    kernel.over(rows * size, size, channels, x, *arguments)
