"""Sparse convolution: no gather, no scatter and no BLAS.

The register tile reads input rows where they lie and adds into the sums of one tile of output rows. An output
is the sum, in the map's tap order, of one partial sum over the input channels for each tap, plus the bias.
How the work is cut among threads does not enter into it.
"""

import numpy as np

from ._jit import In, Out, inline, kernel
from ._microkernel import multiply_gathered, tile_rows
from ._panels import CHANNEL, COLUMN, GROUP, VECTORS, WIDTH, Panels, cut
from ._simd import fma, lanes, load, prefetch_row, splat, store
from ._target import target
from .arrays import astype, empty, full, widen
from .maps import TILE, Pairs
from .threads import get_num_threads, parallel

# Input rows are fetched this many pairs before they are used.
_AHEAD = 12
# The widest band of output channels that one task sums, in bytes a row: half of a 1 MiB second-level cache.
_BAND_BYTES = 512


def forward(
    pairs: Pairs,
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray | None,
    groups: int,
    transposed: bool,
    tf32: bool = False,
) -> np.ndarray:
    """`y[output] = bias + sum of x[input] @ weight[tap]`, in `x`'s type.

    `weight` is `(K, Cin // groups, Cout)`. With `transposed`, each group's matrix is transposed, which on the
    reversed map gives the input gradient. `tf32` matters only on a GPU.
    """
    dtype, x = x.dtype, widen(x)
    weight = astype(weight, x.dtype)
    channels = weight.shape[1] * groups if transposed else weight.shape[2]
    offset = full((1, channels), 0, x.dtype) if bias is None else astype(bias, x.dtype).reshape(1, channels)
    y = empty((len(pairs.order), channels), x.dtype)
    if groups == channels == x.shape[1]:
        _run_depthwise(pairs, x, weight.reshape(len(weight), channels), offset, y)
    else:
        panels = cut(channels, groups, x.itemsize)
        _run(pairs, x, _pack(weight, panels, groups, transposed), panels, offset, y)
    return astype(y, dtype)


def _pack(weight: np.ndarray, panels: Panels, groups: int, transposed: bool) -> np.ndarray:
    """Lay each tap's panels one after another, each a zero-padded `(depth, width)` matrix."""
    depth = weight.shape[2] // groups if transposed else weight.shape[1]
    packed = empty((len(weight), depth * panels.columns), weight.dtype)
    parallel(_pack_taps, len(weight), weight, panels.table, depth, transposed, packed, ns=packed.size / 2)
    return packed


