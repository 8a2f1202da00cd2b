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


def test_a_field_that_keeps_growing_keeps_few_of_its_steps(device):
    x = first = device.tensor([[0]], np.float32([1]))
    stencil, grids = device.put(np.float32([0.25, 0.5, 0.25])), []
    sa.correlate(x, stencil, expand=True)
    for _ in range(40):
        x = sa.correlate(x, stencil, expand=True)
        grids.append(weakref.ref(x.grid))
    assert len(x) == 81 and sum(grid() is not None for grid in grids) <= 9
    assert sa.correlate(first, stencil, expand=True).grid is grids[0]()


def test_so_does_one_that_grows_by_convolution(device):
    x = first = device.tensor([[0]], np.float32([1]))
    weight, grids = device.put(np.ones((3, 1, 1), np.float32)), []
    sa.conv(x, weight, expand=True)
    for _ in range(20):
        x = sa.conv(x, weight, expand=True)
        grids.append(weakref.ref(x.grid))
    assert len(first) == 1 and sum(grid() is not None for grid in grids) <= 9


def test_going_down_and_up_again_and_again_keeps_few_of_the_grids(device):
    x = first = device.tensor([[0], [5]], np.float32([1, 2]))
    grids = []
    for _ in range(20):
        x = sa.unpool(sa.sum_pool(x, 2), 2)
        grids.append(weakref.ref(x.grid))
    assert len(first) == 2 and sum(grid() is not None for grid in grids) <= 5


def test_a_step_whose_sites_have_not_changed_reuses_its_grid(device):
    stencil = device.put(np.float32([1, 2, 1]))
    full = device.tensor([[0], [1], [2]], np.float32([1, 2, 3]), spatial_shape=(3,))
    y = sa.correlate(full, stencil, expand=True)
    assert y.grid is full.grid and device.get(y.features).ravel().tolist() == [4, 8, 8]
    assert sa.prune(y, y > 0).grid is full.grid

    x = device.tensor([[0], [1]], np.float32([1, 1]))
    grown = sa.correlate(x, stencil, expand=True)
    joined = sa.union(grown, x)
    assert sa.union(joined, x).grid is joined.grid
    assert sa.prune(grown, grown > 2).grid is x.grid
    assert device.get(sa.prune(grown, grown < 2).coords).tolist() == [[-1], [2]]


def test_a_grid_in_another_order_is_not_reused(device):
    x = device.tensor([[1], [0]], np.float32([1, 2]), spatial_shape=(2,))
    y = sa.correlate(x, device.put(np.float32([0, 1, 0])), expand=True)
    assert device.get(y.coords).tolist() == [[0], [1]] and device.get(y.features).tolist() == [[2], [1]]
