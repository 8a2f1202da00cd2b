"""Whether to skip the zeros of a convolution's input, of which ReLU leaves many, and where they are.

The choice decides only the time. Both ways give the same bits.
"""

import functools

import numpy as np

from ..._interface.types import ceil_div
from ..arrays import empty
from ..runtime.jit import In, Out, kernel
from ..runtime.target import target
from ..runtime.threads import parallel
from ..simd.microkernel import run_rows
from ..simd.packing import mark_row
from ..simd.vectors import prefetch_row
from .panels import VECTORS, WIDTH, Panels

_SAMPLED_ROWS = 48
# Fewer multiply-adds than this take so little time that looking for zeros would show.
LEAST_WORK = 1 << 22


def worth_skipping(x: np.ndarray, panels: Panels, depth: int, marking: float) -> bool:
    """Whether runs of this depth over these panels would beat tiles, judged by a sample of `x`.

    `marking` is the cost of finding a run's non-zeros, for each value. Costs are cycles on a Zen 3.
    """
    spare, each = _costs(panels, x.itemsize, depth)
    most = (spare / depth - marking * panels.groups) / each
    if most <= 0.05:
        return False
    sample = x[:: ceil_div(len(x), _SAMPLED_ROWS)]
    return int(np.count_nonzero(sample != 0)) < most * sample.size


@functools.lru_cache(256)
def _costs(panels: Panels, itemsize: int, depth: int) -> tuple[float, float]:
    """How much less than tiles a run costs if all is zero, and what each non-zero adds to it."""
    widths, sizes = panels.table[:, WIDTH].tolist(), panels.table[:, VECTORS].tolist()
    by_tiles = sum(
        ceil_div(width * itemsize, target().vector_bytes) * (depth / 2 + 2) + 6 for width in widths
    )
    fixed = sum(35 / run_rows(size) + 4 * size for size in sizes)
    # A step takes its loads or one multiply-add's latency. Two rows go on until the longer one ends.
    each = sum(max(size + 1, 8 / run_rows(size)) * (1.15 if run_rows(size) > 1 else 1) for size in sizes) / 2
    # The wide cores that have NEON load three vectors in the time of four multiply-adds.
    return by_tiles - fixed, each * 4 / 3 if target().name == "NEON" else each


def row_masks(x: np.ndarray, groups: int, step: int) -> np.ndarray | None:
    """For each `step` channels of each group, each row's non-zeros as bits. None if `x` is not finite."""
    depth = x.shape[1] // groups
    masks, finite = empty((groups * ceil_div(depth, step), len(x)), np.int64), np.ones(1, bool)
    parallel(_mark_rows, len(x), x, depth, step, masks, finite, ns=x.size / 4)
    return masks if finite[0] else None


@kernel
def _mark_rows(start: int, stop: int, x: In, depth: int, step: int, masks: Out, finite: Out) -> None:
    """Fill these columns of `masks`. `finite[0]` is only ever cleared."""
    u, ahead = np.uint64, 1 + 1024 // x.shape[1]
    for row in range(start, stop):
        prefetch_row(x, row + ahead, 0, x.shape[1])
        which = left = d = 0
        while left < x.shape[1]:
            masks[u(which), u(row)], fit = mark_row(x, row, left + d, min(step, depth - d))
            if not fit:
                finite[0] = False
            which, d = which + 1, d + step
            if d >= depth:
                left, d = left + depth, 0
