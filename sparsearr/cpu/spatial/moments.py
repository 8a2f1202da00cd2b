"""The moments of neighbourhoods, and the principal axes that follow from them."""

import numpy as np

from ..._interface.spatial import FANOUT, Queries, Tree
from ..._interface.types import ceil_div
from ..arrays import empty, full
from ..runtime.jit import In, Out, inline, kernel
from ..runtime.threads import parallel
from ..simd.blocks import at_most, count_bits, first_bit, get, keep, put, spread, total
from .walk import STACK, begin, blocks_of, covered, push, to_boxes, to_far_corners, to_points, touching

_U = np.uint64
_SWEEPS = 30  # Jacobi's method converges quadratically, and takes about five
_NEGLIGIBLE = 2.0**-54


def moments_within(tree: Tree, queries: Queries, limit: float) -> np.ndarray:
    count, ndim = queries.points.shape
    moments, nodes = full((count, ndim + 1, ndim + 1), 0, np.float64), _node_moments(tree)
    index = *blocks_of(tree), tree.own.points, nodes

    def work(start: int, stop: int) -> None:
        lanes = empty((ndim, FANOUT), np.float64), empty((ndim * (ndim + 3) // 2, FANOUT), np.float64)
        _moments_within(start, stop, *index, *queries, limit, empty(STACK, np.int64), *lanes, moments)

    parallel(work, count, ns=500 * count)
    return moments


def moments_of(points: np.ndarray, centers: np.ndarray, table: np.ndarray) -> np.ndarray:
    count, ndim = centers.shape
    moments = full((count, ndim + 1, ndim + 1), 0, np.float64)
    parallel(_moments_of, count, points, centers, table, moments, ns=10 * table.size)
    return moments


def principal_axes(moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    count, ndim = len(moments), moments.shape[1] - 1
    values, vectors = empty((count, ndim), np.float64), empty((count, ndim, ndim), np.float64)
    parallel(_principal_axes, count, moments, values, vectors, ns=15 * count * ndim**3)
    return values, vectors


def _node_moments(tree: Tree) -> np.ndarray:
    """The moments of each node about its first point, in the order of `tree.lowest`."""
    points, starts = tree.own.points, FANOUT * tree.levels
    nodes = full((len(tree.lowest), points.shape[1] + 1, points.shape[1] + 1), 0, np.float64)
    for level in range(1, len(starts) - 1):
        count, below = ceil_div(len(points), FANOUT**level), nodes[starts[level - 1] :]
        parallel(_sum_children, count, level, points, below, nodes[starts[level] :], ns=200 * count)
    return nodes


@inline
def _add_point(moments: Out, center: In, point: In) -> None:
    moments[0, 0] += 1
    for a in range(len(center)):
        step = point[a] - center[a]
        moments[a + 1, 0] += step
        for b in range(a + 1):
            moments[a + 1, b + 1] += step * (point[b] - center[b])


@inline
def _add_node(moments: Out, center: In, node: In, origin: In) -> None:
    """Add a node's moments, which are about `origin`, to those about `center`."""
    moments[0, 0] += node[0, 0]
    for a in range(len(center)):
        step = origin[a] - center[a]
        moved = node[a + 1, 0] + node[0, 0] * step
        moments[a + 1, 0] += moved
        for b in range(a + 1):
            moments[a + 1, b + 1] += (
                node[a + 1, b + 1] + step * node[b + 1, 0] + moved * (origin[b] - center[b])
            )


@kernel
def _sum_children(start: int, stop: int, level: int, points: In, children: In, nodes: Out) -> None:
    size = 1 << 4 * level - 4
    for node in range(start, stop):
        center = points[node * FANOUT * size]
        for child in range(node * FANOUT, min((node + 1) * FANOUT, ceil_div(len(points), size))):
            if level == 1:
                _add_point(nodes[node], center, points[child])
            else:
                _add_node(nodes[node], center, children[child], points[child * size])


@kernel
def _moments_of(start: int, stop: int, points: In, centers: In, table: In, moments: Out) -> None:
    for q in range(start, stop):
        for row in table[q]:
            if row >= 0:
                _add_point(moments[q], centers[q], points[row])


@kernel
def _moments_within(
    start: int,
    stop: int,
    leaves: In,
    boxes: In,
    levels: In,
    points: In,
    nodes: In,
    centers: In,
    spans: In,
    limit: float,
    stack: Out,
    steps: Out,
    sums: Out,
    moments: Out,
) -> None:
    """Points are summed lane by lane. A node that lies wholly within the limit adds its own moments."""
    ndim = centers.shape[1]
    for q in range(start, stop):
        center, first, last, count = centers[q], np.int64(spans[q, 0]), np.int64(spans[q, 1]), 0
        for item in range(len(sums)):
            put(sums, item, spread(0.0))
        depth = begin(stack, first, last)
        while depth:
            depth -= 1
            level, block = stack[_U(depth)] & 7, stack[_U(depth)] >> 3
            lanes = touching(level, block, first, last)
            if level == 0:
                lanes &= at_most(to_points(leaves, block, center), spread(limit))
                count, item = count + count_bits(lanes), 0
                for a in range(ndim if lanes else 0):
                    step = keep(lanes, get(leaves, block * ndim + a) - spread(center[a]))
                    put(steps, a, step)
                    put(sums, item, get(sums, item) + step)
                    for b in range(a + 1):
                        put(sums, item + 1 + b, get(sums, item + 1 + b) + step * get(steps, b))
                    item += a + 2
                continue
            lanes &= at_most(to_boxes(boxes, levels[level] + block, center), spread(limit))
            if level > 1:  # a leaf is as quick to open
                whole = at_most(to_far_corners(boxes, levels[level] + block, center), spread(limit))
                whole &= covered(level, block, first, last)
                lanes &= ~whole
                while whole:
                    node, whole = block * FANOUT + first_bit(whole), whole & whole - 1
                    _add_node(
                        moments[q], center, nodes[levels[level] * FANOUT + node], points[node << 4 * level]
                    )
            depth = push(stack, depth, level, block, lanes)
        moments[q, 0, 0] += count
        item = 0
        for a in range(1, ndim + 1):
            for b in range(a + 1):
                moments[q, a, b] += total(get(sums, item + b))
            item += a + 1


@inline
def _rotate(matrix: Out, vectors: Out, p: int, r: int) -> None:
    """The Jacobi rotation that clears item `(p, r)` of the covariance, which is `matrix[1:, 1:]`."""
    i, j, one = _U(p + 1), _U(r + 1), _U(1)
    theta = (matrix[j, j] - matrix[i, i]) / (2 * matrix[i, j])
    tangent = np.copysign(1.0, theta) / (abs(theta) + np.sqrt(theta * theta + 1))
    cosine = 1 / np.sqrt(tangent * tangent + 1)
    sine, shift = tangent * cosine, tangent * matrix[i, j]
    matrix[i, i] -= shift
    matrix[j, j] += shift
    matrix[i, j] = matrix[j, i] = 0
    for a in range(len(vectors)):
        x, y = vectors[a, i - one], vectors[a, j - one]
        vectors[a, i - one], vectors[a, j - one] = cosine * x - sine * y, sine * x + cosine * y
        if a != p and a != r:
            x, y = matrix[i, _U(a + 1)], matrix[j, _U(a + 1)]
            matrix[i, _U(a + 1)] = matrix[_U(a + 1), i] = cosine * x - sine * y
            matrix[j, _U(a + 1)] = matrix[_U(a + 1), j] = sine * x + cosine * y


@kernel
def _principal_axes(start: int, stop: int, moments: Out, all_values: Out, all_vectors: Out) -> None:
    ndim = all_values.shape[1]
    for q in range(start, stop):
        matrix, values, vectors, trace = moments[q], all_values[q], all_vectors[q], 0.0
        for a in range(1, ndim + 1):
            matrix[a, 0] /= matrix[0, 0]
            for b in range(1, a + 1):
                matrix[a, b] = matrix[b, a] = matrix[a, b] / matrix[0, 0] - matrix[a, 0] * matrix[b, 0]
            trace += abs(matrix[a, a])
        spoilt = trace - trace  # NaN if there are no points, and else 0
        for a in range(ndim):
            for b in range(ndim):
                vectors[a, b] = (a == b) + spoilt
        for _ in range(_SWEEPS):
            settled = True
            for r in range(1, ndim):
                for p in range(r):
                    if abs(matrix[p + 1, r + 1]) > _NEGLIGIBLE * trace:
                        _rotate(matrix, vectors, p, r)
                        settled = False
            if settled:
                break
        for a in range(ndim):
            values[a] = max(matrix[a + 1, a + 1], 0.0) + spoilt
        for a in range(ndim):  # a selection sort
            least = a
            for b in range(a + 1, ndim):
                least = b if values[b] < values[least] else least
            values[a], values[least] = values[least], values[a]
            sign = -1.0 if vectors[ndim - 1, least] < 0 else 1.0
            for b in range(ndim):
                vectors[b, least], vectors[b, a] = vectors[b, a], sign * vectors[b, least]
