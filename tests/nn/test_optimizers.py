"""Optimisers and schedules, against their formulas."""

import numpy as np
import pytest

import sparsearr as sa
from sparsearr import nn
from tests.support.checks import assert_close, assert_equal
from tests.support.inputs import random_tensor

GRADS = np.random.default_rng(0).standard_normal((5, 3))


def trained(device, make):
    parameter = device.put(np.array([1.0, -2.0, 0.0]))
    optimizer = make({"p": parameter})
    for grad in GRADS:
        optimizer.step({"p": device.put(grad)})
    assert optimizer.steps == len(GRADS)
    return device.get(parameter)


@pytest.mark.parametrize("momentum", [0, 0.9])
def test_sgd(device, momentum):
    p, velocity = np.array([1.0, -2.0, 0.0]), 0
    for step, grad in enumerate(GRADS):
        velocity = momentum * velocity + grad + 0.01 * p
        p = p - velocity / (10 + step)
    got = trained(device, lambda p: nn.SGD(p, lambda n: 1 / (10 + n), momentum=momentum, weight_decay=0.01))
    assert_close(got, p, np.float64)


def test_adamw(device):
    p, m, v = np.array([1.0, -2.0, 0.0]), 0, 0
    for t, grad in enumerate(GRADS, 1):
        m, v = 0.8 * m + 0.2 * grad, 0.9 * v + 0.1 * grad**2
        p = p - 0.1 * (m / (1 - 0.8**t) / (np.sqrt(v / (1 - 0.9**t)) + 1e-3) + 0.5 * p)
    got = trained(device, lambda p: nn.AdamW(p, 0.1, betas=(0.8, 0.9), eps=1e-3, weight_decay=0.5))
    assert_close(got, p, np.float64)


def test_schedules():
    cosine, cycle = nn.cosine_decay(2.0, 6, warmup=2, final=1.0), nn.one_cycle(25.0, 10)
    assert [cosine(n) for n in (0, 1, 2, 4, 6, 99)] == pytest.approx([1, 2, 2, 1.5, 1, 1])
    assert [cycle(n) for n in (0, 1, 2, 9, 99)] == pytest.approx([1, 13, 25, 1e-4, 1e-4])
    assert nn.one_cycle(1.0, 1)(0) == 1


@pytest.mark.parametrize("wrong", [{"bias": np.ones(3)}, {"bias": None}, {"other": np.ones(2)}])
def test_a_wrong_gradient_changes_nothing(wrong):
    layer = nn.Linear(2, 2)
    optimizer, before = nn.AdamW(layer), layer.weights["weight"].copy()
    with pytest.raises((ValueError, TypeError), match=next(iter(wrong))):
        optimizer.step({"weight": np.ones((2, 2))} | wrong)
    assert_equal(layer.weights["weight"], before)
    assert optimizer.steps == 0


def test_a_network_learns_and_may_move_meanwhile(device):
    x = random_tensor(device, np.random.default_rng(0), rows=50, shape=(9, 9)).to("cpu")
    labels = (x.features[:, 0] > 0).astype(int)
    net = nn.UNet(4, 2, (4, 4), blocks=1, ndim=2)
    optimizer, losses = nn.AdamW(net, 0.05), []
    for where in ["cpu"] * 20 + [device.label] * 2 + ["cpu"]:
        logits, pullback = net.to(where).vjp(x.to(where))
        loss, loss_pullback = sa.cross_entropy.vjp(logits.to("cpu"), labels)
        d_logits = x.with_features(*loss_pullback()).to(where).features
        optimizer.step(pullback(d_logits, wrt="parameters")[1])
        losses.append(float(loss))
    assert losses[-1] < losses[19] < losses[0] / 5


def test_a_half_gradient_is_widened():
    parameter = np.zeros(2, np.float32)
    nn.AdamW({"p": parameter}, 1.0, eps=1e-12).step({"p": np.float16([1e4, -1e-4])})
    assert_close(parameter, np.array([-1, 1]), np.float32)


def test_the_rate_can_be_set():
    parameter, grads = np.zeros(1), {"p": np.ones(1)}
    optimizer = nn.SGD({"p": parameter}, nn.cosine_decay(1.0, 10))
    optimizer.lr /= 4
    optimizer.step(grads)
    assert (optimizer.lr, parameter[0]) == (0.25, -0.25)
    optimizer.lr = lambda steps: 2.0 * steps
    optimizer.step(grads)
    for wrong in -1, np.nan, "fast":
        with pytest.raises((TypeError, ValueError), match="lr must"):
            optimizer.lr = wrong
    assert (optimizer.lr, parameter[0]) == (4, -2.25)
