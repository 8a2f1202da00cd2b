"""Greedy non-maximum suppression, for upright and rotated boxes, in memory linear in their number.

An image's hulls are sorted along a Morton curve and become the leaves of a tree with sixteen children to a
node. Each survivor walks down to the boxes near it and strikes out those that it covers. The tree only
skips pairs that cannot pass the threshold, so its quality changes the time and never the result.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from .._interface.types import ceil_div
from .arrays import empty, full
from .overlaps import GROUP, UPRIGHT, rotated_iou
from .runtime.jit import In, Out, inline, kernel
from .runtime.threads import parallel
from .simd.boxes import FAN, exceeding, meeting
from .simd.scalars import greater, lesser
from .simd.vectors import CACHE_LINE, prefetch

# The curve spans a sample of about this many boxes, so that a rare wild one does not stretch it.
_SAMPLE = 128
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
    leaves = ceil_div(slots, FAN)
    nodes = empty((_inner_nodes(leaves) + leaves, UPRIGHT, FAN), shapes.dtype)
    waiting, stack = empty(len(nodes), np.uint16), empty(8 * FAN, np.int64)
    place, member, cells = (empty(size, np.int32) for size in (slots, leaves * FAN, slots + 1))
    _suppress(start, stop, shapes, *arguments, nodes, waiting, stack, place, member, cells)


@inline
def _inner_nodes(leaves: int) -> int:
    """The nodes above this many leaves. The children of node k are `16 k + 1` to `16 k + 16`."""
    inner, level = 0, 1
    while level < leaves:
        inner, level = inner + level, level * FAN
    return inner


@inline
def _spread(bits: int) -> int:
    """Bit i of 16 moved to bit 2 i."""
    bits = (bits | bits << 8) & 0x00FF00FF
    bits = (bits | bits << 4) & 0x0F0F0F0F
    bits = (bits | bits << 2) & 0x33333333
    return (bits | bits << 1) & 0x55555555


@inline
def _place_on_curve(shapes: In, place: Out, cells: Out) -> int:
    """Count the shapes that have a hull, and give each its place on the curve. The others get -1."""
    count = end = 0
    for slot in range(len(shapes)):
        solid = shapes[slot, 0] <= shapes[slot, 2]
        place[slot] = 0 if solid else -1
        count, end = count + solid, slot + 1 if solid else end
    left = top = np.inf
    right = bottom = -np.inf
    for slot in range(0, end, 1 + end // _SAMPLE):
        x, y = shapes[slot, 0] + shapes[slot, 2], shapes[slot, 1] + shapes[slot, 3]  # NaN without a hull
        left, top, right, bottom = lesser(left, x), lesser(top, y), greater(right, x), greater(bottom, y)
    columns = rows = 1
    while 2 * columns * rows <= count:  # cells stay nearly square, or a long scene would get thin leaves
        if (right - left) * rows > (bottom - top) * columns:
            columns *= 2
        else:
            rows *= 2
    side, scale_x, scale_y = min(columns, rows), columns / (right - left), rows / (bottom - top)
    for cell in range(columns * rows + 1):
        cells[cell] = 0
    for slot in range(end):
        if place[slot] == 0:
            x = (shapes[slot, 0] + shapes[slot, 2] - left) * scale_x
            y = (shapes[slot, 1] + shapes[slot, 3] - top) * scale_y
            column = int(lesser(greater(0.0, x), columns - 1.0))
            row = int(lesser(greater(0.0, y), rows - 1.0))
            square = ((column | row) & -side) * side  # one curve after another along the longer axis
            place[slot] = square | _spread(column & side - 1) | _spread(row & side - 1) << 1
            cells[place[slot] + 1] += 1
    for cell in range(columns * rows):
        cells[cell + 1] += cells[cell]
    for slot in range(end):
        if place[slot] >= 0:
            cell = place[slot]
            place[slot] = cells[cell]
            cells[cell] += 1
    return count


@inline
def _fetch_node(nodes: In, node: int) -> None:
    for offset in range(0, UPRIGHT * FAN, CACHE_LINE // nodes.itemsize):
        prefetch(nodes, node * UPRIGHT * FAN + offset)


@inline
def _fetch_leaf(place: In, slot: int, first: int, nodes: In, member: In) -> None:
    """Start to load the leaf of the box in `slot`, if there is one."""
    if slot < len(place) and place[slot] >= 0:
        _fetch_node(nodes, first + place[slot] // FAN)
        prefetch(member, place[slot])


@inline
def _fetch_neighbours(
    shapes: In, place: In, slot: int, first: int, nodes: In, waiting: In, member: In
) -> None:
    """Start to load the rotated shapes that the one in `slot` meets in its own leaf."""
    if slot < len(place) and place[slot] >= 0:
        shape, leaf, width = shapes[slot], place[slot] // FAN, shapes.shape[1]
        near = meeting(nodes[first + leaf], shape[0], shape[1], shape[2], shape[3]) & waiting[first + leaf]
        near &= ~(1 << place[slot] % FAN)
        while near:
            other = member[FAN * leaf + trailing_zeros(near)]
            prefetch(shapes, other * width)
            prefetch(shapes, (other + 1) * width - 1)
            near &= near - 1


@inline
def _build_tree(shapes: In, place: In, count: int, nodes: Out, waiting: Out, member: Out) -> int:
    """Build the tree, and give its first leaf. `waiting` has a bit for each child that is in use."""
    leaves = ceil_div(count, FAN)
    first = _inner_nodes(leaves)
    for node in range(max(first + leaves, 1)):
        waiting[node] = 0
        for lane in range(FAN):
            nodes[node, 0, lane] = nodes[node, 1, lane] = np.inf
            nodes[node, 2, lane] = nodes[node, 3, lane] = nodes[node, GROUP, lane] = -np.inf
    for slot in range(len(shapes)):
        _fetch_leaf(place, slot + _AHEAD, first, nodes, member)
        if place[slot] >= 0:
            node, lane = first + place[slot] // FAN, place[slot] % FAN
            member[place[slot]] = slot
            waiting[node] |= 1 << lane
            for row in range(UPRIGHT):
                nodes[node, row, lane] = shapes[slot, row]
    for node in range(first + leaves - 1, 0, -1):
        if waiting[node]:
            parent, lane = (node - 1) // FAN, (node - 1) % FAN
            waiting[parent] |= 1 << lane
            x1, y1, x2, y2 = nodes[node, 0, 0], nodes[node, 1, 0], nodes[node, 2, 0], nodes[node, 3, 0]
            for child in range(1, FAN):
                x1, y1 = lesser(x1, nodes[node, 0, child]), lesser(y1, nodes[node, 1, child])
                x2, y2 = greater(x2, nodes[node, 2, child]), greater(y2, nodes[node, 3, child])
            above = nodes[parent]
            above[0, lane], above[1, lane], above[2, lane], above[3, lane] = x1, y1, x2, y2
    return first


@inline
def _strike(
    shapes: In, slot: int, threshold: float, first: int, nodes: In, waiting: Out, member: In, stack: Out
) -> None:
    """Clear the bit of each waiting box that the one in `slot` covers."""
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
            waiting[node] &= ~exceeding(nodes[node], x1, y1, x2, y2, shape[GROUP], threshold)
            continue
        near = meeting(nodes[node], left, top, right, bottom) & waiting[node]
        while near:
            lane = trailing_zeros(near)
            near &= near - 1
            if node < first:
                stack[depth] = FAN * node + 1 + lane
                depth += waiting[stack[depth]] != 0
            elif rotated_iou(shape, shapes[member[FAN * (node - first) + lane]]) > threshold:
                waiting[node] &= ~(1 << lane)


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
    waiting: Out,
    stack: Out,
    place: Out,
    member: Out,
    cells: Out,
) -> None:
    """Fill these images' `counts`, and their survivors into `rows` of -1. The later arrays are scratch.

    `place` leads from a slot to its lane among the leaves, and `member` back.
    """
    for image in range(start, stop):
        own, kept = shapes[image], 0
        first = _build_tree(own, place, _place_on_curve(own, place, cells), nodes, waiting, member)
        for slot in range(len(own)):
            if kept == most:
                break
            _fetch_leaf(place, slot + _AHEAD, first, nodes, member)
            if own.shape[1] != UPRIGHT:
                _fetch_neighbours(own, place, slot + _AHEAD // 2, first, nodes, waiting, member)
            if place[slot] >= 0:
                leaf, bit = first + place[slot] // FAN, 1 << place[slot] % FAN
                if not waiting[leaf] & bit:
                    continue
                waiting[leaf] &= ~bit
                _strike(own, slot, threshold, first, nodes, waiting, member, stack)
            elif own[slot, GROUP] < 0:
                continue
            rows[image, kept if compact else slot] = order[image, slot]
            kept += 1
        counts[image] = kept
