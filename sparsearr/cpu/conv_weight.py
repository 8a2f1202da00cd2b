"""The weight gradient of sparse convolution: for each tap, `x[inputs].T @ grad[outputs]`.

The tiles of the map are cut into slices by shape alone. A task owns one slice's partial sums for some taps,
and the slices are added in order, so the thread count cannot change a bit.
"""

import numpy as np

from ._jit import In, Out, inline, kernel
from ._microkernel import multiply_transposed
from ._panels import CHANNEL, COLUMN, GROUP, ROWS, VECTORS, WIDTH, cut
from ._simd import CACHE_LINE, clear, fma, lanes, load, prefetch, splat, store
from .arrays import empty, full, widen
from .maps import TILE, Pairs
from .threads import get_num_threads, parallel

# Pairs whose rows are copied side by side and multiplied at once.
_CHUNK = 64
# A slice's partial sums cost as much as some 60 pairs a tap, so it gets at least this many.
_PAIRS_PER_SLICE = 4096
_MOST_SLICES = 64


def gradient(pairs: Pairs, x: np.ndarray, grad: np.ndarray, groups: int, tf32: bool = False) -> np.ndarray:
    """The `(K, Cin // groups, Cout)` gradient, in float32 for the half types."""
    x, grad = widen(x), widen(grad)
    taps, depth, channels = len(pairs.taps), x.shape[1] // groups, grad.shape[1]
    slices = max(1, min(_MOST_SLICES, pairs.tiles, len(pairs.sources) // (taps * _PAIRS_PER_SLICE)))
    threads = get_num_threads()
    parts = 1 if threads == 1 else min(taps, -(-8 * threads // slices))
    panels = cut(channels, groups, x.itemsize)
    ns = len(pairs.sources) * (4 + depth * panels.columns / 100)

    if groups == channels == x.shape[1]:
        table, padded_depth = cut(channels, 1, x.itemsize).table, 1
        partial = empty((slices, taps, cut(channels, 1, x.itemsize).columns), x.dtype)
        parallel(_accumulate_depthwise, slices * parts, parts, *pairs, x, grad, partial, ns=ns)
    else:
        table, padded_depth = (
            panels.table,
            int((-(-depth // panels.table[:, ROWS]) * panels.table[:, ROWS]).max()),
        )
        partial = empty((slices, taps * padded_depth, panels.columns), x.dtype)

        def work(start: int, stop: int) -> None:
            xs, gs = _chunk(x.shape[1] + padded_depth - depth, x.dtype), _chunk(panels.columns, x.dtype)
            _accumulate(
                start,
                stop,
                parts,
                *pairs,
                x,
                grad,
                table,
                depth,
                empty(2 * _CHUNK, np.int32),
                xs,
                gs,
                partial,
            )

        parallel(work, slices * parts, ns=ns + partial.size / 4)

    result = empty((taps, depth, channels), x.dtype)
    parallel(_add_slices, taps, partial, table, padded_depth, result, ns=partial.size / 4)
    return result


def _chunk(columns: int, dtype: np.dtype) -> np.ndarray:
    """Zeroed room for a chunk's rows, an odd number of cache lines apart so that they use every cache set."""
    line = CACHE_LINE // dtype.itemsize
    return full((_CHUNK, (-(-columns // line) | 1) * line), 0, dtype)


@inline
def _share(task: int, parts: int, slices: int, tiles: int, taps: int) -> tuple[int, int, int, int, int]:
    """A task's slice, its first and last tile, and its first and last list of pairs in each."""
    s, part = divmod(task, parts)
    return s, tiles * s // slices, tiles * (s + 1) // slices, taps * part // parts, taps * (part + 1) // parts


@inline
def _copy(source: In, rows: In, first: int, last: int, target: Out, column: int) -> None:
    """Copy `source[rows, first:last]` to `target[:, column:]`, padded with zeros to whole vectors."""
    for c in range(first, last, lanes(source)):
        at = column + c - first
        for i in range(len(rows)):
            store(target, i, at, at + lanes(source), load(source, rows[i], c, last))


@inline
def _fetch(source: In, rows: In) -> None:
    for c in range(0, source.shape[1], CACHE_LINE // source.itemsize):
        for i in range(len(rows)):
            prefetch(source, rows[i] * source.shape[1] + c)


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
    outputs: Out,
    xs: Out,
    gs: Out,
    partial: Out,
) -> None:
    padded, groups = partial.shape[1] // len(taps), x.shape[1] // depth
    width, columns = grad.shape[1] // groups, partial.shape[2] // groups
    # While one chunk is multiplied, each call of the register tile fetches this many pairs of the next.
    fetched = max(8, -(-_CHUNK // (len(panels) * -(-depth // panels[0, ROWS]))))
    for task in range(start, stop):
        s, first_tile, last_tile, first, last = _share(
            task, parts, len(partial), (len(starts) - 1) // len(taps), len(taps)
        )
        sums = partial[s]
        for j in range(first, last):
            clear(sums[taps[j] * padded : (taps[j] + 1) * padded])
        for tile in range(first_tile, last_tile):
            tile_end = starts[tile * len(taps) + last]
            for j in range(first, last):
                begin, end = starts[tile * len(taps) + j], starts[tile * len(taps) + j + 1]
                for p in range(begin, end, _CHUNK):
                    count, seen = min(_CHUNK, end - p), slots[p : min(p + 2 * _CHUNK, tile_end)]
                    for i in range(len(seen)):
                        outputs[i] = order[np.uint64(tile * TILE + seen[i])]
                    _copy(x, sources[p : p + count], 0, x.shape[1], xs, 0)
                    for g in range(groups):
                        _copy(grad, outputs[:count], g * width, (g + 1) * width, gs, g * columns)
                    ahead = count
                    for panel in panels:
                        for c in range(0, depth, panel[ROWS]):
                            until = min(ahead + fetched, count + _CHUNK, len(seen))
                            if ahead < until:
                                _fetch(x, sources[p + ahead : p + until])
                                _fetch(grad, outputs[ahead:until])
                            ahead = until
                            x_column, row = panel[GROUP] * depth + c, taps[j] * padded + c
                            multiply_transposed(
                                xs, x_column, gs, panel[COLUMN], panel[VECTORS], count, sums, row
                            )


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
    u, channels = np.uint64, x.shape[1]
    for task in range(start, stop):
        s, first_tile, last_tile, first, last = _share(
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
def _add_slices(start: int, stop: int, partial: In, panels: In, padded: int, result: Out) -> None:
    for tap in range(start, stop):
        for d in range(result.shape[1]):
            for panel in panels:
                for c in range(0, panel[WIDTH], lanes(result)):
                    total = splat(result, 0)
                    for s in range(len(partial)):
                        total = total + load(
                            partial[s], tap * padded + d, panel[COLUMN] + c, partial.shape[2]
                        )
                    store(result[tap], d, panel[CHANNEL] + c, panel[CHANNEL] + panel[WIDTH], total)
