"""Sparse convolution: no gather, no scatter and no BLAS.

The inner loops read input rows where they lie and add into the sums of one tile of output rows. An output is
the sum, in the map's tap order, of one partial sum over the input channels for each tap, plus the bias.
Neither the threads, nor the sizes of the blocks, nor the skipping of zeros enters into it.
"""

import numpy as np

from ..._interface.conv import NO_EPILOGUE, Epilogue
from ..._interface.types import ceil_div
from ..arrays import astype, contiguous, empty, full, widen
from ..maps.pairs import TILE, Pairs, prefetch_pairs
from ..runtime.jit import In, Out, inline, kernel
from ..runtime.sizes import caches
from ..runtime.target import has_bfloat16_dot
from ..runtime.threads import get_num_threads, parallel
from ..simd.forward_loops import SPARE_PAIRS, pairs_by_runs, pairs_by_tiles
from ..simd.microkernel import MOST_ROWS
from ..simd.packing import list_lines, pack, pack_transposed
from ..simd.streaming import flush, write
from ..simd.vectors import CACHE_LINE, lanes, load, prefetch, splat, store
from . import zeros
from .blocks import Blocks, cut, row_offsets
from .depthwise import convolve_depthwise
from .epilogue import Finish, finish, finishing
from .panels import ACROSS, CHANNEL, GROUP, VECTORS, WIDTH
from .weights import Matrices, matrices

# The most pairs that are multiplied at once. Only the reverse of a table has longer lists.
_PAIRS = TILE
# Cycles to mark the non-zeros of `x`, for each value. It is read from memory once more.
_MARKING = 1.5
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
    depth, channels, threads = x.shape[1] // groups, y.shape[1], get_num_threads()
    # A small level gets narrow panels, so that all threads have work.
    layer = (
        depth,
        channels,
        groups,
        y.itemsize,
        1 if threads == 1 else ceil_div(4 * threads, pairs.tiles or 1),
    )
    if x.dtype == y.dtype and len(pairs.sources) * depth * channels >= zeros.LEAST_WORK:
        blocks, marking = cut(*layer, True, caches()), _MARKING * len(x) / len(pairs.sources)
        if zeros.worth_skipping(x, blocks.panels, min(blocks.step, depth), marking):
            masks = zeros.row_masks(x, groups, blocks.step)
            if masks is not None and _run(blocks, pairs, x, masks, weights, ending, y):
                return
    _run(cut(*layer, False, caches()), pairs, x, _NO_MASKS, weights, ending, y)


def _run(
    blocks: Blocks,
    pairs: Pairs,
    x: np.ndarray,
    masks: np.ndarray,
    weights: Matrices,
    ending: Finish,
    y: np.ndarray,
) -> bool:
    """Fill `y`. Runs give up on a weight that is not finite, and then this is False."""
    panels, depth, step, together, shape, lines = blocks
    offsets = row_offsets(shape, weights.depth_step if weights.column_step == 1 else weights.column_step)
    inputs, finished = (*pairs, x, masks, *weights, offsets, panels.table, depth, step, together, *ending), []
    lines *= (
        weights.values.nbytes > caches().second // 4
    )  # smaller weights stay there, and need no prefetching

    def work(start: int, stop: int) -> None:
        lists = np.empty((3, _PAIRS + SPARE_PAIRS), np.int64), np.empty((1, lines), np.int64)
        block, sums = full(shape, 0, y.dtype), full((min(TILE, len(y)) + 1, panels.widest), 0, y.dtype)
        waiting = empty((_PAIRS + 1, panels.widest), y.dtype) if depth > step else block
        finished.append(_convolve(start, stop, *inputs, *lists, block, waiting, sums, y))

    ns = len(pairs.sources) * depth * panels.columns / 50 + y.size / 4
    parallel(work, pairs.tiles * len(panels.table), ns=ns)
    return all(finished)


@inline
def _locate(sources: In, slots: In, first: int, count: int, x: In, sums: In, lists: Out) -> None:
    """Where `count` pairs from `first` on have their rows of `x` and `sums`. Spare ones get the last sums."""
    u, known = np.uint64, min(count + SPARE_PAIRS, len(sources) - first)
    prefetch_pairs(sources, slots, first + _PAIRS, count)
    for p in range(u(known)):  # 32-bit factors, which vector units multiply at once
        lists[0, p] = np.uint32(sources[u(first) + p]) * np.uint32(x.shape[1])
        lists[1, p] = slots[u(first) + p] * np.uint32(sums.shape[1])
    for p in range(u(known), u(count + SPARE_PAIRS)):
        lists[0, p] = 0
    for p in range(u(MOST_ROWS)):
        lists[1, u(count) + p] = sums.size - sums.shape[1]


