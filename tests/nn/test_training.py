"""Dropout, clipping, checkpoints, and steps that NaN or infinity would spoil."""

import contextlib

import numpy as np
import pytest

import sparsearr as sa
from sparsearr import nn
from tests import emulator
from tests.support.checks import assert_close, assert_equal, assert_same_bits
from tests.support.devices import Emulated
from tests.support.inputs import BFLOAT16, normal

ROWS = normal(np.random.default_rng(0), 8, 2)
OPTIMIZERS = {
    "SGD": lambda model: nn.SGD(model, 0.1, weight_decay=0.1),
    "momentum": lambda model: nn.SGD(model, 0.1, momentum=0.9, weight_decay=0.1),
    "AdamW": lambda model: nn.AdamW(model, 0.1),
}


def network(seed=0):
    return nn.Sequential(nn.Linear(2, 3, seed=seed), nn.BatchNorm(3), nn.Dropout(seed=seed))


def train(net, optimizer, rows, steps):
    for _ in range(steps):
        grads = sa.value_and_grad(lambda net: np.mean((net(rows) - 1) ** 2))(net)[1]
        optimizer.step(nn.clip_grad_norm(grads, 0.5)[0])


def on_host(owner):
    return {name: a.copy() if isinstance(a, np.ndarray) else a.get() for name, a in owner.state().items()}


def assert_same_state(got, want):
    assert got.keys() == want.keys()
    for name in got:
        assert_same_bits(got[name], want[name])


def test_dropout(device):
    ones = np.ones((201, 99), np.float32)
    layer, twin = nn.Dropout(0.25, seed=1).to(device.label), nn.Dropout(0.25, seed=1)
    y, pullback = layer.vjp(device.put(ones))
    first, second = device.get(y), device.get(layer(device.put(ones)))
    assert_same_bits(device.get(pullback(device.put(ones))[0]), first)
    assert_same_bits(np.stack([twin(ones), twin(ones)]), np.stack([first, second]))
    assert set(first.ravel()) == {0, np.float32(4 / 3)}
    for a, b in (first, second), (first[:, 1:], first[:, :-1]), (first, nn.Dropout(0.25, seed=2)(ones)):
        assert (np.mean(a == 0), np.mean(a + b == 0)) == pytest.approx((1 / 4, 1 / 16), abs=0.01)
    assert twin.eval()(ones) is ones and twin.halo == 0


@pytest.mark.parametrize("dtype", [np.dtype(np.float16), BFLOAT16], ids=str)
def test_dropout_keeps_a_tensors_sites_and_type(dtype):
    x = sa.SparseTensor(np.arange(8)[:, None], ROWS.astype(dtype))
    y = nn.Dropout()(x)
    assert (y.grid, y.dtype, len(nn.Dropout()(x[:0]))) == (x.grid, dtype, 0)
    with pytest.raises(ValueError, match="eval"):
        sa.map_tiles(nn.Dropout(), ROWS, 1.0, tile=4, halo=0)


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_a_resumed_run_has_the_same_bits(device, tmp_path, kind):
    rows, net = device.put(ROWS), network().to(device.label)
    (optimizer := OPTIMIZERS[kind](net)).lr = nn.cosine_decay(0.1, 4)
    train(net, optimizer, rows, 2)
    net.save(tmp_path / "net")
    optimizer.save(tmp_path / "optimizer", {"epoch": "1"})
    other = network(1).to(device.label).load(tmp_path / "net")
    (resumed := OPTIMIZERS[kind](other).load(tmp_path / "optimizer")).lr = nn.cosine_decay(0.1, 4)
    for pair in (net, optimizer), (other, resumed):
        train(*pair, rows, 2)
    assert_same_state(on_host(other), on_host(net))
    assert_same_state(on_host(resumed), on_host(optimizer))


def test_another_optimisers_file_changes_nothing(tmp_path):
    optimizer = nn.AdamW(net := network())
    train(net, optimizer, ROWS, 1)
    before = on_host(optimizer)
    for other, message in [
        (nn.SGD({"0.bias": np.ones(3)}, 1, momentum=0.5), "unknown '0.bias.velocity'"),
        (nn.AdamW({"0.bias": np.ones(4)}), r"must have shape \(3,\)"),
        (nn.AdamW({"1.scale": np.ones(3)}), "unknown"),
    ]:
        other.step(other._model)
        other.save(tmp_path / "other")
        with pytest.raises(ValueError, match=f"is not this optimiser's.*{message}"):
            optimizer.load(tmp_path / "other")
    assert_same_state(on_host(optimizer), before)


