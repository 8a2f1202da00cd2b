"""The steps of a walk through the tree, each on a whole block of sixteen nodes.

A walk keeps a stack of the blocks that it has yet to open, each as `block << 3 | level`.
"""

from typing import Any

import numpy as np

from ..._interface.spatial import FANOUT, Tree
from ..runtime.jit import In, Out, inline
from ..simd.blocks import first_bit, get, maximum, spread
from ..simd.scalars import clamp

STACK = 8 * FANOUT


def blocks_of(tree: Tree) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`leaves`, `boxes` and `levels`, as kernels take them: the first two in rows of sixteen."""
    return tree.leaves.reshape(-1, FANOUT), tree.boxes.reshape(-1, FANOUT), tree.levels


@inline
def begin(stack: Out, first: int, last: int) -> int:
    """Push the lowest block that holds all of a span, unless that is empty. Gives the stack's depth."""
    if first >= last:
        return 0
    level = 0
    while (first ^ (last - 1)) >> 4 * level + 4:
        level += 1
    stack[0] = first >> 4 * level + 4 << 3 | level
    return 1


@inline
def push(stack: Out, depth: int, level: int, block: int, lanes: int) -> int:
    """Push the children of these nodes of a block. Gives the new depth."""
    while lanes:
        stack[np.uint64(depth)] = (block * FANOUT + first_bit(lanes)) << 3 | level - 1
        depth, lanes = depth + 1, lanes & lanes - 1
    return depth


@inline
def _lanes(block: int, first: int, last: int) -> int:
    """A bit for each of the nodes from `first` up to `last` that is in this block."""
    low = clamp(first - block * FANOUT, 0, FANOUT)
    return (1 << clamp(last - block * FANOUT, low, FANOUT)) - (1 << low)


@inline
def touching(level: int, block: int, first: int, last: int) -> int:
    """The nodes of a block that have some position in a span."""
    return _lanes(block, first >> 4 * level, (last - 1 >> 4 * level) + 1)


@inline
def covered(level: int, block: int, first: int, last: int) -> int:
    """The nodes of a block that have all their positions in a span."""
    return _lanes(block, -(-first >> 4 * level), last >> 4 * level)


@inline
def to_points(leaves: In, block: int, point: In) -> Any:
    """The squared distances from a point to those of a block."""
    squares = spread(0.0)
    for axis in range(len(point)):
        step = get(leaves, block * len(point) + axis) - spread(point[axis])
        squares = squares + step * step
    return squares


@inline
def to_boxes(boxes: In, block: int, point: In) -> Any:
    """The squared distances from a point to the nearest place in each box of a block."""
    squares, ndim = spread(0.0), len(point)
    for axis in range(ndim):
        row, at = 2 * ndim * block + axis, spread(point[axis])
        step = maximum(maximum(get(boxes, row) - at, at - get(boxes, row + ndim)), spread(0.0))
        squares = squares + step * step
    return squares


@inline
def to_far_corners(boxes: In, block: int, point: In) -> Any:
    """Likewise to the farthest place."""
    squares, ndim = spread(0.0), len(point)
    for axis in range(ndim):
        row, at = 2 * ndim * block + axis, spread(point[axis])
        step = maximum(at - get(boxes, row), get(boxes, row + ndim) - at)
        squares = squares + step * step
    return squares
