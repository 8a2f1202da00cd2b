"""Weighted bilinear samples from a pyramid of maps, and their gradients.

Samples have the shape `(B, Q, G, L, K)`: batch entry, query, group, level and point. The `L * K` samples of
a group are summed, in order, into one row of channels. A group reads one slot, which is a view or a head.

`maps` has a matrix for each level, or one for all. For a level's `height, width, first, entry, slot, step`,
pixel `(y, x)` of slot `v` of batch entry `b` is row `first + b * entry + v * slot + (y * width + x) * step`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ._addresses import addresses, matrix_at
from ._jit import In, Out, inline, kernel
from ._lanes import lane_sum, load_four, splat_four, store_four
from ._simd import CACHE_LINE, clear, fma, lanes, load, prefetch, prefetch_row, splat, store
from .arrays import astype, empty, widen
from .segments import group
from .threads import parallel

_HEIGHT, _WIDTH, _FIRST, _ENTRY, _SLOT, _STEP = range(6)
# Pixels are fetched at least this many samples before they are used.
_AHEAD = 32


class Cells(NamedTuple):
    """Where the samples fall. Corner `k` of a cell is `k // 2` pixels down and `k % 2` to the right."""

    maps: Sequence[np.ndarray]
    levels: np.ndarray
    shape: tuple[int, ...]
    slots: int
    shared: bool  # whether a group's samples share one location
    owners: np.ndarray  # (groups,): b * slots + v, or -1
    codes: np.ndarray  # (groups, L, K): 16 times corner 0's row, plus a bit for each corner inside the map
    fractions: np.ndarray  # (groups, L, K, 2): how far right of corner 0, and how far down

    def cost(self) -> float:
        return self.codes.size * (10 + self.maps[0].shape[1] / 2)


def locate(
    maps: Sequence[np.ndarray],
    levels: np.ndarray,
    shape: tuple[int, ...],
    slots: int,
    locations: np.ndarray,
    views: np.ndarray | None,
) -> Cells:
    """Find each sample's cell. Any value is safe in `locations`, which has the type that sums are kept in.

    Without `views`, it has an `(x, y)` for each sample, 0 and 1 are a map's edges, and group `g` reads slot
    `g`. With them, it has an `(x, y, _)` for each group, 0 and 1 are the outer pixels' centres, and a group
    reads the slot nearest to its view.
    """
    (batch, queries, groups, depth, points), shared = shape, views is not None
    owners, codes = (
        empty(batch * queries * groups, np.int32),
        empty((batch * queries * groups, *shape[3:]), np.int64),
    )
    fractions, size = empty((*codes.shape, 2), locations.dtype), groups * depth * points

    def work(start: int, stop: int) -> None:
        columns = np.tile(np.repeat(levels.T, points, axis=1), groups)
        flat, scratch = locations.reshape(-1), (empty(2 * size, locations.dtype), empty(size, np.int64))
        inputs = (
            np.ascontiguousarray(columns),
            queries,
            groups,
            slots,
            flat,
            views if shared else flat,
            shared,
        )
        _locate(start, stop, *inputs, *scratch, owners, codes.reshape(-1), fractions.reshape(-1))

    parallel(work, len(owners) and batch * queries, ns=2 * codes.size)
    return Cells(maps, levels, shape, slots, shared, owners, codes, fractions)


def gather(cells: Cells, weights: np.ndarray, groups_last: bool) -> np.ndarray:
    """Each group's sum, as `(B * Q, G, C)` or else `(B * Q, C, G)`, in the maps' type."""
    (batch, queries, groups, *_), channels = cells.shape, cells.maps[0].shape[1]
    maps, weights = list(map(widen, cells.maps)), weights.reshape(cells.codes.shape)
    sides = (channels, groups) if groups_last else (groups, channels)
    result = empty((batch * queries, *sides), weights.dtype)
    arguments = addresses(maps), cells.levels, cells.codes, cells.fractions, weights

    def work(start: int, stop: int) -> None:
        _gather(start, stop, *arguments, groups_last, empty((groups, channels), weights.dtype), result)

    parallel(work, result.size and len(result), ns=cells.cost())
    return astype(result, cells.maps[0].dtype)


def by_group(grad: np.ndarray, groups_last: bool) -> np.ndarray:
    """The gradient of `gather`'s result in the form that `slopes` and `scatter` take."""
    grad = widen(grad)
    if groups_last:
        source, grad = grad, empty((len(grad), grad.shape[2], grad.shape[1]), grad.dtype)
        parallel(_transpose_each, grad.size and len(grad), source, grad, ns=grad.size / 2)
    return grad.reshape(len(grad) * grad.shape[1], grad.shape[2])


