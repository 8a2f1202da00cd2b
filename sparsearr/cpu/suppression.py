"""Greedy non-maximum suppression, for upright and rotated boxes, in memory linear in their number.

An image's hulls (axis-aligned bounding boxes) are sorted along a Morton curve and become the leaves of a
bounding volume hierarchy with sixteen children to a node. Each kept box walks down to the boxes near it and
suppresses those that it overlaps. The tree only skips pairs that cannot pass the threshold, so its quality
changes the time and never the result.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from .._interface.types import ceil_div
from .arrays import empty, full
from .overlaps import GROUP, UPRIGHT, rotated_iou
from .runtime.jit import In, Out, inline, kernel
from .runtime.threads import parallel
from .simd.boxes import FANOUT, intersecting, iou_above
from .simd.scalars import greater, lesser
from .simd.vectors import CACHE_LINE, prefetch

# A cell of the curve with more boxes than this is subdivided.
_CROWDED = 2 * FANOUT
_HUGE = 1e290
# Boxes come by score, so each lies far from the last. What one will need is fetched this many slots early.
_AHEAD = 8


def suppress(
    shapes: np.ndarray, order: np.ndarray, threshold: float, most: int, compact: bool
) -> tuple[np.ndarray, np.ndarray]:
    rows, counts = full(order.shape, -1, np.int32), full(len(order), 0, np.int32)
    arguments = shapes, order, threshold, most, compact, rows, counts
    if shapes.size:
        parallel(_suppress_images, len(shapes), *arguments, ns=100 * len(shapes) * shapes.shape[1])
    return rows, counts


def _suppress_images(start: int, stop: int, shapes: np.ndarray, *arguments: object) -> None:
    slots = shapes.shape[1]
    leaves = ceil_div(slots, FANOUT)
    nodes = empty((_inner_nodes(leaves) + leaves, UPRIGHT, FANOUT), shapes.dtype)
    alive, stack = empty(len(nodes), np.uint16), empty(8 * FANOUT, np.int64)
    place, member, cells, spare = (empty(size, np.int32) for size in (slots, slots, slots + 1, slots))
    pending = empty((slots // _CROWDED + 1, 2), np.int64)
    _suppress(start, stop, shapes, *arguments, nodes, alive, stack, place, member, cells, spare, pending)


@inline
def _inner_nodes(leaves: int) -> int:
    """The nodes above this many leaves. The children of node k are `16 k + 1` to `16 k + 16`."""
    inner, level = 0, 1
    while level < leaves:
        inner, level = inner + level, level * FANOUT
    return inner


@inline
def _spread_bits(bits: int) -> int:
    """Bit i of 16 moved to bit 2 i."""
    bits = (bits | bits << 8) & 0x00FF00FF
    bits = (bits | bits << 4) & 0x0F0F0F0F
    bits = (bits | bits << 2) & 0x33333333
    return (bits | bits << 1) & 0x55555555


@inline
def _centre(shapes: In, slot: int, axis: int) -> float:
    """Twice a hull's centre, kept so small that no difference or scale overflows."""
    return lesser(greater(-_HUGE, np.float64(shapes[slot, axis]) + shapes[slot, axis + 2]), _HUGE)


