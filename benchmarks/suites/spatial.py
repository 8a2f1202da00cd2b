"""`sa.spatial` on the scan's points, beside the libraries that people use for each job.

Every contestant builds its index in the timed call. docs/benchmarks/spatial.md says what each one computes.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.spatial import cKDTree

import sparsearr as sa

from ..harness import Options, Row, check, compare

K, PICKS = 16, 4096
RADIUS = 0.3  # metres
FPS_HEIGHTS = 7, 9  # of fpsample's tree: what it suggests for medium and for large clouds


def _points(options: Options) -> np.ndarray:
    points = options.scan.points
    return np.ascontiguousarray(points[np.isfinite(points).all(axis=1)])


def _brief(options: Options) -> Options:
    """The peers take seconds, and not all of them can use more threads."""
    return replace(options.one_thread, rounds=min(options.rounds, 3))


def knn(options: Options) -> Iterator[Row]:
    from pykdtree.kdtree import KDTree

    points = _points(options)
    ours = partial(sa.spatial.knn, points, K)
    peers = {
        "cKDTree": lambda: cKDTree(points).query(points, K),
        "pykdtree": lambda: KDTree(points).query(points, K),
    }
    for name, peer in peers.items():
        check(f"knn beside {name}", ours()[1], peer()[0], 1e-6)
    yield from compare(f"knn, k={K}", _brief(options), ours, peers, targets={"cKDTree": 3.0, "pykdtree": 1.0})


def radius_neighbors(options: Options) -> Iterator[Row]:
    points, name = _points(options), "query_ball_point"
    ours = partial(sa.spatial.radius_neighbors, points, RADIUS)
    peers = {name: lambda: cKDTree(points).query_ball_point(points, RADIUS)}
    check("radius_neighbors", ours().indices, np.concatenate(peers[name]()), 0)
    yield from compare(f"radius_neighbors, {RADIUS} m", _brief(options), ours, peers, targets={name: 6.0})


def farthest_points(options: Options) -> Iterator[Row]:
    from fpsample import bucket_fps_kdline_sampling

    points = _points(options)
    count = min(PICKS, len(points))
    peers = {
        f"fpsample, h={height}": partial(bucket_fps_kdline_sampling, points, count, height, start_idx=0)
        for height in FPS_HEIGHTS
    }
    for name, peer in peers.items():
        # It counts `start_idx` in its own order, and decides near ties in float32.
        theirs = peer()
        ours = sa.spatial.farthest_points(points, count, start=int(theirs[0]))
        gaps = [cKDTree(points[rows]).query(points)[0].max() for rows in (ours, theirs)]
        check(f"the first picks beside {name}", ours[:100], theirs[:100], 0)
        check(f"the widest gap beside {name}", *gaps, 1e-2)
    call, targets = partial(sa.spatial.farthest_points, points, count), dict.fromkeys(peers, 1.0)
    yield from compare(f"farthest_points, {count:,}", options.one_thread, call, peers, targets=targets)


def local_pca(options: Options) -> Iterator[Row]:
    from jakteristics import compute_features

    points, name = _points(options).astype(np.float64), "jakteristics"
    features = ["number_of_neighbors", "eigenvalue3", "eigenvalue2", "eigenvalue1", "nx", "ny", "nz"]
    ours = partial(sa.spatial.local_pca, points, radius=RADIUS)
    peers = {name: partial(compute_features, points, RADIUS, num_threads=1, feature_names=features)}
    theirs = peers[name]()
    enough = theirs[:, 0] > 3
    counts, values = theirs[enough, :1], theirs[enough, 1:4]
    check("local_pca", ours()[0][enough], values * (counts - 1) / counts)  # it divides by one fewer
    yield from compare(f"local_pca, {RADIUS} m", _brief(options), ours, peers, targets={name: 3.0})


def dbscan(options: Options) -> Iterator[Row]:
    from sklearn.cluster import DBSCAN

    points, name = _points(options), "scikit-learn"
    ours, peers = partial(sa.spatial.dbscan, points, RADIUS), {name: lambda: DBSCAN(RADIUS).fit(points)}
    labels, model = ours(), peers[name]()
    check("dbscan's cores", labels[model.core_sample_indices_], model.labels_[model.core_sample_indices_], 0)
    check("dbscan's noise", labels < 0, model.labels_ < 0, 0)
    yield from compare(f"dbscan, {RADIUS} m", _brief(options), ours, peers, targets={name: 5.0})


PARTS = [knn, radius_neighbors, farthest_points, local_pca, dbscan]
