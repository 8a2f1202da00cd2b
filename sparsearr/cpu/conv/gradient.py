"""The weight gradient of sparse convolution: for each tap, `x[inputs].T @ grad[outputs]`.

The tiles of the map are cut into slices by shape alone. A task owns one slice's partial sums for some taps,
and the slices are added in order, so the thread count cannot change a bit.
"""

import numpy as np

from ..._interface.types import ceil_div
from ..arrays import empty, full, widen
from ..maps.pairs import TILE, Pairs
from ..runtime.jit import In, Out, inline, kernel
from ..runtime.threads import get_num_threads, parallel
from ..simd.microkernel import multiply_transposed
from ..simd.vectors import CACHE_LINE, clear, fma, lanes, load, splat, store
from .panels import CHANNEL, COLUMN, GROUP, ROWS, VECTORS, WIDTH, cut

# Pairs that are multiplied at once. Their rows are read many times, so must stay in the first-level cache.
_CHUNK = 32
# A slice's partial sums cost as much as some 60 pairs a tap, so it gets at least this many.
_PAIRS_PER_SLICE = 4096
_MAX_SLICES = 64


def weight_gradient(
    pairs: Pairs, x: np.ndarray, grad: np.ndarray, groups: int, tf32: bool = False
) -> np.ndarray:
    x, grad = widen(x), widen(grad)
    taps, depth, channels = len(pairs.taps), x.shape[1] // groups, grad.shape[1]
    slices = max(1, min(_MAX_SLICES, pairs.tiles, len(pairs.sources) // (taps * _PAIRS_PER_SLICE)))
    threads = get_num_threads()
    parts = 1 if threads == 1 else min(taps, ceil_div(8 * threads, slices))
    result = empty((taps, depth, channels), x.dtype)

    if groups == channels == x.shape[1]:
        partial = empty((slices, taps, channels), x.dtype)
        ns = len(pairs.sources) * (4 + channels / 8)
        parallel(_accumulate_depthwise, slices * parts, parts, *pairs, x, grad, partial, ns=ns)
        with np.errstate(all="ignore"):
            np.add.reduce(partial, axis=0, out=result[:, 0])
        return result

    table, columns, widest = cut(channels, groups, x.itemsize)
    rows = table[:, ROWS]
    padded_depth = max(ceil_div(depth, count) * count for count in rows.tolist())
    x, grad = _at_least(x, int(rows.max())), _at_least(grad, widest)
    partial = empty((slices, taps * padded_depth, columns), x.dtype)

    def work(start: int, stop: int) -> None:
        _accumulate(
            start, stop, parts, *pairs, x, grad, table, depth, empty((2, 2 * _CHUNK), np.int64), partial
        )

    parallel(work, slices * parts, ns=len(pairs.sources) * (4 + depth * columns / 100) + partial.size / 4)
    parallel(_add_slices, taps, partial, table, x.shape[1], grad.shape[1], result, ns=partial.size / 4)
    return result


def _at_least(rows: np.ndarray, columns: int) -> np.ndarray:
    """The rows, padded with zeros if they are narrower than a register tile."""
    if rows.shape[1] >= columns:
        return rows
    padded = full((len(rows), columns), 0, rows.dtype)
    padded[:, : rows.shape[1]] = rows
    return padded


@inline
def _task_bounds(task: int, parts: int, slices: int, tiles: int, taps: int) -> tuple[int, int, int, int, int]:
    """A task's slice, its first and last tile, and its first and last list of pairs in each."""
    s, part = divmod(task, parts)
    return s, tiles * s // slices, tiles * (s + 1) // slices, taps * part // parts, taps * (part + 1) // parts


@kernel
def _accumulate(
    start: int,
    stop: int,
    parts: int,
    starts: In,
    taps: In,
    sources: In,
    slots: In,
    order: In,
    x: In,
    grad: In,
    panels: In,
    depth: int,
    offsets: Out,
    partial: Out,
) -> None:
    """A task owns some taps of one slice of `partial`, and sums tile by tile, `_CHUNK` pairs at a time.

    The rows are read where they lie. A register tile that would overhang their end is moved back.
    """
    u, padded, line = np.uint64, partial.shape[1] // len(taps), CACHE_LINE // x.itemsize
    inputs, outputs = x.shape[1], grad.shape[1]
    xs, gs = x.reshape(1, x.size), grad.reshape(1, grad.size)
    for task in range(start, stop):
        s, first_tile, last_tile, first, last = _task_bounds(
            task, parts, len(partial), (len(starts) - 1) // len(taps), len(taps)
        )
        sums = partial[s]
        for j in range(first, last):
            clear(sums[taps[j] * padded : (taps[j] + 1) * padded])
        for tile in range(first_tile, last_tile):
            rows, tile_end = order[tile * TILE :], starts[tile * len(taps) + last]
            for j in range(first, last):
                p, end = starts[tile * len(taps) + j], starts[tile * len(taps) + j + 1]
                for left in range(ceil_div(end - p, _CHUNK), 0, -1):
                    count, fetch = (end - p) // left, 0
                    for i in range(2 * count):
                        q = u(min(p + i, tile_end - 1))
                        offsets[0, i], offsets[1, i] = sources[q] * inputs, rows[slots[q]] * outputs
                    for panel in panels:
                        g_column = min(panel[CHANNEL], outputs - panel[VECTORS] * lanes(x))
                        for c in range(0, depth, panel[ROWS]):
                            x_column = min(panel[GROUP] * depth + c, inputs - panel[ROWS])
                            span = count, min(fetch, inputs - 1), min(fetch, outputs - 1)
                            place = x_column, g_column, taps[j] * padded + c, panel[COLUMN], panel[VECTORS]
                            multiply_transposed(xs, gs, offsets, sums, span, place)
                            fetch += line
                    p += count


@kernel
def _accumulate_depthwise(
    start: int,
    stop: int,
    parts: int,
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
    for task in range(start, stop):
        s, first_tile, last_tile, first, last = _task_bounds(
            task, parts, len(partial), (len(starts) - 1) // len(taps), len(taps)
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
def _add_slices(
    start: int, stop: int, partial: In, panels: In, inputs: int, outputs: int, result: Out
) -> None:
    """Add the slices in order. The sums of a tile that was moved back lie that much further on."""
    depth, padded = result.shape[1], partial.shape[1] // len(result)
    for tap in range(start, stop):
        for d in range(depth):
            for panel in panels:
                end = panel[GROUP] * depth + (d // panel[ROWS] + 1) * panel[ROWS]
                row = tap * padded + d + max(0, end - inputs)
                column = panel[COLUMN] + max(0, panel[CHANNEL] + panel[VECTORS] * lanes(result) - outputs)
                for c in range(0, panel[WIDTH], lanes(result)):
                    total = splat(result, 0)
                    for s in range(len(partial)):
                        total = total + load(partial[s], row, column + c, column + panel[WIDTH])
                    store(result[tap], d, panel[CHANNEL] + c, panel[CHANNEL] + panel[WIDTH], total)
