"""The binary operations and the distance transform beside SciPy's."""

import numpy as np
import pytest
from scipy import ndimage

import sparsearr as sa
from sparsearr.ops.ndimage import morphology
from tests.support.checks import assert_close, assert_equal
from tests.support.inputs import INT32_MAX, INT32_MIN

from .volumes import SHAPES, blobs, each, padded, places, sparse

NAMES = ["binary_dilation", "binary_erosion", "binary_opening", "binary_closing"]


def assert_mask(device, y, want, corner=0):
    assert_equal(np.column_stack(places(device, y, corner)), np.argwhere(want.any(axis=-1)))
    assert_equal(device.get(y.features), want[places(device, y, corner)], bool)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("shape", SHAPES)
def test_agrees_with_scipy(device, name, shape):
    """Structures are even, odd and asymmetric. Some are boxes, and some lack their centre."""
    rng = np.random.default_rng(0)
    for turn in range(round(24 * device.effort)):
        volume = blobs(rng, shape, 1 + (turn % 5 == 2), 0.1 if name in NAMES[::3] else 0.8)
        structure, iterations = None, int(rng.integers(1, 4))
        if turn % 4:
            size = rng.integers(1, 5, len(shape))
            structure = rng.random(size) < 3 / size.prod()
            structure.flat[rng.integers(structure.size)] = True
        if turn % 4 == 2:
            structure[...] = False
            structure[tuple(slice(n, n + 2) for n in rng.integers(size))] = True
        shift, width = (-7, 12) if turn % 3 == 1 and len(shape) < 4 else (None, 0)
        y = getattr(sa.ndimage, name)(sparse(device, rng, volume, shift), device.put(structure), iterations)
        want = each(getattr(ndimage, name), padded(volume, width), structure, iterations, brute_force=True)
        assert_mask(device, y, want, (shift or 0) - width)
        assert (y.spatial_shape, y.batch_size) == (None if shift else shape, 2)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("structure", [None, [[1]], [[1, 1]], [[0, 0, 1]], [[0, 0, 0], [0, 1, 0], [0, 0, 1]]])
def test_until_nothing_changes(device, name, structure):
    rng = np.random.default_rng(0)
    volume = blobs(rng, (5, 6), share=0.3)
    y = getattr(sa.ndimage, name)(sparse(device, rng, volume), structure, 0)
    assert_mask(device, y, each(getattr(ndimage, name), volume, structure, -1, brute_force=True))


def test_a_dilation_that_never_settles():
    x = sa.SparseTensor([[0]], [True], spatial_shape=5)
    assert_equal(sa.ndimage.binary_dilation(x, [1, 0, 1], INT32_MAX).coords, [[1], [3]])
    assert_equal(sa.ndimage.binary_dilation(x, [1, 0, 1], INT32_MAX - 1).coords, [[0], [2], [4]])
    with pytest.raises(ValueError, match="repeats every 2"):
        sa.ndimage.binary_dilation(x, [1, 0, 1], -1)
    with pytest.raises(ValueError, match="unbounded"):
        sa.ndimage.binary_dilation(sa.SparseTensor([[0]], [True]), iterations=0)


@pytest.mark.parametrize("name", NAMES[:2])
def test_a_large_structure_goes_in_parts(device, name, monkeypatch):
    monkeypatch.setattr(morphology, "_BATCH", 150)
    rng, disk = np.random.default_rng(0), np.hypot(*np.mgrid[-3:4, -3:4]) <= 3
    volume = blobs(rng, (25, 25), share=0.03 if name == NAMES[0] else 0.97)
    want = each(getattr(ndimage, name), volume, disk)
    assert 0.1 < want.mean() < 0.9
    assert_mask(device, getattr(sa.ndimage, name)(sparse(device, rng, volume), disk), want)


def test_what_is_foreground(device):
    x = device.tensor(np.arange(6)[:, None], [np.nan, -2, 1e-300, -0.0, 0, np.inf])
    assert_equal(device.get(sa.ndimage.binary_erosion(x, [1]).coords), [[0], [1], [2], [5]])
    assert_equal(device.get(sa.ndimage.distance_transform_edt(x).features)[:, 0], [1, 2, 1, 0, 0, 1])


