"""`gaussian_filter` beside SciPy's."""

import numpy as np
import pytest
from scipy import ndimage

import sparsearr as sa
from tests.support.checks import assert_close, assert_equal, assert_same_bits
from tests.support.inputs import BFLOAT16, INT32_MAX, INT32_MIN, grid_on, random_sites

from .volumes import SHAPES, blobs, each, padded, places, sparse

gaussian = sa.ndimage.gaussian_filter


def field(rng, shape, channels=2, share=0.1):
    return blobs(rng, shape, share=share) * rng.standard_normal((2, *shape, channels))


def options_for(rng, ndim):
    sigma, order = rng.choice([0, 0.1, 0.6, 1, 1.3], ndim), rng.choice([0, 0, 1, 2, 3], ndim)
    return {"sigma": sigma, "order": order, "truncate": rng.choice([1.5, 3.0])}


@pytest.mark.simd
@pytest.mark.parametrize("shape", SHAPES)
def test_agrees_with_scipy(device, shape):
    rng = np.random.default_rng(0)
    for turn in range(round(20 * device.effort)):
        volume, options = field(rng, shape, 1 + turn % 3), options_for(rng, len(shape))
        shift, width = (-5, 4) if turn % 2 and len(shape) < 4 else (None, 0)
        x, corner = sparse(device, rng, volume, shift), (shift or 0) - width
        y = gaussian(x, **options)
        want = each(ndimage.gaussian_filter, padded(volume, width), mode="constant", **options)
        assert_close(device.get(y.features), want[places(device, y, corner)], np.float64)

        held = np.zeros(want.shape[:-1], bool)
        held[places(device, x, corner)] = True
        window = 2 * (options["truncate"] * options["sigma"] + 0.5).astype(int) + 1
        reached = ndimage.maximum_filter(held, (1, *window), mode="constant")
        assert_equal(np.column_stack(places(device, y, corner)), np.argwhere(reached))
        assert (y.spatial_shape, y.batch_size) == (x.spatial_shape, 2)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("rows", [0, 3, 60, 2000])
def test_onto_few_or_many_sites_and_its_gradient(device, shape, rows):
    rng = np.random.default_rng(rows)
    volume, options = field(rng, shape), options_for(rng, len(shape))
    x = sparse(device, rng, volume)
    onto = grid_on(device, random_sites(rng, rows, tuple(n + 4 for n in shape), 2, low=-2))
    y, pullback = gaussian.vjp(x, onto=onto, **options)
    want = each(ndimage.gaussian_filter, padded(volume, 2), mode="constant", **options)
    assert y.grid is onto
    assert_close(device.get(y.features), want[places(device, y, -2)], np.float64)

    grad, dense = rng.standard_normal(y.features.shape), np.zeros_like(want)
    dense[places(device, y, -2)] = grad
    sign = (-1) ** options["order"][options["sigma"] > 0].sum()
    want = sign * each(ndimage.gaussian_filter, dense, mode="constant", **options)
    assert_close(device.get(pullback(device.put(grad))[0]), want[places(device, x, -2)], np.float64)


def test_onto_makes_a_wide_filter_cheap():
    x = sa.SparseTensor([[0, 0, 0], [900, -700, 800]], [1.0, 1.0])
    with pytest.raises(ValueError, match="onto="):
        gaussian(x, 1000)
    peak = (2 * np.pi * 1000**2) ** -1.5
    np.testing.assert_allclose(gaussian(x, 1000, onto=x).features, peak * (1 + np.exp(-0.97)), 1e-3)


@pytest.mark.parametrize("order", [0, 1])
def test_nan_and_infinity_spread_as_in_scipy(device, order):
    rng = np.random.default_rng(0)
    volume = field(rng, (20, 20), 1)
    volume[0, 3, 4], volume[1, 9, 9], volume[1, 12, 12] = np.nan, np.inf, -np.inf
    got = device.get(gaussian(sparse(device, rng, volume), 0.7, order).todense())
    assert_close(got, each(ndimage.gaussian_filter, volume, 0.7, order, mode="constant"), np.float64)


@pytest.mark.parametrize(
    ("dtype", "result"), [("f4", "f4"), ("f2", "f2"), (BFLOAT16, BFLOAT16), ("u1", "f8"), (bool, "f8")]
)
def test_types(device, dtype, result):
    y, pullback = gaussian.vjp(device.tensor([[4]], np.ones(1, dtype)), 1)
    assert_close(
        device.get(y.features)[:, 0], ndimage.gaussian_filter(np.eye(9)[4], 1, mode="constant"), result
    )
    assert pullback(y.features)[0].dtype == result


def test_empty(device):
    x = device.tensor(np.zeros((0, 3), int), np.zeros((0, 2)))
    y, pullback = gaussian.vjp(x, 2)
    assert y.features.shape == pullback(y.features)[0].shape == (0, 2)
    assert_equal(device.get(gaussian(x, 2, onto=device.grid([[0, 0, 0]])).features), [[0, 0]])


def test_the_ends_of_int32(device):
    x = device.tensor([[INT32_MAX, INT32_MIN], [INT32_MIN, INT32_MAX]], [1.0, 2.0])
    with pytest.raises(ValueError, match="int32"):
        gaussian(x, 1)
    peak = ndimage.gaussian_filter(np.ones((1, 1)), 1, mode="constant")
    assert_close(device.get(gaussian(x, 1, onto=x).features), peak * [[1], [2]], np.float64)
    assert len(gaussian(device.tensor([[INT32_MAX, 0]], [1.0], spatial_shape=2**31), 1)) == 25


def test_the_same_bits_at_any_thread_count(set_threads):
    rng = np.random.default_rng(0)
    x, results = sa.from_dense(field(rng, (40, 40, 40), 4).astype(np.float32)), []
    for count in 1, 3:
        set_threads(count)
        results.append(gaussian(x, 1.5).features)
    assert_same_bits(*results)


def test_bad_arguments():
    x = sa.SparseTensor([[0, 0]], np.float32([1]))
    for message, options in [
        ("sigma must be 0 or more", {"sigma": (1, -1)}),
        ("sigma must be one number or 2", {"sigma": (1, 1, 1)}),
        ("32,768 taps", {"sigma": 1e300}),
        ("order must be", {"sigma": 1, "order": -1}),
        ("overflow float32", {"sigma": 1e-12, "order": 4}),
        ("truncate must be", {"sigma": 1, "truncate": -1}),
        ("one lattice", {"sigma": 1, "onto": x.grid.replace(voxel_size=2)}),
    ]:
        with pytest.raises(ValueError, match=message):
            gaussian(x, **options)
