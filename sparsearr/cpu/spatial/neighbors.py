"""Counting and listing each query's neighbours.

A heap of the nearest so far would mispredict a branch at every step. So a search gathers all points within a
guess at the distance, taken from the query before, and ranks them with vector comparisons. Too short a guess
is tried again, and too long a one is cut down as the list fills, so the result does not depend on it.
"""

from typing import Any

import numpy as np

from ..._interface.spatial import FANOUT, Queries, Tree
from ..arrays import empty
from ..runtime.jit import In, Out, inline, kernel
from ..runtime.threads import parallel
from ..simd.blocks import at_most, count_bits, first_bit, last_bit, put, rank_sixteen, spread
from .walk import STACK, begin, blocks_of, covered, push, to_boxes, to_far_corners, to_points, touching

_U = np.uint64
# Ranking takes time as the square of a list's length, so longer lists are sorted.
_RANKED = 512
# The guess, over the last query's squared distance: more means longer lists, and less means more retries.
_MARGIN = 1.5


def count_within(tree: Tree, queries: Queries, limit: float, most: int) -> np.ndarray:
    counts = empty(len(queries.points), np.int32)

    def work(start: int, stop: int) -> None:
        _count_within(start, stop, *blocks_of(tree), *queries, limit, most, empty(STACK, np.int64), counts)

    parallel(work, len(counts), ns=200 * len(counts))
    return counts


def nearest(
    tree: Tree,
    queries: Queries,
    limit: float,
    places: np.ndarray,
    sizes: np.ndarray,
    total: int,
    by_row: bool,
) -> tuple[np.ndarray, np.ndarray]:
    rows, distances = empty(total, np.int32), empty(total, np.float64)
    index = *blocks_of(tree), tree.lowest, tree.rows

    def work(start: int, stop: int) -> None:
        room = 2 * min(int(sizes[start:stop].max()), len(tree.rows)) + 4 * FANOUT
        walk = empty(STACK, np.int64), empty(STACK, np.float64), empty((1, FANOUT), np.float64)
        lists = empty((2, room), np.float64), empty((2, room), np.int32), empty((2, room), np.int32)
        _nearest(start, stop, *index, *queries, limit, places, sizes, by_row, *walk, *lists, rows, distances)
        for q in start + np.flatnonzero(sizes[start:stop] > _RANKED) if by_row else ():
            part = slice(places[q], places[q] + sizes[q])
            order = rows[part].argsort()
            rows[part], distances[part] = rows[part][order], distances[part][order]

    parallel(work, len(sizes), ns=200 * len(sizes) + 20 * total)
    return rows, distances


@kernel
def _count_within(
    start: int,
    stop: int,
    leaves: In,
    boxes: In,
    levels: In,
    points: In,
    spans: In,
    limit: float,
    most: int,
    stack: Out,
    counts: Out,
) -> None:
    """A node that lies wholly within the limit is counted without being opened."""
    for q in range(start, stop):
        point, first, last, count = points[q], np.int64(spans[q, 0]), np.int64(spans[q, 1]), 0
        depth = begin(stack, first, last)
        while depth and count < most:
            depth -= 1
            level, block = stack[_U(depth)] & 7, stack[_U(depth)] >> 3
            lanes = touching(level, block, first, last)
            if level == 0:
                count += count_bits(lanes & at_most(to_points(leaves, block, point), spread(limit)))
                continue
            lanes &= at_most(to_boxes(boxes, levels[level] + block, point), spread(limit))
            if level > 1:  # a leaf is as quick to open
                whole = at_most(to_far_corners(boxes, levels[level] + block, point), spread(limit))
                whole &= covered(level, block, first, last)
                count, lanes = count + (count_bits(whole) << 4 * level), lanes & ~whole
            depth = push(stack, depth, level, block, lanes)
        counts[q] = min(count, most)


@inline
def _rank(keys: Out, count: int) -> None:
    """Put the ranks of the distinct `keys[0, :count]` in the row below."""
    for first in range(0, count, FANOUT):
        rank_sixteen(keys, first, count)


