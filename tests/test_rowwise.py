"""`relu`, `batch_norm` and `batch_stats`, on tensors and on plain arrays."""

import numpy as np
import pytest

import sparsearr as sa
from tests.checks import assert_close, assert_equal
from tests.inputs import FLOATS, HALVES, normal, random_tensor

DTYPES = [pytest.param(FLOATS[0], marks=pytest.mark.simd), *FLOATS[1:]]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("rows", [0, 131])
def test_relu(device, rows, dtype):
    rng = np.random.default_rng(0)
    x, grad = random_tensor(device, rng, rows, 17, dtype=dtype), normal(rng, rows, 17, dtype=dtype)
    features = device.get(x.features).astype(float)
    y, pullback = sa.relu.vjp(x)
    assert y.grid is x.grid
    assert_close(device.get(y.features), np.maximum(features, 0), dtype)
    assert_close(device.get(sa.relu(x.features)), np.maximum(features, 0), dtype)
    assert_close(device.get(pullback(device.put(grad))[0]), grad.astype(float) * (features > 0), dtype)


def test_relu_at_special_values(device):
    assert_equal(device.get(sa.relu(device.put([[np.nan, -np.inf, np.inf]]))), [[np.nan, 0, np.inf]])
    _, pullback = sa.relu.vjp(device.put([[-1.0, 0.0, 1.0]]))
    assert_equal(device.get(pullback(device.put([[np.inf, 5.0, 5.0]]))[0]), [[0, 0, 5]])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(("rows", "channels"), [(150, 1), (131, 50), (3100, 17)])
@pytest.mark.parametrize("given", [False, True])
def test_batch_norm(device, given, rows, channels, dtype):
    rng = np.random.default_rng(0)
    host = [normal(rng, *shape, channels, dtype=dtype) for shape in [(rows,), (), (), (rows,)]]
    x, weight, bias, grad = [array.astype(float) for array in host]
    wide = np.float32 if dtype in HALVES else dtype
    stats = {"mean": normal(rng, channels, dtype=wide), "var": np.full(channels, 2, wide)} if given else {}
    mean, var = stats.values() if given else (x.mean(axis=0), x.var(axis=0))
    unit = (x - mean) / np.sqrt(var + 1e-3)
    through = grad if given else grad - grad.mean(axis=0) - unit * (grad * unit).mean(axis=0)

    stats = {name: device.put(array) for name, array in stats.items()}
    y, pullback = sa.batch_norm.vjp(*map(device.put, host[:3]), eps=1e-3, **stats)
    d_x, d_weight, d_bias = map(device.get, pullback(device.put(host[3])))
    assert_close(device.get(y), unit * weight + bias, dtype)
    assert_close(d_x, through * weight / np.sqrt(var + 1e-3), dtype)
    assert_close(d_weight, (grad * unit).sum(axis=0), wide)
    assert_close(d_bias, grad.sum(axis=0), wide)


def test_batch_stats_are_what_batch_norm_uses(device):
    x = random_tensor(device, np.random.default_rng(0))
    features = device.get(x.features).astype(float)
    mean, var = sa.batch_stats(x)
    assert_close(device.get(mean), features.mean(axis=0), np.float32)
    assert_close(device.get(var), features.var(axis=0), np.float32)
    y = sa.batch_norm(x)
    assert y.grid is x.grid
    assert_close(
        device.get(y.features), device.get(sa.batch_norm(x.features, mean=mean, var=var)), np.float32
    )


@pytest.mark.parametrize(("dtype", "offset"), [("float32", 1e4), ("float64", 1e9)])
def test_variance_survives_a_large_mean(device, dtype, offset):
    features = (np.random.default_rng(0).standard_normal((3100, 2)) + offset).astype(dtype)
    _, var = sa.batch_stats(device.put(features))
    np.testing.assert_allclose(device.get(var), features.astype(float).var(axis=0), rtol=1e-4)


@pytest.mark.parametrize("rows", [0, 1])
def test_batch_norm_of_few_rows(device, rows):
    x, bias = np.full((rows, 2), 7.3, np.float32), np.array([0.1, -2], np.float32)
    y, pullback = sa.batch_norm.vjp(device.put(x), device.put(bias * 3), device.put(bias))
    assert_equal(device.get(y), np.tile(bias, (rows, 1)))
    for got, want in zip(pullback(device.put(np.ones_like(x))), [0 * x, [0, 0], [rows, rows]], strict=True):
        assert_equal(device.get(got), want)


def test_bad_arguments(device):
    x, two, three = device.put(np.ones((4, 3))), device.put(np.ones(2)), device.put(np.ones(3))
    for options, word in [
        ({"weight": two}, "weight"),
        ({"bias": two}, "bias"),
        ({"mean": two, "var": three}, "mean"),
        ({"mean": three, "var": two}, "var"),
        ({"mean": three}, "var"),
        ({"eps": -1}, "eps"),
    ]:
        with pytest.raises(ValueError, match=word):
            sa.batch_norm(x, **options)
    with pytest.raises(ValueError, match="shape"):
        sa.batch_norm(device.put(np.ones((2, 2, 2))))


def test_relu_of_rows_that_start_anywhere(device):
    host = normal(np.random.default_rng(0), 400, 3)
    x = device.put(host)
    for first, other in [(1, 0), (0, 1)]:
        y, pullback = sa.relu.vjp(x[first : first + 399])
        rows, grad = host[first : first + 399], host[other : other + 399]
        assert_equal(device.get(y), np.maximum(rows, 0))
        assert_equal(device.get(pullback(x[other : other + 399])[0]), np.where(rows > 0, grad, 0))


def test_statistics_survive_an_outlier_in_the_first_row(device):
    features = normal(np.random.default_rng(0), 1300, 33)
    features[0] = 1e6
    mean, var = map(device.get, sa.batch_stats(device.put(features)))
    np.testing.assert_allclose(mean, features.astype(float).mean(axis=0), rtol=1e-5)
    np.testing.assert_allclose(var, features.astype(float).var(axis=0), rtol=1e-5)
