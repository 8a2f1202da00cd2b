"""Layers: their gradients, their state, and how far they reach."""

import json
import pickle

import numpy as np
import pytest

import sparsearr as sa
from sparsearr import nn
from tests.support.checks import assert_close, assert_equal, assert_same_bits
from tests.support.inputs import BFLOAT16, normal, random_tensor


def conv(*args, **options):
    return nn.Conv(*args, ndim=2, **options)


def up(*args, **options):
    return nn.ConvTranspose(*args, ndim=2, **options)


class Own(nn.Layer):
    halo = 0  # it only looks within cells of 2

    def __init__(self):
        super().__init__()
        self.children = {"inner": nn.Hourglass(nn.AvgPool(2), nn.Unpool(2))}

    def vjp(self, x):
        return self.children["inner"].vjp(x)


LOCAL = {
    "conv": lambda: conv(4, 6, (3, 2), groups=2, dilation=2),
    "taps": lambda: nn.Conv(4, 3, taps=[[0, 0], [2, -1]], bias=False),
    "rows": lambda: nn.Sequential(nn.Linear(4, 5), nn.LayerNorm(5), nn.GELU(), nn.ELU(), nn.LeakyReLU(0.2)),
    "gates": lambda: nn.Sequential(nn.SiLU(), nn.Softmax(), nn.Sigmoid(), nn.LogSoftmax()),
    "pools": lambda: nn.Hourglass(nn.MaxPool(2), nn.AvgPool(3, stride=1), nn.SumPool(1), nn.Unpool(2)),
    "expanding": lambda: nn.Hourglass(conv(4, 3, stride=(3, 2), expand=True), up(3, 2, 4, stride=(3, 2))),
    "block": lambda: nn.ResidualBlock(4, 3, ndim=2),
    "concat": lambda: nn.Concat(nn.Residual(conv(4, 4)), nn.Linear(4, 2)),
    "unet": lambda: nn.UNet(4, 3, (2, 3, 4), blocks=1, ndim=2),
    "own": lambda: nn.Sequential(Own(), conv(4, 2)),
    "function": lambda: nn.Function(sa.correlate, {"kernel": np.ones((3, 3))}, halo=1),
}
GLOBAL = {
    "classifier": lambda: nn.Sequential(conv(4, 3), nn.GlobalPool(), nn.Residual(nn.Linear(3, 3))),
    "instance": lambda: nn.InstanceNorm(4),
}


def rows(y):
    return getattr(y, "features", y)


@pytest.mark.parametrize("name", LOCAL | GLOBAL)
def test_gradients_match_a_finite_difference(device, name):
    rng, layer = np.random.default_rng(0), (LOCAL | GLOBAL)[name]().astype(float).to(device.label)
    x = random_tensor(device, rng, rows=60, shape=(9, 9), dtype=float)
    y, pullback = layer.vjp(x)
    assert_same_bits(device.get(rows(layer(x))), device.get(rows(y)))
    grad = normal(rng, *rows(y).shape, dtype=float)
    d_x, grads = pullback(device.put(grad))
    assert list(grads) == list(layer.parameters())

    start = {key: device.get(a).copy() for key, a in ({"x": x.features} | layer.parameters()).items()}
    direction = {key: normal(rng, *a.shape, dtype=float) for key, a in start.items()}
    slope = sum(np.vdot(device.get(g), direction[key]) for key, g in ({"x": d_x} | grads).items())

    def loss(step):
        moved = {key: a + step * direction[key] for key, a in start.items()}
        moved_x = x.with_features(device.put(moved.pop("x")))
        return np.vdot(device.get(rows(layer.set_state(moved, partial=True)(moved_x))), grad)

    assert (loss(1e-7) - loss(-1e-7)) / 2e-7 == pytest.approx(slope, rel=1e-5)

    layer.set_state({key: a for key, a in start.items() if key != "x"}, partial=True)
    no_x, same = pullback(device.put(grad), wrt="parameters")
    same_x, none = pullback(device.put(grad), wrt=("x",))
    assert (no_x, none) == (None, {})
    for got, want in zip([same_x, *same.values()], [d_x, *grads.values()], strict=True):
        assert_same_bits(device.get(got), device.get(want))


