"""A caller's points and distances, made ready for the searches of `sa.spatial`."""

import math
import sys
from typing import Any, NamedTuple

import numpy as np

from .._core import checks, dtypes, memory
from .._core.backends import Backend
from .._interface.spatial import Queries, Tree
from .._interface.types import Array

NO_LIMIT = sys.float_info.max


class Cloud(NamedTuple):
    columns: Array  # (D, N) float32 or float64
    batch: Array  # (N,) int32
    ids: Array  # the same, with -1 where a point is not finite


class Search(NamedTuple):
    """`rows` holds the caller's row of each of `queries`, and `dtype` is that of the distances."""

    tree: Tree
    queries: Queries
    rows: Array
    dtype: np.dtype


def cloud(
    points: Any, batch: Any, backend: Backend, name: str = "points", batch_name: str = "batch"
) -> Cloud:
    arrays, points = backend.arrays, checks.array(points, name, backend)
    if points.ndim != 2:
        advice = (
            "for one point, add [None], and for one axis, [:, None]"
            if points.ndim < 2
            else f"for several clouds, join their rows and give each row's cloud in {batch_name}="
        )
        raise ValueError(f"{name} must have shape (rows, axes), not {points.shape}; {advice}")
    checks.axes(points.shape[1], name)
    size = len(points) * (40 * points.shape[1] + 32)
    memory.require(backend, size, f"the index of {len(points):,} {name}", "pass a part at a time")
    if batch is None:
        batch = arrays.full(len(points), 0, np.int32)
    else:
        batch = checks.signed_integers(batch, batch_name, backend)
        batch = checks.shaped(batch, batch_name, backend, (len(points),))
        low, high = checks.extremes(batch, backend)
        if low < 0 or high > checks.INT32_MAX:
            wrong = low if low < 0 else high
            raise ValueError(f"the batch ids of {name} must be from 0 to {checks.INT32_MAX:,}, not {wrong:,}")
        batch = arrays.astype(batch, np.int32)
    columns = arrays.copy(dtypes.widened(backend, points, dtypes.promote(points.dtype)).T)
    finite = arrays.apply(np.all, arrays.apply(np.isfinite, columns), axis=0)
    return Cloud(columns, batch, arrays.apply(np.where, finite, batch, np.int32(-1)))


def search(points: Any, queries: Any, batch: Any, query_batch: Any, backend: Backend) -> Search:
    """Queries get a tree too, whose order puts near ones together."""
    if queries is None and query_batch is not None:
        raise ValueError("query_batch is given without queries; the points' own ids go in batch")
    if queries is not None and (batch is None) != (query_batch is None):
        raise ValueError("with queries, give both batch and query_batch, or neither")
    data = cloud(points, batch, backend)
    if queries is None:
        tree = backend.spatial.build(data.columns, data.ids)
        return Search(tree, tree.own, tree.rows, data.columns.dtype)
    asked = cloud(queries, query_batch, backend, "queries", "query_batch")
    if len(asked.columns) != len(data.columns):
        raise ValueError(f"queries have {len(asked.columns)} axes, but points have {len(data.columns)}")
    tree, other = (
        backend.spatial.build(data.columns, data.ids),
        backend.spatial.build(asked.columns, asked.ids),
    )
    ordered = Queries(other.own.points, backend.spatial.spans(tree.ids, other.ids))
    return Search(tree, ordered, other.rows, dtypes.common(data.columns.dtype, asked.columns.dtype))


def squared_limit(distance: Any, name: str) -> float:
    """The greatest finite float64 whose square root is at most `distance`, which may be infinite."""
    if isinstance(distance, float | np.floating) and distance == math.inf:
        return NO_LIMIT
    distance = checks.real(distance, name, 0)
    limit = min(distance * distance, NO_LIMIT)
    while math.sqrt(limit) > distance:
        limit = math.nextafter(limit, 0)
    while math.sqrt(above := math.nextafter(limit, math.inf)) <= distance:
        limit = above
    return limit


def nearest_table(
    tree: Tree, queries: Queries, rows: Array, k: int, limit: float, backend: Backend
) -> tuple[Array, Array]:
    """The `(Q, k)` nearest rows and their float64 distances. Query `q` fills row `rows[q]`."""
    arrays, count = backend.arrays, len(rows)
    places = arrays.apply(np.multiply, arrays.astype(rows, np.int64), k)
    sizes = arrays.full(count, k, np.int32)
    found, distances = backend.spatial.nearest(tree, queries, limit, places, sizes, count * k, False)
    return found.reshape(count, k), distances.reshape(count, k)
