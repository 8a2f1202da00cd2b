"""To NumPy, a tensor is its rows of features: indexing, reductions and NumPy's functions."""

import numpy as np
import pytest

import sparsearr as sa
from tests.support.checks import assert_close, assert_equal
from tests.support.inputs import normal, random_sites, tensor_on


@pytest.fixture
def sample(device):
    rng = np.random.default_rng(0)
    sites, features = random_sites(rng, 6, (5, 5), 2), normal(rng, 6, 3)
    return tensor_on(device, sites, features), sites, features


MASK = np.array([1, 0, 0, 1, 1, 0], bool)


@pytest.mark.parametrize("rows", [MASK, slice(1, None, 2), slice(None, None, -1), slice(0), [4, -1, 0], []])
@pytest.mark.parametrize("channels", [slice(None), -1, slice(2), [2, 2, 0], np.array([True, False, True])])
def test_indexing(device, sample, rows, channels):
    x, sites, features = sample
    y = x[device.put(rows) if isinstance(rows, np.ndarray) else rows, channels]
    assert_equal(device.sites(y), sites[rows])
    assert_equal(
        device.get(y.features), features[rows][:, [channels] if isinstance(channels, int) else channels]
    )
    assert y.batch_size == x.batch_size and y.shape == y.features.shape


def test_a_tensor_is_a_mask_and_channels_keep_the_grid(device, sample):
    x, sites, features = sample
    assert_equal(device.sites(x[x[:, 0] > 0]), sites[features[:, 0] > 0])
    for y in x[:, 1:], x[..., 0], x[:], x.copy():
        assert y.grid is x.grid and y.features is not x.features


@pytest.mark.parametrize(
    ("key", "word"),
    [
        (0, r"features\[i\]"),
        ([1, 1], "repeats"),
        ([1, -5], "repeats"),
        ([6], "holds 6"),
        ([-7], "holds -7"),
        ([0.5], "integers"),
        ([[1]], "1-D"),
        ([True], "mask"),
        ((..., 3), "holds 3"),
        ((..., slice(0)), "no channel"),
        ((..., 0, 0), "sa.crop"),
        (None, "sa.crop"),
    ],
)
def test_a_bad_index(sample, key, word):
    with pytest.raises((IndexError, TypeError), match=word):
        sample[0][key]


def test_a_tensor_does_not_iterate(sample):
    with pytest.raises(TypeError, match="iterable"):
        list(sample[0])


@pytest.mark.parametrize("function", [np.sum, np.mean, np.min, np.max, np.amax, np.any, np.all])
@pytest.mark.parametrize("axis", [None, 0, 1, -1, (0, 1)])
def test_reductions(device, sample, function, axis):
    x, _, features = sample
    got, per_row = function(x, axis), axis in (1, -1)
    want = function(features, axis, keepdims=per_row)
    if per_row:
        assert got.grid is x.grid
    got = got.features if per_row else got
    got = np.asarray(got) if device.name == "cpu" else device.get(got)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    np.testing.assert_allclose(got, want, 1e-6, 1e-6)


def test_sums_are_kept_wide():
    x = sa.SparseTensor(np.arange(5000)[:, None], np.ones((5000, 2), np.float16))
    assert x.sum(0).tolist() == [5000, 5000] and x.mean().dtype == np.float16
    assert x.astype(np.int8).sum() == 10_000


def test_reductions_of_no_sites_and_over_space(sample):
    x = sample[0]
    assert x[:0].sum(0).shape == (3,) and len(x[:0].max(1)) == 0
    with pytest.raises(ValueError, match="no sites"):
        x[:0].mean()
    with pytest.raises(ValueError, match="rows and channels"):
        x.sum(2)


def test_where_clip_and_percentile(device, sample):
    x, _, a = sample
    for got, want in [
        (np.where(x > 0, x, -1), np.where(a > 0, a, -1)),
        (np.where(device.put(MASK[:, None]), 2 * x, x), np.where(MASK[:, None], 2 * a, a)),
        (np.clip(x, -0.5, None), np.clip(a, -0.5, None)),
        (np.clip(x, max=x[:, 0]), np.minimum(a, a[:, :1])),
        (np.percentile(x, 30, axis=1), np.percentile(a, 30, axis=1)[:, None]),
    ]:
        assert got.grid is x.grid
        assert_close(device.get(got.features), want, np.float32)
    assert_equal(device.get(np.percentile(x, [5, 50], 0)), np.percentile(a, [5, 50], 0))


def test_comparing_tensors(device, sample):
    x, sites, features = sample
    twin = tensor_on(device, sites, features)
    assert np.array_equal(x, x) and np.array_equal(x, twin) and np.array_equal(x, twin.features)
    assert not np.array_equal(x, x + 1) and not np.array_equal(x, sa.shift(x, 1)[:])
    assert not np.array_equal(x, tensor_on(device, sites[::-1], features))
    assert np.allclose(x, twin + 1e-9) and not np.allclose(x, twin + 0.1)
    with pytest.raises(ValueError, match="same sites"):
        np.allclose(x, x[::-1])


def test_other_functions_refuse_or_read_attributes(sample):
    x = sample[0]
    assert (np.shape(x), np.result_type(x)) == ((6, 3), np.float32)
    for call in np.sort, np.median, lambda x: np.concatenate([x, x]), lambda x: np.array_equiv(x, x):
        with pytest.raises(TypeError, match="features"):
            call(x)


def test_a_value_for_each_row_that_goes_along_the_channels_warns(device, sample):
    x, weights = sample[0][:, 0], device.put(np.ones(6, np.float32))
    for call in lambda: x * weights, lambda: np.where(x > 0, weights, 0):
        with pytest.warns(RuntimeWarning, match=r"w\[:, None\]") as caught:
            assert call().shape == (6, 6)
        assert caught[0].filename == __file__
    assert (x * weights[:, None]).shape == (6, 1)
    assert (sample[0][:3] * weights[:3]).shape == (3, 3)


@pytest.mark.parametrize("axis", [None, 0, -1])
@pytest.mark.parametrize("function", [np.var, np.std, np.linalg.norm])
def test_spreads_and_norms(device, sample, function, axis):
    x, _, features = sample
    got, want = function(x.astype(np.float64), axis=axis), function(features.astype(np.float64), axis=axis)
    got = got.features[:, 0] if axis == -1 else got
    np.testing.assert_allclose(got if isinstance(got, np.generic) else device.get(got), want, strict=True)


def test_numpy_cannot_flip_a_tensor():
    with pytest.raises(TypeError, match=r"sa\.flip"):
        np.flip(sa.SparseTensor([[0, 0], [1, 2]], [1.0, 2.0]), 0)


def test_picking_a_channel_on_each_row_is_warned_of():
    x = sa.SparseTensor([[0], [1], [2]], np.ones((3, 2)))
    with pytest.warns(RuntimeWarning, match=r"x\.features\[rows, channels\]"):
        assert x[np.arange(3), [0, 1, 1]].shape == (3, 3)


def test_a_subclass_combines_with_a_tensor():
    x = sa.SparseTensor([[0]], [1.0])
    own = type("Own", (sa.SparseTensor,), {})(x.grid, x.features)
    assert np.array_equal(x + own, 2 * own) and np.array_equal(x, own)
