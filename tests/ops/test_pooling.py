"""Pools over windows and over batch entries, and `broadcast`."""

import numpy as np
import pytest
from hypothesis import strategies as st
from scipy import ndimage

import sparsearr as sa
from tests.references import conv as reference
from tests.references import pooling as reference_pool
from tests.support.checks import assert_close, assert_equal, assert_same_bits
from tests.support.inputs import (
    FLOATS,
    INT32_MAX,
    for_all,
    grid_on,
    normal,
    random_sites,
    random_tensor,
    tensor_on,
)
from tests.support.strategies import SITE_RULES, geometries

POOLS = {"max": sa.max_pool, "mean": sa.avg_pool, "sum": sa.sum_pool}


def check_pool(device, mode, sites, features, shape=None, transposed=False, onto=None, **geometry):
    want = reference.plan(sites, shape=shape, transposed=transposed, onto=onto, **geometry)
    x, stride = tensor_on(device, sites, features, spatial_shape=shape), np.array(geometry["stride"])
    if onto is not None:
        geometry["onto"] = grid_on(device, onto, voxel_size=1 / stride if transposed else stride)
    y, pullback = (sa.unpool if transposed else POOLS[mode]).vjp(x, **geometry)
    grad = normal(np.random.default_rng(0), len(y), features.shape[1], dtype=features.dtype)
    windows = [row[row >= 0] for row in reference.neighbors(want)]
    values, d_x = reference_pool.reduce(features, windows, mode, grad)
    assert_equal(device.sites(y), want.sites)
    assert y.spatial_shape == want.shape
    assert_close(device.get(y.features), values, features.dtype)
    assert_close(device.get(pullback(device.put(grad))[0]), d_x, features.dtype)


@pytest.mark.parametrize(("transposed", "rule"), SITE_RULES)
@for_all(12, data=st.data(), mode=st.sampled_from(list(POOLS)), bounded=st.booleans())
def test_any_geometry(device, transposed, rule, data, mode, bounded):
    geometry = data.draw(geometries(transposed, rule, bounded))
    geometry.pop("output_padding", None)
    features = np.round(normal(np.random.default_rng(0), len(geometry["sites"]), 3))  # many ties
    check_pool(device, "sum" if transposed else mode, features=features, **geometry)


@pytest.mark.parametrize("mode", POOLS)
@pytest.mark.parametrize("dtype", [pytest.param(FLOATS[0], marks=pytest.mark.simd), *FLOATS[1:]], ids=str)
def test_types_with_ties_and_nan(device, mode, dtype):
    rng = np.random.default_rng(1)
    sites = random_sites(rng, 60, (6, 7), batch_size=3)
    features = (np.round(2 * normal(rng, 60, 37)) / 2 - 1).astype(dtype)
    features[rng.random(features.shape) < 0.05] = np.nan
    check_pool(device, mode, sites, features, kernel_size=3, stride=2)


@pytest.mark.parametrize("ndim", [1, 2, 3, 4])
@pytest.mark.parametrize("stride", [1, 2])
def test_pools_agree_with_ndimage(device, ndim, stride):
    rng, shape = np.random.default_rng(ndim), [(41,), (9, 8), (5, 6, 4), (4, 3, 4, 3)][ndim - 1]
    dense = np.where(rng.random(shape) < 0.25, rng.standard_normal(shape) - 1, 0)
    x, box, present = sa.from_dense(device.put(dense), ndim=ndim), np.ones((3,) * ndim), dense != 0
    sums, counts = (ndimage.correlate(a, box, mode="constant") for a in (dense, present.astype(float)))
    maxima = ndimage.maximum_filter(np.where(present, dense, -np.inf), 3, mode="constant", cval=-np.inf)
    wanted = {"sum": sums, "mean": sums / np.maximum(counts, 1), "max": np.where(counts > 0, maxima, 0)}
    for mode, pool in POOLS.items():
        got = device.get(pool(x, 3, stride=stride, expand=True).todense())[0, ..., 0]
        assert_close(got, wanted[mode][(slice(None, None, stride),) * ndim], np.float64)


def test_a_tie_goes_to_the_first_tap_and_not_the_first_row(device):
    x = device.tensor([[1], [0], [2]], [-2.0, -2.0, -np.inf])
    y, pullback = sa.max_pool.vjp(x, 2)
    assert_equal(device.get(y.features), [[-2], [-np.inf]])
    assert_equal(device.get(pullback(device.put([[5.0], [7.0]]))[0]), [[0], [5], [7]])
    _, pullback = sa.max_pool.vjp(x, taps=[[1], [0]], stride=2)
    assert_equal(device.get(pullback(device.put([[np.inf], [7.0]]))[0]), [[np.inf], [0], [7]])


def test_the_stride_defaults_to_the_kernel_or_to_one(device):
    x = device.tensor([[0, 0], [1, 2], [0, 1]], [1.0, 2.0, 4.0])
    y = sa.sum_pool(x, (2, 3))
    assert (y.voxel_size.tolist(), device.get(y.features).tolist()) == ([2, 3], [[7]])
    assert_equal(device.get(sa.unpool(y, (2, 3), onto=x).features), [[7], [7], [7]])
    assert len(sa.unpool(y, (2, 3))) == 6
    assert sa.sum_pool(x, taps=sa.cross_taps(3, 2)).grid is x.grid


