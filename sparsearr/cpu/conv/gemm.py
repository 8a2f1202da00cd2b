"""Sparse convolution: no gather, no scatter and no BLAS.

The register tile reads input rows where they lie and adds into the sums of one tile of output rows. An output
is the sum, in the map's tap order, of one partial sum over the input channels for each tap, plus the bias.
How the work is cut among threads does not enter into it.
"""

import numpy as np

from ..._interface.conv import NO_EPILOGUE, Epilogue
from ..._interface.types import ceil_div
from ..arrays import astype, contiguous, empty, widen
from ..maps.pairs import TILE, Pairs
from ..runtime.jit import In, Out, inline, kernel
from ..runtime.target import has_bfloat16_dot
from ..runtime.threads import get_num_threads, parallel
from ..simd.microkernel import multiply_gathered
from ..simd.vectors import clear, lanes, load, prefetch, store, transpose_block
from .depthwise import convolve_depthwise
from .epilogue import Finish, finish, finishing
from .panels import CHANNEL, COLUMN, GROUP, VECTORS, WIDTH, Panels, cut

# The widest band of output channels that one task sums, in bytes a row: most of a 1 MiB second-level cache.
_BAND_BYTES = 768


def forward(
    pairs: Pairs,
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray | None,
    groups: int,
    transposed: bool,
    tf32: bool = False,
    out: np.ndarray | None = None,
    epilogue: Epilogue = NO_EPILOGUE,
) -> np.ndarray:
    weight = contiguous(weight).reshape(-1, *weight.shape[-2:])
    dtype, wide = x.dtype, np.dtype(np.float32) if x.itemsize == 2 else x.dtype
    channels = weight.shape[1] * groups if transposed else weight.shape[2]
    y = out if out is not None and out.dtype == wide else empty((len(pairs.order), channels), wide)
    ending = finishing(bias, epilogue, y)
    if groups == channels == x.shape[1]:
        convolve_depthwise(pairs, widen(x), astype(weight, wide).reshape(len(weight), channels), ending, y)
    else:
        panels = cut(channels, groups, wide.itemsize)
        x, weight = _operands(x, weight, groups, transposed)
        _run(pairs, x, _pack(weight, panels, groups, transposed), panels, ending, y)
    if out is not None and out is not y:
        out[...] = astype(y, dtype)
    return astype(y, dtype) if out is None else out


