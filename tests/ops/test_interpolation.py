"""`interpolate` and `splat`, beside SciPy, a plain reference and MinkowskiEngine's records."""

import itertools
import tracemalloc

import numpy as np
import pytest
from scipy import ndimage

import sparsearr as sa
from tests import emulator
from tests.support import cases
from tests.support.checks import assert_close, assert_equal, assert_same_bits
from tests.support.devices import Device, Emulated
from tests.support.inputs import FLOATS, INT32_MAX, INT32_MIN, normal, random_sites, random_tensor, tensor_on


def weights_of(sites, positions, batch):
    """The `(P, N)` matrix of interpolation, and its `(P, N, D)` derivatives."""
    offsets = positions.astype(float)[:, None] - sites[:, 1:]
    near = ((offsets >= -1) & (offsets < 1)).all(axis=2) & (batch[:, None] == sites[:, 0])
    shares = 1 - np.abs(offsets)
    others = np.stack([np.delete(shares, d, 2).prod(2) for d in range(positions.shape[1])], 2)
    return shares.prod(2) * near, np.where(offsets < 0, others, -others) * near[..., None]


def check_interpolate(device, sites, positions, batch, channels=3, dtype=np.float64):
    rng = np.random.default_rng(0)
    features, grad = (normal(rng, len(rows), channels, dtype=dtype) for rows in (sites, positions))
    y, pullback = sa.interpolate.vjp(
        tensor_on(device, sites, features), device.put(positions), device.put(batch)
    )
    d_x, d_positions = map(device.get, pullback(device.put(grad)))
    (matrix, slopes), features, grad = (
        weights_of(sites, positions, batch),
        features.astype(float),
        grad.astype(float),
    )
    assert_close(device.get(y), matrix @ features, dtype)
    assert_close(d_x, matrix.T @ grad, dtype)
    assert_close(d_positions, np.einsum("pnd,pn->pd", slopes, grad @ features.T), positions.dtype)


def check_splat(device, positions, batch, channels=3, dtype=np.float64):
    rng = np.random.default_rng(0)
    features = normal(rng, len(positions), channels, dtype=dtype)
    y, pullback = sa.splat.vjp(device.put(positions), device.put(features), device.put(batch))
    corners = {
        (entry, *corner)
        for entry, position in zip(batch, positions.astype(float), strict=True)
        for corner in itertools.product(*[{np.floor(q), np.ceil(q)} for q in position])
    }
    sites = np.array(sorted(corners)).reshape(len(corners), 1 + positions.shape[1])
    assert_equal(device.sites(y), sites, np.int32)
    matrix, grad = weights_of(sites, positions, batch)[0], normal(rng, len(sites), channels, dtype=dtype)
    assert_close(device.get(y.features), matrix.T @ features.astype(float), dtype)
    assert_close(device.get(pullback(device.put(grad))[0]), matrix @ grad.astype(float), dtype)
    return y


def scattered(rng, count, ndim, low, high):
    """Positions, a third of whose coordinates are whole."""
    positions = rng.uniform(low, high, (count, ndim))
    return np.where(rng.random(positions.shape) < 1 / 3, np.round(positions), positions)


@pytest.mark.parametrize("shape", [(30,), (9, 7), (5, 6, 4), (4, 3, 4, 3)])
def test_interpolate_agrees_with_scipy(device, shape):
    rng = np.random.default_rng(0)
    x = random_tensor(device, rng, np.prod(shape), 2, shape, float, spatial_shape=shape)
    positions, batch = scattered(rng, 100, len(shape), -1.5, np.add(shape, 0.5)), rng.integers(0, 2, 100)
    got, dense = (
        device.get(sa.interpolate(x, device.put(positions), device.put(batch))),
        device.get(x.todense()),
    )
    for entry, channel in np.ndindex(2, 2):
        want = ndimage.map_coordinates(dense[entry, ..., channel], positions.T, order=1, mode="grid-constant")
        assert_close(got[batch == entry, channel], want[batch == entry], np.float64)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_values_and_gradients_in_each_type(device, dtype):
    rng = np.random.default_rng(1)
    positions, batch = (
        scattered(rng, 90, 3, -3, 2).astype(np.promote_types(dtype, "f4")),
        rng.integers(0, 3, 90),
    )
    check_interpolate(device, random_sites(rng, 100, (4, 4, 4), 3, -2), positions, batch, 35, dtype)
    check_splat(device, positions, batch, 5, dtype)


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("ndim", "rows", "points"), [(1, 1, 9), (2, 3, 30), (2, 4, 30), (3, 0, 5), (3, 20, 0), (6, 90, 9)]
)
def test_few_sites_or_points(device, ndim, rows, points):
    rng = np.random.default_rng(2)
    positions, batch = scattered(rng, points, ndim, -0.5, 1.5), rng.integers(0, 2, points)
    check_interpolate(device, random_sites(rng, rows, (2,) * ndim, 2), positions, batch, 17)
    check_splat(device, positions, batch)


