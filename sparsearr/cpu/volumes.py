"""Dense volumes: the map of a box of cells, which takes arithmetic and no search, and changing layout."""

import math

import numpy as np

from .._interface.types import ceil_div
from .arrays import arange, empty, full
from .maps.pairs import TILE, Pairs
from .runtime.jit import In, Out, inline, kernel
from .runtime.threads import parallel

SLAB = 1 << 22
"""The most outputs times taps in one map. A pair takes 6 bytes."""

_OUTPUTS, _TAPS = 1, 2  # columns of a box
# A transpose moves squares of this side, whose rows are then whole cache lines on both sides.
_SQUARE = 16


def pairs(box: np.ndarray, pitches: np.ndarray) -> Pairs:
    rows, taps = math.prod(box[:, _OUTPUTS].tolist()), math.prod(box[:, _TAPS].tolist())
    tiles = ceil_div(rows, TILE)
    cursors, starts = full((taps, tiles), 0, np.int64), full(tiles * taps + 1, 0, np.int64)
    nothing = np.empty(0, np.int32), np.empty(0, np.uint16)
    parallel(_list_pairs, taps, box, pitches, False, cursors, *nothing, ns=rows * taps / 20)
    np.cumsum(cursors.T, out=starts[1:])
    cursors[...] = starts[:-1].reshape(tiles, taps).T
    lists = empty(starts[-1], np.int32), empty(starts[-1], np.uint16)
    parallel(_list_pairs, taps, box, pitches, True, cursors, *lists, ns=starts[-1] / 4)
    return Pairs(starts, arange(taps, np.int64), *lists, arange(rows))


@inline
def _reach(axis: In, pitch: int, tap: int) -> tuple[int, int, int, int, int]:
    """The range of outputs that a tap serves on an axis, the row of the first one's input, and its step."""
    inputs, outputs, taps, stride, step, offset, divisor = axis
    shift = tap % taps * step + offset
    first = max(0, -(shift // stride))
    first += -(first * stride + shift) % divisor
    last = min(outputs, -((shift - inputs * divisor) // stride))
    return first, last, divisor, (first * stride + shift) // divisor * pitch, stride * pitch


@kernel
def _list_pairs(
    start: int, stop: int, box: In, pitches: In, fill: bool, cursors: Out, sources: Out, slots: Out
) -> None:
    """Count each tap's pairs in each tile, or list them. They are a strided box, taken line by line."""
    for tap in range(start, stop):
        a = _reach(box[0], pitches[0], 0)
        b = _reach(box[1], pitches[1], tap // (box[2, _TAPS] * box[3, _TAPS]))
        c = _reach(box[2], pitches[2], tap // box[3, _TAPS])
        first, last, gap, corner, step = _reach(box[3], pitches[3], tap)
        length = -((first - last) // gap)
        for i, entry in enumerate(range(a[0], a[1], a[2])):
            for j, plane in enumerate(range(b[0], b[1], b[2])):
                for k, line in enumerate(range(c[0], c[1], c[2])):
                    row = ((entry * box[1, _OUTPUTS] + plane) * box[2, _OUTPUTS] + line) * box[3, _OUTPUTS]
                    source = a[3] + i * a[4] + b[3] + j * b[4] + c[3] + k * c[4] + corner
                    _line(row + first, gap, source, step, length, fill, cursors[tap], sources, slots)


@inline
def _line(
    row: int,
    gap: int,
    source: int,
    step: int,
    length: int,
    fill: bool,
    cursors: Out,
    sources: Out,
    slots: Out,
) -> None:
    """Pair output `row + i * gap` with input `source + i * step`, for `i` below `length`."""
    while length > 0:
        tile, slot = divmod(row, TILE)
        count = length if slot + (length - 1) * gap < TILE else -((slot - TILE) // gap)
        at = cursors[tile]
        cursors[tile] = at + count
        for i in range(count if fill else 0):
            sources[np.uint64(at + i)], slots[np.uint64(at + i)] = source + i * step, slot + i * gap
        row, source, length = row + count * gap, source + count * step, length - count


def transpose(array: np.ndarray) -> np.ndarray:
    batch, rows, columns = array.shape
    result, words = empty((batch, columns, rows), array.dtype), f"u{array.itemsize}"
    strips = batch * ceil_div(max(rows, columns), _SQUARE) if array.size else 0
    parallel(_transpose, strips, array.view(words), result.view(words), ns=array.size / 2)
    return result


@kernel
def _transpose(start: int, stop: int, source: In, target: Out) -> None:
    """A task is a strip across the shorter axis, so both arrays are passed over once."""
    u, (_, rows, columns) = np.uint64, source.shape
    for task in range(start, stop):
        entry, strip = divmod(task, ceil_div(max(rows, columns), _SQUARE))
        before, after = source[entry], target[entry]
        for across in range(0, min(rows, columns), _SQUARE):
            top, left = (strip * _SQUARE, across) if rows > columns else (across, strip * _SQUARE)
            if rows > columns:  # the inner loop runs along the lines that lie far apart
                for j in range(left, min(left + _SQUARE, columns)):
                    for i in range(top, min(top + _SQUARE, rows)):
                        after[u(j), u(i)] = before[u(i), u(j)]
            else:
                for i in range(top, min(top + _SQUARE, rows)):
                    for j in range(left, min(left + _SQUARE, columns)):
                        after[u(j), u(i)] = before[u(i), u(j)]
