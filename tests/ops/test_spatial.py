"""`sa.spatial` beside brute force, SciPy and scikit-learn."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.spatial import cKDTree
from sklearn.cluster import DBSCAN

import sparsearr as sa
from sparsearr._core import backends, memory
from sparsearr.ops import spatial as ops
from tests.references import spatial as reference

MAP_ORIGIN = np.array([770_500.0, 6_277_500.0, 40.0])


def scattered(rng, count, ndim=3):
    return rng.standard_normal((count, ndim), np.float32)


def holed(rng, count):
    points = scattered(rng, count)
    points[rng.choice(count, 30), rng.choice(3, 30)] = [np.nan, np.inf, -np.inf] * 10
    points[0, 1] = np.nan
    return points


def outliers(rng, count):
    points = rng.standard_normal((count, 3))
    points[1:5] = [[1e30, 0, 0], [0, -1e150, 0], [1e300, 1e300, 0], [-1.7e308, 0, 1.7e308]]
    return points


# Each has some pairs within 0.5, and many beyond.
CLOUDS = {
    "lattice": lambda rng, count: rng.integers(0, 7, (count, 3)).astype(np.float32) / 4,
    "few places": lambda rng, count: scattered(rng, 4)[rng.choice(4, count, p=[0.85, 0.05, 0.05, 0.05])],
    "sweep": lambda rng, count: (
        scattered(rng, count) * 10 ** rng.uniform(-3, 1, (count, 1)).astype(np.float32)
    ),
    "map": lambda rng, count: MAP_ORIGIN + scattered(rng, count),
    "map in float32": lambda rng, count: (MAP_ORIGIN + scattered(rng, count)).astype(np.float32),
    "not finite": holed,
    "outliers": outliers,
    "one axis": lambda rng, count: 30 * scattered(rng, count, 1),
    "seven axes": lambda rng, count: scattered(rng, count, 7) / 4,
}


@pytest.fixture(params=[(name, i % 2 == 1) for i, name in enumerate(CLOUDS)] + [("lattice", True)], ids=str)
def cloud(request, device):
    """Points, and None or their batch ids: unsorted, far apart, and with entries of very different sizes."""
    (name, batched), rng = request.param, np.random.default_rng(0)
    points = CLOUDS[name](rng, 330 if device.name == "emulated" else 660)
    ids = rng.choice([0, 3, 4, 2**31 - 1], len(points), p=[0.02, 0.85, 0.03, 0.1])
    return points, ids if batched else None


def fetch(device, arrays):
    return [device.get(array) for array in arrays]


def assert_graph(device, graph, rows, distances, dtype):
    """The graph holds a padded table's pairs, with ascending columns."""
    data, indices, indptr = fetch(device, graph[:3])
    order = np.argsort(rows, axis=1)
    rows, distances = np.take_along_axis(rows, order, 1), np.take_along_axis(distances, order, 1)
    assert (data.dtype, indices.dtype, indptr.dtype) == (dtype, np.int32, np.int32)
    np.testing.assert_array_equal(indptr, np.cumsum([0, *(rows >= 0).sum(axis=1)]))
    np.testing.assert_array_equal(indices, rows[rows >= 0])
    np.testing.assert_array_equal(data, distances[rows >= 0].astype(dtype))


@pytest.mark.simd
def test_knn(device, cloud):
    points, batch = cloud
    squares = reference.squares(points, points, batch, batch)
    for k, max_distance in (1, np.inf), (16, np.inf), (40, 0.5):
        found = sa.spatial.knn(device.put(points), k, max_distance=max_distance, batch=device.put(batch))
        (rows, distances), want = fetch(device, found), reference.knn(squares, k, max_distance)
        assert (rows.dtype, distances.dtype) == (np.int32, points.dtype)
        np.testing.assert_array_equal(rows, want[0])
        np.testing.assert_array_equal(distances, want[1].astype(points.dtype))


@pytest.mark.simd
def test_radius_neighbors(device, cloud):
    points, batch = cloud
    squares = reference.squares(points, points, batch, batch)
    for radius, most in (0.5, None), (0.5, 7), (0, None):
        graph = sa.spatial.radius_neighbors(
            device.put(points), radius, max_neighbors=most, batch=device.put(batch)
        )
        assert_graph(device, graph, *reference.knn(squares, most or len(points), radius), points.dtype)


