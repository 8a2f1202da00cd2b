"""Searching among points. The tree is the CPU's, item for item, and nothing is copied to the host."""

from itertools import pairwise
from typing import Any

import numpy as np

from .._interface.spatial import FANOUT, Queries, Tree, level_starts
from .._interface.types import Array, ceil_div
from . import sorting
from .arrays import astype, copy, cumsum, empty, from_host, full, gather_rows
from .runtime.launch import BLOCK, Kernel

_find_spans = Kernel("kdtree.cu", "find_spans")
_choose_sides = Kernel("kdtree.cu", "choose_sides", T=("float", "double"))
_partition_lists = Kernel("kdtree.cu", "partition_lists")
_fill_leaves = Kernel("kdtree.cu", "fill_leaves", T=("float", "double"))
_enclose = Kernel("kdtree.cu", "enclose")
_count_within = Kernel("neighbors.cu", "count_within")
_find_nearest = Kernel("neighbors.cu", "find_nearest")
_join_cliques = Kernel("neighbors.cu", "join_cliques")
_join_neighbors = Kernel("neighbors.cu", "join_neighbors")
_find_roots = Kernel("neighbors.cu", "find_roots")
_sum_children = Kernel("moments.cu", "sum_children")
_moments_of = Kernel("moments.cu", "moments_of")
_moments_within = Kernel("moments.cu", "moments_within")
_principal_axes = Kernel("moments.cu", "principal_axes")
_pick_farthest = Kernel("farthest.cu", "pick_farthest")


def build(columns: Array, ids: Array) -> Tree:
    (ndim, count), items = columns.shape, columns.size
    lists = sorting.argsort(columns, False)
    by_id = sorting.argsort(gather_rows(ids, lists.reshape(items)).reshape(ndim, count), False)
    lists, spare = astype(sorting.gather(lists, by_id), np.int32).reshape(items), empty(items, np.int32)
    ids, side = gather_rows(ids, lists[:count]), empty(count, np.uint8)
    own = Queries(empty((count, ndim), np.float64), spans(ids, ids))
    for bit in reversed(range(4, (count - 1).bit_length())):
        _choose_sides.over(count, ndim, 1 << bit, columns, own.spans, lists, side)
        _partition_lists.over(
            items, count, 1 << bit, own.spans, cumsum(gather_rows(side, lists)), lists, spare
        )
        lists, spare = spare, lists

    rows, levels = copy(lists[:count]), level_starts(count)
    leaves = empty((ceil_div(count, FANOUT), ndim, FANOUT), np.float64)
    boxes = empty((int(levels[-1]), 2 * ndim, FANOUT), np.float64)
    lowest = empty(len(boxes) * FANOUT, np.int32)
    _fill_leaves.over(len(leaves) * FANOUT, count, ndim, columns, rows, ids, own.points, leaves)
    below = leaves, rows
    for first, last in pairwise(levels[1:]):
        level = boxes[first:last], lowest[first * FANOUT : last * FANOUT]
        _enclose.over(len(level[1]), ndim, below[0].shape[1], len(below[1]), *below, *level)
        below = level
    return Tree(rows, ids, own, leaves, boxes, lowest, levels)


def spans(sorted_ids: Array, ids: Array) -> Array:
    result = empty((len(ids), 2), np.int32)
    _find_spans.over(len(ids), len(sorted_ids), sorted_ids, ids, result)
    return result


def count_within(tree: Tree, queries: Queries, limit: float, most: int) -> Array:
    counts = empty(len(queries.points), np.int32)
    _count_within.over(len(counts), *_nodes(tree), *queries, limit, most, counts)
    return counts


def nearest(
    tree: Tree, queries: Queries, limit: float, places: Array, sizes: Array, total: int, by_row: bool
) -> tuple[Array, Array]:
    result = empty(total, np.int32), empty(total, np.float64)
    _find_nearest.over(
        len(sizes), *_nodes(tree), tree.lowest, tree.rows, *queries, limit, places, sizes, by_row, *result
    )
    return result


def moments_within(tree: Tree, queries: Queries, limit: float) -> Array:
    (count, ndim), points, starts = queries.points.shape, tree.own.points, FANOUT * tree.levels
    nodes, moments = _no_moments(len(tree.lowest), ndim), _no_moments(count, ndim)
    for level in range(1, len(starts) - 1):
        parts = nodes[starts[level - 1] : starts[level]], nodes[starts[level] :]
        _sum_children.over(ceil_div(len(points), FANOUT**level), ndim, level, len(points), points, *parts)
    _moments_within.over(count, *_nodes(tree), points, nodes, *queries, limit, moments)
    return moments


def moments_of(points: Array, centers: Array, table: Array) -> Array:
    moments = _no_moments(*centers.shape)
    _moments_of.over(len(centers), centers.shape[1], table.shape[1], points, centers, table, moments)
    return moments


def principal_axes(moments: Array) -> tuple[Array, Array]:
    count, ndim = len(moments), moments.shape[1] - 1
    result = empty((count, ndim), np.float64), empty((count, ndim, ndim), np.float64)
    _principal_axes.over(count, ndim, moments, *result)
    return result


def components(tree: Tree, limit: float) -> Array:
    count, depth = len(tree.rows), len(tree.levels) - 2
    parents, roots = empty(count, np.int32), empty(count, np.int32)
    _join_cliques.over(count, *_nodes(tree), depth, tree.lowest, tree.rows, tree.own.spans, limit, parents)
    _join_neighbors.over(count, *_nodes(tree), tree.lowest, tree.rows, *tree.own, limit, parents)
    _find_roots.over(count, parents, roots)
    return roots


def farthest(tree: Tree, entries: np.ndarray, total: int) -> Array:
    picked, groups = empty(total, np.int32), len(tree.rows) // FANOUT**2 + len(entries)
    state = empty(len(tree.rows), np.float64), empty(groups, np.float64), empty(groups, np.int32)
    _pick_farthest.launch(
        len(entries), BLOCK, *_nodes(tree), tree.rows, tree.own.points, from_host(entries), *state, picked
    )
    return picked


def _nodes(tree: Tree) -> tuple[Any, ...]:
    """The members of `Tree` in kdtree.cuh."""
    return tree.leaves.shape[1], tree.leaves, tree.boxes, tree.levels


def _no_moments(count: int, ndim: int) -> Array:
    return full((count, ndim + 1, ndim + 1), 0, np.float64)
