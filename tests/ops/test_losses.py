"""`cross_entropy` and `binary_cross_entropy`."""

import numpy as np
import pytest
from scipy import special

import sparsearr as sa
from tests.support.checks import assert_close, assert_equal
from tests.support.inputs import normal

DTYPES = [pytest.param("float32", marks=pytest.mark.simd), "float64", "float16"]


def both_ways(device, function, logits, labels, grad=None, **options):
    loss, pullback = function.vjp(device.put(logits), device.put(labels), **options)
    return device.get(loss), device.get(pullback(grad)[0])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("rows", "classes", "ignored", "weighted"), [(300, 20, -1, False), (40, 3, 1, True), (9, 150, 255, True)]
)
def test_cross_entropy(device, rows, classes, ignored, weighted, dtype):
    rng = np.random.default_rng(0)
    logits, labels = 3 * normal(rng, rows, classes, dtype=dtype) - 20, rng.integers(0, classes, rows)
    weight = rng.uniform(0, 2, classes) if weighted else np.ones(classes)
    chosen, logs = np.eye(classes)[labels], special.log_softmax(logits.astype(float), 1)
    labels[::4] = ignored
    shares = (chosen @ weight * (labels != ignored))[:, None]
    shares /= shares.sum()
    options = {"weight": device.put(weight) if weighted else None, "ignore_index": ignored}
    loss, d_logits = both_ways(device, sa.cross_entropy, logits, labels.astype(np.int16), 500.0, **options)
    assert_close(loss, -(shares * chosen * logs).sum(), np.promote_types(dtype, "float32"))
    assert_close(d_logits, 500 * shares * (np.exp(logs) - chosen), dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("rows", "channels", "soft"), [(700, 1, False), (33, 21, True)])
def test_binary_cross_entropy(device, rows, channels, soft, dtype):
    rng = np.random.default_rng(0)
    logits, y = 3 * normal(rng, rows, channels, dtype=dtype), rng.uniform(0, 1, (rows, channels))
    x, y = logits.astype(float), y if soft else y.round()
    loss, d_logits = both_ways(device, sa.binary_cross_entropy, logits, y if soft else y[:, 0] > 0, 500.0)
    want = -(y * special.log_expit(x) + (1 - y) * special.log_expit(-x)).mean()
    assert_close(loss, want, np.promote_types(dtype, "float32"))
    assert_close(d_logits, 500 * (special.expit(x) - y) / x.size, dtype)


def test_extreme_logits(device):
    big = np.float32(3e38)
    logits = np.array([[big, -big], [big, 0], [0, big], [-np.inf, -big]], np.float32)
    loss, d_logits = both_ways(device, sa.cross_entropy, logits, [0, 1, 0, 1])
    assert_equal(loss, big / 2)
    assert_equal(d_logits, [[0, 0], [0.25, -0.25], [-0.25, 0.25], [0, 0]])
    logits = np.array([[np.inf, -np.inf, big, -big]], np.float32)
    loss, d_logits = both_ways(device, sa.binary_cross_entropy, logits, [[1, 0, 0, 1]])
    assert_equal(loss, big / 2)
    assert_equal(d_logits, [[0, 0, 0.25, -0.25]])


def test_a_tiny_binary_loss_keeps_its_digits(device):
    loss, d_logits = both_ways(device, sa.binary_cross_entropy, np.float32([[50]]), [1])
    np.testing.assert_allclose([loss, -d_logits[0, 0]], np.exp(-50), rtol=3e-7)


@pytest.mark.parametrize("function", [sa.cross_entropy, sa.binary_cross_entropy])
def test_nan_is_not_hidden(device, function):
    labels = [1] if function is sa.cross_entropy else [[1, 0]]
    loss, d_logits = both_ways(device, function, [[np.nan, 1]], labels)
    assert np.isnan(loss) and np.isnan(d_logits[0, 0])


def test_nothing_to_count_gives_zero(device):
    spoilt, none = np.array([[np.nan, np.inf], [1, 2]]), np.zeros((0, 2))
    for function, logits, labels, options in [
        (sa.cross_entropy, spoilt, [-1, -1], {}),
        (sa.cross_entropy, spoilt, [-1, 0], {"weight": device.put([0, 1])}),
        (sa.cross_entropy, none, [], {}),
        (sa.binary_cross_entropy, none, none, {}),
    ]:
        loss, d_logits = both_ways(device, function, logits, labels, **options)
        assert_equal(loss, 0)
        assert_equal(d_logits, np.zeros_like(logits))


def test_labels_may_be_a_tensor_on_the_same_sites(device):
    logits = device.tensor([[0], [1]], np.zeros((2, 4)))
    loss = sa.cross_entropy(logits, device.tensor([[0], [1]], [3, 0]))
    assert_close(device.get(loss), np.log(4), np.float64)
    with pytest.raises(ValueError, match="same sites"):
        sa.cross_entropy(logits, device.tensor([[1], [0]], [3, 0]))


def test_labels_changed_before_the_pullback_do_no_harm():
    labels = np.array([0, 1])
    _, pullback = sa.cross_entropy.vjp(np.zeros((2, 2)), labels)
    labels[1] = 2**40
    assert_equal(pullback()[0], [[-0.25, 0.25], [0, 0]])


def test_bad_labels(device):
    logits = device.put(np.zeros((2, 3)))
    for labels, options, error, words in [
        ([0, 3], {}, ValueError, "holds 3"),
        ([0, -1], {"ignore_index": 255}, ValueError, "holds -1"),
        (np.array([0, 2**64 - 1], np.uint64), {}, ValueError, "class from 0 to 2"),
        ([0, 1, 2], {}, ValueError, "shape"),
        ([0.0, 1.0], {}, TypeError, "integers"),
        ([0, 1], {"weight": device.put([1.0])}, ValueError, "weight"),
        ([0, 1], {"ignore_index": None}, TypeError, "ignore_index"),
    ]:
        with pytest.raises(error, match=words):
            sa.cross_entropy(logits, device.put(labels), **options)
    with pytest.raises(ValueError, match="but 4 of them"):
        sa.binary_cross_entropy(logits, device.put([[-1, 0, 1], [1.5, 255, np.nan]]))
    with pytest.raises(ValueError, match="shape"):
        sa.binary_cross_entropy(logits, device.put([0, 1]))
