"""The weight gradient of sparse convolution: for each tap, `x[inputs].T @ grad[outputs]`.

The tiles of the map are cut into slices by shape alone, and each list of pairs into chunks. A task adds one
slice's chunks in order for one tap, and the slices are added in order. So neither the threads, nor the
caches, nor the skipping of zeros can change a bit.
"""

from typing import Any

import numpy as np

from ..._interface.types import ceil_div
from ..arrays import empty, full, widen
from ..maps.pairs import TILE, Pairs, prefetch_order, prefetch_pairs
from ..runtime.jit import In, Out, inline, kernel
from ..runtime.sizes import caches
from ..runtime.threads import parallel
from ..simd.gradient_loops import channels_by_runs, channels_by_tiles, packed_channels_by_tiles
from ..simd.microkernel import MASK_BITS, MOST_ROWS, STEPS, run_start
from ..simd.packing import list_lines, mark_columns, pack
from ..simd.vectors import CACHE_LINE, clear, fma, lanes, load, splat, store
from . import zeros
from .panels import ACROSS, CHANNEL, COLUMN, GROUP, VECTORS, WIDTH, Panels, for_runs, for_tiles

# Pairs that are multiplied at once.
_CHUNK = MASK_BITS
_PLACES = np.arange(_CHUNK)
# A slice's partial sums cost as much as some 60 pairs a tap, so it gets at least this many.
_PAIRS_PER_SLICE = 4096
_MAX_SLICES = 64
# Cycles to pack a chunk and to mark its non-zeros, for each value.
_PACKING, _MARKING = 0.4, 0.2
# Rows up to this long fall on enough of the cache's sets to be read where they lie.
_NARROW_BYTES = 384


