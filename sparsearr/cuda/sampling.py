"""Weighted bilinear samples from a pyramid of maps, and their gradients."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._interface.types import Array, ceil_div
from .arrays import copy, empty, from_host
from .runtime.gpu import address
from .runtime.launch import FLOATS, PIECE, WARP, Kernel
from .segments import group_by

_BUNDLE = 4  # as in sampling.cu

_locate = Kernel("sampling.cu", "locate", F=("float", "double"))
_gather = Kernel("sampling.cu", "gather", T=FLOATS)
_sample_gradients = Kernel("sampling.cu", "sample_gradients", T=FLOATS)
_scatter = Kernel("sampling.cu", "scatter", T=FLOATS)


class Cells(NamedTuple):
    """As on the CPU. `keys` numbers each sample's cell among all the levels' `total`, or is -1."""

    maps: Sequence[Array]
    pixels: list[int]  # of each level, in all slots of all batch entries
    table: Array
    total: int
    shape: tuple[int, ...]
    slots: int
    shared: bool
    codes: Array
    fractions: Array
    keys: Array

    @property
    def pieces(self) -> int:
        return ceil_div(self.maps[0].shape[1] * self.maps[0].dtype.itemsize, PIECE)

    def bundles(self, weights: Array, *others: Array) -> Iterator[tuple[Any, ...]]:
        """For each launch, what `gather` and `sample_gradients` share. `others` are read in pieces."""
        sizes, samples = (*self.shape[3:], self.maps[0].shape[1]), (self.codes, self.fractions, weights)
        for first in range(0, len(self.pixels), _BUNDLE):
            maps = [self.maps[min(first + i, len(self.maps) - 1)] for i in range(_BUNDLE)]
            yield *maps, first, self.table, *sizes, _whole(*maps, *others), *samples


def locate(
    maps: Sequence[Array],
    levels: np.ndarray,
    shape: tuple[int, ...],
    slots: int,
    locations: Array,
    views: Array | None,
) -> Cells:
    size, owners, sides = math.prod(shape), shape[0] * slots, levels[:, :2]
    starts = np.cumsum([0, *owners * np.prod(sides + 1, axis=1)])
    table, pixels = from_host(np.column_stack([levels, starts[:-1]])), owners * np.prod(sides, axis=1)
    found = empty(size, np.int64), empty(2 * size, locations.dtype), empty(size, np.int32)
    if size:
        _locate.over(size, table, shape[1] * shape[2], *shape[2:], slots, locations, views, *found)
    return Cells(maps, pixels.tolist(), table, int(starts[-1]), shape, slots, views is not None, *found)


def gather(cells: Cells, weights: Array, groups_last: bool) -> Array:
    (batch, queries, groups, depth, _), like = cells.shape, cells.maps[0]
    sides = (like.shape[1], groups) if groups_last else (groups, like.shape[1])
    result, threads = empty((batch * queries, *sides), like.dtype), batch * queries * groups * cells.pieces
    partial = empty(threads * PIECE // like.dtype.itemsize, weights.dtype) if depth > _BUNDLE else None
    for bundle in cells.bundles(weights):
        _gather.over(threads, *bundle, groups if groups_last else 1, partial, result)
    return result


def by_group(grad: Array, groups_last: bool) -> Array:
    grad = copy(grad.transpose(0, 2, 1)) if groups_last else grad
    return grad.reshape(len(grad) * grad.shape[1], grad.shape[2])


def sample_gradients(cells: Cells, weights: Array, grad: Array) -> tuple[Array, Array]:
    d_locations = empty(3 * len(grad) if cells.shared else 2 * weights.size, weights.dtype)
    d_weights, size = empty(weights.size, weights.dtype), min(WARP, 1 << (cells.pieces - 1).bit_length())
    for bundle in cells.bundles(weights, grad):
        _sample_gradients.over(len(grad) * size, *bundle, size, cells.shared, grad, d_locations, d_weights)
    return d_locations, d_weights


def scatter(cells: Cells, weights: Array, grad: Array) -> list[Array]:
    """The samples are sorted by cell, so there are no atomics and nothing has to be cleared."""
    results = [empty(matrix.shape, matrix.dtype) for matrix in cells.maps]
    users = group_by(cells.keys, cells.total)
    sizes = cells.slots, math.prod(cells.shape[3:]), grad.shape[1]
    for level, pixels in enumerate(cells.pixels):
        arrays = cells.fractions, weights, *users, grad, results[min(level, len(results) - 1)]
        _scatter.over(pixels * cells.pieces, level, cells.table, *sizes, _whole(grad), *arrays)
    return results


def _whole(*matrices: Array) -> bool:
    """Whether every row is made of aligned pieces."""
    return all(math.gcd(m.shape[1] * m.dtype.itemsize, address(m)) % PIECE == 0 for m in matrices)
