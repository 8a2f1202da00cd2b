"""Weighted bilinear samples from a pyramid of maps, and their gradients.

Samples have the shape `(B, Q, G, L, K)`: batch entry, query, group, level and point. The `L * K` samples of
a group are summed, in order, into one row of channels. A group reads one slot, which is a view or a head.

`maps` has a matrix for each level, or one for all. For a level's `height, width, first, entry, slot, step`,
pixel `(y, x)` of slot `v` of batch entry `b` is row `first + b * entry + v * slot + (y * width + x) * step`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ._addresses import addresses
from ._sampling_cells import locate_samples
from ._sampling_sums import gather_samples, sample_slopes, scatter_samples, transpose_each
from .arrays import astype, empty, widen
from .segments import group
from .threads import parallel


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
        locate_samples(start, stop, *inputs, *scratch, owners, codes.reshape(-1), fractions.reshape(-1))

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
        gather_samples(start, stop, *arguments, groups_last, empty((groups, channels), weights.dtype), result)

    parallel(work, result.size and len(result), ns=cells.cost())
    return astype(result, cells.maps[0].dtype)


def by_group(grad: np.ndarray, groups_last: bool) -> np.ndarray:
    """The gradient of `gather`'s result in the form that `slopes` and `scatter` take."""
    grad = widen(grad)
    if groups_last:
        source, grad = grad, empty((len(grad), grad.shape[2], grad.shape[1]), grad.dtype)
        parallel(transpose_each, grad.size and len(grad), source, grad, ns=grad.size / 2)
    return grad.reshape(len(grad) * grad.shape[1], grad.shape[2])


def slopes(cells: Cells, weights: np.ndarray, grad: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The gradients of the locations and of the weights, flat and in the weights' type."""
    maps, weights = list(map(widen, cells.maps)), weights.reshape(cells.codes.shape)
    d_locations = empty(3 * len(weights) if cells.shared else 2 * weights.size, weights.dtype)
    d_weights = empty(weights.shape, weights.dtype)
    arguments = addresses(maps), cells.levels, cells.codes, cells.fractions, weights, grad, cells.shared
    parallel(sample_slopes, len(weights), *arguments, d_locations, d_weights, ns=cells.cost())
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
    parallel(
        scatter_samples,
        owners * len(cells.levels),
        addresses(results),
        *arguments,
        cells.slots,
        *users,
        ns=ns,
    )
    return results