@inline
def _store(sums: Out, padded: int, ending: Finish, y: Out, rows: In, channel: int, stop: int) -> None:
    """Finish the sums into `y[rows, channel:stop]`, and leave zeros in their `padded` columns."""
    u, (terms, residual, activation, slope) = np.uint64, ending
    whole = stop - channel == padded and channel % lanes(y) == 0
    for slot in range(len(rows)):
        row, soon, c = rows[u(slot)], rows[u(min(slot + 16, len(rows) - 1))], channel
        while c < channel + padded:
            column = c - channel
            total = load(sums, slot, column, column + lanes(y))
            store(sums, slot, column, column + lanes(y), splat(y, 0))
            if len(residual):
                prefetch(residual, soon * y.shape[1] + c)
            if whole:
                total = finish(total, terms, residual, activation, slope, row, c, c + lanes(y))
                write(y, row, c, total, soon)
            elif c < stop:
                prefetch(y, soon * y.shape[1] + c)
                store(y, row, c, stop, finish(total, terms, residual, activation, slope, row, c, stop))
            c += lanes(y)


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
    together: int,
    terms: In,
    residual: In,
    activation: int,
    slope: float,
    lists: Out,
    upcoming: Out,
    block: Out,
    waiting: Out,
    sums: Out,
    y: Out,
) -> bool:
    """A task owns one tile's rows of `y` in one panel. It adds into its own `sums`, list by list.

    A `block` of weights is `step` input channels of the panel, which for tiles is all of them. It is packed
    just before a list uses it, so that no packed copy of all the weights is ever written, and meanwhile the
    next is listed in `upcoming`, if that has room. `sums` comes as zeros. Gives False if runs gave up.
    """
    u, blocks, line = np.uint64, ceil_div(depth, step), CACHE_LINE // y.itemsize
    outputs, nonzeros, per_group = (sums, lists[1], 0), lists[2], y.shape[1] // (x.shape[1] // depth)
    for task in range(start, stop):
        tile, i = divmod(task, len(panels))
        group, channel, width = panels[i, GROUP], panels[i, CHANNEL], panels[i, WIDTH]
        vectors, across = panels[i, VECTORS], panels[i, ACROSS]
        left = group * group_step + (channel - group * per_group) * column_step
        for j in range(len(taps)):
            end, next_tap = starts[u(tile * len(taps) + j + 1)], taps[u((j + 1) % len(taps))]
            for first in range(starts[u(tile * len(taps) + j)], end, _PAIRS):
                count, following = min(end - first, _PAIRS), corners[u(taps[u(j)])] + left
                _locate(sources, slots, first, count, x, sums, lists)
                for k in range(blocks):
                    corner, rows, final = following, min(step, depth - k * step), k == blocks - 1
                    following = corners[u(next_tap)] + left if final else corner + step * depth_step
                    down, along = (rows, width) if column_step == 1 else (width, rows)
                    if column_step == 1:
                        fit = pack(weights, offsets, corner, down, along, block)
                    else:
                        fit = pack_transposed(weights, offsets, corner, down, along, block)
                    lines, inputs = 0, (x, lists[0], group * depth + k * step)
                    if upcoming.size:  # a line more, since a caller's weights need not start on one
                        lines = list_lines(weights, offsets, following, down, along + line - 1, upcoming, 0)
                    if across:
                        for part in range(0, across, together):
                            parts = part, min(part + together, across)
                            fetch = upcoming, lines * part // across, lines * parts[1] // across
                            pairs_by_tiles(inputs, block, outputs, count, rows, parts, vectors, fetch)
                    elif fit:
                        for p in range(u(count)):
                            nonzeros[p] = masks[u(group * blocks + k), u(sources[u(first) + p])]
                        nonzeros[u(count)], carry, fetch = 0, (waiting, k > 0, final), (upcoming, 0, lines)
                        pairs_by_runs(inputs, block, outputs, count, rows, nonzeros, vectors, carry, fetch)
                    else:
                        return False
        padded, ending = max(across, 1) * vectors * lanes(y), (terms, residual, activation, slope)
        _store(sums, padded, ending, y, order[tile * TILE : (tile + 1) * TILE], channel, channel + width)
    flush()
    return True
