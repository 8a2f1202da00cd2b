"""The kernels that read or write the pixels around bilinear samples. `_interface/sampling.py` has the terms.

`table` has the `addresses` of the maps. `codes` and `fractions` are those of `Cells`, and `weights` is shaped
like `codes`.
"""

from typing import Any

import numpy as np

from ..._interface.types import ceil_div
from ..runtime.jit import In, Out, inline, kernel
from ..simd.addresses import matrix_at
from ..simd.formulas import lane_sum
from ..simd.four_vectors import fma_four, load_four, splat_four, store_four
from ..simd.vectors import CACHE_LINE, clear, fma, lanes, load, prefetch, prefetch_row, splat, store
from .cells import ENTRY, FIRST, HEIGHT, SLOT, STEP, WIDTH

# Pixels are fetched at least this many samples before they are used.
_AHEAD = 32


@inline
def _level(table: In, levels: In, level: int, like: In) -> tuple[Any, int, int]:
    """A level's matrix, and the rows from a pixel to the next on its right and to the next below."""
    i = min(level, len(table) - 1)
    matrix = matrix_at(like, table[i, 0], table[i, 1], table[i, 2])
    return matrix, levels[level, STEP], levels[level, STEP] * levels[level, WIDTH]


@inline
def _corner(code: int, corner: int, right: int, down: int) -> int:
    return (code >> 4) + (corner & 1) * right + (corner >> 1) * down


@inline
def _prefetch_cell(matrix: In, code: int, right: int, down: int, c: int, width: int) -> None:
    """Start to load a cell's corners. In an array that is not aligned, the last value needs a line more."""
    first, across, below = (code >> 4) * matrix.shape[1] + c, right * matrix.shape[1], down * matrix.shape[1]
    offset, line = 0, CACHE_LINE // matrix.itemsize
    while offset < width + line:
        at = first + min(offset, width - 1)
        for corner in 0, across, below, below + across:
            prefetch(matrix, at + corner)
        offset += line


@inline
def _corner_weights(fractions: In, weights: In, row: int, level: int, k: int) -> tuple[Any, ...]:
    """What each corner of a sample is multiplied by."""
    a, b, weight = fractions[row, level, k, 0], fractions[row, level, k, 1], weights[row, level, k]
    one = weights.dtype.type(1)
    top, bottom = weight * (one - b), weight * b
    return top * (one - a), top * a, bottom * (one - a), bottom * a


@inline
def _transpose(source: In, target: Out) -> None:
    for i in range(source.shape[0]):
        for j in range(source.shape[1]):
            target[j, i] = source[i, j]


@kernel
def transpose_each(start: int, stop: int, source: In, target: Out) -> None:
    """`target[i] = source[i].T`, for matrices that fit the first cache and so need no blocking."""
    for i in range(start, stop):
        _transpose(source[i], target[i])


@inline
def _weighted_sum(
    samples: tuple[In, ...], group: int, next_group: int, c: int, width: int
) -> tuple[Any, ...]:
    """Up to four vectors of a group's channels, summed in registers while a later group's are fetched."""
    table, levels, codes, fractions, weights = samples
    sums, row, later = splat_four(weights, 0), np.uint64(group), np.uint64(next_group)
    for level in range(codes.shape[1]):
        matrix, right, down = _level(table, levels, level, weights)
        for k in range(codes.shape[2]):
            _prefetch_cell(matrix, codes[later, level, k], right, down, c, width)
            code, factors = codes[row, level, k], _corner_weights(fractions, weights, row, level, k)
            for corner in range(4):
                if code >> corner & 1:
                    pixel = load_four(matrix, _corner(code, corner, right, down), c, c + width)
                    sums = fma_four(splat(weights, factors[corner]), pixel, sums)
    return sums


@kernel
def gather_samples(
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
    """Fill these queries' rows of `result`. A group's sum runs by level, then point, then corner."""
    (groups, channels), (count, depth, points), n = scratch.shape, codes.shape, lanes(weights)
    ahead, samples = ceil_div(_AHEAD, max(1, depth * points)), (table, levels, codes, fractions, weights)
    for query in range(start, stop):
        target = scratch if groups_last else result[query]
        for g in range(groups):
            row, later = query * groups + g, min(query * groups + g + ahead, count - 1)
            for c in range(0, channels, 4 * n):
                # With a constant width, the inner loop has no tests of its own.
                if channels - c >= 4 * n:
                    store_four(target, g, c, c + 4 * n, _weighted_sum(samples, row, later, c, 4 * n))
                elif channels - c == 2 * n:
                    store_four(target, g, c, c + 2 * n, _weighted_sum(samples, row, later, c, 2 * n))
                else:
                    store_four(target, g, c, channels, _weighted_sum(samples, row, later, c, channels - c))
        if groups_last:
            _transpose(scratch, result[query])


@inline
def _load_corner(matrix: In, code: int, corner: int, right: int, down: int, c: int) -> Any:
    if code >> corner & 1:
        return load(matrix, _corner(code, corner, right, down), c, matrix.shape[1])
    return splat(matrix, 0)


@kernel
def gather_backward(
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
    """Fill these groups' part of both gradients, from the dot product of `grad` with each corner's pixel."""
    real, (count, depth, points), channels = weights.dtype.type, codes.shape, grad.shape[1]
    ahead, one = ceil_div(_AHEAD, max(1, depth * points)), splat(grad, 1)
    for row in range(start, stop):
        later, x_total, y_total = min(row + ahead, count - 1), real(0), real(0)
        for level in range(depth):
            matrix, right, down = _level(table, levels, level, weights)
            x_scale, y_scale = real(levels[level, WIDTH] - shared), real(levels[level, HEIGHT] - shared)
            for k in range(points):
                _prefetch_cell(matrix, codes[later, level, k], right, down, 0, channels)
                code, value, dx, dy = codes[row, level, k], real(0), real(0), real(0)
                if code & 15:
                    d0 = d1 = d2 = d3 = splat(grad, 0)
                    for c in range(0, channels, lanes(grad)):
                        g = load(grad, row, c, channels)
                        d0 = fma(g, _load_corner(matrix, code, 0, right, down, c), d0)
                        d1 = fma(g, _load_corner(matrix, code, 1, right, down, c), d1)
                        d2 = fma(g, _load_corner(matrix, code, 2, right, down, c), d2)
                        d3 = fma(g, _load_corner(matrix, code, 3, right, down, c), d3)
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
def scatter_samples(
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
    """A task owns one slot of one level in `table`'s matrices, and adds its groups in the order listed.

    A map is cleared just before its samples are added, so that they find it in the cache.
    """
    (_, depth, points), channels, n = codes.shape, grad.shape[1], lanes(grad)
    ahead = ceil_div(_AHEAD, max(1, points))
    for task in range(start, stop):
        b, level, slot = task // slots // depth, task // slots % depth, task % slots
        matrix, right, down = _level(table, levels, level, weights)
        origin = levels[level, FIRST] + b * levels[level, ENTRY] + slot * levels[level, SLOT]
        end = origin + levels[level, HEIGHT] * down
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
                _prefetch_cell(matrix, codes[later, level, k], right, down, 0, channels)
                code, factors = codes[row, level, k], _corner_weights(fractions, weights, row, level, k)
                for corner in range(4):
                    if code >> corner & 1:
                        pixel, factor = _corner(code, corner, right, down), splat(grad, factors[corner])
                        for c in range(0, channels, n):
                            old = load(matrix, pixel, c, channels)
                            store(matrix, pixel, c, channels, fma(factor, load(grad, row, c, channels), old))
