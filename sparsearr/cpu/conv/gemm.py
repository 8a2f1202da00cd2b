"""Sparse convolution: no gather, no scatter and no BLAS.

The inner loops read input rows where they lie and add into the sums of one tile of output rows. An output is
the sum, in the map's tap order, of one partial sum over the input channels for each tap, plus the bias.
Neither the threads, nor the sizes of the blocks, nor the skipping of zeros enters into it.
"""

import numpy as np

from ..._interface.conv import NO_EPILOGUE, Epilogue
from ..._interface.types import ceil_div
from ..arrays import astype, contiguous, empty, full, widen
from ..maps.pairs import TILE, Pairs
from ..runtime.caches import caches
from ..runtime.jit import In, Out, kernel
from ..runtime.target import has_bfloat16_dot, target
from ..runtime.threads import get_num_threads, parallel
from ..simd.microkernel import MASK_BITS, MOST_ROWS, SPARE_PAIRS, pairs_by_runs, pairs_by_tiles
from ..simd.packing import pack, pack_transposed
from ..simd.vectors import CACHE_LINE, lanes, load, prefetch, splat, store
from . import zeros
from .depthwise import convolve_depthwise
from .epilogue import Finish, finish, finishing
from .panels import ACROSS, CHANNEL, GROUP, VECTORS, WIDTH, Panels, for_runs, for_tiles
from .weights import Matrices, matrices

# The most pairs that are multiplied at once. Only the reverse of a table has longer lists.
_PAIRS = TILE
_NO_MASKS = np.empty((0, 0), np.int64)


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
    dtype, wide = x.dtype, np.dtype(np.float32) if x.itemsize == 2 else x.dtype
    channels = weight.shape[-2] * groups if transposed else weight.shape[-1]
    y = out if out is not None and out.dtype == wide else empty((len(pairs.order), channels), wide)
    ending = finishing(bias, epilogue, y)
    if groups == channels == x.shape[1]:
        convolve_depthwise(pairs, widen(x), contiguous(astype(weight, wide)).reshape(-1, channels), ending, y)
    else:
        x, weight = _operands(x, weight, groups, transposed)
        _multiply(pairs, x, matrices(weight, groups, transposed), groups, ending, y)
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
        weight = contiguous(weight)
        if not transposed:
            halves = weight.view(np.uint16)
            weight = halves[..., 1::2, :].astype(np.uint32) << 16 | halves[..., ::2, :]
        return contiguous(x.view(np.uint32)), weight.view(np.float32)
    x = widen(x)
    return x, astype(weight, x.dtype)


def _multiply(
    pairs: Pairs, x: np.ndarray, weights: Matrices, groups: int, ending: Finish, y: np.ndarray
) -> None:
    """By runs if enough of `x` is zero and all is finite, as zero times infinity is NaN. Else by tiles."""
    depth, channels, most_bytes = x.shape[1] // groups, y.shape[1], _panel_bytes(pairs, y)
    if x.dtype == y.dtype and len(pairs.sources) * depth * channels >= zeros.LEAST_WORK:
        panels = for_runs(channels, groups, y.itemsize, most_bytes)
        step = _run_depth(depth, panels, y.itemsize)
        if zeros.worth_skipping(x, panels, min(step, depth), 1.5 * len(x) / len(pairs.sources)):
            masks = zeros.row_masks(x, groups, step)
            if masks is not None and _run(pairs, x, masks, weights, panels, depth, step, ending, y):
                return
    _run(
        pairs,
        x,
        _NO_MASKS,
        weights,
        for_tiles(channels, groups, y.itemsize, most_bytes),
        depth,
        depth,
        ending,
        y,
    )