@inline
def _sort(squares: Out, members: Out, keys: Out, count: int) -> None:
    """Sort the first `count` of `squares[0]` and `members[0]`, by the one and then by the other.

    Ranks of the squares' leading bits nearly sort a short list, and an insertion sort ends the work. A long
    list takes the rest of a Shell sort instead.
    """
    values, rows, gap = squares[0], members[0], 1
    if count <= _RANKED:
        for i in range(count):
            squares[1, i], members[1, i] = values[i], rows[i]
            keys[0, i] = np.float64(values[i]).view(np.int64) >> 32 & -_RANKED | i
        _rank(keys, count)
        for i in range(count):
            values[_U(keys[1, i])], rows[_U(keys[1, i])] = squares[1, i], members[1, i]
    else:
        while 3 * gap < count:
            gap = 9 * gap // 4 + 1
    while gap:
        for i in range(gap, count):
            value, row, j = values[_U(i)], rows[_U(i)], i
            while j >= gap and (values[_U(j - gap)], rows[_U(j - gap)]) > (value, row):
                values[_U(j)], rows[_U(j)] = values[_U(j - gap)], rows[_U(j - gap)]
                j -= gap
                values[_U(j)], rows[_U(j)] = value, row
        gap = 4 * gap // 9


@inline
def _gather(index: Any, point: In, first: int, last: int, bound: float, k: int, walk: Any, lists: Any) -> int:
    """List some points within `bound`, among which are the `k` nearest of them. Gives how many."""
    (leaves, boxes, levels, lowest, rows), (stack, gaps, lane_squares) = index, walk
    squares, members, keys = lists
    count, worst_row, depth, gaps[0] = 0, 2**31, begin(stack, first, last), -1.0
    while depth:
        depth -= 1
        level, block, gap = stack[_U(depth)] & 7, stack[_U(depth)] >> 3, gaps[_U(depth)]
        # A node as far as the bound can only win a tie, which takes a lower row.
        if gap >= bound and (gap > bound or lowest[levels[level + 1] * FANOUT + block] > worst_row):
            continue
        reach = to_boxes(boxes, levels[level] + block, point) if level else to_points(leaves, block, point)
        lanes = touching(level, block, first, last) & at_most(reach, spread(bound))
        put(lane_squares, 0, reach)
        if level == 0:
            while lanes:
                lane, lanes = first_bit(lanes), lanes & lanes - 1
                squares[0, _U(count)] = lane_squares[0, _U(lane)]
                members[0, _U(count)] = rows[_U(block * FANOUT + lane)]
                count += 1
            if count >= 2 * (k + FANOUT):
                _sort(squares, members, keys, count)
                count, bound, worst_row = k, squares[0, k - 1], members[0, k - 1]
        elif lanes:
            best, least = _U(depth), np.inf
            while lanes:  # from the last, so that equal points are met in the order of their rows
                lane = last_bit(lanes)
                gap, lanes = lane_squares[0, _U(lane)], lanes ^ 1 << lane
                stack[_U(depth)], gaps[_U(depth)] = (block * FANOUT + lane) << 3 | level - 1, gap
                best, least, depth = _U(depth) if gap <= least else best, min(least, gap), depth + 1
            top = _U(depth - 1)  # the nearest is opened first
            stack[best], stack[top], gaps[best], gaps[top] = stack[top], stack[best], gaps[top], least
    return count


@kernel
def _nearest(
    start: int,
    stop: int,
    leaves: In,
    boxes: In,
    levels: In,
    lowest: In,
    rows: In,
    points: In,
    spans: In,
    limit: float,
    places: In,
    sizes: In,
    by_row: bool,
    stack: Out,
    gaps: Out,
    lane_squares: Out,
    squares: Out,
    members: Out,
    keys: Out,
    found: Out,
    distances: Out,
) -> None:
    """Under `by_row`, a list longer than `_RANKED` is left for the caller to sort."""
    index, walk = (leaves, boxes, levels, lowest, rows), (stack, gaps, lane_squares)
    guess = limit
    for q in range(start, stop):
        first, last, k, count = np.int64(spans[q, 0]), np.int64(spans[q, 1]), np.int64(sizes[q]), 0
        for attempt in range(3 if k else 0):
            bound = min(guess * (1 + 3 * attempt), limit) if attempt < 2 else limit
            count = _gather(index, points[q], first, last, bound, k, walk, (squares, members, keys))
            if count >= k or bound == limit:
                break
        guess = limit
        if count > k or (count and not by_row):
            _sort(squares, members, keys, count)
            if count >= k:
                count, guess = int(k), _MARGIN * squares[0, k - 1]
        to_rows, to_distances = found[places[q] : places[q] + k], distances[places[q] : places[q] + k]
        if by_row and count <= _RANKED:
            for i in range(count):
                keys[0, i] = members[0, i]
            _rank(keys, count)
            for i in range(count):
                to_rows[_U(keys[1, i])], to_distances[_U(keys[1, i])] = members[0, i], np.sqrt(squares[0, i])
        else:
            for i in range(count):
                to_rows[i], to_distances[i] = members[0, i], np.sqrt(squares[0, i])
        for i in range(count, k):
            to_rows[i], to_distances[i] = -1, np.inf
