"""Layers that users write: with `forward` alone, or with a pullback of their own."""

import functools
import pickle
import types
import weakref

import numpy as np
import pytest

import sparsearr as sa
from sparsearr import nn
from tests.support.checks import assert_equal, assert_same_bits
from tests.support.inputs import random_tensor

ROWS = np.array([[1.0, -2.0], [0.5, 3.0], [-1.0, 0.25]])


def grads_of(layer, *inputs):
    return sa.value_and_grad(lambda layer: np.sum(layer(*inputs) ** 2))(layer)[1]


class Branches(nn.Layer):
    def __init__(self):
        super().__init__()
        self.shared = nn.Linear(2, 2)
        self.blocks = [nn.BatchNorm(2), (nn.Dropout(0.3), self.shared)]
        self.heads = {"mean": nn.Linear(2, 1, bias=False)}
        self.gain = self.weights["gain"] = np.float32([1, 2])
        self.activate, self.calls, self.history = self.gated, 0, [np.ones(1)]

    def gated(self, x):
        return np.tanh(x * self.weights["gain"]) + self.gain

    def forward(self, x, other, scale=1):
        norm, (dropout, again) = self.blocks
        h = again(dropout(self.activate(norm(self.shared(x))))) * other
        self.calls, self.last = self.calls + 1, h
        self.history.append(len(x))
        return h * scale, {"mean": self.heads["mean"](h)}


def test_children_are_found_and_a_shared_one_counts_once():
    layer = Branches()
    assert list(layer.layers()) == ["", "shared", "blocks.0", "blocks.1.0", "heads.mean"]
    names = ["gain", "shared.weight", "shared.bias", "blocks.0.weight", "blocks.0.bias", "heads.mean.weight"]
    assert list(layer.parameters()) == names and "blocks.1.0: Dropout(0.3)" in repr(layer)
    assert not any(child.training for child in layer.eval().layers().values())
    assert list(pickle.loads(pickle.dumps(layer)).parameters()) == names


def test_forward_alone_gives_every_gradient():
    assert sa.gradcheck(Branches(), ROWS, ROWS[:, :1], scale=3)


def test_what_forward_notes_reaches_the_layer_as_plain_values():
    layer = Branches()
    (y, _), pullback = layer.vjp(ROWS, 2.0)
    assert (layer.calls, layer.history[1:], type(layer.last)) == (1, [3], np.ndarray)
    assert layer.state()["blocks.0.mean"].any() and layer.gain is layer.weights["gain"]
    d_x, d_other, grads = pullback(y, wrt="x")
    assert (d_x.shape, d_other.shape, grads) == (ROWS.shape, (), {})
    assert pullback(y, wrt="parameters")[:2] == (None, None)


def test_a_layer_used_twice_adds_its_gradients(device, tmp_path):
    conv, x = nn.Conv(4, 4, ndim=2), random_tensor(device, np.random.default_rng(0), 20, shape=(5, 5))
    net = nn.Sequential(conv, nn.Residual(conv)).to(device.label)
    assert list(net.state()) == ["0.weight", "0.bias"] and sa.gradcheck(net, x)
    net.save(tmp_path / "net")
    assert net.load(tmp_path / "net")[1].children["body"] is conv


def test_a_call_keeps_nothing():
    inputs = []

    class Watch(nn.Layer):
        def forward(self, x):
            assert [ref() for ref in inputs] == [None] * len(inputs)
            inputs.append(weakref.ref(x))
            return x + 0

    nn.Sequential(nn.ReLU(), Watch(), nn.Residual(nn.Linear(2, 2)), Watch(), nn.GELU(), Watch())(ROWS)
    assert len(inputs) == 3


def test_a_frozen_layer_passes_gradients_on():
    net = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    grads = sa.value_and_grad(lambda net: np.sum(sa.stop_gradient(net[1])(net[0](ROWS)) ** 2))(net)[1]
    assert_same_bits(grads["0.weight"], grads_of(net, ROWS)["0.weight"])
    assert not grads["1.weight"].any()