@inline
def _bin_on_curve(shapes: In, slots: Out, cell_of: Out, ends: Out, spare: Out) -> int:
    """Sort `slots` by Morton cell, in a grid on their bounding box with about a cell for each.

    Give the number of cells, and fill in where each one `ends`. `cell_of` and `spare` are scratch.
    """
    left = top = np.inf
    right = bottom = -np.inf
    for slot in slots:
        x, y = _centre(shapes, slot, 0), _centre(shapes, slot, 1)
        left, top, right, bottom = lesser(left, x), lesser(top, y), greater(right, x), greater(bottom, y)
    columns = rows = 1
    while 2 * columns * rows <= len(slots):  # cells stay nearly square, or a long scene would get thin leaves
        if (right - left) * rows > (bottom - top) * columns:
            columns *= 2
        else:
            rows *= 2
    side, scale_x, scale_y = min(columns, rows), columns / (right - left), rows / (bottom - top)
    for cell in range(columns * rows + 1):
        ends[cell] = 0
    for i in range(len(slots)):
        slot = spare[i] = slots[i]
        column = int(lesser(greater(0.0, (_centre(shapes, slot, 0) - left) * scale_x), columns - 1.0))
        row = int(lesser(greater(0.0, (_centre(shapes, slot, 1) - top) * scale_y), rows - 1.0))
        square = ((column | row) & -side) * side  # one curve after another along the longer axis
        cell_of[i] = square | _spread_bits(column & side - 1) | _spread_bits(row & side - 1) << 1
        ends[cell_of[i] + 1] += 1
    for cell in range(columns * rows):
        ends[cell + 1] += ends[cell]
    for i in range(len(slots)):
        slots[ends[cell_of[i]]] = spare[i]
        ends[cell_of[i]] += 1
    return columns * rows


@inline
def _sort_on_curve(shapes: In, place: Out, member: Out, cells: Out, spare: Out, pending: Out) -> int:
    """Count the shapes that have a hull, and give each its `place` on the curve. The others get -1.

    A far box or cluster stretches the grid until the rest share a cell. So a crowded cell is sorted again,
    on its own bounding box.
    """
    count = 0
    for slot in range(len(shapes)):
        member[count] = slot
        count += shapes[slot, 0] <= shapes[slot, 2]
    pending[0, 0], pending[0, 1], depth = 0, count, 1
    while depth:
        depth -= 1
        first, last, start = pending[depth, 0], pending[depth, 1], 0
        for cell in range(_bin_on_curve(shapes, member[first:last], place, cells, spare)):
            if _CROWDED < cells[cell] - start < last - first:
                pending[depth, 0], pending[depth, 1] = first + start, first + cells[cell]
                depth += 1
            start = cells[cell]
    for slot in range(len(shapes)):
        place[slot] = -1
    for i in range(count):
        place[member[i]] = i
    return count


