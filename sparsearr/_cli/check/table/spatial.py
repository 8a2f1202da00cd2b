"""Neighbour search, sampling, local shape and clustering of points."""

import numpy as np

import sparsearr as sa

from ...._interface.types import Array
from ..entries import Call, Group, call
from ..inputs import Inputs


def _points(on: Inputs) -> Array:
    """Half steps on a lattice, so that many distances are equal."""
    return on.put((on.keys(distinct=False)[:, 1:] / 2).astype(on.dtype))


def _knn(on: Inputs) -> Call:
    options = {"max_distance": 2.0, "batch": on.batch(), "query_batch": on.batch()}
    return call(sa.spatial.knn, _points(on), 5, _points(on), **options)


def _scattered(on: Inputs) -> Array:
    """No two variances are close, as the axes would then be arbitrary."""
    return on.put((on.rng.random((on.sites, on.ndim)) * 0.25 ** np.arange(on.ndim)).astype(on.dtype))


GROUPS = [
    Group(
        "point search",
        {
            "spatial.knn": _knn,
            "spatial.radius_neighbors": lambda on: call(
                sa.spatial.radius_neighbors, _points(on), 1.0, max_neighbors=8, batch=on.batch()
            ),
            "spatial.farthest_points": lambda on: call(
                sa.spatial.farthest_points, _points(on), 4, start=1, batch=on.batch()
            ),
            "spatial.local_pca": lambda on: call(sa.spatial.local_pca, _scattered(on), radius=0.75),
            "spatial.local_pca, k": lambda on: call(sa.spatial.local_pca, _scattered(on), k=12),
            "spatial.dbscan": lambda on: call(sa.spatial.dbscan, _points(on), 0.5, 3, batch=on.batch()),
        },
        types=("float32", "float64"),
    ),
]
