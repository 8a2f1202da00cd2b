"""`relu`, `linear` and the norms, on tensors and on plain arrays."""

import numpy as np
import pytest

import sparsearr as sa
from tests.support.checks import assert_close, assert_equal, assert_same_bits
from tests.support.inputs import FLOATS, HALVES, normal, random_tensor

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
        sa.batch_norm(device.put(np.ones(2)))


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


def normalised(x, grad, axis, eps):
    """`x` normalised along an axis, and the gradient of `x` for that one of the result."""
    spread = np.sqrt(x.var(axis, keepdims=True) + eps)
    unit = (x - x.mean(axis, keepdims=True)) / spread
    return unit, (
        grad - grad.mean(axis, keepdims=True) - unit * (grad * unit).mean(axis, keepdims=True)
    ) / spread


def check_norm(device, function, batch, channels, dtype, offset=0):
    rng, rows = np.random.default_rng(0), len(batch)
    host = [normal(rng, *shape, channels, dtype=dtype) for shape in [(rows,), (), (), (rows,)]]
    host[0] += offset
    x, weight, bias, grad = [array.astype(float) for array in host]
    unit, through = np.zeros((2, rows, channels))
    for entry in np.unique(batch):
        own, axis = batch == entry, int(function is sa.layer_norm)
        unit[own], through[own] = normalised(x[own], grad[own] * weight, axis, 1e-3)

    tensor = device.tensor(np.arange(rows)[:, None], host[0], batch)
    y, pullback = function.vjp(tensor, device.put(host[1]), device.put(host[2]), eps=1e-3)
    d_x, d_weight, d_bias = map(device.get, pullback(device.put(host[3])))
    wide = np.float32 if dtype in HALVES else dtype
    assert y.grid is tensor.grid
    assert_close(device.get(y.features), unit * weight + bias, dtype)
    assert_close(d_x, through, dtype)
    assert_close(d_weight, (grad * unit).sum(axis=0), wide)
    assert_close(d_bias, grad.sum(axis=0), wide)


@pytest.mark.parametrize("dtype", DTYPES[:3], ids=str)
@pytest.mark.parametrize(("rows", "channels"), [(0, 3), (5, 1), (300, 17), (11, 64), (9, 150)])
def test_layer_norm(device, rows, channels, dtype):
    check_norm(device, sa.layer_norm, np.zeros(rows, int), channels, dtype)


BATCHES = {
    "no rows": [],
    "one entry": [2] * 9,
    "one row each": [1, 0, 2],
    "in turn": np.repeat([1, 2, 4, 5, 6], [128, 1, 700, 195, 3]),
    "shuffled": np.random.default_rng(0).choice([0, 1, 3], 900),
    "far apart": np.tile([2**31 - 2, 0, 70_000], 20),
}


@pytest.mark.parametrize("dtype", DTYPES[:3], ids=str)
@pytest.mark.parametrize("batch", BATCHES)
def test_instance_norm(device, batch, dtype):
    check_norm(device, sa.instance_norm, np.array(BATCHES[batch], int), 35, dtype)


@pytest.mark.parametrize("function", [sa.layer_norm, sa.instance_norm])
def test_norms_survive_a_large_mean(device, function):
    check_norm(device, function, np.arange(90) % 3, 21, np.float32, offset=1e4)


@pytest.mark.parametrize("function", [sa.batch_norm, sa.instance_norm, sa.layer_norm])
@pytest.mark.parametrize("size", [1e18, 1e25, 1e35])
def test_norms_survive_squares_that_overflow(device, function, size):
    rng, axis = np.random.default_rng(0), int(function is sa.layer_norm)
    x, grad = normal(rng, 2, 300, 21)
    sizes = np.expand_dims(np.resize(np.float32([size, 1]), x.shape[1 - axis]), axis)
    x = (x + 1) * sizes
    unit, through = normalised(x.astype(float), grad.astype(float), axis, 1e-5)
    y, pullback = function.vjp(device.put(x), device.put(np.ones(21, np.float32)))
    d_x, d_weight, _ = pullback(device.put(grad))
    assert_close(device.get(y), unit, np.float32)
    assert_close(device.get(d_x) * sizes, through * sizes, np.float32)
    assert_close(device.get(d_weight), (grad * unit).sum(axis=0), np.float32)


def test_batch_entries_never_mix(device):
    x = device.tensor([[0], [1], [2], [3]], [np.nan, 1, np.inf, 5], [0, 2, 0, 2])
    assert_equal(device.get(sa.instance_norm(x, eps=0).features), [[np.nan], [-1], [np.nan], [1]])