@inline
def _prefetch_node(nodes: In, node: int) -> None:
    for offset in range(0, UPRIGHT * FANOUT, CACHE_LINE // nodes.itemsize):
        prefetch(nodes, node * UPRIGHT * FANOUT + offset)


@inline
def _prefetch_leaf(place: In, slot: int, first: int, nodes: In, member: In) -> None:
    """Start to load the leaf of the box in `slot`, if there is one."""
    if slot < len(place) and place[slot] >= 0:
        _prefetch_node(nodes, first + place[slot] // FANOUT)
        prefetch(member, place[slot])


@inline
def _prefetch_neighbours(
    shapes: In, place: In, slot: int, first: int, nodes: In, alive: In, member: In
) -> None:
    """Start to load the rotated shapes that the one in `slot` intersects in its own leaf."""
    if slot < len(place) and place[slot] >= 0:
        shape, leaf, width = shapes[slot], place[slot] // FANOUT, shapes.shape[1]
        near = intersecting(nodes[first + leaf], shape[0], shape[1], shape[2], shape[3]) & alive[first + leaf]
        near &= ~(1 << place[slot] % FANOUT)
        while near:
            other = member[FANOUT * leaf + trailing_zeros(near)]
            prefetch(shapes, other * width)
            prefetch(shapes, (other + 1) * width - 1)
            near &= near - 1


@inline
def _build_tree(shapes: In, place: In, count: int, nodes: Out, alive: Out) -> int:
    """Build the tree, and give its first leaf. `alive` has a bit for each child that is in use."""
    leaves = ceil_div(count, FANOUT)
    first = _inner_nodes(leaves)
    for node in range(max(first + leaves, 1)):
        alive[node] = 0
        for lane in range(FANOUT):
            nodes[node, 0, lane] = nodes[node, 1, lane] = np.inf
            nodes[node, 2, lane] = nodes[node, 3, lane] = nodes[node, GROUP, lane] = -np.inf
    for slot in range(len(shapes)):
        if slot + _AHEAD < len(shapes):
            _prefetch_node(nodes, first + place[slot + _AHEAD] // FANOUT)
        if place[slot] >= 0:
            node, lane = first + place[slot] // FANOUT, place[slot] % FANOUT
            alive[node] |= 1 << lane
            for row in range(UPRIGHT):
                nodes[node, row, lane] = shapes[slot, row]
    for node in range(first + leaves - 1, 0, -1):
        if alive[node]:
            parent, lane = (node - 1) // FANOUT, (node - 1) % FANOUT
            alive[parent] |= 1 << lane
            x1, y1, x2, y2 = nodes[node, 0, 0], nodes[node, 1, 0], nodes[node, 2, 0], nodes[node, 3, 0]
            for child in range(1, FANOUT):
                x1, y1 = lesser(x1, nodes[node, 0, child]), lesser(y1, nodes[node, 1, child])
                x2, y2 = greater(x2, nodes[node, 2, child]), greater(y2, nodes[node, 3, child])
            above = nodes[parent]
            above[0, lane], above[1, lane], above[2, lane], above[3, lane] = x1, y1, x2, y2
    return first


@inline
def _suppress_overlapping(
    shapes: In, slot: int, threshold: float, first: int, nodes: In, alive: Out, member: In, stack: Out
) -> None:
    """Clear the bit of each alive box that the one in `slot` suppresses."""
    shape, upright = shapes[slot], shapes.shape[1] == UPRIGHT
    x1, y1, x2, y2 = shape[0], shape[1], shape[2], shape[3]
    # To pass the threshold, an upright box must share that part of this one's width, and of its height.
    part = shapes.dtype.type(0.99 * lesser(threshold, 1.0))
    left, top, right, bottom = x1, y1, x2, y2
    if upright:
        inset_x, inset_y = part * (x2 - x1), part * (y2 - y1)
        left, top, right, bottom = x1 + inset_x, y1 + inset_y, x2 - inset_x, y2 - inset_y
    stack[0], depth = 0, 1
    while depth:
        depth -= 1
        node = stack[depth]
        if upright and node >= first:
            alive[node] &= ~iou_above(nodes[node], x1, y1, x2, y2, shape[GROUP], threshold)
            continue
        near = intersecting(nodes[node], left, top, right, bottom) & alive[node]
        while near:
            lane = trailing_zeros(near)
            near &= near - 1
            if node < first:
                stack[depth] = FANOUT * node + 1 + lane
                depth += alive[stack[depth]] != 0
            elif rotated_iou(shape, shapes[member[FANOUT * (node - first) + lane]]) > threshold:
                alive[node] &= ~(1 << lane)


@kernel
def _suppress(
    start: int,
    stop: int,
    shapes: In,
    order: In,
    threshold: float,
    most: int,
    compact: bool,
    rows: Out,
    counts: Out,
    nodes: Out,
    alive: Out,
    stack: Out,
    place: Out,
    member: Out,
    cells: Out,
    spare: Out,
    pending: Out,
) -> None:
    """Fill these images' `counts`, and their survivors into `rows` of -1. The later arrays are scratch.

    `place` leads from a slot to its lane among the leaves, and `member` back.
    """
    for image in range(start, stop):
        own, kept = shapes[image], 0
        count = _sort_on_curve(own, place, member, cells, spare, pending)
        first = _build_tree(own, place, count, nodes, alive)
        for slot in range(len(own)):
            if kept == most:
                break
            _prefetch_leaf(place, slot + _AHEAD, first, nodes, member)
            if own.shape[1] != UPRIGHT:
                _prefetch_neighbours(own, place, slot + _AHEAD // 2, first, nodes, alive, member)
            if place[slot] >= 0:
                leaf, bit = first + place[slot] // FANOUT, 1 << place[slot] % FANOUT
                if not alive[leaf] & bit:
                    continue
                alive[leaf] &= ~bit
                _suppress_overlapping(own, slot, threshold, first, nodes, alive, member, stack)
            elif own[slot, GROUP] < 0:
                continue
            rows[image, kept if compact else slot] = order[image, slot]
            kept += 1
        counts[image] = kept
