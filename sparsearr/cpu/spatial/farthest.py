"""Farthest point sampling, with a thread for each batch entry.

Each node knows its point that is farthest from those picked. A new pick opens only the nodes that it is
nearer to than that, which are few once the first picks are made.
"""

import numpy as np

from ..._interface.spatial import FANOUT, Tree
from ..arrays import empty
from ..runtime.jit import In, Out, inline, kernel
from ..runtime.threads import parallel
from ..simd.blocks import at_most, first_bit, get, greatest, minimum, put, spread
from .walk import begin, blocks_of, push, to_boxes, to_points, touching

_U = np.uint64
_NEVER = -1.0  # the squared distance of a point that is picked, or in another entry


def farthest(tree: Tree, entries: np.ndarray, total: int) -> np.ndarray:
    picked, blocks = empty(total, np.int32), len(tree.leaves) + len(tree.boxes)

    def work(start: int, stop: int) -> None:
        # Entries share the blocks at their ends, so each thread has its own state. It touches only its part.
        state = np.empty((blocks, FANOUT)), np.empty((blocks, FANOUT), np.int32), np.empty(blocks, np.int64)
        _farthest(start, stop, *blocks_of(tree), tree.rows, tree.own.points, entries, *state, picked)

    parallel(work, len(entries), ns=20 * len(tree.rows) + 1000 * total)
    return picked


@inline
def _state_row(levels: In, leaf_count: int, level: int, block: int) -> int:
    """The points' blocks come first, and then the nodes'."""
    return leaf_count + levels[level] + block if level else block


@kernel
def _farthest(
    start: int,
    stop: int,
    leaves: In,
    boxes: In,
    levels: In,
    rows: In,
    points: In,
    entries: In,
    squares: Out,
    holders: Out,
    opened: Out,
    picked: Out,
) -> None:
    """`squares` is each node's greatest squared distance to a pick, and `holders` the position with it."""
    leaf_count = len(leaves) // points.shape[1]
    for entry in range(start, stop):
        first, last, pick = entries[entry, 0], entries[entry, 1], entries[entry, 0]
        for position in range(first, last):
            if rows[pick] != entries[entry, 2] and (
                rows[position] == entries[entry, 2] or rows[position] < rows[pick]
            ):
                pick = position
        begin(opened, first, last)
        for level in range((opened[0] & 7) + 1):
            for block in range(first >> 4 * level + 4, (last - 1 >> 4 * level + 4) + 1):
                row, lanes = _state_row(levels, leaf_count, level, block), touching(level, block, first, last)
                for lane in range(FANOUT):
                    squares[row, lane] = np.inf if lanes >> lane & 1 else _NEVER
                    holders[row, lane] = block * FANOUT + lane

        for place in range(entries[entry, 3], entries[entry, 4]):
            picked[place], point = rows[pick], points[pick]
            squares[pick >> 4, pick & 15] = _NEVER
            # Down the tree, breadth first. The first pick opens every node, as none has a holder yet.
            done, count = 0, 1
            while done < count:
                level, block, done = opened[_U(done)] & 7, opened[_U(done)] >> 3, done + 1
                row = _state_row(levels, leaf_count, level, block)
                if level == 0:
                    put(squares, row, minimum(to_points(leaves, block, point), get(squares, row)))
                    continue
                lanes = touching(level, block, first, last)
                if place > entries[entry, 3]:
                    lanes &= ~at_most(get(squares, row), to_boxes(boxes, levels[level] + block, point))
                count = push(opened, count, level, block, lanes | touching(level, block, pick, pick + 1))
            # And up again, each block telling the node above it.
            for i in range(count - 1, -1, -1):
                level, block = opened[_U(i)] & 7, opened[_U(i)] >> 3
                row = _state_row(levels, leaf_count, level, block)
                most = greatest(get(squares, row))
                lanes = at_most(spread(most), get(squares, row)) & touching(level, block, first, last)
                pick, lanes = holders[row, first_bit(lanes)], lanes & lanes - 1
                while lanes:
                    other, lanes = holders[row, first_bit(lanes)], lanes & lanes - 1
                    pick = other if rows[other] < rows[pick] else pick
                if i:
                    row = _state_row(levels, leaf_count, level + 1, block >> 4)
                    squares[row, block & 15], holders[row, block & 15] = most, pick
