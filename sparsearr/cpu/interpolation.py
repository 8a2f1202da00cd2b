"""Multilinear weights between points and sites, and the sums that use them."""

import numpy as np

from .._interface.types import Segments
from .arrays import empty, full
from .csr import sddmm, spmm
from .hashing import home_slot, lookup
from .runtime.jit import In, Out, inline, kernel
from .runtime.threads import get_num_threads, parallel

CHUNK = 1 << 18
SAMPLES = 1 << 22

_NO_ORIGINS = np.empty((0, 0), np.int64)
_INT32_MIN, _INT32_MAX = -(2**31), 2**31 - 1
_CELL_CACHE = 1 << 14  # how many cells are remembered, so that points which share one share its search


def corners(
    table: np.ndarray, sites: np.ndarray, positions: np.ndarray, origins: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    (count, axes), origins = positions.shape, _NO_ORIGINS if origins is None else origins
    weights = empty((count, min(1 << axes, len(sites))), np.float64)
    rows = empty(weights.shape, np.int32)

    def search(start: int, stop: int) -> None:
        cells, cell_of = empty((stop - start, 1 + axes), np.int64), empty(stop - start, np.int64)
        cell_cache = full(min(_CELL_CACHE, 2 << len(cells).bit_length()), -1, np.int32)
        cells = cells[: _locate(start, positions, origins, cell_cache, cells, cell_of, weights)]
        queries = empty((len(cells) << axes, 1 + axes), np.int32)
        _list_corners(cells, queries)
        np.take(lookup(table, sites, queries).reshape(-1, 1 << axes), cell_of, 0, rows[start:stop], "clip")

    if len(sites) < 1 << axes:
        parallel(
            _corners_by_brute_force, count, sites, positions, origins, rows, weights, ns=4 * weights.size
        )
    else:
        parallel(search, count, ns=8 * weights.size)
    return rows, weights


def gather(rows: np.ndarray, weights: np.ndarray, values: np.ndarray, result: np.ndarray) -> None:
    def work(start: int, stop: int) -> None:
        starts, capacity = empty(stop - start + 1, np.int64), (stop - start) * rows.shape[1]
        members, factors = empty(capacity, np.int32), empty(capacity, values.dtype)
        used = slice(_to_csr(rows[start:stop], weights[start:stop], starts, members, factors))
        spmm(Segments(starts, members[used]), factors[used], values, None, result[start:stop])

    parallel(work, len(rows), ns=_cost(rows, values))


def scatter(rows: np.ndarray, weights: np.ndarray, values: np.ndarray, sums: np.ndarray) -> None:
    cost = _cost(rows, values)
    # Each owner reads the whole table, so narrow rows are not worth many.
    owners = min(get_num_threads(), 1 + values.shape[1] // 4)
    parallel(_scatter, owners, owners, rows, weights, values, sums, ns=cost)


def weight_gradient(rows: np.ndarray, values: np.ndarray, grad: np.ndarray) -> np.ndarray:
    result, places = full(rows.shape, 0, np.float64), np.flatnonzero(rows >= 0)
    points = places.astype(np.int32) // rows.shape[1]
    result.reshape(-1)[places] = sddmm(grad, points, values, rows.take(places))
    return result


def modulate(
    rows: np.ndarray, weights: np.ndarray, factors: np.ndarray, d_weights: np.ndarray | None
) -> np.ndarray:
    d_weights = weights[:0] if d_weights is None else d_weights
    result = empty(len(d_weights), np.float64)
    parallel(_modulate, len(rows), rows, weights, factors, d_weights, result, ns=rows.size)
    return result


def position_gradient(
    rows: np.ndarray,
    sites: np.ndarray,
    positions: np.ndarray,
    origins: np.ndarray | None,
    d_weights: np.ndarray,
    result: np.ndarray,
) -> None:
    origins, ns = _NO_ORIGINS if origins is None else origins, rows.size * sites.shape[1]
    parallel(_position_gradient, len(rows), rows, sites, positions, origins, d_weights, result, ns=ns)


def corner_cells(positions: np.ndarray, origins: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    rows, keep = empty((len(positions), positions.shape[1] + 2), np.int64), empty(len(positions), bool)
    origins = _NO_ORIGINS if origins is None else origins
    parallel(_corner_cells, len(positions), positions, origins, rows, keep, ns=3 * positions.size)
    return rows, keep


def _cost(rows: np.ndarray, values: np.ndarray) -> float:
    return rows.size * (2 + values.shape[1] / 8)


@inline
def _origin(origins: In, point: int, column: int) -> int:
    return origins[np.uint64(point), np.uint64(column)] if column < origins.shape[1] else 0


@inline
def _axis_weight(site: float, position: float) -> float:
    """A corner's weight along one axis. Unlike `1 - distance`, this never rounds a small weight to 0."""
    return position - (site - 1.0) if site > position else (site + 1.0) - position


@kernel
def _locate(
    first: int, positions: In, origins: In, cell_cache: Out, cells: Out, cell_of: Out, weights: Out
) -> int:
    """Weigh the corners of the points from `first` on, and list and count their cells, with few repeats."""
    u, count = np.uint64, 0
    for i in range(first, first + len(cell_of)):
        cell, corner_weights = cells[u(count)], weights[u(i)]
        cell[0], corner_weights[0] = _origin(origins, i, 0), 1.0
        for d in range(positions.shape[1]):
            position = positions[u(i), d] if abs(positions[u(i), d]) < 2.0**40 else 2.0**40
            low = np.floor(position)
            cell[u(d + 1)] = np.int64(low) + _origin(origins, i, d + 1)
            for j in range((1 << d) - 1, -1, -1):
                weight = corner_weights[u(j)]
                corner_weights[u(2 * j)], corner_weights[u(2 * j + 1)] = (
                    weight * ((low + 1.0) - position),
                    weight * (position - low),
                )
        slot = u(home_slot(cell_cache, cell))
        known, earlier = cell_cache[slot] >= 0, cells[u(max(cell_cache[slot], 0))]
        for d in range(len(cell)):
            known &= earlier[d] == cell[d]
        cell_of[u(i - first)] = cell_cache[slot] = cell_cache[slot] if known else count
        count += not known
    return count


@kernel
def _list_corners(cells: In, queries: Out) -> None:
    """Corners come in sorted order. One that cannot be a site gets the batch id -1."""
    u, axes = np.uint64, cells.shape[1] - 1
    for i in range(len(cells)):
        for j in range(1 << axes):
            query, fits = queries[u((i << axes) + j)], 0 <= cells[i, 0] <= _INT32_MAX
            for d in range(1, axes + 1):
                query[u(d)] = corner = cells[i, u(d)] + (j >> (axes - d) & 1)
                fits &= (corner >= _INT32_MIN) & (corner <= _INT32_MAX)
            query[0] = cells[i, 0] if fits else -1


@kernel
def _corners_by_brute_force(
    start: int, stop: int, sites: In, positions: In, origins: In, rows: Out, weights: Out
) -> None:
    """Fill these points' rows of both tables, with a column for each site."""
    for i in range(start, stop):
        for j in range(len(sites)):
            near, weight, d = sites[j, 0] == _origin(origins, i, 0), 1.0, 0
            while near and d < positions.shape[1]:
                site = np.float64(sites[j, d + 1] - _origin(origins, i, d + 1))
                near = site - 1.0 <= positions[i, d] < site + 1.0
                weight *= _axis_weight(site, positions[i, d])
                d += 1
            rows[i, j], weights[i, j] = j if near else -1, weight if near else 0.0


@kernel
def _to_csr(rows: In, weights: In, starts: Out, members: Out, factors: Out) -> int:
    """List and count the entries that add something. No branch hangs on them, as none could be predicted."""
    count = starts[0] = 0
    for i in range(len(rows)):
        for j in range(rows.shape[1]):
            members[np.uint64(count)], factors[np.uint64(count)] = rows[i, j], weights[i, j]
            count += (rows[i, j] >= 0) & (weights[i, j] != 0)
        starts[i + 1] = count
    return count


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
def _modulate(
    start: int, stop: int, rows: In, weights: Out, factors: In, d_weights: Out, result: Out
) -> None:
    """`modulate` on these points. A weight or factor of 0 gives 0, even beside infinity or NaN."""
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
def _position_gradient(
    start: int, stop: int, rows: In, sites: In, positions: In, origins: In, d_weights: In, result: Out
) -> None:
    """Fill these points' rows of `result`, summing over their corners in order."""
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
                        slope *= sign if other == d else _axis_weight(at, position[other])
                    if slope != 0:
                        total[d] += slope * d_weights[i, j]


@kernel
def _corner_cells(start: int, stop: int, positions: In, origins: In, rows: Out, keep: Out) -> None:
    """Fill these points' `rows` and `keep`, as `cells` describes them."""
    for i in range(start, stop):
        inside, spans = True, 0
        for d in range(positions.shape[1]):
            fits = _INT32_MIN - 1.0 < positions[i, d] < _INT32_MAX + 1.0
            position = min(max(positions[i, d], _INT32_MIN), _INT32_MAX) if fits else 0.0
            rows[i, d + 1] = np.int64(np.floor(position))
            spans |= 1 << d if rows[i, d + 1] < position else 0
            inside &= fits
        rows[i, 0], rows[i, -1], keep[i] = _origin(origins, i, 0), spans, inside
