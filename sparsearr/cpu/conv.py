"""Sparse convolution: no gather, no scatter and no BLAS.

The register tile reads input rows where they lie and adds into the sums of one tile of output rows. An output
is the sum, in the map's tap order, of one partial sum over the input channels for each tap, plus the bias.
How the work is cut among threads does not enter into it.
"""

import numpy as np

from ._jit import In, Out, inline, kernel
from ._microkernel import multiply_gathered
from ._panels import CHANNEL, COLUMN, GROUP, VECTORS, WIDTH, Panels, cut
from ._simd import clear, fma, lanes, load, prefetch_row, store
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
    out: np.ndarray | None = None,
) -> np.ndarray:
    """`y[output] = bias + sum of x[input] @ weight[tap]`, in `x`'s type.

    `weight` is `(K, Cin // groups, Cout)`. With `transposed`, each group's matrix is transposed, which on the
    reversed map gives the input gradient. `tf32` matters only on a GPU. `out` takes the result if it is
    given. Beside half features it may be float32, and then gets the sums unrounded.
    """
    dtype, x = x.dtype, widen(x)
    weight = astype(weight, x.dtype)
    channels = weight.shape[1] * groups if transposed else weight.shape[2]
    offset = full((1, channels), 0, x.dtype) if bias is None else astype(bias, x.dtype).reshape(1, channels)
    y = out if out is not None and out.dtype == x.dtype else empty((len(pairs.order), channels), x.dtype)
    if groups == channels == x.shape[1]:
        _run_depthwise(pairs, x, weight.reshape(len(weight), channels), offset, y)
    else:
        panels = cut(channels, groups, x.itemsize)
        _run(pairs, x, _pack(weight, panels, groups, transposed), panels, offset, y)
    if out is not None and out is not y:
        out[...] = astype(y, dtype)
    return astype(y, dtype) if out is None else out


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
        sums = empty((min(TILE, len(y)), width), x.dtype)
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
def _finish(sums: In, column: int, bias: In, y: Out, rows: In, channel: int, width: int) -> None:
    """`y[rows, channel:][:, :width] = sums[: len(rows), column:][:, :width] + bias`."""
    for first in range(0, len(rows), 16):  # long inner loops, on few enough rows to write them in order
        for c in range(0, width, lanes(y)):
            offset = load(bias, 0, channel + c, channel + width)
            for slot in range(first, min(first + 16, len(rows))):
                total = load(sums, slot, column + c, column + width) + offset
                store(y, rows[np.uint64(slot)], channel + c, channel + width, total)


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
    for task in range(start, stop):
        tile, band = divmod(task, -(-len(panels) // per_band))
        rows, chosen = order[tile * TILE : (tile + 1) * TILE], panels[band * per_band : (band + 1) * per_band]
        left = chosen[0, COLUMN]
        clear(sums[: len(rows)])
        for j in range(len(taps)):
            first, last = starts[tile * len(taps) + j], starts[tile * len(taps) + j + 1]
            for i in range(len(chosen) if first < last else 0):
                group, column, vectors = chosen[i, GROUP], chosen[i, COLUMN], chosen[i, VECTORS]
                fetch = depth if i == 0 or group != chosen[i - 1, GROUP] else 0
                span, place = (first, last, taps[j], fetch), (group * depth, depth, column, left, vectors)
                multiply_gathered(x, packed, sums, sources, slots, span, place)
        for panel in chosen:
            _finish(sums, panel[COLUMN] - left, bias, y, rows, panel[CHANNEL], panel[WIDTH])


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
        clear(sums[: len(rows)])
        for j in range(len(taps)):
            tap = taps[j]
            for p in range(starts[tile * len(taps) + j], starts[tile * len(taps) + j + 1]):
                prefetch_row(x, sources[np.uint64(min(p + _AHEAD, len(sources) - 1))], 0, channels)
                source, slot = sources[np.uint64(p)], slots[np.uint64(p)]
                for c in range(0, channels, lanes(x)):
                    value, factor = load(x, source, c, channels), load(weight, tap, c, channels)
                    store(sums, slot, c, channels, fma(value, factor, load(sums, slot, c, channels)))
        _finish(sums, 0, bias, y, rows, 0, channels)