def slopes(cells: Cells, weights: np.ndarray, grad: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The gradients of the locations and of the weights, flat and in the weights' type."""
    maps, weights = list(map(widen, cells.maps)), weights.reshape(cells.codes.shape)
    d_locations = empty(3 * len(weights) if cells.shared else 2 * weights.size, weights.dtype)
    d_weights = empty(weights.shape, weights.dtype)
    arguments = addresses(maps), cells.levels, cells.codes, cells.fractions, weights, grad, cells.shared
    parallel(_slopes, len(weights), *arguments, d_locations, d_weights, ns=cells.cost())
    return d_locations, d_weights.reshape(-1)


def scatter(cells: Cells, weights: np.ndarray, grad: np.ndarray) -> list[np.ndarray]:
    """The gradient of each matrix, in the weights' type or the maps'.

    A thread owns one slot of one level at a time, and adds its samples in order.
    """
    results = [empty(matrix.shape, weights.dtype) for matrix in cells.maps]
    owners = cells.shape[0] * cells.slots
    arguments = cells.levels, cells.codes, cells.fractions, weights.reshape(cells.codes.shape), grad
    ns = cells.cost() + sum(matrix.nbytes for matrix in results) / 16
    users = group(cells.owners, owners)
    parallel(_scatter, owners * len(cells.levels), addresses(results), *arguments, cells.slots, *users, ns=ns)
    return results


@kernel
def _locate(
    start: int,
    stop: int,
    columns: In,
    queries: int,
    groups: int,
    slots: int,
    locations: In,
    views: In,
    shared: bool,
    repeated: Out,
    chosen: Out,
    owners: Out,
    codes: Out,
    fractions: Out,
) -> None:
    """`columns` has the level of each of a query's samples, so that they make one loop, which vectorises."""
    u, size, each = np.uint64, len(chosen), len(chosen) // groups
    for g in range(groups):
        chosen[g * each : (g + 1) * each] = g
    for query in range(start, stop):
        b, first = query // queries, query * size
        for g in range(groups):
            row, slot = query * groups + g, g
            if shared:  # halves round away from zero
                view = np.float64(views[row])
                slot = int(view) + int(view - int(view) >= 0.5) if -0.5 < view < slots - 0.5 else -1
                x, y = locations[3 * row], locations[3 * row + 1]
                for i in range(g * each, (g + 1) * each):
                    repeated[u(2 * i)], repeated[u(2 * i + 1)], chosen[u(i)] = x, y, slot
            owners[row] = b * slots + slot if slot >= 0 else -1
        points = repeated if shared else locations[2 * first :]
        _find_cells(columns, b, chosen, points, shared, codes[first:], fractions[2 * first :])


@inline
def _find_cells(
    columns: In, b: int, slots: In, points: In, centred: bool, codes: Out, fractions: Out
) -> None:
    real, u = points.dtype.type, np.uint64
    shift = real(0 if centred else 0.5)
    for i in range(len(slots)):
        height, width, slot = columns[_HEIGHT, i], columns[_WIDTH, i], slots[i]
        px = points[u(2 * i)] * real(width - centred) - shift
        py = points[u(2 * i + 1)] * real(height - centred) - shift
        # No NaN or huge value may reach the conversion to integers.
        inside = (slot >= 0) & (px > real(-1)) & (px < real(width)) & (py > real(-1)) & (py < real(height))
        px, py = px if inside else real(0), py if inside else real(0)
        left, top = np.floor(px), np.floor(py)
        x, y = int(left), int(top)
        across = 5 * (u(x) < u(width)) + 10 * (x + 1 < width)
        down = 3 * (u(y) < u(height)) + 12 * (y + 1 < height)
        origin = columns[_FIRST, i] + b * columns[_ENTRY, i] + slot * columns[_SLOT, i]
        code = 16 * (origin + (y * width + x) * columns[_STEP, i]) + (across & down)
        codes[i], fractions[u(2 * i)], fractions[u(2 * i + 1)] = code if inside else 0, px - left, py - top


@inline
def _level(table: In, levels: In, level: int, like: In) -> tuple[Any, int, int]:
    """A level's matrix, and the rows from a pixel to the next on its right and to the next below."""
    i = min(level, len(table) - 1)
    matrix = matrix_at(like, table[i, 0], table[i, 1], table[i, 2])
    return matrix, levels[level, _STEP], levels[level, _STEP] * levels[level, _WIDTH]


@inline
def _corner(code: int, corner: int, right: int, down: int) -> int:
    return (code >> 4) + (corner & 1) * right + (corner >> 1) * down


@inline
def _fetch(matrix: In, code: int, right: int, down: int, c: int, width: int) -> None:
    """Start to load a cell's corners. In an array that is not aligned, the last value needs a line more."""
    first, across, below = (code >> 4) * matrix.shape[1] + c, right * matrix.shape[1], down * matrix.shape[1]
    offset, line = 0, CACHE_LINE // matrix.itemsize
    while offset < width + line:
        at = first + min(offset, width - 1)
        for corner in 0, across, below, below + across:
            prefetch(matrix, at + corner)
        offset += line


@inline
def _shares(fractions: In, weights: In, row: int, level: int, k: int) -> tuple[Any, ...]:
    """What each corner of a sample is multiplied by."""
    a, b, weight = fractions[row, level, k, 0], fractions[row, level, k, 1], weights[row, level, k]
    one = weights.dtype.type(1)
    top, bottom = weight * (one - b), weight * b
    return top * (one - a), top * a, bottom * (one - a), bottom * a


@inline
def _fma_four(factor: Any, x: tuple[Any, ...], y: tuple[Any, ...]) -> tuple[Any, ...]:
    return fma(factor, x[0], y[0]), fma(factor, x[1], y[1]), fma(factor, x[2], y[2]), fma(factor, x[3], y[3])


@inline
def _transpose(source: In, target: Out) -> None:
    for i in range(source.shape[0]):
        for j in range(source.shape[1]):
            target[j, i] = source[i, j]


@kernel
def _transpose_each(start: int, stop: int, source: In, target: Out) -> None:
    for i in range(start, stop):
        _transpose(source[i], target[i])


@inline
def _sum(samples: tuple[In, ...], group: int, next_group: int, c: int, width: int) -> tuple[Any, ...]:
    """Up to four vectors of a group's channels, summed in registers while a later group's are fetched."""
    table, levels, codes, fractions, weights = samples
    sums, row, later = splat_four(weights, 0), np.uint64(group), np.uint64(next_group)
    for level in range(codes.shape[1]):
        matrix, right, down = _level(table, levels, level, weights)
        for k in range(codes.shape[2]):
            _fetch(matrix, codes[later, level, k], right, down, c, width)
            code, shares = codes[row, level, k], _shares(fractions, weights, row, level, k)
            for corner in range(4):
                if code >> corner & 1:
                    pixel = load_four(matrix, _corner(code, corner, right, down), c, c + width)
                    sums = _fma_four(splat(weights, shares[corner]), pixel, sums)
    return sums


@kernel
def _gather(
    start: int,
    stop: int,
    table: In,
    levels: In,
    codes: In,
    fractions: In,
    weights: In,
    groups_last: bool,
    scratch: Out,
    result: Out,
) -> None:
    (groups, channels), (count, depth, points), n = scratch.shape, codes.shape, lanes(weights)
    ahead, samples = -(-_AHEAD // max(1, depth * points)), (table, levels, codes, fractions, weights)
    for query in range(start, stop):
        target = scratch if groups_last else result[query]
        for g in range(groups):
            row, later = query * groups + g, min(query * groups + g + ahead, count - 1)
            for c in range(0, channels, 4 * n):
                # With a constant width, the inner loop has no tests of its own.
                if channels - c >= 4 * n:
                    store_four(target, g, c, c + 4 * n, _sum(samples, row, later, c, 4 * n))
                elif channels - c == 2 * n:
                    store_four(target, g, c, c + 2 * n, _sum(samples, row, later, c, 2 * n))
                else:
                    store_four(target, g, c, channels, _sum(samples, row, later, c, channels - c))
        if groups_last:
            _transpose(scratch, result[query])


@inline
def _read(matrix: In, code: int, corner: int, right: int, down: int, c: int) -> Any:
    if code >> corner & 1:
        return load(matrix, _corner(code, corner, right, down), c, matrix.shape[1])
    return splat(matrix, 0)


@kernel
def _slopes(
    start: int,
    stop: int,
    table: In,
    levels: In,
    codes: In,
    fractions: In,
    weights: In,
    grad: In,
    shared: bool,
    d_locations: Out,
    d_weights: Out,
) -> None:
    real, (count, depth, points), channels = weights.dtype.type, codes.shape, grad.shape[1]
    ahead, one = -(-_AHEAD // max(1, depth * points)), splat(grad, 1)
    for row in range(start, stop):
        later, x_total, y_total = min(row + ahead, count - 1), real(0), real(0)
        for level in range(depth):
            matrix, right, down = _level(table, levels, level, weights)
            x_scale, y_scale = real(levels[level, _WIDTH] - shared), real(levels[level, _HEIGHT] - shared)
            for k in range(points):
                _fetch(matrix, codes[later, level, k], right, down, 0, channels)
                code, value, dx, dy = codes[row, level, k], real(0), real(0), real(0)
                if code & 15:
                    d0 = d1 = d2 = d3 = splat(grad, 0)
                    for c in range(0, channels, lanes(grad)):
                        g = load(grad, row, c, channels)
                        d0 = fma(g, _read(matrix, code, 0, right, down, c), d0)
                        d1 = fma(g, _read(matrix, code, 1, right, down, c), d1)
                        d2 = fma(g, _read(matrix, code, 2, right, down, c), d2)
                        d3 = fma(g, _read(matrix, code, 3, right, down, c), d3)
                    a, b = splat(grad, fractions[row, level, k, 0]), splat(grad, fractions[row, level, k, 1])
                    top, bottom = fma(a, d1, (one - a) * d0), fma(a, d3, (one - a) * d2)
                    value, weight = lane_sum(fma(b, bottom, (one - b) * top)), weights[row, level, k]
                    dx = x_scale * weight * lane_sum(fma(b, d3 - d2, (one - b) * (d1 - d0)))
                    dy = y_scale * weight * lane_sum(bottom - top)
                d_weights[row, level, k], x_total, y_total = value, x_total + dx, y_total + dy
                if not shared:
                    at = 2 * ((row * depth + level) * points + k)
                    d_locations[at], d_locations[at + 1] = dx, dy
        if shared:
            d_locations[3 * row], d_locations[3 * row + 1], d_locations[3 * row + 2] = x_total, y_total, 0


@kernel
def _scatter(
    start: int,
    stop: int,
    table: In,
    levels: In,
    codes: In,
    fractions: In,
    weights: In,
    grad: In,
    slots: int,
    starts: In,
    members: In,
) -> None:
    """A map is cleared just before its samples are added, so that they find it in the cache."""
    (_, depth, points), channels, n = codes.shape, grad.shape[1], lanes(grad)
    ahead = -(-_AHEAD // max(1, points))
    for task in range(start, stop):
        b, level, slot = task // slots // depth, task // slots % depth, task % slots
        matrix, right, down = _level(table, levels, level, weights)
        origin = levels[level, _FIRST] + b * levels[level, _ENTRY] + slot * levels[level, _SLOT]
        end = origin + levels[level, _HEIGHT] * down
        if right == 1:
            clear(matrix[origin:end])
        else:
            for pixel in range(origin, end, right):
                for c in range(0, channels, n):
                    store(matrix, pixel, c, channels, splat(grad, 0))
        last = starts[b * slots + slot + 1] - 1
        for p in range(starts[b * slots + slot], last + 1):
            row, later = members[p], members[min(p + ahead, last)]
            prefetch_row(grad, later, 0, channels)
            for k in range(points):
                _fetch(matrix, codes[later, level, k], right, down, 0, channels)
                code, shares = codes[row, level, k], _shares(fractions, weights, row, level, k)
                for corner in range(4):
                    if code >> corner & 1:
                        pixel, share = _corner(code, corner, right, down), splat(grad, shares[corner])
                        for c in range(0, channels, n):
                            old = load(matrix, pixel, c, channels)
                            store(matrix, pixel, c, channels, fma(share, load(grad, row, c, channels), old))
