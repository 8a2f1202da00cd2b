"""Building the tree. The rows are sorted once along each axis, and a split keeps each of those lists sorted.

So a cell's sides and median are read off its lists, and no input takes more than `N log N` steps.
"""

from itertools import pairwise

import numpy as np

from ..._interface.spatial import FANOUT, Queries, Tree, level_starts
from ..._interface.types import ceil_div
from .. import sorting
from ..arrays import astype, empty, gather_rows
from ..runtime.jit import In, Out, inline, kernel
from ..runtime.threads import parallel
from ..simd.scalars import greater, lesser

_U = np.uint64


def build(columns: np.ndarray, ids: np.ndarray) -> Tree:
    ndim, count = columns.shape
    lists = sorting.argsort(columns, False)
    if count and ids.min() != ids.max():
        lists = sorting.gather(lists, sorting.argsort(ids[lists], False))
    lists, columns = astype(lists, np.int32), astype(columns, np.float64)
    ids = gather_rows(ids, lists[0])
    own = Queries(empty((count, ndim), np.float64), spans(ids, ids))

    scratch = empty(count, np.uint8), empty(count, np.int32)
    for bit in reversed(range(4, (count - 1).bit_length())):
        cells = ceil_div(count - (1 << bit), 2 << bit)
        parallel(_split, cells, 1 << bit, columns, own.spans, lists, *scratch, ns=lists.size)

    rows, levels = lists[0].copy(), level_starts(count)
    leaves = empty((ceil_div(count, FANOUT), ndim, FANOUT), np.float64)
    boxes = empty((levels[-1], 2 * ndim, FANOUT), np.float64)
    lowest = empty(levels[-1] * FANOUT, np.int32)
    parallel(_fill_leaves, len(leaves), columns, rows, ids, own.points, leaves, ns=2 * columns.size)
    below = leaves, rows
    for first, last in pairwise(levels[1:]):
        level = boxes[first:last], lowest[first * FANOUT : last * FANOUT]
        parallel(_enclose, len(level[1]), *below, *level, ns=below[0].size)
        below = level
    return Tree(rows, ids, own, leaves, boxes, lowest, levels)


def spans(sorted_ids: np.ndarray, ids: np.ndarray) -> np.ndarray:
    result = empty((len(ids), 2), np.int32)
    parallel(_spans, len(ids), sorted_ids, ids, result, ns=len(ids))
    return result


@inline
def _first_above(values: In, value: int) -> int:
    low, high = 0, len(values)
    while low < high:
        middle = (low + high) >> 1
        low, high = (low, middle) if values[middle] > value else (middle + 1, high)
    return low


@kernel
def _spans(start: int, stop: int, sorted_ids: In, ids: In, spans: Out) -> None:
    entry, first, last = -1, 0, 0
    for i in range(start, stop):
        if ids[i] != entry:
            entry, first, last = ids[i], 0, 0
            if entry >= 0:
                first, last = _first_above(sorted_ids, entry - 1), _first_above(sorted_ids, entry + 0)
        spans[i, 0], spans[i, 1] = first, last


@kernel
def _split(
    start: int, stop: int, half: int, columns: In, spans: In, lists: Out, side: Out, spare: Out
) -> None:
    """In each run of `2 * half` positions, split the batch entry that lies across its middle."""
    for cell in range(start, stop):
        middle = (2 * cell + 1) * half
        first, last = max(spans[middle, 0], middle - half), min(spans[middle, 1], middle + half)
        if not first < middle < last:
            continue
        widest, width = 0, 0.0
        for axis in range(len(lists)):
            extent = columns[axis, lists[axis, last - 1]] - columns[axis, lists[axis, first]]
            if extent > width:
                widest, width = axis, extent
        for i in range(first, last):
            side[_U(lists[widest, _U(i)])] = i >= middle
        for axis in range(len(lists)):
            if axis != widest:
                rows, upper, moved = lists[axis, first:last], spare[first:last], _U(0)
                for i in range(len(rows)):
                    row = rows[i]
                    rows[_U(i) - moved] = upper[moved] = row
                    moved += side[_U(row)]
                rows = lists[axis, middle:last]
                for i in range(len(rows)):
                    rows[i] = upper[i]


@kernel
def _fill_leaves(start: int, stop: int, columns: In, rows: In, ids: In, points: Out, leaves: Out) -> None:
    for position in range(start * FANOUT, stop * FANOUT):
        present = position < len(rows) and ids[position] >= 0
        for axis in range(len(columns)):
            value = columns[axis, _U(rows[position])] if present else np.nan
            leaves[_U(position >> 4), axis, position & 15] = value
            if position < len(rows):
                points[_U(position), axis] = value


@kernel
def _enclose(start: int, stop: int, children: In, rows: In, boxes: Out, lowest: Out) -> None:
    """Find each node's box and lowest row from its block of `children`, which are points or boxes."""
    ndim = boxes.shape[1] // 2
    for node in range(start, stop):
        for axis in range(ndim):
            low, high = np.inf, -np.inf
            if node < len(children):
                for lane in range(FANOUT):
                    low = lesser(low, children[node, axis, lane])
                    high = greater(high, children[node, children.shape[1] - ndim + axis, lane])
            boxes[node >> 4, axis, node & 15], boxes[node >> 4, ndim + axis, node & 15] = low, high
        row = 2**31 - 1
        for child in range(node * FANOUT, min((node + 1) * FANOUT, len(rows))):
            row = min(row, rows[child])
        lowest[node] = row