def test_a_layer_reached_around_the_argument_is_noticed():
    net = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    with pytest.raises(TypeError, match=r"Linear is being differentiated.*closure"):
        sa.value_and_grad(lambda given: np.sum(net[1](given[0](ROWS))))(net)
    with pytest.warns(RuntimeWarning, match="does not depend on the layer"):
        sa.value_and_grad(lambda given: np.sum(net(ROWS)))(net)


def test_integer_inputs():
    class Embedding(nn.Layer):
        def __init__(self):
            super().__init__()
            self.weights["table"] = ROWS

        def forward(self, ids):
            return self.weights["table"][np.asarray(ids)]

    d_ids, grads = nn.Sequential(Embedding()).vjp(np.array([2, 2]))[1](np.ones((2, 2)))
    assert d_ids is None and grads["0.table"].tolist() == [[0, 0], [0, 0], [2, 2]]
    assert nn.Residual(nn.ReLU()).vjp([[1, -1]])[1]([[0.5, 0.5]])[0].tolist() == [[1, 0.5]]


class Scale(nn.Layer):
    """Its pullback takes no `wrt`, and is wrong by `error`."""

    def __init__(self, error=1):
        super().__init__()
        self.weights["scale"], self.error = np.float32([2, 3]), error

    def vjp(self, x):
        x, scale = np.asarray(x), np.asarray(self.weights["scale"])
        return x * scale, lambda grad: (grad * scale, {"scale": (grad * x).sum(0) * self.error})


class Forgetful(nn.Layer):
    def __init__(self):
        super().__init__()
        self.inner = self.children["inner"] = nn.Linear(2, 2)

    def vjp(self, x):
        y, pullback = self.inner.vjp(x)
        return y, lambda grad, wrt=None: (pullback(grad)[0], {})


@pytest.mark.parametrize("place", range(3))
def test_a_pullback_without_wrt_works_anywhere(place):
    layers = [nn.Linear(2, 2), nn.GELU()]
    net = nn.Sequential(*layers[:place], Scale(), *layers[place:])
    for layer in net, net[place]:
        y, pullback = layer.vjp(ROWS)
        (d_x, grads), (no_x, same), (same_x, none) = (pullback(y, wrt=w) for w in (None, "parameters", "x"))
        assert (no_x, none, list(same)) == (None, {}, list(layer.parameters()))
        for got, want in zip([same_x, *same.values()], [d_x, *grads.values()], strict=True):
            assert_same_bits(got, want)
    assert sa.gradcheck(net, ROWS) and list(grads_of(net, ROWS)) == list(net.parameters())


@pytest.mark.parametrize("nested", [False, True])
def test_a_pullback_that_leaves_out_a_child_is_warned_of(nested):
    layer = nn.Sequential(Forgetful(), Scale()) if nested else Forgetful()
    y, pullback = layer.vjp(ROWS)
    with pytest.warns(RuntimeWarning, match="Forgetful gives no gradient for 'inner.weight', 'inner.bias'"):
        assert list(pullback(y)[1]) == ["1.scale"] * nested
    pullback(y, wrt="x")
    with pytest.raises(AssertionError, match=r"no gradient for the parameter (0\.)?inner\.weight"):
        sa.gradcheck(layer, ROWS)


def test_gradcheck_names_a_wrong_parameter():
    for layer in Scale(1.01), nn.Sequential(nn.ReLU(), last=Scale(0)):
        with pytest.raises(AssertionError, match=r"the parameter (last\.)?scale"):
            sa.gradcheck(layer, ROWS)


def test_gradcheck_leaves_a_layer_as_it_was(device):
    net = nn.Sequential(nn.BatchNorm(2), nn.Dropout()).to(device.label)
    before = {name: device.get(array) for name, array in net.state().items()}
    assert sa.gradcheck(net, device.put(ROWS))
    for name, array in net.state().items():
        assert_same_bits(device.get(array), before[name])