def _operands(
    x: np.ndarray, weight: np.ndarray, groups: int, transposed: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Both in the type of the sums or, for the bfloat16 dot product, as words of two input channels each.

    The words of `x` are uint32, which tells the register tile. Those of `weight` are only moved, as float32.
    """
    bfloat16 = x.itemsize == 2 and x.dtype.type.__name__ == "bfloat16" and weight.dtype == x.dtype
    if bfloat16 and x.shape[1] // groups % 2 == 0 and has_bfloat16_dot():
        if not transposed:
            halves = weight.view(np.uint16)
            weight = halves[:, 1::2].astype(np.uint32) << 16 | halves[:, ::2]
        return contiguous(x.view(np.uint32)), contiguous(weight.view(np.float32))
    x = widen(x)
    return x, astype(weight, x.dtype)


def _pack(weight: np.ndarray, panels: Panels, groups: int, transposed: bool) -> np.ndarray:
    """Lay each tap's panels one after another, each a zero-padded `(depth, width)` matrix."""
    depth = weight.shape[2] // groups if transposed else weight.shape[1]
    packed = empty((len(weight), depth * panels.columns), weight.dtype)
    parallel(_pack_taps, len(weight), weight, panels.table, depth, transposed, packed, ns=packed.size / 2)
    return packed


def _run(
    pairs: Pairs, x: np.ndarray, packed: np.ndarray, panels: Panels, ending: Finish, y: np.ndarray
) -> None:
    """A task is one tile's sums for one band of panels. Small levels get narrow bands, for all threads."""
    table, threads = panels.table, get_num_threads()
    ns = len(pairs.sources) * packed.shape[1] / 100
    count = ceil_div(panels.columns * x.itemsize, _BAND_BYTES)
    if threads > 1 and pairs.tiles:
        count = max(count, ceil_div(4 * threads, pairs.tiles))
    per_band = ceil_div(len(table), min(count, len(table)))
    bands, depth = ceil_div(len(table), per_band), packed.shape[1] // panels.columns
    width = min(panels.columns, per_band * panels.widest)

    def work(start: int, stop: int) -> None:
        sums = empty((min(TILE, len(y)), width), y.dtype)
        _convolve(start, stop, *pairs, x, packed, *ending, table, per_band, depth, sums, y)

    parallel(work, pairs.tiles * bands, ns=ns + y.size / 4)


@kernel
def _pack_taps(
    start: int, stop: int, weight: In, panels: In, depth: int, transposed: bool, packed: Out
) -> None:
    """Fill these taps' rows of `packed`. A panel's `(depth, width)` matrix starts at `COLUMN * depth`."""
    for tap in range(start, stop):
        matrix, row = weight[tap], packed[tap]
        for panel in panels:
            width, base = panel[VECTORS] * lanes(packed), panel[COLUMN] * depth
            if transposed:
                first = panel[CHANNEL] - panel[GROUP] * len(matrix)
                target, left = row[base : base + depth * width].reshape(depth, width), panel[GROUP] * depth
                for j in range(0, width, lanes(packed)):
                    rows = matrix[first + j : first + panel[WIDTH]]
                    for d in range(0, depth, lanes(packed)):
                        transpose_block(rows, left + d, left + depth, target[d:], j)
            else:
                for d in range(depth):
                    for j in range(0, width, lanes(packed)):
                        values = load(matrix, d, panel[CHANNEL] + j, panel[CHANNEL] + panel[WIDTH])
                        store(packed, tap, base + d * width + j, packed.shape[1], values)


@inline
def _finish(sums: In, column: int, ending: Finish, y: Out, rows: In, channel: int, width: int) -> None:
    """`y[rows, channel:][:, :width] = finish(sums[: len(rows), column:][:, :width])`."""
    for first in range(0, len(rows), 16):  # long inner loops, on few enough rows to write them in order
        for c in range(0, width, lanes(y)):
            for slot in range(first, min(first + 16, len(rows))):
                prefetch(y, rows[np.uint64(min(slot + 16, len(rows) - 1))] * y.shape[1] + channel + c)
                row, total = rows[np.uint64(slot)], load(sums, slot, column + c, column + width)
                store(
                    y,
                    row,
                    channel + c,
                    channel + width,
                    finish(total, *ending, row, channel + c, channel + width),
                )


@kernel
def _convolve(
    start: int,
    stop: int,
    starts: In,
    taps: In,
    sources: In,
    slots: In,
    order: In,
    x: In,
    packed: In,
    terms: In,
    residual: In,
    activation: int,
    slope: float,
    panels: In,
    per_band: int,
    depth: int,
    sums: Out,
    y: Out,
) -> None:
    """A task owns one tile's rows of `y` in `per_band` panels. It adds into its own `sums`, list by list."""
    for task in range(start, stop):
        tile, band = divmod(task, ceil_div(len(panels), per_band))
        rows, chosen = order[tile * TILE : (tile + 1) * TILE], panels[band * per_band : (band + 1) * per_band]
        left = chosen[0, COLUMN]
        clear(sums[: len(rows)])
        for j in range(len(taps)):
            first, last = starts[tile * len(taps) + j], starts[tile * len(taps) + j + 1]
            for i in range(len(chosen) if first < last else 0):
                place = chosen[i, GROUP] * depth, depth, chosen[i, COLUMN], left, chosen[i, VECTORS]
                multiply_gathered(x, packed, sums, sources, slots, (first, last, taps[j]), place)
        for panel in chosen:
            _finish(
                sums,
                panel[COLUMN] - left,
                (terms, residual, activation, slope),
                y,
                rows,
                panel[CHANNEL],
                panel[WIDTH],
            )
