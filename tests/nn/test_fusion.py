"""Containers fuse their layers, and nothing but the time may show it."""

import copy
import functools
from unittest import mock

import numpy as np
import pytest

import sparsearr as sa
from sparsearr import nn
from sparsearr._core import backends
from tests.support.checks import assert_same_bits
from tests.support.inputs import normal, random_sites, tensor_on


class Opaque(nn.Layer):
    """Hides a layer from its container, and keeps its names."""

    def __init__(self, layer):
        super().__init__()
        self.children = {"inner": layer}

    def forward(self, x, **options):
        return self.children["inner"](x, **options)


def unfused(layer):
    if not layer.children:
        return Opaque(copy.deepcopy(layer))
    twin = copy.copy(layer)
    twin.children = {name: unfused(child) for name, child in layer.children.items()}
    return twin


def conv(inputs=5, outputs=5, **options):
    return nn.Conv(inputs, outputs, (3, 3), seed=0, **options)


def norm():
    return nn.BatchNorm(5)


NETWORKS = {
    "U-Net": lambda: nn.UNet(5, 3, (5, 9), residual=True, blocks=1, ndim=2),
    "leaky": lambda: nn.ResidualBlock(5, 7, (3, 3), activation=lambda: nn.LeakyReLU(0.3), seed=0),
    "no norm": lambda: nn.Sequential(nn.Residual(conv()), nn.ReLU(), conv(stride=2), nn.ReLU()),
    "norm after the sum": lambda: nn.Sequential(nn.Residual(conv()), norm(), nn.ReLU()),
    "activation before the sum": lambda: nn.Residual(nn.Sequential(conv(), norm(), nn.ReLU())),
    "nested sums": lambda: nn.Sequential(nn.Residual(nn.Residual(conv()), conv()), nn.ReLU()),
    "norm first": lambda: nn.Sequential(norm(), nn.ReLU(), conv(), nn.ReLU(), norm(), norm(), nn.ReLU()),
}


def randomized(network):
    rng = np.random.default_rng(1)
    vectors = {name: array for name, array in network.state().items() if array.ndim == 1}
    new = {name: rng.uniform(0.2 if "var" in name else -1, 2, a.shape) for name, a in vectors.items()}
    return network.set_state(new, partial=True)


def sample(device, dtype=np.float32):
    rng = np.random.default_rng(0)
    return tensor_on(device, random_sites(rng, 150, (16, 16)), normal(rng, 150, 5, dtype=dtype))


def on_cpu(dtype=np.float32):
    return sa.SparseTensor(
        np.argwhere(np.eye(9, 9) + np.eye(9, 9, 1)), normal(np.random.default_rng(0), 17, 5, dtype=dtype)
    )


@pytest.mark.parametrize("training", [False, True], ids=["inference", "training"])
@pytest.mark.parametrize("name", NETWORKS)
def test_fusing_keeps_the_bits_of_results_gradients_and_statistics(device, name, training):
    x, network = sample(device), randomized(NETWORKS[name]()).train(training)
    networks = [layer.to(x.device) for layer in (unfused(network), network)]

    def results(network):
        y, pullback = network.vjp(x)
        d_x, grads = pullback(device.put(normal(np.random.default_rng(2), *y.features.shape)))
        arrays = network(x).features, y.features, d_x, *grads.values(), *network.state().values()
        return map(device.get, arrays)

    for want, got in zip(*map(results, networks), strict=True):
        assert_same_bits(got, want)


def test_a_unet_makes_no_separate_passes():
    x, network = on_cpu(), NETWORKS["U-Net"]()
    norms = sum(isinstance(layer, nn.BatchNorm) for layer in network.layers().values())
    kernels = backends.CPU.norms
    with (
        mock.patch.object(backends.CPU, "activations", None),
        mock.patch.object(kernels, "moments", wraps=kernels.moments) as moments,
    ):
        y, pullback = network.vjp(x)
        pullback(y.features)
        assert moments.call_count == norms
        with mock.patch.object(backends.CPU, "norms", None), mock.patch.object(sa.SparseTensor, "__add__"):
            assert network.eval()(x).features.shape == (17, 3)


@pytest.mark.parametrize("scale", [1e20, np.nan])
def test_extreme_features_in_training(scale):
    x, network = on_cpu() * np.float32(scale), nn.Sequential(nn.Residual(norm()), nn.ReLU())

    def results(network):
        y, pullback = network.vjp(x)
        return y.features, pullback(on_cpu().features)[0]

    with pytest.warns(RuntimeWarning, match="kept its statistics"):
        for got, want in zip(results(network), results(unfused(network)), strict=True):
            assert_same_bits(got, want)


def test_a_result_may_be_changed_before_its_pullback():
    x, network = on_cpu(), nn.Sequential(norm(), nn.ReLU())
    y, pullback = network.vjp(x)
    want = pullback(x.features)[0]
    y.features[...] = -1
    assert_same_bits(pullback(x.features)[0], want)


