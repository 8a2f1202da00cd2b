"""Neighbours, sampling, local shape and clusters of points that lie on no grid."""

import math

import numpy as np

from .._core import backends, checks, memory
from .._core.backends import Backend
from .._core.csr_matrix import CSR
from .._interface.spatial import Queries, Tree
from .._interface.types import Array, ArrayLike
from ._cloud import NO_LIMIT, Cloud, Search, cloud, nearest_table, search, squared_limit

_PAIR_BYTES = 16  # a row, and its distance in float64 and again in float32
_FIRST_COUNTED = 4096  # queries, before the first look at whether the pairs fit
_PCA_ITEMS = 1 << 22  # the most neighbours and moments that `local_pca` holds at once


def knn(
    points: ArrayLike,
    k: int,
    queries: ArrayLike | None = None,
    *,
    max_distance: float = math.inf,
    batch: ArrayLike | None = None,
    query_batch: ArrayLike | None = None,
) -> tuple[Array, Array]:
    """Find the k nearest neighbours of each point, or of each query, exactly.

    Equal distances go to the lower row. So a point is its own nearest, unless an equal one comes before it.
    Points that are not finite have no neighbours, and are nobody's.

    Parameters
    ----------
    points : array_like
        `(N, D)` positions.
    k : int
        How many neighbours to find.
    queries : array_like, optional
        `(Q, D)` positions to search from: the points themselves by default.
    max_distance : float, optional
        Leave out the points that are farther than this.
    batch, query_batch : array_like, optional
        `(N,)` and `(Q,)` batch ids, in any order. A query finds only the points that have its id.

    Returns
    -------
    rows : ndarray
        `(Q, k)` int32 rows of `points`, nearest first, padded with -1. `sa.conv_forward` takes it as a table
        of neighbours.
    distances : ndarray
        `(Q, k)` Euclidean distances in the positions' float type, padded with infinity.

    See Also
    --------
    radius_neighbors : All the points within a distance.

    Examples
    --------
    >>> points = np.float32([[0, 0], [3, 4], [1, 0]])
    >>> rows, distances = sa.spatial.knn(points, 2, max_distance=2)
    >>> rows.tolist()
    [[0, 2], [1, -1], [2, 0]]
    >>> distances.tolist()
    [[0.0, 1.0], [0.0, inf], [0.0, 1.0]]
    """
    backend = backends.of(points=points, queries=queries, batch=batch, query_batch=query_batch)
    k, limit = checks.integer(k, "k", 1), squared_limit(max_distance, "max_distance")
    tree, ordered, rows, dtype = search(points, queries, batch, query_batch, backend)
    what = f"a table of {k:,} neighbours for {len(rows):,} queries"
    memory.require(backend, len(rows) * k * _PAIR_BYTES, what, "use a smaller k, or fewer queries at a time")
    found, distances = nearest_table(tree, ordered, rows, k, limit, backend)
    return found, backend.arrays.astype(distances, dtype)


def radius_neighbors(
    points: ArrayLike,
    radius: float,
    queries: ArrayLike | None = None,
    *,
    max_neighbors: int | None = None,
    batch: ArrayLike | None = None,
    query_batch: ArrayLike | None = None,
) -> CSR:
    """Find all the points within a distance of each point, or of each query: a ball query, or radius graph.

    A point is its own neighbour, at a stored distance of 0. Points that are not finite have no neighbours,
    and are nobody's.

    Parameters
    ----------
    points : array_like
        `(N, D)` positions.
    radius : float
        The greatest distance, which is included.
    queries : array_like, optional
        `(Q, D)` positions to search from: the points themselves by default.
    max_neighbors : int, optional
        Keep only this many for each query: the nearest, with equal distances going to the lower row.
    batch, query_batch : array_like, optional
        `(N,)` and `(Q,)` batch ids, in any order. A query finds only the points that have its id.

    Returns
    -------
    sa.csr.CSR
        A `(Q, N)` matrix of Euclidean distances in the positions' float type. Its indices are int32, and
        ascend in each row.

    See Also
    --------
    knn : A fixed number of neighbours.
    sparsearr.csr.csrmm : Sum features over the neighbours, with weights in place of the distances.

    Examples
    --------
    >>> graph = sa.spatial.radius_neighbors(np.float32([[0, 0], [3, 4], [1, 0]]), 1.0)
    >>> graph.indptr.tolist(), graph.indices.tolist(), graph.data.tolist()
    ([0, 2, 3, 5], [0, 2, 1, 0, 2], [0.0, 1.0, 0.0, 1.0, 0.0])
    """
    backend = backends.of(points=points, queries=queries, batch=batch, query_batch=query_batch)
    arrays, limit = backend.arrays, squared_limit(radius, "radius")
    most = checks.INT32_MAX if max_neighbors is None else checks.integer(max_neighbors, "max_neighbors", 1)
    job = search(points, queries, batch, query_batch, backend)
    sizes, total = _count_pairs(job, limit, most, backend)
    after = arrays.scatter_rows(sizes, arrays.apply(np.add, job.rows, 1), len(sizes) + 1)
    indptr = arrays.apply(np.cumsum, after, dtype=np.int64)
    places = arrays.gather_rows(indptr, job.rows)
    columns, distances = backend.spatial.nearest(job.tree, job.queries, limit, places, sizes, total, True)
    shape = len(sizes), len(job.tree.rows)
    return CSR(arrays.astype(distances, job.dtype), columns, arrays.astype(indptr, np.int32), shape)