@pytest.mark.parametrize("mode", POOLS)
@pytest.mark.parametrize("rows", [0, 1, 3])
def test_few_rows_and_far_apart_entries(device, mode, rows):
    sites = np.array([[INT32_MAX, -1], [0, -1], [10**6, -2]], np.int32)[:rows]
    check_pool(device, mode, sites, -np.ones((rows, 2), np.float32), kernel_size=2, stride=2)


@pytest.mark.kernels
def test_integers_stay_exact_except_in_a_mean(device):
    x = device.tensor([[0], [1], [2]], np.array([100, 101, -3], np.int8))
    for pool, want, dtype in (
        (sa.max_pool, 101, np.int8),
        (sa.sum_pool, 201, np.int64),
        (sa.avg_pool, 100.5, float),
    ):
        assert_equal(device.get(pool(x, 2).features), [[want], [-3]], dtype)
    _, pullback = sa.max_pool.vjp(x, 2)
    assert_equal(device.get(pullback(device.put([[0.5], [2.0]]))[0]), [[0], [0.5], [2]], np.float64)


@pytest.mark.parametrize("mode", POOLS)
@pytest.mark.parametrize("rows", [0, 1, 700])
def test_global_pool(device, mode, rows):
    rng = np.random.default_rng(rows)
    batch, features = rng.choice([0, 2, 3, 90], rows), np.round(normal(rng, rows, 3)) - 9
    features[5:7, 1] = np.nan
    x, grad = device.tensor(np.arange(rows)[:, None], features, batch, batch_size=92), normal(rng, 92, 3)
    want, d_x = reference_pool.reduce(features, [np.flatnonzero(batch == b) for b in range(92)], mode, grad)
    got, pullback = sa.global_pool.vjp(x, mode)
    assert_close(device.get(got), want, np.float32)
    assert_close(device.get(pullback(device.put(grad))[0]), d_x, np.float32)


@pytest.mark.parametrize("mode", ["add", "mul", "cat"])
@pytest.mark.parametrize(
    ("size", "dtype", "other"), [(0, "f4", "f4"), (30, "f4", "f8"), *[(30, t, t) for t in FLOATS[2:]]]
)
def test_broadcast(device, mode, size, dtype, other):
    rng = np.random.default_rng(0)
    batch, features, rows = (
        rng.choice([0, 2, 3], size),
        normal(rng, size, 3, dtype=dtype),
        normal(rng, 5, 3, dtype=other),
    )
    x = device.tensor(np.arange(size)[:, None], features, batch, batch_size=5)
    y, pullback = sa.broadcast.vjp(x, device.put(rows), mode)
    a, b, grad = (
        features.astype(float),
        rows.astype(float)[batch],
        normal(rng, *y.features.shape, dtype=other),
    )
    g = grad.astype(float)
    want, d_a, d_b = (a + b, g, g) if mode == "add" else (np.hstack([a, b]), g[:, :3], g[:, 3:])
    if mode == "mul":
        want, d_a, d_b = a * b, g * b, g * a
    d_x, d_rows = pullback(device.put(grad))
    assert y.grid is x.grid
    assert_close(device.get(y.features), want, rows.dtype)
    assert_close(device.get(d_x), d_a, features.dtype)
    assert_close(device.get(d_rows), np.eye(5)[batch].T @ d_b, rows.dtype)


@pytest.mark.parametrize(
    ("call", "error", "word"),
    [
        (lambda x: sa.max_pool(x), TypeError, "kernel_size or taps"),
        (lambda x: sa.avg_pool(x, 0), ValueError, "kernel_size"),
        (lambda x: sa.sum_pool(x.features, 2), TypeError, "SparseTensor"),
        (lambda x: sa.max_pool(x, 2, onto=x), ValueError, "wrong level"),
        (lambda x: sa.unpool(x, 2, onto=x), ValueError, "wrong level"),
        (lambda x: sa.global_pool(x, "avg"), ValueError, "'mean'"),
        (lambda x: sa.broadcast(x, [[1.0, 2.0]], "add"), ValueError, r"\(2, 2\)"),
        (lambda x: sa.broadcast(x, [1.0, 2.0], "mul"), ValueError, r"\(2, 2\)"),
        (lambda x: sa.broadcast(x, x.features, "sub"), ValueError, "mode"),
    ],
)
def test_bad_arguments(device, call, error, word):
    with pytest.raises(error, match=word):
        call(device.tensor([[0], [1]], np.ones((2, 2)), [0, 1]))


def test_a_global_pool_that_cannot_fit_is_refused():
    with pytest.raises(ValueError, match="memory"):
        sa.global_pool(sa.SparseTensor([[0]], np.ones((1, 2**20)), [INT32_MAX]), "sum")


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
@pytest.mark.parametrize("mode", POOLS)
def test_the_thread_count_changes_no_bit(device, set_threads, mode):
    x, runs = random_tensor(device, np.random.default_rng(0), 9000, 32, (20, 20, 20)), []
    for count in 1, 3:
        set_threads(count)
        y, pullback = POOLS[mode].vjp(x, 3, stride=1)
        runs.append(np.hstack([y.features, *pullback(x.features)]))
    assert_same_bits(*runs)