@pytest.mark.kernels
def test_other_queries_and_long_lists(device, cloud):
    points, batch = cloud
    queries = np.concatenate([points[:20], points[20:40].astype(float) + 0.25])
    ids = None if batch is None else np.array([3, 4, 3, 1] * 10)
    squares, k = reference.squares(points, queries, batch, ids), len(points) - 100
    options = {"queries": device.put(queries), "batch": device.put(batch), "query_batch": device.put(ids)}
    for size in 3, k, len(points) + 5:
        found = fetch(device, sa.spatial.knn(device.put(points), size, **options))
        for ours, want in zip(found, reference.knn(squares, size), strict=True):
            np.testing.assert_array_equal(ours, want)
    graph = sa.spatial.radius_neighbors(device.put(points), np.inf, max_neighbors=k, **options)
    assert graph.shape == squares.shape
    assert_graph(device, graph, *reference.knn(squares, k), np.float64)


@pytest.mark.simd
def test_farthest_points(device, cloud):
    points, batch = cloud
    ids = np.zeros(len(points)) if batch is None else batch
    entries = [np.flatnonzero(ids == entry) for entry in np.unique(ids)]
    for count, start in ((14, 2),) if device.name == "emulated" else ((50, 2), (1000, 0)):
        rows = sa.spatial.farthest_points(device.put(points), count, start=start, batch=device.put(batch))
        want = [entry[reference.farthest_points(points[entry], count, start)] for entry in entries]
        np.testing.assert_array_equal(device.get(rows), np.concatenate(want).astype(np.int32), strict=True)


@pytest.mark.simd
@pytest.mark.parametrize("options", [{"k": 10}, {"radius": 0.5}, {"k": 10, "radius": 0.5}], ids=str)
def test_local_pca(device, cloud, options, monkeypatch):
    points, batch = cloud
    monkeypatch.setattr(ops, "_PCA_ITEMS", 5000)
    values, vectors = fetch(
        device, sa.spatial.local_pca(device.put(points), batch=device.put(batch), **options)
    )
    squares = reference.squares(points, points, batch, batch)
    rows, _ = reference.knn(squares, options.get("k", len(points)), options.get("radius", np.inf))
    finite = np.isfinite(points).all(axis=1)
    assert values.dtype == vectors.dtype == points.dtype
    assert np.isnan(values[~finite]).all() and np.isnan(vectors[~finite]).all()

    want, values, vectors = reference.covariances(points, rows)[finite], values[finite], vectors[finite]
    tolerance = 1e-6 if points.dtype == np.float32 else 1e-12
    scale = np.trace(want, axis1=1, axis2=2)[:, None]
    assert (abs(values - np.linalg.eigvalsh(want)) <= tolerance * scale).all()
    assert (abs((vectors * values[:, None]) @ vectors.mT - want) <= tolerance * scale[:, None]).all()
    assert abs(vectors.mT @ vectors - np.eye(points.shape[1])).max() <= tolerance
    assert (values >= 0).all() and (vectors[:, -1] >= 0).all()


@pytest.mark.simd
def test_dbscan(device, cloud):
    points, batch = cloud
    distances = np.sqrt(reference.squares(points, points, batch, batch))
    finite = np.isfinite(points).all(axis=1)
    for eps, min_samples in (0.5, 5), (0.25, 1), (0.3, 12):
        labels = device.get(sa.spatial.dbscan(device.put(points), eps, min_samples, batch=device.put(batch)))
        among = np.minimum(distances[finite][:, finite], 9)
        model = DBSCAN(eps, min_samples=min_samples, metric="precomputed").fit(among)
        want, cores = np.full(len(points), -1, np.int32), np.flatnonzero(finite)[model.core_sample_indices_]
        want[finite] = model.labels_
        if len(cores):  # which cluster gets a point on the border of two is our own rule
            want[want >= 0] = want[cores[distances[:, cores].argmin(axis=1)]][want >= 0]
        np.testing.assert_array_equal(labels, want, strict=True)


