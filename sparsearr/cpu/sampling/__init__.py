"""Weighted bilinear samples from a pyramid of maps. A thread owns one slot of one level's gradient."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import astype, empty, widen
from ..runtime.threads import parallel
from ..segments import group_by
from ..simd.addresses import addresses
from .cells import locate_samples
from .sums import gather_backward, gather_samples, scatter_samples, transpose_each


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
    grad = widen(grad)
    if groups_last:
        source, grad = grad, empty((len(grad), grad.shape[2], grad.shape[1]), grad.dtype)
        parallel(transpose_each, grad.size and len(grad), source, grad, ns=grad.size / 2)
    return grad.reshape(len(grad) * grad.shape[1], grad.shape[2])


def sample_gradients(cells: Cells, weights: np.ndarray, grad: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    maps, weights = list(map(widen, cells.maps)), weights.reshape(cells.codes.shape)
    d_locations = empty(3 * len(weights) if cells.shared else 2 * weights.size, weights.dtype)
    d_weights = empty(weights.shape, weights.dtype)
    arguments = addresses(maps), cells.levels, cells.codes, cells.fractions, weights, grad, cells.shared
    parallel(gather_backward, len(weights), *arguments, d_locations, d_weights, ns=cells.cost())
    return d_locations, d_weights.reshape(-1)


def scatter(cells: Cells, weights: np.ndarray, grad: np.ndarray) -> list[np.ndarray]:
    results = [empty(matrix.shape, weights.dtype) for matrix in cells.maps]
    owners = cells.shape[0] * cells.slots
    arguments = cells.levels, cells.codes, cells.fractions, weights.reshape(cells.codes.shape), grad
    ns = cells.cost() + sum(matrix.nbytes for matrix in results) / 16
    users = group_by(cells.owners, owners)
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
