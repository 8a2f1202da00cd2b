"""`SparseTensor`, its arithmetic, and the ways to and from dense arrays and batches."""

import operator
import pickle

import numpy as np
import pytest

import sparsearr as sa
from tests.support.checks import assert_close, assert_equal, assert_same_bits
from tests.support.inputs import FLOATS, normal, random_sites, random_tensor, tensor_on


def test_a_tensor_is_a_grid_and_features(device):
    x = device.tensor([[2, 0], [1, 1]], [5.0, 6.0], [1, 0], spatial_shape=(3, 3), voxel_size=0.5, origin=2)
    assert_equal(device.get(x.features), [[5], [6]], np.float64)
    assert_equal(device.sites(x), [[1, 2, 0], [0, 1, 1]])
    assert (x.ndim, x.batch_size, x.spatial_shape, x.device, x.dtype) == (
        2,
        2,
        (3, 3),
        device.label,
        np.float64,
    )
    assert (x.voxel_size.tolist(), x.origin.tolist()) == ([0.5, 0.5], [2, 2])
    wide = device.put(np.ones((2, 3), np.float32))
    for y in (sa.SparseTensor(x.grid, wide), x.with_features(wide), x.astype(np.float32)):
        assert y.grid is x.grid
        assert y.dtype == np.float32


def test_moving_and_pickling(device):
    x = random_tensor(device, np.random.default_rng(0), spatial_shape=(7, 6, 8))
    assert_equal(x.to("cpu").features, device.get(x.features))
    for copy in (x.to("cpu").to(device.label), pickle.loads(pickle.dumps(x))):
        assert (copy.device, copy.spatial_shape) == (x.device, x.spatial_shape)
        assert_equal(device.sites(copy), device.sites(x))
        assert_same_bits(device.get(copy.features), device.get(x.features))


@pytest.mark.parametrize(
    ("rule", "want"),
    [("sum", [-9, 8, 7]), ("mean", [-3, 4, 7]), ("max", [-1, 6, 7]), ("first", [-3, 2, 7])],
)
def test_duplicates_merge_in_order_of_first_appearance(device, rule, want):
    coords, batch = [[9], [1], [9], [9], [1], [9]], [0, 0, 0, 1, 0, 0]
    x = device.tensor(coords, [-3.0, 2, -1, 7, 6, -5], batch, duplicates=rule)
    assert_equal(device.sites(x), [[0, 9], [0, 1], [1, 9]])
    assert_equal(device.get(x.features)[:, 0], want)


def test_bad_tensors(device):
    x = device.tensor([[0], [1]], [1.0, 2.0])
    for call, word in [
        (lambda: device.tensor([[0], [0]], [1.0, 2.0]), "duplicates"),
        (lambda: device.tensor([[0]], [1.0], duplicates="last"), "duplicates"),
        (lambda: device.tensor([[0], [0]], [1.0], duplicates="sum"), "features"),
        (lambda: device.tensor([[0]], [1.0, 2.0]), "features"),
        (lambda: device.tensor([[0]], [[[1.0]]]), "features"),
        (lambda: x.with_features(device.put([1.0])), "features"),
        (lambda: sa.SparseTensor(x.grid, x.features, voxel_size=2), "(?i)grid"),
        (lambda: x.to("tpu"), "tpu"),
        (lambda: np.asarray(x), "todense"),
        (lambda: x.todense(), "spatial_shape"),
    ]:
        with pytest.raises((ValueError, TypeError), match=word):
            call()


@pytest.mark.parametrize("op", [operator.add, operator.sub, operator.mul, operator.truediv, np.maximum])
def test_arithmetic_acts_on_the_features(device, op):
    rng = np.random.default_rng(0)
    sites, a, b, row = random_sites(rng, 50, (9, 9)), normal(rng, 50, 3), normal(rng, 50, 3), normal(rng, 3)
    x, y = tensor_on(device, sites, a), tensor_on(device, sites, b)
    for got, want in [
        (op(x, y), op(a, b)),
        (op(x, 2.0), op(a, 2.0)),
        (op(2.0, x), op(2.0, a)),
        (op(x, device.put(row)), op(a, row)),
        (np.exp(-abs(x)), np.exp(-abs(a))),
    ]:
        assert got.grid is x.grid
        assert_close(device.get(got.features), want, np.float32)


