"""Connected components of points, by union-find on one thread.

A node whose box has a diagonal within the limit is a clique: all its points are linked. They start in one
set, and a walk skips a clique that is already in its own. So a dense region costs no more than a sparse one.
"""

import numpy as np

from ..._interface.spatial import FANOUT, Tree
from .._union_find import find_root
from ..arrays import empty
from ..runtime.jit import In, Out, inline, kernel
from ..simd.blocks import at_most, first_bit, get, spread
from .walk import STACK, begin, blocks_of, covered, push, to_boxes, to_points, touching

_U = np.uint64


def components(tree: Tree, limit: float) -> np.ndarray:
    parents, scratch = empty(len(tree.rows), np.int32), empty(STACK, np.int64)
    cliques = empty(len(tree.boxes), np.int64)
    _components(*blocks_of(tree), tree.lowest, tree.rows, *tree.own, limit, scratch, cliques, parents)
    return parents


@inline
def _is_clique(cliques: In, levels: In, level: int, node: int, first: int, last: int) -> bool:
    """`cliques` has a bit for each node with a small box. It must also hold one batch entry alone."""
    lanes = cliques[levels[level] + (node >> 4)] & covered(level, node >> 4, first, last)
    return lanes >> (node & 15) & 1 != 0


@kernel
def _components(
    leaves: In,
    boxes: In,
    levels: In,
    lowest: In,
    rows: In,
    points: In,
    spans: In,
    limit: float,
    stack: Out,
    cliques: Out,
    parents: Out,
) -> None:
    """Each point is joined to those at earlier positions, so that a pair is tried once."""
    ndim = points.shape[1]
    for block in range(len(cliques)):
        squares = spread(0.0)
        for axis in range(ndim):
            side = get(boxes, (2 * block + 1) * ndim + axis) - get(boxes, 2 * block * ndim + axis)
            squares = squares + side * side
        cliques[block] = at_most(squares, spread(limit))

    for q in range(len(rows)):
        first, last = np.int64(spans[q, 0]), np.int64(spans[q, 1])
        parents[rows[q]] = rows[q] if last else -1
        for level in range(1, len(levels) - 1):
            if not _is_clique(cliques, levels, level, q >> 4 * level, first, last):
                break
            parents[rows[q]] = lowest[levels[level] * FANOUT + (q >> 4 * level)]

    for q in range(len(rows)):
        point, first, last = points[q], np.int64(spans[q, 0]), np.int64(spans[q, 1])
        if not last:
            continue
        root, depth = find_root(parents, rows[q]), begin(stack, first, q)
        while depth:
            depth -= 1
            level, block = stack[_U(depth)] & 7, stack[_U(depth)] >> 3
            if (
                level + 2 < len(levels)
                and _is_clique(cliques, levels, level + 1, block, first, last)
                and find_root(parents, lowest[levels[level + 1] * FANOUT + block]) == root
            ):
                continue
            lanes = touching(level, block, first, q)
            if level:
                lanes &= at_most(to_boxes(boxes, levels[level] + block, point), spread(limit))
                depth = push(stack, depth, level, block, lanes)
                continue
            lanes &= at_most(to_points(leaves, block, point), spread(limit))
            while lanes:
                other, lanes = (
                    find_root(parents, rows[_U(block * FANOUT + first_bit(lanes))]),
                    lanes & lanes - 1,
                )
                if other != root:
                    parents[max(other, root)] = min(other, root)
                    root = min(other, root)

    for row in range(len(parents)):  # a parent is a lower row, so it already holds its root
        if parents[row] >= 0:
            parents[row] = parents[parents[row]]