def _panel_bytes(pairs: Pairs, y: np.ndarray) -> int:
    """A tile's sums stay in the second-level cache. Small levels get narrow panels, for all threads."""
    most, threads = caches().second * 3 // 4 // TILE, get_num_threads()
    return most if threads == 1 else min(most, y.shape[1] * y.itemsize * pairs.tiles // (4 * threads))


def _run_depth(depth: int, panels: Panels, itemsize: int) -> int:
    """The input channels, in whole vectors, of a block of weights that stays in the first-level cache."""
    unit = target().vector_bytes // itemsize
    most = max(1, min(MASK_BITS, caches().first * 3 // 4 // (panels.widest * itemsize)) // unit)
    vectors = ceil_div(depth, unit)
    return ceil_div(vectors, ceil_div(vectors, most)) * unit


def _run(
    pairs: Pairs,
    x: np.ndarray,
    masks: np.ndarray,
    weights: Matrices,
    panels: Panels,
    depth: int,
    step: int,
    ending: Finish,
    y: np.ndarray,
) -> bool:
    """Fill `y`, `step` input channels at a time. Runs give up on a weight that is not finite: False."""
    unit, line, finite = target().vector_bytes // y.itemsize, CACHE_LINE // y.itemsize, np.ones(1, bool)
    rows = MASK_BITS + 1 if len(masks) else ceil_div(depth, unit) * unit
    # Where a tile reads only some of a block's columns, an odd number of lines spreads them over the cache.
    width = (ceil_div(panels.widest, line) | 1) * line if panels.table[0, ACROSS] > 1 else panels.widest
    shape = rows + (_PAIRS + 1) * (depth > step), width
    offsets = np.arange(max(step, width)) * (
        weights.depth_step if weights.column_step == 1 else weights.column_step
    )
    inputs = *pairs, x, masks, *weights, offsets, panels.table, depth, step, *ending

    def work(start: int, stop: int) -> None:
        scratch, sums = empty(shape, y.dtype), full((min(TILE, len(y)) + 1, panels.widest), 0, y.dtype)
        block, lists = scratch[:rows], np.empty((3, _PAIRS + SPARE_PAIRS), np.int64)
        block.fill(0)
        _convolve(start, stop, *inputs, lists, block, scratch[rows:], sums, finite, y)

    ns = len(pairs.sources) * depth * panels.columns / 50 + y.size / 4
    parallel(work, pairs.tiles * len(panels.table), ns=ns)
    return bool(finite[0])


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
    masks: In,
    weights: In,
    corners: In,
    group_step: int,
    depth_step: int,
    column_step: int,
    offsets: In,
    panels: In,
    depth: int,
    step: int,
    terms: In,
    residual: In,
    activation: int,
    slope: float,
    lists: Out,
    block: Out,
    carried: Out,
    sums: Out,
    finite: Out,
    y: Out,
) -> None:
    """A task owns one tile's rows of `y` in one panel. It adds into its own `sums`, list by list.

    Each `block` of weights is packed just before a list uses it, so that no packed copy of them all is ever
    written. `offsets` are those of its rows in `weights`. A block is `step` input channels of the panel,
    which for tiles is all of them. `sums` comes and is left as zeros. `finite[0]` is only ever cleared.
    """
    u, blocks, inputs, outputs, nonzeros = (
        np.uint64,
        ceil_div(depth, step),
        lists[0],
        lists[1],
        lists[2],
    )
    arrays = x, block, sums, inputs, outputs
    for task in range(start, stop):
        tile, i = divmod(task, len(panels))
        group, channel, width = panels[i, GROUP], panels[i, CHANNEL], panels[i, WIDTH]
        vectors, across = panels[i, VECTORS], panels[i, ACROSS]
        left = group * group_step + (channel - group * (y.shape[1] * depth // x.shape[1])) * column_step
        for j in range(len(taps)):
            first, end = starts[u(tile * len(taps) + j)], starts[u(tile * len(taps) + j + 1)]
            while first < end:
                count = min(end - first, _PAIRS)
                known = min(count + SPARE_PAIRS, len(sources) - first)
                for p in range(u(known)):
                    inputs[p] = np.uint32(sources[u(first) + p]) * np.uint32(x.shape[1])
                    outputs[p] = slots[u(first) + p] * np.uint32(sums.shape[1])
                for p in range(u(known), u(count + SPARE_PAIRS)):
                    inputs[p] = 0
                for p in range(u(MOST_ROWS)):
                    outputs[u(count) + p] = sums.size - sums.shape[1]
                for k in range(blocks):
                    d, rows = group * depth + k * step, min(step, depth - k * step)
                    corner = corners[u(taps[u(j)])] + left + k * step * depth_step
                    if column_step == 1:
                        fit = pack(weights, offsets, corner, rows, width, block)
                    else:
                        fit = pack_transposed(weights, offsets, corner, width, rows, block)
                    if across:
                        for part in range(across):
                            pairs_by_tiles(arrays, (count, d, rows, part * vectors * lanes(y)), vectors)
                    elif fit:
                        for p in range(u(count)):
                            nonzeros[p] = masks[u(group * blocks + k), u(sources[u(first) + p])]
                        nonzeros[u(count)] = 0
                        pairs_by_runs(
                            arrays, (count, d, rows, 0), vectors, nonzeros, carried, k > 0, k == blocks - 1
                        )
                    else:
                        finite[0] = False
                        return
                first += count
        final = min((tile + 1) * TILE, len(order)) - 1
        for place in range(tile * TILE, final + 1):
            row, soon, slot = (
                order[u(place)],
                order[u(min(place + 16, final))] * y.shape[1],
                place - tile * TILE,
            )
            for c in range(0, max(across, 1) * vectors * lanes(y), lanes(y)):
                prefetch(y, soon + channel + c)
                total = load(sums, slot, c, c + lanes(y))
                store(sums, slot, c, c + lanes(y), splat(y, 0))
                if c < width:
                    total = finish(
                        total, terms, residual, activation, slope, row, channel + c, channel + width
                    )
                    store(y, row, channel + c, channel + width, total)