def _run(
    pairs: Pairs, x: np.ndarray, packed: np.ndarray, panels: Panels, bias: np.ndarray, y: np.ndarray
) -> None:
    """A task is one tile's sums for one band of panels. Small levels get narrow bands, for all threads."""
    table, threads = panels.table, get_num_threads()
    ns = len(pairs.sources) * packed.shape[1] / 100
    count = -(-panels.columns * x.itemsize // _BAND_BYTES)
    if threads > 1 and pairs.tiles:
        count = max(count, -(-4 * threads // pairs.tiles))
    per_band = -(-len(table) // min(count, len(table)))
    bands, depth = -(-len(table) // per_band), packed.shape[1] // panels.columns
    width = min(panels.columns, per_band * int(table[:, VECTORS].max()) * target().vector_bytes // x.itemsize)

    def work(start: int, stop: int) -> None:
        sums = empty((min(TILE, len(y)) + 1, width), x.dtype)
        _convolve(start, stop, *pairs, x, packed, bias, table, per_band, depth, sums, y)

    parallel(work, pairs.tiles * bands, ns=ns + y.size / 4)


def _run_depthwise(pairs: Pairs, x: np.ndarray, weight: np.ndarray, bias: np.ndarray, y: np.ndarray) -> None:
    def work(start: int, stop: int) -> None:
        sums = empty((min(TILE, len(y)), y.shape[1]), x.dtype)
        _convolve_depthwise(start, stop, *pairs, x, weight, bias, sums, y)

    parallel(work, pairs.tiles, ns=len(pairs.sources) * (2 + y.shape[1] / 8))


@kernel
def _pack_taps(
    start: int, stop: int, weight: In, panels: In, depth: int, transposed: bool, packed: Out
) -> None:
    for tap in range(start, stop):
        matrix, row = weight[tap], packed[tap]
        for panel in panels:
            width, base = panel[VECTORS] * lanes(packed), panel[COLUMN] * depth
            if transposed:
                first = panel[CHANNEL] - panel[GROUP] * len(matrix)
                for j in range(width):
                    values = matrix[first + min(j, panel[WIDTH] - 1)][panel[GROUP] * depth :]
                    for d in range(depth):
                        row[np.uint64(base + d * width + j)] = values[d] if j < panel[WIDTH] else 0
            else:
                for d in range(depth):
                    for j in range(0, width, lanes(packed)):
                        values = load(matrix, d, panel[CHANNEL] + j, panel[CHANNEL] + panel[WIDTH])
                        store(packed, tap, base + d * width + j, packed.shape[1], values)


@inline
def _clear(sums: Out, rows: int) -> None:
    for slot in range(rows):
        for c in range(0, sums.shape[1], lanes(sums)):
            store(sums, slot, c, sums.shape[1], splat(sums, 0))


@inline
def _finish(sums: In, slot: int, column: int, bias: In, y: Out, row: int, channel: int, width: int) -> None:
    """`y[row, channel:][:width] = sums[slot, column:][:width] + bias`."""
    for c in range(0, width, lanes(y)):
        total = load(sums, slot, column + c, column + width) + load(bias, 0, channel + c, channel + width)
        store(y, row, channel + c, channel + width, total)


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
    bias: In,
    panels: In,
    per_band: int,
    depth: int,
    sums: Out,
    y: Out,
) -> None:
    step = tile_rows()
    for task in range(start, stop):
        tile, band = divmod(task, -(-len(panels) // per_band))
        rows, chosen = order[tile * TILE : (tile + 1) * TILE], panels[band * per_band : (band + 1) * per_band]
        left, x_first, x_last = chosen[0, COLUMN], chosen[0, GROUP] * depth, (chosen[-1, GROUP] + 1) * depth
        _clear(sums, len(sums))
        for j in range(len(taps)):
            end = starts[tile * len(taps) + j + 1]
            for p in range(starts[tile * len(taps) + j], end, step):
                for ahead in range(p + _AHEAD, min(p + _AHEAD + step, len(sources))):
                    prefetch_row(x, sources[np.uint64(ahead)], x_first, x_last)
                for i in range(len(chosen)):
                    x_column, column, vectors = (
                        chosen[i, GROUP] * depth,
                        chosen[i, COLUMN],
                        chosen[i, VECTORS],
                    )
                    multiply_gathered(
                        x,
                        x_column,
                        depth,
                        packed,
                        taps[j],
                        sums,
                        column,
                        left,
                        vectors,
                        sources,
                        slots,
                        p,
                        end,
                    )
        for slot in range(len(rows)):
            for i in range(len(chosen)):
                _finish(
                    sums,
                    slot,
                    chosen[i, COLUMN] - left,
                    bias,
                    y,
                    rows[slot],
                    chosen[i, CHANNEL],
                    chosen[i, WIDTH],
                )


@kernel
def _convolve_depthwise(
    start: int,
    stop: int,
    starts: In,
    taps: In,
    sources: In,
    slots: In,
    order: In,
    x: In,
    weight: In,
    bias: In,
    sums: Out,
    y: Out,
) -> None:
    channels = x.shape[1]
    for tile in range(start, stop):
        rows = order[tile * TILE : (tile + 1) * TILE]
        _clear(sums, len(rows))
        for j in range(len(taps)):
            tap = taps[j]
            for p in range(starts[tile * len(taps) + j], starts[tile * len(taps) + j + 1]):
                prefetch_row(x, sources[np.uint64(min(p + _AHEAD, len(sources) - 1))], 0, channels)
                source, slot = sources[np.uint64(p)], slots[np.uint64(p)]
                for c in range(0, channels, lanes(x)):
                    value, factor = load(x, source, c, channels), load(weight, tap, c, channels)
                    store(sums, slot, c, channels, fma(value, factor, load(sums, slot, c, channels)))
        for slot in range(len(rows)):
            _finish(sums, slot, 0, bias, y, rows[slot], 0, channels)