def test_an_empty_entry_adds_nothing_to_a_gradient(device):
    x = device.tensor([[0], [1], [2], [3]], [1.0, 1, 3, 5], [0, 2, 0, 2])
    _, pullback = sa.instance_norm.vjp(x, device.put([1.0]), eps=0)
    assert_equal(device.get(pullback(x.features)[1]), [6])


def test_norms_of_plain_arrays_without_parameters(device):
    x = normal(np.random.default_rng(0), 7, 5, dtype=float)
    for function, axis in (sa.instance_norm, 0), (sa.layer_norm, 1):
        y, pullback = function.vjp(device.put(x))
        d_x, *others = pullback(device.put(x**2))
        assert_close(np.stack([device.get(y), device.get(d_x)]), normalised(x, x**2, axis, 1e-5), np.float64)
        assert others == [None, None]
        with pytest.raises(ValueError, match="bias"):
            function(device.put(x), bias=device.put(x[:, 0]))
        with pytest.raises(ValueError, match="eps"):
            function(device.put(x), eps=-1)


@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(0, 3, 2), (4, 1, 1), (1100, 5, 19)])
def test_linear(device, rows, inputs, outputs):
    rng = np.random.default_rng(0)
    shapes = (rows, inputs), (inputs, outputs), (outputs,), (rows, outputs)
    host = [normal(rng, *shape) for shape in shapes]
    x, weight, bias, grad = [array.astype(float) for array in host]
    y, pullback = sa.linear.vjp(*map(device.put, host[:3]))
    wanted = x @ weight + bias, grad @ weight.T, x.T @ grad, grad.sum(axis=0)
    for got, want in zip([y, *pullback(device.put(host[3]))], wanted, strict=True):
        assert_close(device.get(got), want, np.float32)


def test_a_tensor_times_a_matrix_is_linear(device):
    rng = np.random.default_rng(0)
    x, weight = random_tensor(device, rng, channels=5), normal(rng, 5, 19)
    want = device.get(sa.linear(x, device.put(weight)).features)
    assert (x @ device.put(weight)).grid is x.grid
    assert_same_bits(device.get((x @ device.put(weight)).features), want)
    assert_close(device.get((x @ device.put(weight[:, 0])).features), want[:, :1], np.float32)
    exact = device.tensor([[0]], [[2**60 + 1, 1]]) @ device.put([[1], [2]])
    assert_equal(device.get(exact.features), [[2**60 + 3]], np.int64)
    for wrong in weight.T, weight[None], weight[:, :0]:
        with pytest.raises(ValueError, match=r"weight must have shape \(5, Cout\)"):
            x @ device.put(wrong)
    with pytest.raises(ValueError, match="bias"):
        sa.linear(x, device.put(weight), device.put(weight[:, 0]))


def test_the_thread_count_changes_no_bit(set_threads):
    rng = np.random.default_rng(0)
    batch, vector = rng.integers(0, 3, 30_001), normal(rng, 37)
    x = sa.SparseTensor(np.arange(len(batch))[:, None], normal(rng, len(batch), 37), batch)
    calls = [(sa.linear, normal(rng, 37, 37), vector), (sa.gelu,), (sa.cross_entropy, batch)]
    calls += [(norm, vector, vector) for norm in (sa.batch_norm, sa.instance_norm, sa.layer_norm)]
    for function, *args in [*calls, (sa.binary_cross_entropy, x.features > 1)]:
        runs = []
        for threads in 1, 3:
            set_threads(threads)
            y, pullback = function.vjp(x, *args)
            runs.append([y := getattr(y, "features", y), *pullback(y)])
        for got, want in zip(*runs, strict=True):
            assert_same_bits(got, want)


@pytest.mark.simd
@pytest.mark.parametrize("function", [sa.instance_norm, sa.layer_norm])
@pytest.mark.parametrize("channels", [256, 260])
def test_results_too_large_for_the_cpu_cache(function, channels):
    block, copies = normal(np.random.default_rng(0), 130, channels), 128
    y, pullback = function.vjp(np.tile(block, (copies, 1)))
    wanted = normalised(block.astype(float), block**2, int(function is sa.layer_norm), 1e-5)
    for got, want in zip([y, pullback(np.tile(block**2, (copies, 1)))[0]], wanted, strict=True):
        assert (got.reshape(copies, *block.shape) == got[: len(block)]).all()
        assert_close(got[: len(block)], want, np.float32)