def test_a_deeper_tree_beside_scipy_and_scikit_learn(device):
    rng = np.random.default_rng(1)
    points = MAP_ORIGIN + rng.random((5000 if device.name == "emulated" else 20_000, 3)) * [30, 30, 1]
    radius, tree, queries = 8 / len(points) ** (1 / 3), cKDTree(points), points[:200] + 0.01
    rows, distances = fetch(device, sa.spatial.knn(device.put(points), 8, device.put(queries)))
    np.testing.assert_array_equal(rows, tree.query(queries, 8)[1])
    np.testing.assert_allclose(distances, tree.query(queries, 8)[0], rtol=1e-15)
    graph = sa.spatial.radius_neighbors(device.put(points), 9.0, device.put(queries[:5]))
    matrix = csr_array(tuple(fetch(device, graph[:3])), graph.shape)
    assert matrix.tolil().rows.tolist() == tree.query_ball_point(queries[:5], 9.0).tolist()
    labels = device.get(sa.spatial.dbscan(device.put(points), radius, 3))
    np.testing.assert_array_equal(labels, DBSCAN(radius, min_samples=3).fit_predict(points))
    picked = device.get(sa.spatial.farthest_points(device.put(points), 12, start=7))
    assert picked.tolist() == reference.farthest_points(points, 12, 7)


def test_both_devices_build_one_tree(device):
    rng = np.random.default_rng(2)
    columns, ids = CLOUDS["lattice"](rng, 700).T.copy(), rng.choice(np.int32([-1, 0, 5, 5, 5]), 700)
    want = backends.CPU.spatial.build(columns, ids)
    tree = backends.named(device.label).spatial.build(device.put(columns), device.put(ids))
    for name in "rows", "ids", "leaves", "boxes", "lowest":
        np.testing.assert_array_equal(device.get(getattr(tree, name)), getattr(want, name))
    assert sorted(want.rows) == list(range(700)) and (np.diff(ids[want.rows]) >= 0).all()


def test_a_returned_distance_is_within_itself(device):
    """The square of a square root may fall short of what it came from."""
    points = device.put(np.float64([[0, 0, 0], [1, 1, 1]]))
    assert np.sqrt(3) ** 2 < 3
    assert len(sa.spatial.radius_neighbors(points, np.sqrt(3)).data) == 4
    assert len(sa.spatial.radius_neighbors(points, np.nextafter(np.sqrt(3), 0)).data) == 2


@pytest.mark.kernels
@pytest.mark.parametrize("count", [0, 3])
def test_no_finite_points(device, count):
    none, one = device.put(np.full((count, 2), np.nan, np.float32)), device.put(np.ones((1, 2), np.float32))
    assert device.get(sa.spatial.knn(none, 2)[0]).tolist() == [[-1, -1]] * count
    assert device.get(sa.spatial.knn(none, 2, one)[0]).tolist() == [[-1, -1]]
    assert device.get(sa.spatial.knn(one, 2, none)[0]).tolist() == [[-1, -1]] * count
    assert device.get(sa.spatial.radius_neighbors(none, 1).indptr).tolist() == [0] * (count + 1)
    assert device.get(sa.spatial.radius_neighbors(none, 1, one).indptr).tolist() == [0, 0]
    assert device.get(sa.spatial.farthest_points(none, 2)).tolist() == []
    assert device.get(sa.spatial.dbscan(none, 1, 1)).tolist() == [-1] * count
    for options in {"k": 2}, {"radius": 1}:
        np.testing.assert_array_equal(
            device.get(sa.spatial.local_pca(none, **options)[1]), np.full((count, 2, 2), np.nan)
        )


def test_rows_are_a_table_for_convolution(device):
    rng = np.random.default_rng(3)
    points, features, weight = (
        scattered(rng, 50),
        scattered(rng, 50, 4),
        scattered(rng, 24, 4).reshape(6, 4, 4),
    )
    rows, _ = sa.spatial.knn(device.put(points), 6, max_distance=1.0)
    y, rows = fetch(device, [sa.conv_forward(rows, device.put(features), device.put(weight)), rows])
    want = np.einsum("nki,kio->no", features[rows] * (rows >= 0)[..., None], weight)
    np.testing.assert_allclose(y, want, atol=1e-4)


