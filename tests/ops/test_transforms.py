"""Cropping, moving and aligning tensors, and converting them, beside the same steps on dense volumes."""

import numpy as np
import pytest
import scipy.ndimage
import scipy.sparse

import sparsearr as sa
from tests.support.checks import assert_equal
from tests.support.inputs import normal, random_sites, tensor_on

SHAPE = (4, 5, 6)


@pytest.fixture
def x(device):
    rng = np.random.default_rng(0)
    sites = random_sites(rng, 70, SHAPE, 2)
    return tensor_on(device, sites, normal(rng, 70, 2), spatial_shape=SHAPE, voxel_size=(1, 2, 3))


@pytest.mark.parametrize(
    ("sparse", "dense"),
    [
        (lambda x: sa.shift(x, (1, -2, 0)), lambda a: scipy.ndimage.shift(a, (0, 1, -2, 0, 0), order=0)),
        (lambda x: sa.shift(x, 2**32), np.zeros_like),
        (lambda x: sa.flip(x, -1), lambda a: np.flip(a, 3)),
        (lambda x: sa.flip(x, (0, 1)), lambda a: np.flip(a, (1, 2))),
        (sa.flip, lambda a: np.flip(a, (1, 2, 3))),
        (lambda x: sa.transpose(x, (1, 2, 0)), lambda a: a.transpose(0, 2, 3, 1, 4)),
        (sa.transpose, lambda a: a.transpose(0, 3, 2, 1, 4)),
    ],
)
def test_sites_move_as_dense_cells_do(device, x, sparse, dense):
    y = sparse(x)
    assert_equal(device.get(y.todense()), dense(device.get(x.todense())))
    assert device.sites(y).tolist() == sorted(device.sites(y).tolist())
    assert sparse(x[:0]).shape == (0, 2)


def test_a_transpose_carries_the_lattice_along(x):
    assert sa.transpose(x, (1, 2, 0)).voxel_size.tolist() == [2, 3, 1]


def test_unbounded_tensors_move_within_int32(device):
    x = device.tensor([[-(2**31)], [3]], [1.0, 2.0])
    assert device.get(sa.flip(x).coords).tolist() == [[-4], [2**31 - 1]]
    assert device.get(sa.shift(x, 5).coords).tolist() == [[5 - 2**31], [8]]
    with pytest.raises(ValueError, match="int32"):
        sa.shift(x, -1)


def test_crop(device, x):
    y, sites = sa.crop(x, (1, -3, 2), (3, 4, 9)), device.sites(x)
    keep = ((sites[:, 1:] >= (1, -3, 2)) & (sites[:, 1:] < (3, 4, 9))).all(1)
    assert_equal(device.sites(y), sites[keep])
    assert_equal(device.get(y.features), device.get(x.features)[keep])
    assert y.spatial_shape == SHAPE


def test_bad_axes_and_boxes(x):
    for call, word in [
        (lambda: sa.crop(x, 3, 1), "above"),
        (lambda: sa.flip(x, 3), "axis"),
        (lambda: sa.flip(x, (0, -3)), "repeats"),
        (lambda: sa.transpose(x, (0, 1)), "each of the 3"),
    ]:
        with pytest.raises(ValueError, match=word):
            call()


def test_align(device):
    a = device.tensor([[2], [0], [1]], np.float32([3, 1, 2]))
    b = device.tensor([[1], [5], [2], [0]], [[10, 11], [50, 51], [20, 21], [7, 7]], [0, 0, 0, 1])
    left, right = sa.align(a, b, how="inner")
    assert left.grid is right.grid and device.sites(left).tolist() == [[0, 1], [0, 2]]
    assert device.get((right - left).features).tolist() == [[8, 9], [17, 18]]
    left, right = sa.align(a, b, fill=np.nan)
    assert_equal(device.get(left.features)[:, 0], [1, 2, 3, np.nan, np.nan], np.float32)
    assert_equal(device.get(right.features)[:, 0], [np.nan, 10, 20, 50, 7], np.float64)
    assert len(sa.align(a, b, a[:1], how="inner")[2]) == 1
    with pytest.raises(ValueError, match="lattice"):
        sa.align(a, device.tensor([[0]], [1.0], voxel_size=2))


def test_fill(device):
    x = device.tensor([[1]], np.uint8([5]), spatial_shape=3)
    assert_equal(device.get(x.todense(True, fill=255)), [[[255, 5, 255]]], np.uint8)
    assert_equal(device.get(sa.reindex(x[:0], x, fill=0.5).features), [[0.5]], np.float64)
    for tensor, fill in (x, -1), (x.astype(np.float16), 1e9), (x, [1, 2]):
        with pytest.raises(ValueError, match="fill"):
            tensor.todense(fill=fill)


def test_normalized_interpolation_does_not_fade_beside_a_hole(device):
    x = device.tensor([[0, 0], [1, 0]], [10.0, 20.0])
    positions = device.put([[0.25, 0.5], [-0.9, 0.0], [0.0, 1.0], [np.nan, 0.0]])
    values, pullback = sa.interpolate.vjp(x, positions, normalize=True)
    np.testing.assert_allclose(device.get(values)[:, 0], [12.5, 10, 0, 0])
    d_x, d_positions = pullback(device.put(np.ones((4, 1))))
    np.testing.assert_allclose(device.get(d_x)[:, 0], [1.75, 0.25])
    np.testing.assert_allclose(device.get(d_positions), [[10, 0], [0, 0], [0, 0], [0, 0]], atol=1e-12)


def test_deposit_is_the_transpose_of_interpolate(device, x):
    rng = np.random.default_rng(1)
    arrays = rng.uniform(-1, 6, (50, 3)).astype(np.float32), normal(rng, 50, 2), rng.integers(0, 2, 50)
    positions, features, batch = map(device.put, arrays)
    y = sa.deposit(positions, features, x, batch)
    assert y.grid is x.grid
    assert_equal(device.get(y.features), device.get(sa.interpolate.vjp(x, positions, batch)[1](features)[0]))


@pytest.mark.parametrize("library", ["scipy", "sparse"])
def test_to_coo_and_back(device, x, library):
    pytest.importorskip(library)
    array = sa.to_coo(x, library, batched=True)
    assert_equal(array.todense(), device.get(x.todense()))
    back = sa.from_coo(array, batched=True)
    assert len(back) == len(x)
    assert_equal(back.todense(), device.get(x.todense()))
    one = sa.unstack(x)[1][:, 0]
    assert_equal(sa.from_coo(sa.to_coo(one, library)).todense(), device.get(one.todense()))
    with pytest.raises(ValueError, match="batched=True"):
        sa.to_coo(x, library)


def test_from_coo_adds_repeats_and_refuses_another_background():
    matrix = scipy.sparse.coo_array(([1, 2, 0], ([1, 1, 0], [2, 2, 0])), (2, 3))
    for array in matrix, matrix.tocsr():
        x = sa.from_coo(array)
        assert (x.coords.tolist(), x.features.tolist()) == ([[0, 0], [1, 2]], [[0], [3]])
    with pytest.raises(TypeError, match="sparse array"):
        sa.from_coo(np.eye(2))
    with pytest.raises(ValueError, match="fill_value"):
        sa.from_coo(pytest.importorskip("sparse").COO([[0]], [1.0], (2,), fill_value=np.nan))