def test_a_trunk_loads_under_a_new_head(tmp_path):
    old = nn.Sequential(trunk=nn.Linear(2, 3), head=nn.Linear(3, 5), header=nn.Linear(5, 1))
    old.save(tmp_path / "old")
    net = nn.Sequential(trunk=nn.Linear(2, 3), head=nn.Linear(3, 4))
    head = on_host(net["head"])
    for skip, message in (
        ("head", "unknown 'header"),
        ("header", "skip="),
        (["head", "tail"], "unknown 'tail'"),
    ):
        with pytest.raises(ValueError, match=message):
            net.load(tmp_path / "old", skip=skip)
    net.load(tmp_path / "old", skip=("head", "header"))
    assert_same_state(on_host(net["trunk"]), on_host(old["trunk"]))
    assert_same_state(on_host(net["head"]), head)


def test_clipping(device):
    grads = {"a": device.put(np.float32([3e30])), "b": [device.put(np.float32([[4e30]])), None]}
    clipped, norm = nn.clip_grad_norm(grads, 10)
    assert (device.get(norm), clipped["b"][1]) == (pytest.approx(5e30), None)
    assert_close(np.append(device.get(clipped["a"]), device.get(clipped["b"][0])), [6, 8], np.float32)
    assert_same_bits(device.get(nn.clip_grad_norm(grads, 1e31)[0]["a"]), device.get(grads["a"]))
    assert nn.clip_grad_norm({"a": np.zeros(2)}, 1)[0]["a"].tolist() == [0, 0]


def warns_on(device, expected, match):
    """The CPU warns at once, and a GPU when it is next waited for."""
    now = (device.name == "cpu") == (expected == "cpu")
    return pytest.warns(RuntimeWarning, match=match) if now else contextlib.nullcontext()


@pytest.mark.parametrize("bad", [np.nan, -np.inf])
@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_a_step_with_a_bad_gradient_is_as_if_never_taken(device, kind, bad):
    models = [{"a": device.put(ROWS[0]), "b": device.put(ROWS[1])} for _ in range(2)]
    spoilt, clean = map(OPTIMIZERS[kind], models)
    for row in ROWS[2:5]:
        grads = {"a": device.put(row), "b": device.put(row)}
        with warns_on(device, "cpu", "skipped 1 step "):
            spoilt.step(grads | {"b": device.put(np.float32([1, bad]))})
        spoilt.step(grads)
        clean.step(grads)
    with warns_on(device, "gpu", "skipped 3 steps"):
        assert_same_state(on_host(spoilt), on_host(clean))
    for name in "ab":
        assert_same_bits(device.get(models[0][name]), device.get(models[1][name]))


def test_a_gradient_too_large_to_square_is_skipped():
    optimizer = nn.AdamW({"a": np.zeros(1, np.float32)})
    with pytest.warns(RuntimeWarning, match="too large"):
        optimizer.step({"a": np.float32([1e30])})
    assert list(optimizer.state()) == ["steps"]


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e30])
def test_a_bad_batch_leaves_the_statistics(device, bad):
    layer, clean = (nn.BatchNorm(2).to(device.label) for _ in range(2))
    with warns_on(device, "cpu", "kept its statistics through 1 step"):
        layer(device.put(np.float32([[1, 2], [3, bad]])))
    for norm in layer, clean:
        norm(device.put(ROWS))
    with warns_on(device, "gpu", "kept its statistics through 1 step"):
        nn.Sequential(layer).eval()
    assert_same_state(on_host(layer.eval()), on_host(clean))


def test_a_gpu_waits_once_in_a_hundred_steps(cupy):
    device = Emulated()
    net, rows = network().to(device.label), device.put(ROWS)
    optimizer, bad = nn.AdamW(net), {"0.bias": device.put(np.full(3, np.nan, np.float32))}
    with emulator.counting() as seen:
        train(net, optimizer, rows, 2)
        for _ in range(97):
            optimizer.step(bad)
        assert seen.synchronisations == 0
        with pytest.warns(RuntimeWarning, match="skipped 98 steps"):
            optimizer.step(bad)
    assert (seen.synchronisations, optimizer.steps) == (1, 2)


def test_the_state_stays_live_and_a_pullback_stays_right():
    layer, rows = nn.BatchNorm(2).astype(float), ROWS.astype(float)
    state, (y, pullback) = layer.state(), layer.eval().vjp(rows)
    before = pullback(y)[1]["weight"]
    layer.train()(rows)
    assert all(state[name] is array for name, array in layer.state().items()) and state["mean"].all()
    assert_equal(pullback(y)[1]["weight"], before)