def test_a_subclass_may_extend_vjp_and_call():
    class Doubled(nn.Linear):
        def __call__(self, x):
            return np.asarray(self.vjp(x)[0])

        def vjp(self, x):
            y, pullback = super().vjp(x)
            return 2 * y, lambda grad: pullback(2 * grad)

    class Shifted(Scale):
        def __init__(self):
            super().__init__()
            self.weights["shift"] = np.ones(())

        def vjp(self, x):
            y, pullback = super().vjp(x)
            return y + self.weights["shift"], lambda g: (pullback(g)[0], pullback(g)[1] | {"shift": g.sum()})

    assert sa.gradcheck(nn.Sequential(Doubled(2, 2), Shifted()), ROWS)


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [(lambda a, b: (a, b), tuple), (lambda a, b: types.SimpleNamespace(a=a, b=b), lambda p: (p.a, p.b))],
)
def test_hand_written_layers_may_pass_anything_along(pack, unpack):
    class Fork(nn.Layer):
        def vjp(self, x):
            return pack(x, 2 * x), lambda grad: (unpack(grad)[0] + 2 * unpack(grad)[1], {})

    class Join(nn.Layer):
        def vjp(self, pair):
            a, b = unpack(pair)
            return a * b, lambda grad: (pack(grad * b, grad * a), {})

    ones = np.ones_like(ROWS)
    assert_equal(nn.Sequential(Fork(), Join()).vjp(ROWS)[1](ones)[0], 4 * ROWS)
    assert_equal(nn.Sequential(Fork()).vjp(ROWS)[1](pack(ones, ones))[0], 3 * ones)


def test_a_function_with_a_hand_made_vjp_is_a_layer():
    def scaled(x, scale):
        return np.asarray(x) * scale

    scaled.vjp = lambda x, scale: (x * scale, lambda grad, wrt: (grad * scale, (grad * x).sum(0)))
    assert sa.gradcheck(nn.Function(scaled, {"scale": [1.0, 2.0]}), ROWS)


def test_layers_take_arrays_with_leading_axes(device):
    body = nn.Sequential(nn.DenseConv(2, 3, (3, 2)), nn.BatchNorm(3), nn.SiLU(), nn.Residual(nn.Linear(3, 3)))
    net, image = nn.Concat(body).to(device.label), np.random.default_rng(0).standard_normal((2, 3, 4, 2))
    y = device.get(net(device.put(image)))
    assert y.shape == (2, 3, 4, 5) and np.array_equal(y[..., :2], image)
    rows = device.get(body[0](device.put(image))).reshape(-1, 3)
    np.testing.assert_allclose(device.get(body[1].buffers["var"]), 0.9 + 0.1 * rows.var(0, ddof=1), rtol=1e-5)
    assert sa.gradcheck(net, device.put(image))


class Listed(nn.Layer):
    def __init__(self):
        super().__init__()
        self.layers = [nn.Linear(2, 2) for _ in range(3)]
        self.steps = [
            lambda x: self.layers[0](x),
            lambda x, layer=self.layers[1]: layer(x),
            functools.partial(self.layers[2]),
        ]
        self.buffers["mean"] = np.zeros(2)

    def forward(self, x):
        y = np.exp(sum(step(x) for step in self.steps) / 9)
        self.buffers["mean"] = (self.buffers["mean"] + y.mean(0)) / 2
        return y


def test_children_named_layers_and_reached_through_closures_are_trained():
    layer = Listed().eval()
    assert sa.gradcheck(lambda net: net(ROWS), nn.Sequential(layer))
    assert len(grads := grads_of(layer, ROWS)) == 6 and all(g.all() for g in grads.values())


def test_a_buffer_set_in_forward_is_plain_afterwards():
    layer = Listed()
    y = layer.vjp(ROWS)[0]
    grads_of(layer, ROWS)
    np.testing.assert_allclose(layer.state()["mean"], 0.75 * y.mean(0))


def test_the_output_may_change_before_the_pullback():
    y, pullback = Listed().vjp(ROWS)
    want = pullback(ROWS)[0]
    y -= 1
    assert_same_bits(pullback(ROWS)[0], want)


def test_a_layer_may_pass_attributes_on_to_its_child():
    class Wrapper(nn.Layer):
        def __init__(self):
            super().__init__()
            self.children["inner"] = nn.Linear(2, 2)

        def __getattr__(self, name):
            return getattr(self.children["inner"], name)

        def forward(self, x):
            return self.children["inner"](x)

    assert sa.gradcheck(Wrapper(), ROWS)


def test_a_layer_within_itself_is_refused():
    outer = Listed()
    outer.layers[0].children["parent"] = outer
    with pytest.raises(ValueError, match="holds it in turn"):
        outer.parameters()
