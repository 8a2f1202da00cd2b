"""The activations but for `relu`, which is in test_rowwise.py, and dense `(..., C)` arrays."""

import math

import ml_dtypes
import numpy as np
import pytest
import scipy.special

import sparsearr as sa
from tests.support.checks import assert_equal
from tests.support.inputs import BFLOAT16, random_tensor


def normal_distribution(x):
    """The probability of less than x, and the density. Exact integers take back the arguments' rounding."""
    top, bottom = x.as_integer_ratio()
    root = math.isqrt(1 << 255)  # sqrt(1 / 2) in 128 bits
    z, square = x * math.sqrt(0.5), x * x

    def lost(numerator, denominator, rounded):
        p, q = rounded.as_integer_ratio()
        return (numerator * q - p * denominator) / (denominator * q)

    density = math.exp(-square / 2) * (1 - lost(top**2, bottom**2, square) / 2) / math.sqrt(2 * math.pi)
    return math.erfc(-z) / 2 + density * math.sqrt(2) * lost(top * root, bottom << 128, z), density


def reference(name, x, parameter):
    """The value, the slope, and the size of the terms that the slope is the sum of."""
    if name == "gelu":
        below, density = np.array([normal_distribution(value) for value in x.ravel().tolist()]).T[..., None]
        return x * below, below + x * density, below + np.abs(x) * density
    on, off = scipy.special.expit(x), scipy.special.expit(-x)
    if name == "sigmoid":
        return on, on * off, on * off
    if name == "silu":
        return x * on, on * (1 + x * off), on * (1 + np.abs(x) * off)
    negative = np.minimum(x, 0)
    value, slope = (np.expm1(negative), np.exp(negative)) if name == "elu" else (x, 1)
    slope = np.where(x > 0, 1, parameter * slope)
    return np.where(x > 0, x, parameter * value), slope, np.abs(slope)


@pytest.mark.parametrize(
    "dtype", [pytest.param("float32", marks=pytest.mark.simd), "float64", BFLOAT16], ids=str
)
@pytest.mark.parametrize(
    ("name", "options", "parameter"),
    [
        ("leaky_relu", {}, 0.01),
        ("leaky_relu", {"negative_slope": -1.5}, -1.5),
        ("elu", {}, 1),
        ("elu", {"alpha": 0.3}, 0.3),
        ("gelu", {}, None),
        ("sigmoid", {}, None),
        ("silu", {}, None),
    ],
)
def test_each_value_is_right_to_a_few_roundings(device, name, options, parameter, dtype):
    sizes = np.concatenate(
        [np.geomspace(1e-20, 1000, 300), np.linspace(0, 13, 700), np.linspace(13, 40, 201)]
    )
    x, info = np.concatenate([sizes, -sizes]).astype(dtype)[:, None], ml_dtypes.finfo(dtype)
    y, pullback = getattr(sa, name).vjp(device.put(x), **options)
    (d_x,) = pullback(device.put(np.full_like(x, -2)))
    value, slope, size = reference(name, x.astype(float), parameter)
    roundings = 0.51 if dtype == BFLOAT16 else 6
    for got, want, scale in (y, value, np.abs(value)), (d_x, -2 * slope, 2 * size):
        assert got.dtype == dtype
        allowed = roundings * float(info.eps) * scale + 100 * float(info.tiny)
        np.testing.assert_array_less(np.abs(device.get(got).astype(float) - want), allowed)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("function", "values", "slopes"),
    [
        (sa.leaky_relu, [-np.inf, 0, np.inf], [0.01, 0.01, 1]),
        (sa.elu, [-1, 0, np.inf], [0, 1, 1]),
        (sa.gelu, [0, 0, np.inf], [0, 0.5, 1]),
        (sa.sigmoid, [0, 0.5, 1], [0, 0.25, 0]),
        (sa.silu, [0, 0, np.inf], [0, 0.5, 1]),
    ],
)
def test_special_values(device, function, values, slopes, dtype):
    y, pullback = function.vjp(device.put(np.array([[-np.inf, 0, np.inf, np.nan]], dtype)))
    assert_equal(device.get(y), [[*values, np.nan]])
    np.testing.assert_allclose(device.get(pullback(device.put(np.ones((1, 4))))[0])[0, :3], slopes, rtol=3e-7)


