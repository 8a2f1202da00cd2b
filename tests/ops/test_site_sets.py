"""`union`, `prune`, `reindex` and `concatenate`."""

import numpy as np
import pytest

import sparsearr as sa
from tests.support.checks import assert_close, assert_equal
from tests.support.inputs import BFLOAT16, INT32_MAX, grid_on, normal, random_sites, random_tensor, tensor_on


@pytest.mark.parametrize("sizes", [(30, 40, 0, 25), (0, 0), (1, 1)])
@pytest.mark.parametrize("dtype", [np.float32, BFLOAT16])
def test_union(device, sizes, dtype):
    rng = np.random.default_rng(0)
    sites = [random_sites(rng, n, (4, 5), 3, low=-2) * [INT32_MAX // 2, 1, 1] for n in sizes]
    features = [normal(rng, n, 3, dtype=dtype) for n in sizes]
    tensors = [tensor_on(device, *pair, voxel_size=0.5) for pair in zip(sites, features, strict=True)]
    y, pullback = sa.union.vjp(*tensors)
    distinct, index = np.unique(np.vstack(sites), axis=0, return_inverse=True)
    want, grad = np.zeros((len(distinct), 3)), normal(rng, len(distinct), 3, dtype=dtype)
    np.add.at(want, index.ravel(), np.vstack(features).astype(float))
    assert_equal(device.sites(y), distinct)
    assert (y.batch_size, y.voxel_size[0]) == (max(x.batch_size for x in tensors), 0.5)
    assert_close(device.get(y.features), want, dtype)
    gradients = [device.get(gradient) for gradient in pullback(device.put(grad))]
    assert tuple(map(len, gradients)) == sizes
    assert_equal(np.vstack(gradients), grad[index.ravel()], dtype)


def test_mixed_types_promote_and_each_gradient_has_its_own(device):
    x, y = device.tensor([[1], [0]], np.ones(2, np.float32)), device.tensor([[1], [0]], np.ones(2))
    z, pullback = sa.union.vjp(x, y)
    assert (z.dtype, *(g.dtype for g in pullback(z.features))) == (np.float64, np.float32, np.float64)
    z, pullback = sa.concatenate.vjp([x, y])
    assert (z.dtype, *(g.dtype for g in pullback(z.features)[0])) == (np.float64, np.float32, np.float64)
    labels = device.tensor([[1], [0]], np.array([3, 4], np.int16))
    assert_equal(device.get(sa.union(labels, labels).features), [[8], [6]], np.int16)


@pytest.mark.parametrize(("rows", "share"), [(50, 0.5), (50, 0), (50, 1), (0, 1)])
def test_prune(device, rows, share):
    rng = np.random.default_rng(0)
    x, mask = random_tensor(device, rng, rows, spatial_shape=(7, 6, 8), origin=2), rng.random(rows) < share
    y, pullback = sa.prune.vjp(x, device.put(mask))
    assert_equal(device.sites(y), device.sites(x)[mask])
    assert_equal(device.get(y.features), device.get(x.features)[mask])
    assert (y.spatial_shape, y.batch_size, y.origin[0]) == ((7, 6, 8), 2, 2)
    assert_equal(device.get(pullback(y.features)[0]), device.get(x.features) * mask[:, None])
    assert_equal(device.get(y.lookup(y.coords, y.batch)), np.arange(mask.sum()))


def test_a_pruned_tensor_has_the_bounds_of_its_own_sites(device):
    x = device.tensor([[3], [-9], [1]], [1.0, -1.0, 2.0])
    assert_equal(device.get(sa.prune(x, x > 0).grid.replace(spatial_shape=4).coords), [[3], [1]])


@pytest.mark.parametrize(("rows", "wanted"), [(40, 30), (0, 5), (5, 0)])
def test_reindex(device, rows, wanted):
    rng = np.random.default_rng(0)
    sites, others = (random_sites(rng, n, (4, 5), 3) for n in (rows, wanted))
    features, grad, onto = normal(rng, rows, 2), normal(rng, wanted, 2), grid_on(device, others)
    x, same = tensor_on(device, sites, features), (others[:, None] == sites).all(axis=2)
    y, pullback = sa.reindex.vjp(x, onto)
    assert y.grid is onto
    assert_equal(device.get(y.features), same @ features, np.float32)
    assert_equal(device.get(pullback(device.put(grad))[0]), same.T @ grad, np.float32)
    assert_equal(device.get(sa.reindex(x, x).features), features)


@pytest.mark.parametrize("rows", [0, 20])
def test_concatenate(device, rows):
    tensors = [random_tensor(device, np.random.default_rng(0), rows, channels) for channels in (2, 1, 4)]
    y, pullback = sa.concatenate.vjp(tensors)
    assert y.grid is tensors[0].grid
    assert_equal(device.get(y.features), np.hstack([device.get(x.features) for x in tensors]))
    for gradient, x in zip(pullback(y.features)[0], tensors, strict=True):
        assert_equal(device.get(gradient), device.get(x.features))


def replaced(x, **options):
    return sa.SparseTensor(x.grid.replace(**options), x.features)


@pytest.mark.parametrize(
    ("call", "error", "word"),
    [
        (lambda x: sa.union(x, replaced(x, voxel_size=2)), ValueError, "lattice"),
        (lambda x: sa.union(x, x, replaced(x, spatial_shape=5)), ValueError, "spatial_shape"),
        (lambda x: sa.union(x, sa.concatenate([x, x])), ValueError, "channels"),
        (lambda x: sa.union(x, x.features), TypeError, "y must be a SparseTensor"),
        (lambda x: sa.prune(x, [True]), ValueError, "mask"),
        (lambda x: sa.prune(x, [1, 0]), TypeError, "booleans"),
        (lambda x: sa.prune(x, sa.union(x, x) > 0), ValueError, "same sites"),
        (lambda x: sa.reindex(x, replaced(x, origin=1)), ValueError, "lattice"),
        (lambda x: sa.reindex(x, x.coords), TypeError, "onto"),
        (lambda x: sa.concatenate([x, sa.union(x, x)]), ValueError, "reindex"),
        (lambda x: sa.concatenate([]), ValueError, "empty"),
        (lambda x: sa.concatenate(x), TypeError, "list"),
    ],
)
def test_bad_arguments(device, call, error, word):
    with pytest.raises(error, match=word):
        call(device.tensor([[1], [0]], [1.0, 2.0]))