def test_threads_change_no_bit(set_threads):
    rng = np.random.default_rng(4)
    points, batch, results = CLOUDS["sweep"](rng, 20_000), rng.integers(0, 9, 20_000), []
    for count in 1, 3:
        set_threads(count)
        results.append(
            [
                *sa.spatial.knn(points, 9, batch=batch),
                *sa.spatial.radius_neighbors(points, 0.001, batch=batch)[:3],
                *sa.spatial.local_pca(points, radius=0.1),
                sa.spatial.farthest_points(points, 300, batch=batch),
            ]
        )
    assert [a.tobytes() for a in results[0]] == [a.tobytes() for a in results[1]]


@pytest.mark.parametrize(
    ("device", "spread"), [("cpu", 0), ("cpu", 1e-4), ("emulated", 0), ("cuda", 1e-4)], indirect=["device"]
)
def test_a_crowd_and_a_far_outlier_are_not_quadratic(device, spread):
    """Trying all pairs would take minutes."""
    count, picks = (15_000, 3) if device.name == "emulated" else (200_000, 100_000)
    host = spread * scattered(np.random.default_rng(5), count)
    host[-1] = 1e30
    points = device.put(host)
    rows = device.get(sa.spatial.knn(points, 2)[0])
    assert spread or (rows[:-1] == [0, 1]).all()
    assert rows[-1].tolist() == [count - 1, 0]
    assert len(sa.spatial.radius_neighbors(points, 1, max_neighbors=2).data) == 2 * count - 1
    assert len(np.unique(device.get(sa.spatial.farthest_points(points, picks)))) == picks
    variances = np.linalg.eigvalsh(np.cov(host[:-1], rowvar=False, bias=True))
    assert abs(device.get(sa.spatial.local_pca(points, radius=1)[0])[:-1] - variances).max() < 1e-14
    assert device.get(sa.spatial.dbscan(points, 1, count // 2)).tolist() == [0] * (count - 1) + [-1]


def test_what_cannot_fit_is_refused(monkeypatch):
    points = np.zeros((20_000, 3), np.float32)
    monkeypatch.setattr(memory, "host_memory", lambda: 2**30)
    with pytest.raises(ValueError, match="does not fit in memory"):
        sa.spatial.knn(points, 20_000)
    with pytest.raises(ValueError, match="at least 81,920,000 pairs does not fit"):  # a fifth were counted
        sa.spatial.radius_neighbors(points, 1)
    with pytest.raises(ValueError, match="over the limit of 2,147,483,647"):
        sa.spatial.radius_neighbors(np.zeros((600_000, 1), np.float32), 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: sa.spatial.knn(p[:, 0], 1), r"shape \(rows, axes\)"),
        (lambda p: sa.spatial.knn(p, 0), "k must be from 1"),
        (lambda p: sa.spatial.knn(p, 1, p[:, :2]), "queries have 2 axes, but points have 3"),
        (lambda p: sa.spatial.knn(p, 1, max_distance=np.nan), "max_distance"),
        (lambda p: sa.spatial.knn(p, 1, p, batch=[0, 0, 1]), "both batch and query_batch"),
        (lambda p: sa.spatial.knn(p, 1, query_batch=[0, 0, 1]), "without queries"),
        (lambda p: sa.spatial.knn(p, 1, p, batch=[0, 0, 1], query_batch=[0]), "query_batch must have shape"),
        (lambda p: sa.spatial.knn(p, 1, p[0]), r"for one point, add \[None\]"),
        (lambda p: sa.spatial.knn(p[None], 1), r"not \(1, 3, 3\); .*batch="),
        (lambda p: sa.spatial.radius_neighbors(p, -1), "radius"),
        (lambda p: sa.spatial.dbscan(p, 1, batch=[0, -1, 0]), "batch ids of points must be from 0"),
        (lambda p: sa.spatial.farthest_points(p, 1, start=3), "start must be below 3"),
        (lambda p: sa.spatial.farthest_points(p, 1, start=1, batch=[0, 0, 1]), "smallest batch entry"),
        (lambda p: sa.spatial.local_pca(p), "give k, radius or both"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.zeros((3, 3), np.float32))