def doubled(kind, method):
    @functools.wraps(getattr(kind, method))
    def twice(self, x, **options):
        if method == "vjp":
            return kind.forward(self, x, **options) * 2, None
        return getattr(kind, method)(self, x, **options) * 2

    return twice


@pytest.mark.parametrize("how", ["forward", "__call__", "vjp", "instance"])
@pytest.mark.parametrize("path", ["sum", "sum.body", "sum.body.3", "sum.body.4", "activation"])
def test_a_layer_that_overrides_a_step_is_called(path, how):
    x, network = on_cpu(), randomized(nn.ResidualBlock(5, 5, (3, 3), seed=0)).eval()
    layer, before = network.layers()[path], network(x).features
    if how == "instance":
        layer.forward = doubled(type(layer), "forward").__get__(layer)
    else:
        layer.__class__ = type("Changed", (type(layer),), {how: doubled(type(layer), how)})
    got = network(x).features
    with mock.patch("sparsearr.nn._fusion._is_unmodified", return_value=False):
        assert_same_bits(got, network(x).features)
    assert np.array_equal(got, before) == (how == "vjp" and bool(layer.children))  # which serves gradients


def test_a_traced_shortcut_or_norm_beside_a_constant_convolution_gets_its_gradient():
    x, body = on_cpu(), conv()

    def loss(parts, wrap):
        shortcut, after = parts
        network = nn.Sequential(nn.Residual(wrap(body), shortcut), nn.ReLU())
        return np.sum(network(x).features) + np.sum(nn.Sequential(wrap(body), after)(x).features)

    parts = [nn.Linear(5, 5, seed=0), norm().eval()]
    got, want = (sa.value_and_grad(functools.partial(loss, wrap=w))(parts)[1] for w in (lambda a: a, Opaque))
    for ours, theirs in zip(got, want, strict=True):
        assert ours["weight"].any()
        assert_same_bits(ours["weight"], theirs["weight"])


def test_a_norm_reached_through_a_closure_is_refused():
    network = nn.Sequential(conv(), norm())
    with pytest.raises(TypeError, match="closure"):
        sa.vjp(lambda own: nn.Sequential(own[0], network[1], nn.ReLU())(on_cpu()), network)


@pytest.mark.parametrize("training", [False, True])
def test_a_wider_norm_or_residual_still_promotes(training):
    wide = nn.Sequential(conv(), norm().astype(np.float64), nn.ReLU())
    added = nn.Residual(nn.Sequential(conv(), norm()), nn.Linear(5, 5, seed=0).astype(np.float64))
    for network in wide, nn.Sequential(added, nn.ReLU()):
        got = randomized(network).train(training)(on_cpu()).features
        assert got.dtype == np.float64
        assert_same_bits(got, unfused(network)(on_cpu()).features)


@pytest.mark.parametrize("parameters", [np.float16, np.float32])
def test_half_features_stay_half(device, parameters):
    x, network = sample(device, np.float16), randomized(NETWORKS["leaky"]()).eval().astype(parameters)
    got, want = (device.get(layer.to(x.device)(x).features) for layer in (network, unfused(network)))
    assert got.dtype == np.float16
    np.testing.assert_allclose(got, want, atol=2e-2, rtol=1e-2)


def test_a_residual_on_other_sites_is_refused():
    with pytest.raises(ValueError, match="sites"):
        nn.Sequential(nn.Residual(conv(expand=True)), nn.ReLU()).eval()(on_cpu())


def test_a_second_call_sees_changed_weights_and_another_kernel(device):
    x = sample(device, np.float32)
    network = randomized(nn.Sequential(conv(), conv(stride=2), norm(), nn.ReLU())).eval().to(x.device)
    network(x)
    network.set_state({name: 2 * device.get(array) for name, array in network.state().items()})
    network[0].weights["weight"] = device.put(normal(np.random.default_rng(0), 5, 1, 5, 5))
    got = device.get(network(x).features)
    want = unfused(network.to("cpu")).to(x.device)(sample(device, np.float32))
    assert_same_bits(got, device.get(want.features))


def test_a_norm_with_unusual_vectors_is_converted_or_refused():
    network = randomized(nn.Sequential(conv(), norm())).eval().astype(np.float64)
    want, mean = network(on_cpu()).features, network[1].buffers["mean"]
    for same in mean.tolist(), np.repeat(mean, 2)[::2], mean.astype(">f8"):
        network[1].buffers["mean"] = same
        assert_same_bits(network(on_cpu()).features, want)
    for bad in mean[1:], mean.astype(complex):
        network[1].buffers["mean"] = bad
        with pytest.raises((TypeError, ValueError), match="mean must"):
            network(on_cpu())
