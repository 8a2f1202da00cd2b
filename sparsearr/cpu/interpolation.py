"""Multilinear weights between points and sites, and the sums that use them.

`corners` lists the sites around a chunk of points as two `(P, W)` tables: int32 `rows`, -1 where there is no
site, and float64 `weights`. The other functions read those tables, so one search serves a value and all its
gradients, and a caller may scale the weights first. A weight of 0 adds nothing, even to infinity or NaN.

Positions are `(P, D)` float64, and count from int64 `origins`: `(P, 1 + D)` sites, or `(P, 1)` batch ids
whose coordinates are 0, or `None` for all 0. The two are never added in floats, so a small offset from a far
site stays exact. Features and their gradients are float32 or float64.
"""

import numpy as np

from ._dot import dot
from ._jit import In, Out, inline, kernel
from ._simd import prefetch_row
from .arrays import empty
from .hashing import lookup
from .threads import get_num_threads, parallel

CHUNK = 1 << 18
"""How many entries of the tables to ask for at a time."""
SAMPLES = 1 << 22
"""How many interpolated values a deformable convolution holds at a time."""

_NO_ORIGINS = np.empty((0, 0), np.int64)
_LEAST, _MOST = -(2**31), 2**31 - 1
_AHEAD = 2  # features are fetched this many points before they are used