def _count_pairs(job: Search, limit: float, most: int, backend: Backend) -> tuple[Array, int]:
    """Each query's number of neighbours, and their sum. The count stops as soon as they cannot fit."""
    arrays, advice = backend.arrays, "use a smaller radius, max_neighbors, or fewer queries at a time"
    parts, total, start = [arrays.empty(0, np.int32)], 0, 0
    while start < len(job.rows):
        stop = max(2 * start, _FIRST_COUNTED)
        parts.append(backend.spatial.count_within(job.tree, job.queries.part(start, stop), limit, most))
        total, start = total + int(arrays.to_host(arrays.apply(np.sum, parts[-1], dtype=np.int64))), stop
        what = f"a result of at least {total:,} pairs"
        if total > checks.INT32_MAX:
            raise ValueError(f"{what} is over the limit of {checks.INT32_MAX:,}; {advice}")
        memory.require(backend, total * _PAIR_BYTES, what, advice)
    return arrays.concatenate(parts, 0, np.int32), total


def farthest_points(
    points: ArrayLike, count: int, *, start: int = 0, batch: ArrayLike | None = None
) -> Array:
    """Choose evenly spread points by farthest point sampling (FPS), exactly.

    Each pick is the point farthest from all the earlier picks, and of equals the lower row. No point is
    picked twice, and none that is not finite.

    Parameters
    ----------
    points : array_like
        `(N, D)` positions.
    count : int
        How many to pick from each batch entry. One that has fewer finite points gives them all.
    start : int, optional
        The first pick: a row, counted among those of its batch entry. If that point is not finite, the first
        finite one is taken.
    batch : array_like, optional
        `(N,)` batch ids, in any order.

    Returns
    -------
    ndarray
        The int32 rows in the order picked, 1-D, with one batch entry after another by ascending id. Where
        all have enough points, `.reshape(-1, count)` gives a row for each.

    See Also
    --------
    sparsearr.voxelize : Thin a cloud to one point in each voxel, which is quicker.

    Examples
    --------
    >>> sa.spatial.farthest_points(np.float32([[0], [1], [4], [9]]), 3).tolist()
    [0, 3, 2]
    """
    backend = backends.of(points=points, batch=batch)
    count, start = checks.integer(count, "count", 0), checks.integer(start, "start", 0)
    data = cloud(points, batch, backend)
    entries = _sampled_entries(data, count, start, backend)
    if not len(entries) or not count:
        return backend.arrays.empty(0, np.int32)
    return backend.spatial.farthest(
        backend.spatial.build(data.columns, data.ids), entries, int(entries[-1, -1])
    )


def _sampled_entries(data: Cloud, count: int, start: int, backend: Backend) -> np.ndarray:
    """The `entries` of `Spatial.farthest`, for the batch entries that have a finite point."""
    batch, finite = backend.arrays.to_host(data.batch), backend.arrays.to_host(data.ids) >= 0
    if not len(batch):
        return np.empty((0, 5), np.int64)
    order = np.argsort(batch, kind="stable")
    firsts = np.flatnonzero(np.diff(batch[order], prepend=np.int32(-1)))
    if start >= (fewest := np.diff(firsts, append=len(batch)).min()):
        whose = "points" if len(firsts) == 1 else "points in the smallest batch entry"
        raise ValueError(f"start must be below {fewest:,}, the number of {whose}, not {start:,}")
    sizes = np.add.reduceat(finite[order], firsts, dtype=np.int64)
    picks = np.minimum(sizes, count)
    lasts, stops = np.count_nonzero(~finite) + np.cumsum(sizes), np.cumsum(picks)
    return np.column_stack([lasts - sizes, lasts, order[firsts + start], stops - picks, stops])[sizes > 0]


