"""Host memory does not grow step after step, and follows the sites."""

import gc
import tracemalloc

import numpy as np
import pytest

import sparsearr as sa
from sparsearr.cpu import arrays
from sparsearr.cpu.runtime import pool
from tests.support.inputs import normal, random_sites

RNG = np.random.default_rng(0)
COORDS = random_sites(RNG, 3000, (20, 20, 20))[:, 1:]
FEATURES, WEIGHT = normal(RNG, 3000, 4), normal(RNG, 3, 3, 3, 4, 4)


def new_cloud(_):
    x, _ = sa.voxelize(COORDS + 0.5, 1, FEATURES)
    same_cloud(x)


def same_cloud(x):
    coarse, down = sa.conv.vjp(sa.batch_norm(sa.conv(x, WEIGHT)), WEIGHT, stride=2)
    y, up = sa.conv_transpose.vjp(sa.relu(coarse), WEIGHT, stride=2, onto=x)
    down(up(y.features)[0])


def new_target(x):
    target = sa.Grid(COORDS + 1)
    sa.conv_transpose(sa.conv(x, WEIGHT, onto=target), WEIGHT, onto=x)


@pytest.mark.parametrize("step", [new_cloud, same_cloud, new_target])
def test_steps_leave_nothing_behind(step):
    x = sa.SparseTensor(COORDS, FEATURES)
    step(x)
    gc.disable()
    tracemalloc.start()
    try:
        step(x)
        before, _ = tracemalloc.get_traced_memory()
        for _ in range(20):
            step(x)
        after, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert after - before < 20 * len(COORDS)  # less than a byte a row each step


def test_a_large_block_is_used_again_only_after_its_last_view_is_gone():
    pool._trim(0)
    first = arrays.empty((1000, 300), np.float32)
    address, view = first.ctypes.data, np.from_dlpack(first[5:].T)
    del first
    other = arrays.empty((1000, 300), np.float32)
    assert not np.shares_memory(view, other)
    del view
    assert arrays.empty((999, 150), np.float64).ctypes.data == address


def test_idle_blocks_are_bounded(monkeypatch):
    monkeypatch.setattr(pool, "_MAX_IDLE", 5 << 20)
    held = [arrays.empty(1 << 20, np.uint8) for _ in range(20)]
    held.clear()
    assert 0 < pool._idle_bytes() <= 5 << 20