def test_sixteen_axes(device):
    rng = np.random.default_rng(3)
    sites, batch = random_sites(rng, 40, (2,) * 16), np.zeros(20, int)
    check_interpolate(device, sites, rng.uniform(0.3, 0.7, (20, 16)), batch)
    check_splat(device, sites[:20, 1:] + 0.25 * (rng.random((20, 16)) < 0.15), batch)


def test_memory_does_not_follow_points_times_corners():
    positions = np.random.default_rng(0).uniform(0, 1, (3000, 11))
    sa.interpolate.vjp(sa.splat(positions[:1], [1.0]), positions[:1])[1]([[1.0]])  # compile outside the count
    tracemalloc.start()
    try:
        x = sa.splat(positions, np.ones(3000))
        y = sa.interpolate(x.with_features(x.coords.astype(float)), positions)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(x) == 2**11 and x.features.sum() == pytest.approx(3000)
    assert_close(y, positions, np.float64)
    assert peak < 3000 * 2**11 * 8  # what the weights alone would take


def test_a_splat_that_cannot_fit_is_refused():
    with pytest.raises(ValueError, match="does not fit in memory"):
        sa.splat(np.random.default_rng(0).uniform(0, 1000, (40_000, 16)), np.ones(40_000))


@pytest.mark.parametrize("chunk", [50, 1 << 20])
def test_chunks_and_crowded_sites(device, monkeypatch, chunk):
    rng = np.random.default_rng(4)
    sites = random_sites(rng, 8, (3, 3))
    monkeypatch.setattr(tensor_on(device, sites, np.ones(8))._backend.interpolation, "CHUNK", chunk)
    positions = scattered(rng, min(2 * chunk, 1500), 2, 0, 1.6)
    check_interpolate(device, sites, positions, np.zeros(len(positions), int))
    check_splat(device, positions, np.zeros(len(positions), int))


@pytest.mark.kernels
@pytest.mark.parametrize("rows", [2, 5])  # fewer sites than corners, and more
def test_far_and_non_finite_positions(device, rows):
    coords = [[INT32_MAX, 0], [INT32_MIN, 0], [0, 0], [-1, 0], [1, 0]][:rows]
    x = device.tensor(coords, [4.0, 8.0, 1.0, 1.0, 1.0][:rows])
    lost = [np.nan, np.inf, -np.inf, 1e300, -1e300, 2.0**32, -(2.0**32), 2.0**63, 2.0**31, INT32_MIN - 1.5]
    positions = [[INT32_MAX + 0.25, 0], [INT32_MIN - 0.5, 0], *[[q, 0] for q in lost], [INT32_MAX, np.nan]]
    ones, zeros = device.put(np.ones((len(positions), 1))), [0] * (len(positions) - 2)
    y, pullback = sa.interpolate.vjp(x, device.put(positions))
    d_x, d_positions = map(device.get, pullback(ones))
    assert_equal(device.get(y)[:, 0], [3, 4, *zeros])
    assert_equal(d_x[:, 0], [0.75, 0.5, 0, 0, 0][:rows])
    assert_equal(d_positions.T, [[-4, 8, *zeros], [-3, -4, *zeros]])

    mass, pullback = sa.splat.vjp(device.put(positions), ones)
    assert_equal(device.get(mass.coords), [[INT32_MIN, 0], [INT32_MAX, 0]])
    assert_equal(device.get(mass.features)[:, 0], [0.5, 0.75])
    assert_equal(device.get(pullback(device.put(np.ones((2, 1))))[0])[:, 0], [0.75, 0.5, *zeros])