def corners(
    table: np.ndarray, sites: np.ndarray, positions: np.ndarray, origins: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each point's sites `floor(position) + {0, 1}` and their weights. `table` is the hash table of `sites`.

    `W` is the lesser of `2**D` and the number of sites: where sites are fewer, each is tried in turn.
    """
    (count, axes), origins = positions.shape, _NO_ORIGINS if origins is None else origins
    weights = empty((count, min(1 << axes, len(sites))), np.float64)
    if len(sites) < 1 << axes:
        rows = empty(weights.shape, np.int32)
        parallel(_try_sites, count, sites, positions, origins, rows, weights, ns=4 * weights.size)
        return rows, weights
    queries = empty((weights.size, 1 + axes), np.int32)
    parallel(_list_corners, count, positions, origins, queries, weights, ns=queries.size)
    return lookup(table, sites, queries).reshape(weights.shape), weights


def gather(rows: np.ndarray, weights: np.ndarray, values: np.ndarray, result: np.ndarray) -> None:
    """Fill `result[i]` with the sum of `weights[i, j] * values[rows[i, j]]`, in order of `j`."""
    parallel(_gather, len(rows), rows, weights, values, result, ns=_cost(rows, values))


def scatter(rows: np.ndarray, weights: np.ndarray, values: np.ndarray, sums: np.ndarray) -> None:
    """The transpose: add `weights[i, j] * values[i]` to float64 `sums[rows[i, j]]`, in order of `i`."""
    cost = _cost(rows, values)
    # Each owner reads the whole table, so narrow rows are not worth many.
    owners = min(get_num_threads(), 1 + values.shape[1] // 4)
    parallel(_scatter, owners, owners, rows, weights, values, sums, ns=cost)


def dots(rows: np.ndarray, values: np.ndarray, grad: np.ndarray) -> np.ndarray:
    """The float64 gradient of `gather`'s weights: `grad[i] @ values[rows[i, j]]`, or 0 without a site."""
    result = empty(rows.shape, np.float64)
    parallel(_dots, len(rows), rows, values, grad, result, ns=_cost(rows, values))
    return result


def modulate(
    rows: np.ndarray, weights: np.ndarray, factors: np.ndarray, d_weights: np.ndarray | None
) -> np.ndarray:
    """Multiply each point's weights by its float64 factor, in place.

    `d_weights`, the gradient of those products, becomes that of the weights as they were, and the result is
    that of the factors. Without it the result is empty.
    """
    d_weights = weights[:0] if d_weights is None else d_weights
    result = empty(len(d_weights), np.float64)
    parallel(_modulate, len(rows), rows, weights, factors, d_weights, result, ns=rows.size)
    return result


def slopes(
    rows: np.ndarray,
    sites: np.ndarray,
    positions: np.ndarray,
    origins: np.ndarray | None,
    d_weights: np.ndarray,
    result: np.ndarray,
) -> None:
    """Fill the float64 `(P, D)` gradient of the positions from that of `corners`' weights."""
    origins, ns = _NO_ORIGINS if origins is None else origins, rows.size * sites.shape[1]
    parallel(_slopes, len(rows), rows, sites, positions, origins, d_weights, result, ns=ns)


def cells(positions: np.ndarray, origins: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """int64 rows `(batch, lowest corner, spans)` of the int32 corners with weight, and whether there are any.

    Bit `d` of `spans` tells that there are two along axis `d`.
    """
    rows, keep = empty((len(positions), positions.shape[1] + 2), np.int64), empty(len(positions), bool)
    origins = _NO_ORIGINS if origins is None else origins
    parallel(_cells, len(positions), positions, origins, rows, keep, ns=3 * positions.size)
    return rows, keep


def _cost(rows: np.ndarray, values: np.ndarray) -> float:
    return rows.size * (2 + values.shape[1] / 8)


@inline
def _origin(origins: In, point: int, column: int) -> int:
    return origins[np.uint64(point), np.uint64(column)] if column < origins.shape[1] else 0


@inline
def _share(site: float, position: float) -> float:
    """A corner's weight along one axis. Unlike `1 - distance`, this never rounds a small weight to 0."""
    return position - (site - 1.0) if site > position else (site + 1.0) - position


@kernel
def _list_corners(start: int, stop: int, positions: In, origins: In, queries: Out, weights: Out) -> None:
    """Corners come in sorted order. One that cannot be a site gets the batch id -1."""
    axes, width = positions.shape[1], weights.shape[1]
    for i in range(start, stop):
        entry, block, shares = _origin(origins, i, 0), queries[i * width :], weights[i]
        for j in range(width):
            block[j, 0], shares[j] = entry if 0 <= entry <= _MOST else -1, 1.0
        for d in range(axes):
            position = positions[i, d] if abs(positions[i, d]) < 2.0**40 else 2.0**40
            low = np.floor(position)
            cell = np.int64(low) + _origin(origins, i, d + 1)
            below, above = (low + 1.0) - position, position - low
            for j in range(width):
                upper = (j >> (axes - 1 - d)) & 1
                block[j, d + 1] = cell + upper
                shares[j] *= above if upper else below
            if not _LEAST <= cell < _MOST:
                for j in range(width):
                    if not _LEAST <= cell + ((j >> (axes - 1 - d)) & 1) <= _MOST:
                        block[j, 0] = -1


@kernel
def _try_sites(start: int, stop: int, sites: In, positions: In, origins: In, rows: Out, weights: Out) -> None:
    for i in range(start, stop):
        for j in range(len(sites)):
            near, weight, d = sites[j, 0] == _origin(origins, i, 0), 1.0, 0
            while near and d < positions.shape[1]:
                site = np.float64(sites[j, d + 1] - _origin(origins, i, d + 1))
                near = site - 1.0 <= positions[i, d] < site + 1.0
                weight *= _share(site, positions[i, d])
                d += 1
            rows[i, j], weights[i, j] = j if near else -1, weight if near else 0.0


@inline
def _fetch(rows: In, point: int, values: In) -> None:
    if point < len(rows):
        for j in range(rows.shape[1]):
            if rows[point, j] >= 0:
                prefetch_row(values, rows[point, j], 0, values.shape[1])


@kernel
def _gather(start: int, stop: int, rows: In, weights: In, values: In, result: Out) -> None:
    for i in range(start, stop):
        _fetch(rows, i + _AHEAD, values)
        total = result[i]
        for c in range(len(total)):
            total[c] = 0
        for j in range(rows.shape[1]):
            if rows[i, j] >= 0 and weights[i, j] != 0:
                weight, row = values.dtype.type(weights[i, j]), values[rows[i, j]]
                for c in range(len(total)):
                    total[c] += weight * row[c]


@kernel
def _scatter(start: int, stop: int, owners: int, rows: In, weights: In, values: In, sums: Out) -> None:
    """Each owner adds to its own range of `sums`, so their number cannot change a sum's order."""
    first, last = len(sums) * start // owners, len(sums) * stop // owners
    for i in range(len(rows)):
        row = values[i]
        for j in range(rows.shape[1]):
            if first <= rows[i, j] < last and weights[i, j] != 0:
                weight, total = weights[i, j], sums[rows[i, j]]
                for c in range(len(total)):
                    total[c] += weight * row[c]


@kernel
def _dots(start: int, stop: int, rows: In, values: In, grad: In, result: Out) -> None:
    for i in range(start, stop):
        _fetch(rows, i + _AHEAD, values)
        for j in range(rows.shape[1]):
            result[i, j] = dot(grad, i, values, rows[i, j]) if rows[i, j] >= 0 else 0


@kernel
def _modulate(
    start: int, stop: int, rows: In, weights: Out, factors: In, d_weights: Out, result: Out
) -> None:
    for i in range(start, stop):
        if len(result):
            total = 0.0
            for j in range(rows.shape[1]):
                total += weights[i, j] * d_weights[i, j] if (rows[i, j] >= 0) & (weights[i, j] != 0) else 0.0
                d_weights[i, j] = d_weights[i, j] * factors[i] if factors[i] != 0 else 0.0
            result[i] = total
        for j in range(rows.shape[1]):
            weights[i, j] = weights[i, j] * factors[i] if weights[i, j] != 0 else 0.0


@kernel
def _slopes(
    start: int, stop: int, rows: In, sites: In, positions: In, origins: In, d_weights: In, result: Out
) -> None:
    for i in range(start, stop):
        position, total = positions[i], result[i]
        for d in range(len(total)):
            total[d] = 0
        for j in range(rows.shape[1]):
            if rows[i, j] >= 0:
                site = sites[rows[i, j], 1:]
                for d in range(len(total)):
                    slope = 1.0
                    for other in range(len(total)):
                        at = np.float64(site[other] - _origin(origins, i, other + 1))
                        sign = 1.0 if at > position[other] else -1.0
                        slope *= sign if other == d else _share(at, position[other])
                    if slope != 0:
                        total[d] += slope * d_weights[i, j]


@kernel
def _cells(start: int, stop: int, positions: In, origins: In, rows: Out, keep: Out) -> None:
    for i in range(start, stop):
        inside, spans = True, 0
        for d in range(positions.shape[1]):
            fits = _LEAST - 1.0 < positions[i, d] < _MOST + 1.0
            position = min(max(positions[i, d], _LEAST), _MOST) if fits else 0.0
            rows[i, d + 1] = np.int64(np.floor(position))
            spans |= 1 << d if rows[i, d + 1] < position else 0
            inside &= fits
        rows[i, 0], rows[i, -1], keep[i] = _origin(origins, i, 0), spans, inside