def weight_gradient(
    pairs: Pairs, x: np.ndarray, grad: np.ndarray, groups: int, tf32: bool = False
) -> np.ndarray:
    x, grad = widen(x), widen(grad)
    taps, depth, channels = len(pairs.taps), x.shape[1] // groups, grad.shape[1]
    slices = max(1, min(_MAX_SLICES, pairs.tiles, len(pairs.sources) // (taps * _PAIRS_PER_SLICE)))
    if not len(pairs.sources):
        return full((taps, depth, channels), 0, x.dtype)
    result = empty((taps, depth, channels), x.dtype)

    if groups == channels == x.shape[1]:
        partial = empty((slices, taps, channels), x.dtype)
        ns = len(pairs.sources) * (4 + channels / 8)
        parallel(_accumulate_depthwise, slices * taps, *pairs, x, grad, partial, ns=ns)
        with np.errstate(all="ignore"):  # like a kernel
            np.add.reduce(partial, axis=0, out=result[:, 0])
        return result

    # A chunk's packed gradients stay in the first-level cache, beside a strip of its inputs.
    arguments, room = (pairs, x, grad, slices, result), caches().first // _CHUNK
    if len(pairs.sources) * depth * channels >= zeros.LEAST_WORK:
        panels = for_runs(channels, groups, x.itemsize, room * 3 // 4)
        chunk = min(_CHUNK * 7 // 8, ceil_div(len(pairs.sources), pairs.tiles * taps))
        preparing = _MARKING + _PACKING * (channels * x.itemsize <= _NARROW_BYTES)  # which tiles do not pack
        if zeros.worth_skipping(x, panels, chunk, preparing) and _run(panels, *arguments):
            return result
    _run(for_tiles(channels, groups, x.itemsize, room // 2), *arguments)
    return result


def _run(
    panels: Panels, pairs: Pairs, x: np.ndarray, grad: np.ndarray, slices: int, result: np.ndarray
) -> bool:
    """Fill `result`, unless the panels are for runs and some value is not finite. Tells whether it did."""
    (taps, depth, channels), line = result.shape, CACHE_LINE // x.itemsize
    shape, finished = (slices, taps * depth, panels.columns), []
    direct = slices == 1 and panels.columns == channels
    partial = result.reshape(shape) if direct else empty(shape, x.dtype)
    # An odd number of cache lines, so that a column of the inputs falls on all of the cache's sets.
    padded = (ceil_div(depth + MOST_ROWS, line) | 1) * line
    lines = _CHUNK * (ceil_div(x.shape[1], line) + ceil_div(channels, line) + 1)
    # Tiles read narrow rows where they lie, if no tile overhangs them.
    tiles = bool(panels.table[0, ACROSS])
    packs_x = not tiles or depth % MOST_ROWS > 0 or x.shape[1] * x.itemsize > _NARROW_BYTES
    packs_grad = not tiles or panels.columns != channels or channels * x.itemsize > _NARROW_BYTES
    operands = x.reshape(1, x.size), x.shape[1], packs_x, grad.reshape(1, grad.size), channels, packs_grad

    def work(start: int, stop: int) -> None:
        packed = full((_CHUNK, padded), 0, x.dtype), full((_CHUNK + 1, panels.widest), 0, x.dtype)
        offsets = np.multiply.outer((0, 0, 0, 0, padded, panels.widest), _PLACES)
        lists = offsets, np.empty((1, padded), np.int64), np.full((1, lines), x.ctypes.data, np.uintp)
        finished.append(_accumulate(start, stop, *pairs, *operands, panels.table, *lists, *packed, partial))

    ns = len(pairs.sources) * (4 + depth * panels.columns / 50) + partial.size / 4
    parallel(work, slices * taps, ns=ns)
    if all(finished) and not direct:
        rows = result.reshape(taps * depth, channels)
        parallel(_add_slices, len(rows), partial, panels.table, rows, ns=partial.size / 4)
    return all(finished)


@inline
def _share(s: int, start: int, stop: int, slices: int, tiles: int, taps: int) -> tuple[int, int, int, int]:
    """A slice's range of tiles, and the range of lists in each that tasks `start:stop` take."""
    first, last = max(start - s * taps, 0), min(stop - s * taps, taps)
    return tiles * s // slices, tiles * (s + 1) // slices, first, last


@inline
def _is_in_order(order: In, start: int, stop: int) -> bool:
    """Whether these rows are their own places, as on sorted sites. Then they need no looking up."""
    differ = np.int32(0)
    for i in range(np.uint64(start), np.uint64(stop)):
        differ = np.int32(differ | np.int32(order[i] ^ np.int32(i)))
    return differ == 0


@inline
def _even_share(pairs: int, chunks: int) -> int:
    """How many of these pairs the first of so many chunks takes: its share, rounded up to whole `STEPS`."""
    turns = np.uint64(pairs + STEPS * chunks - 1) // np.uint64(STEPS * chunks)
    return min(pairs, int(np.int64(turns)) * STEPS)


@inline
def _times(row: int, width: int) -> Any:
    """Vector units multiply two 32-bit numbers into 64 bits, and most cannot multiply wider ones."""
    return np.uint32(row) * np.uint32(width)


@inline
def _rows(array: In, offsets: In, left: int, packed: bool, copy: In, its_offsets: In) -> tuple[In, In, int]:
    """A chunk's rows as the inner loop takes them: where they lie, or in their packed copy."""
    return copy if packed else array, its_offsets if packed else offsets, 0 if packed else left


@kernel
def _accumulate(
    start: int,
    stop: int,
    starts: In,
    taps: In,
    sources: In,
    slots: In,
    order: In,
    x: In,
    x_width: int,
    packs_x: bool,
    grad: In,
    grad_width: int,
    packs_grad: bool,
    panels: In,
    offsets: Out,
    masks: Out,
    upcoming: Out,
    inputs: Out,
    block: Out,
    partial: Out,
) -> bool:
    """A task owns one tap of one slice of `partial`. A slice's tasks go through its tiles together.

    `x` and `grad` have all their rows in one. Two rows of `offsets` say where a chunk's are, and two where
    the next chunk's are, whose cache lines `upcoming` lists. A chunk's may be packed into `inputs` and, panel
    by panel, into `block`. Tiles find rows there by the last two `offsets`. Gives False if runs gave up.
    """
    u, lists = np.uint64, len(taps)
    depth, tiles, side = partial.shape[1] // lists, (len(starts) - 1) // lists, 0
    for s in range(start // lists, ceil_div(stop, lists)):
        (first_tile, last_tile, first, last), known = _share(s, start, stop, len(partial), tiles, lists), 0
        for tile in range(first_tile, last_tile):
            prefetch_order(order, tile + 2)
            in_order = _is_in_order(order, tile * TILE, min((tile + 2) * TILE, len(order)))
            for j in range(first, last):
                p, end = starts[u(tile * lists + j)], starts[u(tile * lists + j + 1)]
                row, fresh = taps[u(j)] * depth, tile == first_tile
                if fresh and p == end:
                    clear(partial[s, row : row + depth])
                for chunks in range(ceil_div(end - p, _CHUNK), 0, -1):
                    count, group = _even_share(end - p, chunks), -1
                    # Locate the next chunk, and first this one unless it is `known` from the turn before.
                    for turn in range(int(known > 0), 2):
                        at, home = p + turn * count, tile
                        if at == starts[u(tile * lists + last)] and tile + 1 < last_tile:
                            home, at = tile + 1, starts[u((tile + 1) * lists + first)]
                        side, known = side ^ 2, min(_CHUNK, starts[u(home * lists + last)] - at)
                        prefetch_pairs(sources, slots, at + 4 * _CHUNK, _CHUNK)
                        for i in range(u(known)):
                            offsets[u(side), i] = _times(sources[u(at) + i], x_width)
                        rows = order[home * TILE :]
                        if in_order:
                            for i in range(u(known)):
                                offsets[u(side + 1), i] = _times(home * TILE + slots[u(at) + i], grad_width)
                        else:
                            for i in range(u(known)):
                                offsets[u(side + 1), i] = rows[slots[u(at) + i]] * grad_width
                    lines = list_lines(x, offsets[side], 0, known, x_width, upcoming, 0)
                    lines = list_lines(grad, offsets[side + 1], 0, known, grad_width, upcoming, lines)
                    each = ceil_div(lines, len(panels)) if len(panels) > 1 else lines
                    for k in range(len(panels)):
                        vectors, across = panels[k, VECTORS], panels[k, ACROSS]
                        left, channel, fit = panels[k, GROUP] * depth, panels[k, CHANNEL], True
                        pitch = block.shape[1] if across else vectors * lanes(x)
                        target = block, run_start(pitch, block.shape[1]), pitch
                        if packs_grad:
                            fit = pack(grad, offsets[side ^ 3], channel, count, panels[k, WIDTH], target)
                        if packs_x and group != panels[k, GROUP]:
                            group = panels[k, GROUP]
                            fit &= pack(
                                x, offsets[side ^ 2], left, count, depth, (inputs, 0, inputs.shape[1])
                            )
                            if not across:
                                mark_columns(inputs, count, depth, masks)
                        sums = partial[s], row, panels[k, COLUMN], depth, fresh, block
                        fetch = upcoming, min(each * k, lines), min(each * (k + 1), lines)
                        if across and packs_x and packs_grad:
                            packed_channels_by_tiles(inputs, block, sums, count, fetch, vectors, across)
                        elif across:
                            a = _rows(x, offsets[side ^ 2], left, packs_x, inputs, offsets[4])
                            g = _rows(grad, offsets[side ^ 3], channel, packs_grad, block, offsets[5])
                            channels_by_tiles(a, g, sums, count, fetch, vectors, across)
                        elif fit:
                            channels_by_runs(inputs, block, sums, masks, fetch, vectors, target[1])
                        else:
                            return False
                    p, fresh = p + count, False
    return True


@kernel
def _accumulate_depthwise(
    start: int,
    stop: int,
    starts: In,
    taps: In,
    sources: In,
    slots: In,
    order: In,
    x: In,
    grad: In,
    partial: Out,
) -> None:
    """Tasks are those of `_accumulate`. `partial[slice, tap]` sums `x[input] * grad[output]` tile by tile."""
    u, channels = np.uint64, x.shape[1]
    for s in range(start // len(taps), ceil_div(stop, len(taps))):
        first_tile, last_tile, first, last = _share(
            s, start, stop, len(partial), (len(starts) - 1) // len(taps), len(taps)
        )
        sums = partial[s]
        for j in range(first, last):
            clear(sums[taps[j] : taps[j] + 1])
        for tile in range(first_tile, last_tile):
            rows = order[tile * TILE :]
            for j in range(first, last):
                for c in range(0, channels, lanes(x)):
                    total = splat(x, 0)
                    for p in range(starts[tile * len(taps) + j], starts[tile * len(taps) + j + 1]):
                        value = load(x, sources[u(p)], c, channels)
                        total = fma(value, load(grad, rows[slots[u(p)]], c, channels), total)
                    store(sums, taps[j], c, channels, load(sums, taps[j], c, channels) + total)


@kernel
def _add_slices(start: int, stop: int, partial: In, panels: In, result: Out) -> None:
    """Add these rows of the slices in order, and drop the panels' padding."""
    for row in range(start, stop):
        for k in range(len(panels)):
            channel, column, width = panels[k, CHANNEL], panels[k, COLUMN], panels[k, WIDTH]
            for c in range(0, width, lanes(result)):
                total = splat(result, 0)
                for s in range(len(partial)):
                    total = total + load(partial[s], row, column + c, column + c + lanes(result))
                store(result, row, channel + c, channel + width, total)