@pytest.mark.parametrize("rows", [0, 1])
def test_no_foreground(device, rows):
    x = device.tensor(np.zeros((rows, 3), int), np.zeros((rows, 2)), voxel_size=0.5, batch_size=3)
    for name in NAMES:
        y = getattr(sa.ndimage, name)(x, iterations=0)
        assert (y.features.shape, y.dtype, y.batch_size, y.voxel_size[0]) == ((0, 2), bool, 3, 0.5)
    assert_equal(device.get(sa.ndimage.distance_transform_edt(x).features), np.zeros((rows, 2)), np.float64)


def test_the_ends_of_int32(device):
    sites = [[INT32_MIN, INT32_MAX - 2], [INT32_MIN, INT32_MAX], [INT32_MIN + 1, INT32_MIN]]
    x = device.tensor(sites, np.ones(3, bool))
    assert len(sa.ndimage.binary_closing(x, np.ones((3, 3)))) == 4
    assert_equal(device.get(sa.ndimage.distance_transform_edt(x).features), np.ones((3, 1)))
    with pytest.raises(ValueError, match="int32"):
        sa.ndimage.binary_dilation(x)


@pytest.mark.kernels
@pytest.mark.parametrize("shape", [*SHAPES, (40, 50)])
@pytest.mark.parametrize("share", [0.4, 0.95, 1])
def test_distances_agree_with_scipy_on_the_padded_volume(device, shape, share):
    rng = np.random.default_rng(0)
    volume = blobs(rng, shape, 2, share) | (share == 1)
    for sampling, shift in (None, None), (rng.uniform(0.1, 3, len(shape)), -4):
        x = sparse(device, rng, volume, shift)
        y = sa.ndimage.distance_transform_edt(x, sampling)
        want = each(ndimage.distance_transform_edt, padded(volume, 1), sampling)
        compare = assert_equal if sampling is None else assert_close
        compare(device.get(y.features), want[places(device, y, (shift or 0) - 1)], np.float64)
        assert y.grid is x.grid


def test_distances_in_a_thick_solid():
    """A search as wide as the distance would take 10**11 steps."""
    n = 500_000
    x = sa.SparseTensor(np.argwhere(np.ones((2, n))), np.ones(2 * n, bool))
    want = np.minimum(np.minimum(np.arange(n) + 1, n - np.arange(n)), 200_000)
    assert_equal(sa.ndimage.distance_transform_edt(x, (200_000, 1)).features[:, 0], np.tile(want, 2))


@pytest.mark.parametrize("unit", [2.0**-330, 2.0**330])
def test_distances_scale_exactly_up_to_the_limits_of_sampling(device, unit):
    rng = np.random.default_rng(0)
    x, sampling = sparse(device, rng, blobs(rng, (12, 13, 14), 2, 0.7), None), np.array([1, 2, 3])
    plain, scaled = (sa.ndimage.distance_transform_edt(x, sampling * scale).features for scale in (1, unit))
    assert_equal(device.get(scaled), device.get(plain) * unit)


def test_bad_arguments():
    x = sa.SparseTensor([[0, 0, 0]], [True])
    huge = sa.SparseTensor(x.grid.replace(spatial_shape=10**5), x.features)
    for error, message, call in [
        (TypeError, "SparseTensor", lambda: sa.ndimage.binary_erosion(np.ones((3, 3)))),
        (ValueError, "structure must have 3 axes", lambda: sa.ndimage.binary_erosion(x, np.ones((3, 3)))),
        (ValueError, "some True", lambda: sa.ndimage.binary_erosion(x, np.zeros((3, 3, 3)))),
        (ValueError, "32,768", lambda: sa.ndimage.binary_erosion(x, np.ones((33, 33, 33)))),
        (TypeError, "iterations", lambda: sa.ndimage.binary_opening(x, iterations=1.5)),
        (ValueError, "fewer iterations", lambda: sa.ndimage.binary_dilation(x, iterations=10**5)),
        (ValueError, "fewer iterations", lambda: sa.ndimage.binary_dilation(huge, iterations=0)),
        (ValueError, "sampling must be", lambda: sa.ndimage.distance_transform_edt(x, (1, 0, 1))),
        (ValueError, "other units", lambda: sa.ndimage.distance_transform_edt(x, (1, 1e160, 1))),
        (ValueError, "other units", lambda: sa.ndimage.distance_transform_edt(x, 1e-170)),
    ]:
        with pytest.raises(error, match=message):
            call()
