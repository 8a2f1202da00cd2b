"""`voxelize` and `devoxelize`."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import strategies as st

import sparsearr as sa
from tests.support.checks import assert_close, assert_equal
from tests.support.inputs import FLOATS, for_all, normal, seeds

REDUCERS = {
    "mean": lambda rows: rows.mean(axis=0),
    "sum": lambda rows: rows.sum(axis=0),
    "max": lambda rows: rows.max(axis=0),
    "min": lambda rows: rows.min(axis=0),
    "first": lambda rows: rows[0],
    "mode": lambda rows: [min(column, key=lambda v: (-column.count(v), v)) for column in rows.T.tolist()],
}


def reduced(features, voxel_of_point, size, reduce):
    rows = [REDUCERS[reduce](features[voxel_of_point == voxel].astype(float)) for voxel in range(size)]
    return np.reshape(rows, (size, features.shape[1]))


@for_all(30, seed=seeds, ndim=st.integers(1, 4), dtype=st.sampled_from(FLOATS[:2]), bounded=st.booleans())
def test_points_fall_in_their_cells(device, seed, ndim, dtype, bounded):
    rng = np.random.default_rng(seed)
    size, origin = rng.choice([0.1, 0.3, 0.7], ndim), rng.choice([0, -0.3], ndim)
    points, batch = (rng.integers(-6, 12, (200, ndim)) / 10).astype(dtype), rng.integers(0, 3, 200)
    points[:3, -1] = np.nan, np.inf, -np.inf
    cells = np.floor((points - origin.astype(dtype)) / size.astype(dtype))
    kept = ((cells >= 0) & (cells < 4) if bounded else np.isfinite(cells)).all(axis=1)
    sites, inverse = np.unique(np.column_stack([batch, cells])[kept], axis=0, return_inverse=True)
    want = np.full(200, -1)
    want[kept] = inverse

    shape = (4,) * ndim if bounded else None
    x, got = sa.voxelize(
        device.put(points), size, batch=device.put(batch), origin=origin, spatial_shape=shape
    )
    assert_equal(device.sites(x), sites)
    assert_equal(device.get(got), want)
    assert_equal(device.get(x.features), np.ones((len(sites), 1)))
    assert (x.spatial_shape, x.batch_size) == (shape, 3)
    assert_equal(np.array([x.voxel_size, x.origin]), [size, origin])


@pytest.mark.parametrize("dtype", [pytest.param(FLOATS[0], marks=pytest.mark.kernels), *FLOATS[1:]], ids=str)
@pytest.mark.parametrize("reduce", ["mean", "sum", "max", "min", "first"])
@pytest.mark.parametrize("rows", [0, 300])
def test_reductions_and_their_gradients(device, rows, reduce, dtype):
    rng = np.random.default_rng(0)
    points = rng.uniform(-1, 6, (rows, 2))
    features = normal(rng, rows, 3, dtype=dtype)
    (x, index), pullback = sa.voxelize.vjp(
        device.put(points), 1, device.put(features), spatial_shape=(5, 5), reduce=reduce
    )
    index, size = device.get(index), len(x.grid)
    result = reduced(features, index, size, reduce)
    assert_close(device.get(x.features), result, dtype)

    grad, want = normal(rng, size, 3, dtype=dtype), np.zeros((rows, 3))
    for voxel in range(size):
        members = np.flatnonzero(index == voxel)
        if reduce in ("mean", "sum"):
            want[members] = grad[voxel].astype(float) / (len(members) if reduce == "mean" else 1)
        else:
            winners = members[np.argmax(features[members].astype(float) == result[voxel], axis=0)]
            want[winners, np.arange(3)] = grad[voxel]
    (d_features,) = pullback(device.put(grad))
    assert_close(device.get(d_features), want, dtype)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("reduce", REDUCERS)
def test_integer_features(device, reduce, dtype):
    rng = np.random.default_rng(0)
    labels = (rng.integers(0, 4, (200, 2)) * 80).astype(dtype)
    x, index = sa.voxelize(device.put(rng.uniform(0, 5, (200, 2))), 1, device.put(labels), reduce=reduce)
    assert x.dtype == {"mean": "float64", "sum": dtype.replace("8", "64")}.get(reduce, dtype)
    want = reduced(labels, device.get(index), len(x.grid), reduce)
    np.testing.assert_allclose(device.get(x.features), want, rtol=1e-14)


@pytest.mark.parametrize("reduce", ["mean", "sum", "max", "min"])
def test_nan_features_propagate(device, reduce):
    features = np.where(np.eye(3), np.nan, 1)
    x, _ = sa.voxelize(device.put(np.zeros((3, 1))), 1, device.put(features), reduce=reduce)
    assert np.isnan(device.get(x.features)).all()


def test_map_coordinates_in_float32_warn(device):
    points = np.array([[500_000.0, 5_400_000.0]])
    with pytest.warns(Warning, match="float32"):
        sa.voxelize(device.put(points.astype(np.float32)), 0.1)
    assert_equal(device.get(sa.voxelize(device.put(points), 0.25)[0].coords), points * 4)


def test_sites_beyond_int32(device):
    points = device.put([[0.5], [2.0**31], [1e300]])
    with pytest.raises(ValueError, match="int32"):
        sa.voxelize(points, 1)
    assert_equal(device.get(sa.voxelize(points, 1, spatial_shape=(9,))[1]), [0, -1, -1])


@pytest.mark.parametrize(
    ("arrays", "options", "word"),
    [
        ({"points": [1.0, 2.0]}, {}, "points"),
        ({"points": np.zeros((2, 17))}, {}, "axes"),
        ({}, {"voxel_size": 0}, "voxel_size"),
        ({}, {"voxel_size": (1, 1, 1)}, "voxel_size"),
        ({}, {"origin": np.nan}, "origin"),
        ({}, {"reduce": "median"}, "reduce"),
        ({"features": [1.0]}, {}, "features"),
        ({"features": [1.0, 2.0]}, {"reduce": "mode"}, "mode"),
        ({"batch": [0]}, {}, "batch"),
        ({"batch": [0, -1]}, {}, "batch"),
        ({"batch": [0, 2]}, {"batch_size": 2}, "batch"),
    ],
)
def test_bad_arguments(device, arrays, options, word):
    arrays = {name: device.put(array) for name, array in ({"points": np.zeros((2, 2))} | arrays).items()}
    with pytest.raises((ValueError, TypeError), match=word):
        sa.voxelize(**arrays, **{"voxel_size": 1} | options)


@pytest.mark.kernels
@pytest.mark.parametrize(("voxels", "points"), [(0, 0), (0, 5), (5, 0), (40, 3000)])
def test_devoxelize(device, voxels, points):
    rng = np.random.default_rng(0)
    features, index, grad = normal(rng, voxels, 3), rng.integers(-1, voxels, points), normal(rng, points, 3)
    rows, pullback = sa.devoxelize.vjp(device.tensor(np.arange(voxels)[:, None], features), device.put(index))
    belongs = (index[:, None] == np.arange(voxels)).astype(float)
    assert_equal(device.get(rows), belongs @ features, np.float32)
    assert_close(device.get(pullback(device.put(grad))[0]), belongs.T @ grad, np.float32)


@pytest.mark.parametrize("index", [[2], [-2], [2**32], [0.5], [[0]]])
def test_devoxelize_checks_the_index(device, index):
    with pytest.raises((ValueError, TypeError), match="voxel_of_point"):
        sa.devoxelize(device.tensor([[0], [1]], [1.0, 2.0]), device.put(index))


@pytest.mark.parametrize("reduce", ["mean", "sum", "max", "min"])
def test_crowded_voxels(device, reduce):
    """Lengths around the powers of 64, where a GPU cuts its sums. Small integers tie, and add exactly."""
    rng = np.random.default_rng(0)
    lengths = np.array([64, 1, 63, 3968, 4096, 65, 8300, 127, 200])
    voxels = rng.permutation(np.repeat(np.arange(-1, len(lengths)), [300, *lengths]))
    features = rng.integers(-900, 900, (len(voxels), 2)).astype(np.float32)
    (x, _), pullback = sa.voxelize.vjp(
        device.put(voxels[:, None] + 0.5), 1, device.put(features), spatial_shape=(9,), reduce=reduce
    )
    want = reduced(features, voxels, len(lengths), reduce)
    assert_equal(device.get(x.features), want.astype(np.float32))
    if reduce in ("max", "min"):
        firsts = [np.argmax((features == row) & (voxels == v)[:, None], axis=0) for v, row in enumerate(want)]
        slopes = np.zeros_like(features)
        slopes[firsts, np.arange(2)] = 1
        assert_equal(device.get(pullback(device.put(np.ones_like(want)))[0]), slopes)


def test_a_crowded_gradient_skips_empty_voxels(device):
    index = np.repeat([2, -1, 5, 6], [130, 70, 128, 300])
    grad = np.arange(len(index), dtype=np.float32)[:, None]
    _, pullback = sa.devoxelize.vjp(device.tensor(np.arange(9)[:, None], grad[:9]), device.put(index))
    assert_equal(device.get(pullback(device.put(grad))[0]), (np.arange(9)[:, None] == index) @ grad)


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_extremes_of_wide_integers_are_exact(device, dtype):
    info = np.iinfo(dtype)
    labels = np.array([info.max - 1, info.min + 1, info.max, info.min] * 100, dtype)
    for reduce, want in [("max", info.max), ("min", info.min)]:
        x, _ = sa.voxelize(device.put(np.zeros((400, 1))), 1, device.put(labels), reduce=reduce)
        assert device.get(x.features).tolist() == [[want]]


def test_a_subnormal_position_keeps_its_side_of_zero(device):
    points = np.array([[-1e-42], [1e-42], [-2e-38], [0]], np.float32)
    x, index = sa.voxelize(device.put(points), 100.0)
    assert device.get(x.coords)[device.get(index), 0].tolist() == [-1, 0, -1, 0]


NOW = 1_798_200_000_123_456_789  # nanoseconds since 1970, which float64 rounds to 256


@pytest.mark.parametrize(
    ("dtype", "start", "size", "origin"),
    [
        ("int64", NOW, 1, NOW),
        ("int64", NOW, 10.0, NOW + 3),
        ("int64", NOW // 10**9 * 10**9, 10**9, 0),
        ("int64", -NOW, 7, -NOW - 2),
        ("int64", NOW, 0.5, NOW - 1),
        ("uint64", 2**64 - 100, 3, 2**64 - 101),
    ],
)
def test_integer_points_keep_their_precision(device, dtype, start, size, origin):
    times = [start + step for step in range(-20, 20)]
    points = np.array([[i, time] for i, time in enumerate(times)], dtype)
    x, index = sa.voxelize(device.put(points), (0.5, size), origin=(0.25, origin))
    want = [[2 * i - 1, (time - origin) // Fraction(size)] for i, time in enumerate(times)]
    assert device.get(x.coords)[device.get(index)].tolist() == want


def test_integers_at_opposite_ends_do_not_wrap_round(device):
    with pytest.raises(ValueError, match=f"row 0 of points has {2**63 - 1} on axis 0"):
        sa.voxelize(device.put([[2**63 - 1]]), 1, origin=-(2**63))


def test_a_point_out_of_range_is_named(device):
    points = device.put([[0, 0], [np.inf, 1e15], [1, 1e12]])
    with pytest.raises(ValueError, match=r"row 2 of points has 1000000000000\.0 on axis 1.*int32"):
        sa.voxelize(points, 0.5)