@pytest.mark.parametrize("name", LOCAL)
def test_the_halo_is_enough_and_no_more(name):
    layer, rng = LOCAL[name]().astype(float).eval(), np.random.default_rng(0)
    layer.set_state({key: 0.5 + rng.random(a.shape) for key, a in layer.state().items()})
    coords = np.indices((72, 72)).reshape(2, -1).T - 30
    x = sa.SparseTensor(coords, rng.random((len(coords), 4)))
    whole, tile = layer(x).features, ((coords >= -12) & (coords < 12)).all(axis=1)
    assert 12 % layer.align == 0

    def error(halo):
        near = ((coords >= -12 - halo) & (coords < 12 + halo)).all(axis=1)
        part = layer(sa.prune(x, near))
        return np.abs(sa.reindex(part, x).features / whole - 1)[tile].max()

    assert error(layer.halo) < 1e-13 < error(layer.halo - 1)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.UNet(1, 1), "call eval"),
        (nn.InstanceNorm(1).eval(), "no halo"),
        (nn.GlobalPool(), "no halo"),
        (nn.Function(sa.relu), "not known"),
    ],
)
def test_some_layers_have_no_halo(layer, message):
    with pytest.raises(ValueError, match=message):
        _ = layer.halo


def test_alignment_covers_every_level():
    assert nn.UNet(1, 1, (2, 2, 2, 2)).align == 8
    assert (
        nn.Concat(nn.Hourglass(nn.MaxPool(2), nn.Unpool(2)), nn.Hourglass(nn.MaxPool(3), nn.Unpool(3))).align
        == 6
    )


def test_batch_norm_tracks_statistics_in_training_alone(device):
    layer, values = nn.BatchNorm(1, momentum=0.5).to(device.label), np.float32([[1], [5]])
    assert_close(
        device.get(layer(device.put(values))), np.array([[-1], [1]]) / np.sqrt(1 + 2.5e-6), np.float32
    )
    layer(device.put(values[:1]))
    for _ in range(2):
        assert_close(device.get(layer.eval()(device.put(values))), (values - 1.5) / 4.50001**0.5, np.float32)