def test_only_corners_with_weight_count(device):
    x = device.tensor([[0], [1], [-1]], [3.0, np.nan, 1e20])
    y, pullback = sa.interpolate.vjp(x, device.put([[0.0], [-1e-20]]))
    assert_close(device.get(y), [[3], [4]], np.float64)
    assert_equal(device.get(pullback(device.put([[np.inf], [0.0]]))[0]), [[np.inf], [0], [0]])


def test_batch_ids(device):
    x, at = device.tensor([[0], [0]], [1.0, 2.0], [0, INT32_MAX]), device.put(np.zeros((5, 1)))
    y = sa.interpolate(x, at, device.put([0, INT32_MAX, 1, -1, 2**32]))
    assert_equal(device.get(y)[:, 0], [1, 2, 0, 0, 0])
    mass = sa.splat(device.put([[0.0], [np.nan]]), device.put([1.0, 1.0]), device.put([1, 6]))
    assert (device.sites(mass).tolist(), mass.batch_size, mass.spatial_shape) == ([[1, 0]], 7, None)
    for wrong in -1, 2**32:
        with pytest.raises(ValueError, match="batch ids"):
            sa.splat(at, at, device.put([0, 0, 0, 0, wrong]))


@pytest.mark.parametrize(
    ("features", "positions", "result"),
    [("f4", "f8", "f8"), ("f4", "i8", "f4"), ("f4", "f2", "f4"), ("i4", "f4", "f8"), ("?", "u1", "f8")],
)
def test_mixed_types(features, positions, result):
    values, at = np.ones(2, features), np.array([[9, 1], [9, 0]], positions)[:, 1:]
    y, pullback = sa.interpolate.vjp(sa.SparseTensor([[0], [1]], values), at)
    assert_equal(y, [[1], [1]], result)
    assert_equal(pullback(y)[1], [[-1], [0]], positions if positions[0] == "f" else result)
    mass, pullback = sa.splat.vjp(at, values)
    assert_equal(mass.features, [[1], [1]], result)
    assert_equal(pullback(y)[0], [1, 1], features if features[0] == "f" else result)


def test_bad_arguments():
    x = sa.SparseTensor([[0, 0]], [1.0])
    for error, message, call in [
        (TypeError, "SparseTensor", lambda: sa.interpolate(x.features, [[0, 0]])),
        (ValueError, "3 axes, but x has 2", lambda: sa.interpolate(x, [[0, 0, 0]])),
        (ValueError, "positions must have shape", lambda: sa.interpolate(x, [0, 0])),
        (ValueError, "batch must have shape", lambda: sa.interpolate(x, [[0, 0]], [0, 0])),
        (TypeError, "batch must hold integers", lambda: sa.splat([[0, 0]], [1], [0.5])),
        (ValueError, "features has 2 rows", lambda: sa.splat([[0, 0]], [1, 2])),
        (ValueError, "17 axes", lambda: sa.splat(np.zeros((1, 17)), [1])),
    ]:
        with pytest.raises(error, match=message):
            call()


def everything(device, points):
    rng = np.random.default_rng(5)
    x, positions = (
        random_tensor(device, rng, channels=12, dtype=float),
        device.put(rng.uniform(0, 6, (points, 3))),
    )
    y, pullback = sa.interpolate.vjp(x, positions)
    return [device.get(array) for array in (y, *pullback(y), sa.splat(positions, y).features)]


def test_threads_change_no_bit(set_threads):
    runs = [set_threads(count) or everything(Device(), 40_000) for count in (1, 3)]
    for got, want in zip(*runs, strict=True):
        assert_same_bits(got, want)


def test_interpolate_never_waits_and_splat_as_documented(cupy):
    device = Emulated()
    x, positions = random_tensor(device, np.random.default_rng(0)), device.put(np.ones((4, 3), np.float32))
    with emulator.counting() as seen:
        y, pullback = sa.interpolate.vjp(x, positions)
        pullback(y)
    assert seen.synchronisations == 0
    with emulator.counting() as seen:
        sa.splat(positions, y)
    assert seen.synchronisations == 2 + 3


@cases.each("minkowski", "interpolate")
def test_recorded(device, case):
    positions, batch = case["points"][:, 1:] / case.params["tensor_stride"], case["points"][:, 0].astype(int)
    y, pullback = sa.interpolate.vjp(case.tensor(device), device.put(positions), device.put(batch))
    case.check("out_features", device.get(y))
    case.check("grad_features", device.get(pullback(device.put(case["grad_out"]))[0]))