def test_tensors_combine_only_on_the_same_rows(device):
    x = device.tensor([[0], [1]], [1.0, 2.0])
    for coords, batch in [([[1], [0]], None), ([[0], [2]], None), ([[0], [1]], [0, 1]), ([[0]], None)]:
        with pytest.raises(ValueError, match="sites"):
            x + device.tensor(coords, np.ones(len(coords)), batch)


def test_a_tensor_is_never_changed_in_place(device):
    x = y = device.tensor([[0], [1]], [1.0, 2.0])
    y += 1
    with pytest.raises(TypeError):
        np.add(x, 1, out=x)
    assert_equal(device.get(x.features), [[1], [2]])
    assert_equal(device.get(y.features), [[2], [3]])


@pytest.mark.parametrize("dtype", [*FLOATS, np.dtype("uint8")], ids=str)
@pytest.mark.parametrize("rows", [0, 60])
def test_to_dense_and_back(device, rows, dtype):
    rng = np.random.default_rng(0)
    sites, features = random_sites(rng, rows, (4, 5, 6), 2), rng.integers(0, 3, (rows, 3)).astype(dtype)
    features[:, 1] = 7
    x = tensor_on(device, sites, features, spatial_shape=(4, 5, 6), batch_size=3)
    want = np.zeros((3, 4, 5, 6, 3), dtype)
    want[tuple(sites.T)] = features
    assert_same_bits(device.get(x.todense()), want)
    assert_same_bits(device.get(sa.todense(x, channels_first=True)), np.moveaxis(want, -1, 1))
    back, order = sa.from_dense(device.put(want)), np.lexsort(sites.T[::-1])
    assert (back.spatial_shape, back.batch_size) == ((4, 5, 6), 3)
    assert_equal(device.sites(back), sites[order])
    assert_same_bits(device.get(back.features), features[order])


def test_from_a_bare_volume(device):
    x = sa.from_dense(device.put([[0, np.nan, -0.0], [-2, 0, 0]]), ndim=2)
    assert (x.spatial_shape, x.batch_size) == ((2, 3), 1)
    assert_equal(device.sites(x), [[0, 0, 1], [0, 1, 0]])
    assert_equal(device.get(x.features), [[np.nan], [-2]])


def test_stack_offsets_batch_ids_and_unstack_splits(device):
    a = device.tensor([[3], [1], [2]], [1.0, 2.0, 3.0], [1, 0, 1], voxel_size=0.1)
    empty = device.tensor(np.empty((0, 1), int), np.empty(0), voxel_size=0.1)
    b = device.tensor([[3]], [4.0], voxel_size=0.1 * 3 / 3)
    x = sa.stack([a, empty, b])
    assert x.batch_size == 4
    assert_equal(device.sites(x), [[1, 3], [0, 1], [1, 2], [3, 3]])
    assert_equal(device.get(x.features)[:, 0], [1, 2, 3, 4])
    parts = sa.unstack(x)
    assert [device.sites(part).tolist() for part in parts] == [[[0, 1]], [[0, 3], [0, 2]], [], [[0, 3]]]
    assert [device.get(part.features)[:, 0].tolist() for part in parts] == [[2], [1, 3], [], [4]]
    assert {(part.batch_size, part.voxel_size[0]) for part in parts} == {(1, 0.1)}


def test_stack_refuses_what_does_not_agree(device):
    x = device.tensor([[0]], [1.0])
    for other, word in [
        (device.tensor([[0]], [1.0], voxel_size=2), "voxel.size"),
        (device.tensor([[0]], [1.0], origin=2), "origin"),
        (device.tensor([[0]], [[1.0, 2.0]]), "channel"),
        (device.tensor([[0, 0]], [1.0]), "axes"),
    ]:
        with pytest.raises(ValueError, match=word):
            sa.stack([x, other])
    with pytest.raises(ValueError, match="tensor"):
        sa.stack([])