def test_seeds():
    def weight(**options):
        return nn.Conv(8, 16, **options).weights["weight"]

    assert_same_bits(weight(seed=1), weight(seed=np.random.default_rng(1)))
    assert not np.array_equal(weight(), weight())
    assert weight().var() == pytest.approx(2 / (27 * 8), rel=0.1)
    first, again, other = (nn.UNet(2, 2, seed=seed).parameters()["head.weight"] for seed in (0, 0, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_a_unet_has_the_layers_that_it_describes():
    net = nn.UNet(6, 5, (16, 32, 64), blocks=(2, 1, 2))
    assert sum(array.size for array in net.parameters().values()) == 369_269
    assert list(net.children) == ["encode", "deeper", "decode", "head"] and net[-1] is net["head"]
    assert "conv: Conv(weight (2, 2, 2, 16, 32), stride=2)" in repr(net)


@pytest.mark.parametrize("dtype", [np.dtype("float32"), np.dtype("float16"), BFLOAT16], ids=str)
def test_state_survives_a_file_and_a_pickle(device, tmp_path, dtype):
    net, other = (nn.UNet(4, 2, (2, 3), ndim=2, seed=seed).astype(dtype).to(device.label) for seed in (0, 1))
    net(random_tensor(device, np.random.default_rng(0), shape=(12, 12), dtype=dtype))
    net.save(tmp_path / "net.safetensors", {"note": "mine"})
    copies = (
        other.load(tmp_path / "net.safetensors"),
        pickle.loads(pickle.dumps(net.to("cpu"))).to(device.label),
    )
    for copy in copies:
        for name, array in net.state().items():
            assert_same_bits(device.get(copy.state()[name]), array)
    assert [path.name for path in tmp_path.iterdir()] == ["net.safetensors"]


def test_a_wrong_file_changes_nothing(tmp_path):
    layer, path = nn.Linear(2, 3, seed=0), tmp_path / "w.safetensors"
    before = layer.weights["weight"].copy()
    for writer, message in (nn.Linear(2, 4), "has shape"), (nn.Linear(2, 3, bias=False), "lacks 'bias'"):
        writer.save(path)
        with pytest.raises(ValueError, match=rf"w\.safetensors is not this layer's.*{message}"):
            layer.load(path)
    data = path.read_bytes()
    for damaged in b"", data[:20], data[:-1], b"\xff" * 8 + data[8:]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"w\.safetensors is not a whole"):
            layer.load(path)
    assert_equal(layer.weights["weight"], before)


def test_a_file_with_part_of_the_state(tmp_path):
    body, net = nn.Linear(2, 3, seed=0), nn.Sequential(nn.Linear(2, 3, seed=1), nn.Linear(3, 1))
    head = net[1].weights["weight"].copy()
    nn.Sequential(body).save(tmp_path / "body")
    assert net.load(tmp_path / "body", partial=True) is net
    assert_equal(net[0].weights["weight"], body.weights["weight"])
    assert_equal(net[1].weights["weight"], head)
    with pytest.raises(ValueError, match="has the unknown"):
        body.load(tmp_path / "body", partial=True)


def test_a_layer_of_ones_own():
    class Double(nn.Layer):
        def vjp(self, x):
            return 2 * x, lambda grad: (2 * grad, {})

    y, pullback = nn.Sequential(nn.ReLU(), Double()).vjp(np.array([[-1.0, 3.0]]))
    assert (y.tolist(), pullback(np.ones((1, 2)))[0].tolist()) == ([[0, 6]], [[0, 2]])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.Conv(0, 4), "channels"),
        (lambda: nn.Conv(4, 6, groups=4), "must divide"),
        (lambda: nn.Conv(4, 4, (3, 3), stride=(1, 1, 1)), "stride"),
        (lambda: nn.Conv(4, 4, 3, taps=[[0]]), "taps"),
        (lambda: nn.Conv(4, 4, seed=-1), "seed"),
        (lambda: nn.MaxPool(), "kernel_size"),
        (lambda: nn.Sequential(), "at least one"),
        (lambda: nn.Sequential(sa.relu), "Function"),
        (lambda: nn.Dropout(1), "below 1"),
        (lambda: nn.DenseConv(1, 1, ndim=4), "ndim"),
        (lambda: nn.Layer()(np.ones(1)), "must define forward"),
        (lambda: nn.Hourglass(nn.MaxPool(2), nn.Sequential(nn.Unpool(2), nn.ReLU())), "onto=.* not ReLU"),
        (lambda: nn.Hourglass(nn.MaxPool(2), nn.Hourglass(nn.Conv(1, 1))), "not Hourglass"),
        (lambda: nn.Function(np.sqrt), "no .vjp"),
        (lambda: nn.Function(sa.linear, {"bias": [1.0]}), "after the first"),
        (lambda: nn.Residual(nn.Linear(1, 2))(np.ones((3, 1))), "shortcut"),
        (lambda: nn.UNet(1, 1, ()), "channels"),
        (lambda: nn.UNet(1, 1, activation=nn.ReLU()), "activation must make layers"),
        (lambda: nn.ResidualBlock(1, 1, norm=None), "norm must make layers"),
        (lambda: nn.Sequential(nn.ReLU), r"as in ReLU\(\)"),
        (lambda: nn.Sequential([nn.ReLU()]), "unpack"),
        (lambda: Own.__new__(Own).state(), r"super\(\).__init__"),
        (lambda: nn.UNet(1, 1, blocks=(1, 2)), "each level"),
        (lambda: nn.ReLU().astype(int), "float"),
        (lambda: nn.ReLU().vjp([[1.0]])[1]([[1.0]], wrt="weight"), "wrt"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


@pytest.mark.parametrize("kept", [nn.Linear(1, 1), [nn.ReLU(), nn.Linear(1, 1)]])
def test_a_layer_with_its_own_vjp_keeps_its_names_and_warns_of_layers_in_attributes(kept):
    class Wrapper(nn.Layer):
        def vjp(self, x):
            return x, lambda grad: (grad, {})

    layer = Wrapper()
    layer.relu = nn.ReLU()
    layer.vjp(np.ones((1, 1)))[1](np.ones((1, 1)))
    layer.head = kept
    assert (list(layer.layers()), layer.state()) == ([""], {})
    with pytest.warns(RuntimeWarning, match=r"'head(\.1)?' are not its children"):
        layer.vjp(np.ones((1, 1)))[1](np.ones((1, 1)))


def test_parameters_stay_the_same_arrays():
    layer = nn.Linear(1, 1)
    optimizer = nn.SGD(layer.parameters(), 1)
    layer.set_state({"bias": [5]}, partial=True).to("cpu").astype(np.float32)
    optimizer.step({"bias": np.ones(1)})
    assert layer.weights["bias"] == 4


def test_astype_leaves_integer_buffers():
    layer = nn.ReLU()
    layer.buffers["count"] = np.array([2**40 + 1])
    assert layer.astype(np.float32).state()["count"].tolist() == [2**40 + 1]


def test_a_slice_shares_its_layers():
    net = nn.UNet(1, 1, (2, 2))
    assert net[:-1].children == {name: net[name] for name in ("encode", "deeper", "decode")}


def test_any_option_can_be_shown():
    assert "onto=" in repr(nn.Function(sa.reindex, onto=sa.SparseTensor([[0]], [1.0])))


def test_another_programs_bfloat16_file(tmp_path):
    entry = {"weight": {"dtype": "BF16", "shape": [1, 2], "data_offsets": [0, 4]}}
    header, values = json.dumps(entry).encode(), np.array([1.5, -3], BFLOAT16)
    (tmp_path / "w").write_bytes(len(header).to_bytes(8, "little") + header + values.tobytes())
    assert nn.Linear(1, 2, bias=False).load(tmp_path / "w").weights["weight"].tolist() == [[1.5, -3]]