def local_pca(
    points: ArrayLike, *, k: int | None = None, radius: float | None = None, batch: ArrayLike | None = None
) -> tuple[Array, Array]:
    """Find the principal axes of each point's neighbourhood, for normals, curvature and other shape features.

    They are what `np.linalg.eigh` gives for the neighbourhood's covariance, divided by its count. A
    neighbourhood holds the point itself. Memory follows the points, and not their neighbours.

    Parameters
    ----------
    points : array_like
        `(N, D)` positions.
    k : int, optional
        Use the `k` nearest points, as `knn` finds them.
    radius : float, optional
        Use the points within this distance. Give `k`, `radius`, or both for the nearest `k` within it.
    batch : array_like, optional
        `(N,)` batch ids, in any order.

    Returns
    -------
    values : ndarray
        `(N, D)` variances along the axes, ascending and never negative, in the points' float type. NaN for a
        point that is not finite, as are its vectors.
    vectors : ndarray
        `(N, D, D)` unit axes as columns, so the normals are `vectors[..., 0]`. No axis has a negative last
        coordinate, so normals point up. Axes of equal variance are arbitrary, as with fewer than `D` points.

    See Also
    --------
    knn, radius_neighbors : The neighbourhoods themselves.

    Examples
    --------
    >>> square = np.float32([[0, 0, 5], [4, 0, 5], [0, 2, 5], [4, 2, 5]])
    >>> values, vectors = sa.spatial.local_pca(square, k=4)
    >>> values[0].tolist(), vectors[0, :, 0].tolist()
    ([0.0, 1.0, 4.0], [0.0, 0.0, 1.0])
    """
    backend = backends.of(points=points, batch=batch)
    if k is None and radius is None:
        raise ValueError("give k, radius or both, to say what a neighbourhood is")
    k = None if k is None else checks.integer(k, "k", 1)
    limit = NO_LIMIT if radius is None else squared_limit(radius, "radius")
    arrays, (tree, own, rows, dtype) = backend.arrays, search(points, None, batch, None, backend)
    count, ndim = own.points.shape
    size = 3 * count * (ndim + 1) ** 2 * own.points.dtype.itemsize  # the vectors, and two copies on their way
    memory.require(backend, size, f"a result for {count:,} points", "pass a part at a time")
    if not count:
        return arrays.empty((0, ndim), dtype), arrays.empty((0, ndim, ndim), dtype)
    if k is None:
        axes = [backend.spatial.principal_axes(backend.spatial.moments_within(tree, own, limit))]
    else:
        k, by_row = min(k, count), arrays.scatter_rows(own.points, rows, count)
        step = max(_PCA_ITEMS // (k + (ndim + 1) ** 2), 1)
        parts = (own.part(start, start + step) for start in range(0, count, step))
        axes = [_axes_of_nearest(tree, part, by_row, k, limit, backend) for part in parts]
    values, vectors = (arrays.concatenate(pieces, 0, dtype) for pieces in zip(*axes, strict=True))
    return arrays.scatter_rows(values, rows, count), arrays.scatter_rows(vectors, rows, count)


def _axes_of_nearest(
    tree: Tree, queries: Queries, points: Array, k: int, limit: float, backend: Backend
) -> tuple[Array, Array]:
    table, _ = nearest_table(tree, queries, backend.arrays.arange(len(queries.points)), k, limit, backend)
    return backend.spatial.principal_axes(backend.spatial.moments_of(points, queries.points, table))


def dbscan(points: ArrayLike, eps: float, min_samples: int = 5, *, batch: ArrayLike | None = None) -> Array:
    """Cluster points by density with DBSCAN. With `min_samples=1` it is Euclidean cluster extraction.

    A core point has at least `min_samples` points within `eps`, itself included. Core points within `eps` of
    each other share a cluster. Any other point joins the nearest core point within `eps`, or is noise. Core
    points and noise get scikit-learn's labels. Memory follows the points, and not their neighbours.

    Parameters
    ----------
    points : array_like
        `(N, D)` positions. Those that are not finite are noise.
    eps : float
        The greatest distance between neighbours, which is included.
    min_samples : int, optional
        The fewest neighbours of a core point.
    batch : array_like, optional
        `(N,)` batch ids, in any order. No cluster spans two entries, and no two clusters share a label.

    Returns
    -------
    ndarray
        `(N,)` int32 labels: -1 for noise, and else from 0, in the order of each cluster's first core point.

    See Also
    --------
    sparsearr.label : Connected components of voxels.

    Examples
    --------
    >>> sa.spatial.dbscan(np.float32([[0], [9], [1], [5], [8]]), 1.0, min_samples=2).tolist()
    [0, 1, 0, -1, 1]
    """
    backend = backends.of(points=points, batch=batch)
    limit, least = squared_limit(eps, "eps"), checks.integer(min_samples, "min_samples", 1)
    arrays, spatial, data = backend.arrays, backend.spatial, cloud(points, batch, backend)
    if not (count := len(data.ids)):
        return arrays.empty(0, np.int32)
    everyone = spatial.build(data.columns, data.ids)
    crowds = arrays.scatter_rows(
        spatial.count_within(everyone, everyone.own, limit, least), everyone.rows, count
    )
    is_core = arrays.apply(np.equal, crowds, least)
    cores = spatial.build(data.columns, arrays.apply(np.where, is_core, data.ids, np.int32(-1)))
    roots = spatial.components(cores, limit)

    # Only the other points search, each for one core point.
    others = arrays.apply(np.where, arrays.gather_rows(is_core, everyone.rows), np.int32(-1), everyone.ids)
    queries = Queries(everyone.own.points, spatial.spans(cores.ids, others))
    nearest = nearest_table(cores, queries, everyone.rows, 1, limit, backend)[0].reshape(count)
    own_rows = arrays.arange(count)
    numbers = arrays.apply(np.cumsum, arrays.apply(np.equal, roots, own_rows), dtype=np.int32)  # from 1
    core = arrays.apply(np.where, is_core, own_rows, nearest)
    return arrays.apply(np.subtract, arrays.gather_rows(arrays.gather_rows(numbers, roots), core), 1)
