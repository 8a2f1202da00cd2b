"""Traced functions against JAX's gradients, and wrapped for both frameworks."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import sparsearr as sa
from tests.interop.frameworks.problems import grid, layer, normal

ROWS = np.array([2, 0, 2, -1])
# Each takes a namespace and two values of shape (4, 4), and gives a third.
STEPS = [
    lambda xp, a, b: a * b - a[0],
    lambda xp, a, b: a / (1 + b.var(axis=1, keepdims=True)),
    lambda xp, a, b: xp.tanh(a @ b.T),
    lambda xp, a, b: xp.einsum("ij,kj,k->ik", a, b, b[:, 1]) / 9,
    lambda xp, a, b: xp.where(a > 0.1, xp.sin(b), a**2),
    lambda xp, a, b: xp.maximum(a, b.mean(0)) + xp.clip(b, -0.55, 0.65),
    lambda xp, a, b: a[ROWS] + b[ROWS, ROWS[::-1]] + b[:, ROWS],
    lambda xp, a, b: xp.cumsum(a, 1)[::-1] / xp.sqrt(1 + xp.linalg.norm(b, axis=0)),
    lambda xp, a, b: xp.concatenate([a[:1], b[1:3], a.max(0, keepdims=True)]),
    lambda xp, a, b: xp.stack([a, b], -1).reshape(2, 4, 4).transpose(0, 2, 1).min(0),
    lambda xp, a, b: xp.logaddexp(a, b) - xp.log1p(xp.exp(-(a * a))).sum(1),
    lambda xp, a, b: (a.reshape(2, 2, 4) @ b.reshape(2, 4, 2)).reshape(2, 4)[ROWS % 2] / 4,
]


@pytest.fixture(autouse=True)
def _doubles():
    with jax.enable_x64():
        yield


def expression(seed, xp):
    """A random graph, in which any earlier value may be used again. `arcsinh` keeps the values near 1."""

    def f(a, b, c):
        rng, values = np.random.default_rng(seed), [a, a * b, b + c * a]
        for _ in range(10):
            step, earlier = STEPS[rng.integers(len(STEPS))], values[rng.integers(len(values))]
            values.append(xp.arcsinh(step(xp, *[values[-1], earlier][:: rng.choice([-1, 1])])))
        return xp.sum(xp.cos(values[-1]) * values[-3])

    return f


@pytest.mark.parametrize("seed", range(30))
def test_random_expressions_agree_with_jax(seed):
    args = normal(4, 4, seed=seed), normal(4, seed=seed), normal(4, 1, seed=seed)
    value, grads = sa.value_and_grad(expression(seed, np), (0, 1, 2))(*args)
    want, wanted = jax.value_and_grad(expression(seed, jnp), (0, 1, 2))(*map(jnp.asarray, args))
    for got, expected in zip([value, *grads], [want, *wanted], strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-9, atol=1e-11)


def composed(sites, features, params, points):
    y = sa.conv(sa.SparseTensor(sites, features), params["weight"], params["bias"])
    spread = len(sa.voxelize(points, 100.0, origin=-50)[0])  # it has no gradient, and needs none
    return np.argmax(y.features), np.tanh(y).features, np.mean(y**2) * spread


def expected():
    features, weight, bias = layer()

    def loss(features, params):
        _, rows, energy = composed(grid(), features, params, normal(5, 3))
        return rows.sum() + 3 * energy

    d_features, d_params = sa.value_and_grad(loss, (0, 1))(features, {"weight": weight, "bias": bias})[1]
    return d_features, d_params["weight"], d_params["bias"]


def total(wrap, features, weight, bias, points):
    _, rows, energy = wrap(composed)(grid(), features, {"weight": weight, "bias": bias}, points)
    return rows.sum() + 3 * energy


def test_pytorch_follows_every_float_result():
    tensors = [torch.tensor(a, requires_grad=True) for a in layer()]
    total(sa.interop.torch.wrap, *tensors, torch.tensor(normal(5, 3))).backward()
    for tensor, want in zip(tensors, expected(), strict=True):
        np.testing.assert_allclose(tensor.grad, want)
    with pytest.raises(TypeError, match="no gradient for points"):
        total(sa.interop.torch.wrap, *tensors, torch.tensor(normal(5, 3), requires_grad=True))


@pytest.mark.parametrize("mode", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_jax_follows_every_float_result(mode):
    gradient = mode(jax.grad(lambda *arrays: total(sa.interop.jax.wrap, *arrays), (0, 1, 2)))
    for got, want in zip(gradient(*map(jnp.asarray, (*layer(), normal(5, 3)))), expected(), strict=True):
        np.testing.assert_allclose(got, want)
