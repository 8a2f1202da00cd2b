"""Sparse convolution: no gather, no scatter and no BLAS.

The inner loops read input rows where they lie and add into the sums of one tile of output rows. An output is
the sum, in the map's tap order, of one partial sum over the input channels for each tap, plus the bias.
Neither the threads, nor the sizes of the blocks, nor the skipping of zeros enters into it.
"""

import numpy as np

from ..._interface.conv import NO_EPILOGUE, Epilogue
from ..._interface.types import ceil_div
from ..arrays import astype, contiguous, empty, full, widen
from ..maps.pairs import TILE, Pairs, prefetch_order, prefetch_pairs
from ..runtime.jit import In, Out, kernel
from ..runtime.sizes import caches
from ..runtime.target import has_bfloat16_dot
from ..runtime.threads import get_num_threads, parallel, per_thread
from ..simd.finishing import finish_rows
from ..simd.forward_loops import pairs_by_runs, pairs_by_tiles
from ..simd.microkernel import run_start
from ..simd.packing import list_lines, pack, pack_transposed
from ..simd.streaming import flush, is_streamed
from ..simd.vectors import CACHE_LINE, lanes
from . import zeros
from .blocks import Blocks, cut, row_offsets
from .depthwise import convolve_depthwise
from .epilogue import Finish, finishing
from .panels import ACROSS, CHANNEL, GROUP, VECTORS, WIDTH
from .weights import Matrices, matrices

# The most pairs that are multiplied at once. Only the reverse of a table has longer lists.
_PAIRS = TILE
# Cycles to mark the non-zeros of `x`, for each value. It is read from memory once more.
_MARKING = 1.5
# With so many tiles, a thread keeps the weights that it packs. With fewer, writing them out costs more.
_TILES_TO_KEEP = 4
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
    least_panels = 1 if threads == 1 else ceil_div(4 * threads, pairs.tiles or 1)
    layer = depth, channels, groups, y.itemsize, least_panels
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
    panels, depth, step, size, lines = blocks
    apart = weights.depth_step if weights.column_step == 1 else weights.column_step
    offsets = row_offsets(max(step, panels.widest), apart)
    inputs = *pairs, x, masks, *weights, offsets, panels.table, depth, step, *ending
    finished: list[bool] = []
    # Small weights stay in the cache. Runs read large ones in an order that only prefetching keeps up with.
    by_tiles, small = masks is _NO_MASKS, weights.values.nbytes <= caches().second // 4
    keeps = (by_tiles or small) and pairs.tiles >= _TILES_TO_KEEP * get_num_threads()
    kept = len(pairs.taps) * len(panels.table) * ceil_div(depth, step) if keeps else 0
    lines = 0 if keeps or small else lines

    @per_thread
    def scratch() -> tuple[np.ndarray, ...]:
        lists = np.empty(_PAIRS + 1, np.int64), np.empty((1, lines), np.int64), np.zeros(kept, bool)
        sums = full((min(TILE, len(y)) + 1, panels.widest), 0, y.dtype)
        waiting = empty((_PAIRS + 1, panels.widest), y.dtype) if depth > step else sums
        shape = max(kept, 1), size
        return *lists, empty(shape, y.dtype) if by_tiles else full(shape, 0, y.dtype), waiting, sums

    def work(start: int, stop: int) -> None:
        if all(finished):
            finished.append(_convolve(start, stop, *inputs, *scratch(), y))

    ns = len(pairs.sources) * depth * panels.columns / 50 + y.size / 4
    parallel(work, pairs.tiles * len(panels.table), ns=ns)
    return all(finished)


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
    nonzeros: Out,
    upcoming: Out,
    packed: Out,
    blocks: Out,
    waiting: Out,
    sums: Out,
    y: Out,
) -> bool:
    """A task owns one tile's rows of `y` in one panel. It adds into its own `sums`, list by list.

    A block of weights is `step` input channels of the panel, which for tiles is all of them. It is packed
    just before a list first uses it. Either `blocks` has room to keep each, and `packed` says which it has,
    or it holds one at a time, and meanwhile the next is listed in `upcoming`, if that has room. `sums` comes
    as zeros, and for runs so do `blocks`. Gives False if runs gave up.
    """
    u, deep, line, keeps = np.uint64, ceil_div(depth, step), CACHE_LINE // y.itemsize, len(packed) > 0
    ending, per_group = (terms, residual, activation, slope), y.shape[1] // (x.shape[1] // depth)
    for task in range(start, stop):
        tile, i = divmod(task, len(panels))
        group, channel, width = panels[i, GROUP], panels[i, CHANNEL], panels[i, WIDTH]
        vectors, across = panels[i, VECTORS], panels[i, ACROSS]
        left, strip = group * group_step + (channel - group * per_group) * column_step, vectors * lanes(y)
        unused = 0 if across else run_start(strip, sums.shape[1])
        prefetch_order(order, tile)
        for j in range(len(taps)):
            end, next_tap = starts[u(tile * len(taps) + j + 1)], taps[u(j + 1 if j + 1 < len(taps) else 0)]
            for first in range(starts[u(tile * len(taps) + j)], end, _PAIRS):
                count, following = min(end - first, _PAIRS), corners[u(taps[u(j)])] + left
                prefetch_pairs(sources, slots, first + _PAIRS, count)
                for k in range(deep):
                    corner, rows, final = following, min(step, depth - k * step), k == deep - 1
                    following = corners[u(next_tap)] + left if final else corner + step * depth_step
                    home = u((i * len(taps) + j) * deep + k if keeps else 0)
                    block, inputs = blocks[home][unused:], (x, sources[first:], group * depth + k * step)
                    if not (keeps and packed[home]):
                        for c in range(0, width, strip):
                            at, columns = corner + c * column_step, min(strip, width - c)
                            target = block, c * depth, strip
                            if column_step == 1:
                                fit = pack(weights, offsets, at, rows, columns, target)
                            else:
                                fit = pack_transposed(weights, offsets, at, columns, rows, target)
                            if not (fit or across):
                                return False
                        if keeps:
                            packed[home] = True
                    lines = 0
                    if upcoming.size:  # a line more, since a caller's weights need not start on one
                        down, along = (rows, width) if column_step == 1 else (width, rows)
                        lines = list_lines(weights, offsets, following, down, along + line - 1, upcoming, 0)
                    if across:
                        each = ceil_div(lines, across) if lines else 0
                        for part in range(across):
                            fetch = upcoming, min(each * part, lines), min(each * (part + 1), lines)
                            matrix = block[part * strip * depth :]
                            outputs = sums, slots[first:], part * strip
                            pairs_by_tiles(inputs, matrix, outputs, count, rows, vectors, fetch)
                    else:
                        for p in range(u(count)):
                            nonzeros[p] = masks[u(group * deep + k), u(sources[u(first) + p])]
                        nonzeros[u(count)], carry, fetch = 0, (waiting, k > 0, final), (upcoming, 0, lines)
                        outputs = sums, slots[first:], 0
                        pairs_by_runs(inputs, block, outputs, count, rows, nonzeros, vectors, carry, fetch)
        own = order[tile * TILE : (tile + 1) * TILE]
        finish_rows(sums, max(across, 1) * strip, ending, y, own, channel, width, is_streamed(y))
    flush()
    return True
