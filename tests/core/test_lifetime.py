"""Grids and their maps are freed by reference counting alone."""

import gc
import weakref

import numpy as np
import pytest

import sparsearr as sa
from tests.support.inputs import normal, random_tensor


@pytest.fixture(autouse=True)
def no_collector():
    gc.disable()
    yield
    gc.enable()


def train_step(device, x):
    """Go down and up and back again. Gives weak references to the grids that this makes."""
    weight = device.put(normal(np.random.default_rng(0), 3, 3, 3, 4, 4))
    coarse, down = sa.conv.vjp(sa.relu(sa.conv(x, weight)), weight, stride=2)
    y, up = sa.conv_transpose.vjp(sa.batch_norm(coarse), weight, stride=2, onto=x)
    down(up(y.features)[0])
    grown = sa.conv_transpose(coarse, weight)
    assert sa.kernel_map(x.grid, 3).T.num_pairs
    return [weakref.ref(tensor.grid) for tensor in (coarse, grown)]


def test_derived_grids_die_with_their_parent(device):
    train_step(device, random_tensor(device, np.random.default_rng(0)))  # compiling leaves cycles of frames
    x = random_tensor(device, np.random.default_rng(0))
    grids = [weakref.ref(x.grid), *train_step(device, x)]
    del x
    assert [grid() for grid in grids] == [None] * 3


def test_clear_cache_lets_derived_grids_go(device):
    train_step(device, random_tensor(device, np.random.default_rng(0)))
    x = random_tensor(device, np.random.default_rng(0))
    grids = train_step(device, x)
    x.grid.clear_cache()
    assert [grid() for grid in grids] == [None] * 2


@pytest.mark.parametrize("transposed", [False, True])
def test_onto_keeps_neither_grid_alive(device, transposed):
    def survives(index):
        grids = [device.grid([[0], [1]]), device.grid([[1], [2]])]
        sa.kernel_map(grids[0], 3, onto=grids[1], transposed=transposed)
        sa.kernel_map(grids[1], 3, onto=grids[0], transposed=transposed)
        return weakref.ref(grids.pop(index))() is not None

    survives(0)
    assert not survives(0)
    assert not survives(1)