@pytest.mark.parametrize("function", [sa.leaky_relu, sa.elu, sa.gelu])
def test_tensors_integers_and_no_rows(device, function):
    x = random_tensor(device, np.random.default_rng(0), 0)
    y, pullback = function.vjp(x)
    assert y.grid is x.grid
    assert y.features.shape == pullback(y.features)[0].shape == (0, 4)
    assert_equal(device.get(function(device.put([[50, 0]]))), [[50, 0]], np.float64)


def test_bad_parameters():
    with pytest.raises(TypeError, match="negative_slope"):
        sa.leaky_relu([[1.0]], "steep")
    with pytest.raises(ValueError, match="alpha"):
        sa.elu([[1.0]], np.nan)


@pytest.mark.parametrize("dtype", [pytest.param("float32", marks=pytest.mark.simd), "float64"])
@pytest.mark.parametrize("shape", [(0, 3), (1,), (70, 5), (2, 3, 37)])
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax(device, name, shape, dtype):
    rng = np.random.default_rng(0)
    x, grad = (1000 + 3 * rng.standard_normal(shape)).astype(dtype), rng.standard_normal(shape).astype(dtype)
    x[..., 1::3] = -np.inf
    y, pullback = getattr(sa, name).vjp(device.put(x))
    p = scipy.special.softmax(x.astype(float), -1)
    if name == "softmax":
        want = p, p * (grad - (grad * p).sum(-1, keepdims=True))
    else:
        want = scipy.special.log_softmax(x.astype(float), -1), grad - p * grad.sum(-1, float, keepdims=True)
    tolerance = 20 * np.finfo(dtype).eps
    for got, wanted in zip((y, *pullback(device.put(grad))), want, strict=True):
        assert (got.dtype, got.shape) == (dtype, shape)
        np.testing.assert_allclose(device.get(got), wanted, tolerance, tolerance)


def test_softmax_spreads_a_nan_over_its_row_alone(device):
    y = device.get(sa.softmax(device.put(np.float32([[1, np.nan], [np.nan, 1], [-np.inf, -np.inf], [2, 2]]))))
    assert_equal(y, [[np.nan] * 2] * 3 + [[0.5, 0.5]])


@pytest.mark.parametrize("name", ["relu", "gelu", "batch_norm", "layer_norm", "instance_norm", "linear"])
def test_a_dense_array_is_its_rows(device, name):
    rng = np.random.default_rng(0)
    x, grad = rng.standard_normal((2, 2, 3, 5, 4), np.float32)
    rows = device.tensor(np.arange(30)[:, None], x.reshape(30, 4), np.arange(30) // 15)
    others = [device.put(rng.standard_normal((4, 4), np.float32))] * (name == "linear")
    y, pullback = getattr(sa, name).vjp(device.put(x), *others)
    want, flat_pullback = getattr(sa, name).vjp(rows, *others)
    assert_equal(device.get(y), device.get(want.features).reshape(x.shape))
    d_rows = flat_pullback(device.put(grad.reshape(30, 4)))[0]
    assert_equal(device.get(pullback(device.put(grad))[0]), device.get(d_rows).reshape(x.shape))


def test_activations_take_any_shape_and_statistics_any_leading_axes():
    assert sa.sigmoid(0.0) == 0.5 and sa.relu([-1.0, 2.0]).tolist() == [0, 2]
    assert sa.relu(np.empty(0)).shape == (0,)
    assert sa.batch_stats(np.arange(8.0).reshape(2, 2, 2))[0].tolist() == [3, 4]
