"""Which networks may go on with a folder of `map_tiles`, also one that version 0.1 began."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import sparsearr as sa
from sparsearr import nn
from sparsearr._tiles.network import fingerprint


def numbered(net):
    state = {name: np.arange(array.size).reshape(array.shape) / 8 for name, array in net.state().items()}
    return net.eval().set_state(state)


@pytest.fixture
def run(tmp_path):
    np.save(tmp_path / "a.npy", np.eye(3, dtype=np.float32))
    return lambda fn: sa.map_tiles(fn, [tmp_path / "a.npy"], 1, tile=32, halo=2, out=tmp_path / "out")


@sa.differentiable("x")
def through(x, ufunc):
    return ufunc(x.features), lambda grad, wrt: (None,)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (nn.Conv(1, 2, (3, 3, 1), seed=0), nn.Conv(1, 2, (1, 3, 3), seed=0)),
        (nn.Function(through, halo=0, ufunc=np.sin), nn.Function(through, halo=0, ufunc=np.cos)),
    ],
)
def test_a_network_with_the_same_bytes_is_not_the_same_network(run, first, second):
    assert fingerprint(first)["network"] == fingerprint(second)["network"]
    assert run(first) == run(first)
    with pytest.raises(ValueError, match="was begun with network structure"):
        run(second)


class Scale(nn.Layer):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def vjp(self, x):
        return x * self.factor, None


def test_other_attributes_of_a_custom_layer_are_warned_of(run):
    assert run(Scale(2)) == run(Scale(2))
    with pytest.warns(RuntimeWarning, match="other attributes") as caught:
        run(Scale(3))
    assert caught[0].filename == __file__


class Gate(nn.Layer):
    def __init__(self):
        super().__init__()
        self.children["inner"] = nn.Linear(1, 2)
        self.act = nn.ReLU()


def test_networks_keep_the_digests_of_version_0_1():
    pools = nn.Hourglass(nn.MaxPool(2), nn.GELU(), nn.Unpool(2))
    chain = nn.Sequential(
        nn.Conv(1, 2, (3, 3, 1)), nn.LayerNorm(2), nn.LeakyReLU(0.1), pools, nn.Linear(2, 2)
    )
    digests = [
        fingerprint(numbered(net))["network"] for net in (nn.UNet(1, 2, (2, 3), blocks=1), chain, Gate())
    ]
    assert digests == ["2328906736de94f9", "7f48eb7fdceacab3", "455b0e57042f21f9"]


def test_a_folder_that_version_0_1_left_unfinished_goes_on(tmp_path):
    folder, seen = shutil.copytree(Path(__file__).parents[1] / "data/tiles-0.1", tmp_path / "copy"), []

    def features(points, attributes):
        seen.append(points[:, 0].tolist())
        return points[:, 0]

    def run(net):
        return sa.map_tiles(net, [folder / "a.xyz"], 1.0, features, tile=16, out=folder / "out")

    with pytest.raises(ValueError, match="was begun with network"):
        run(nn.Linear(1, 2))
    assert np.load(*run(numbered(nn.Linear(1, 2)))).tolist() == [[0, 1 / 8], [0, 2 / 8], [0, 41 / 8]]
    assert seen == [[40]]
