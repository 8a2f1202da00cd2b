"""`sa.spatial` by brute force, on the matrix of all distances."""

import numpy as np


def squares(points, queries, batch=None, query_batch=None):
    """The `(Q, N)` squared distances in float64, and infinity between points that can be no neighbours."""
    result = np.zeros((len(queries), len(points)))
    with np.errstate(all="ignore"):
        for ours, theirs in zip(queries.T.astype(float), points.T.astype(float), strict=True):
            result += (ours[:, None] - theirs) ** 2
    if batch is not None:
        result[query_batch[:, None] != batch] = np.inf
    return np.where(np.isnan(result), np.inf, result)


def knn(squares, k, max_distance=np.inf):
    padded = np.pad(squares, [(0, 0), (0, k)], constant_values=np.inf)
    rows = np.argsort(padded, axis=1, kind="stable")[:, :k]
    distances = np.sqrt(np.take_along_axis(padded, rows, 1))
    absent = np.isinf(distances) | (distances > max_distance)
    return np.where(absent, -1, rows), np.where(absent, np.inf, distances)


def farthest_points(points, count, start=0):
    finite = np.isfinite(points).all(axis=1)
    nearest, picked = np.where(finite, np.inf, -1), []
    while len(picked) < min(count, finite.sum()):
        picked.append(start if not picked and finite[start] else int(np.argmax(nearest)))
        nearest = np.minimum(nearest, squares(points, points[picked[-1:]])[0])
        nearest[picked[-1]] = -1
    return picked


def covariances(points, rows):
    """Of the points in each row of a table padded with -1. NaN where there are none."""
    result = np.full((len(rows), points.shape[1], points.shape[1]), np.nan)
    for matrix, members in zip(result, rows, strict=True):
        if len(near := points[members[members >= 0]].astype(float)):
            matrix[:] = np.cov(near - near[0], rowvar=False, bias=True)
    return result
