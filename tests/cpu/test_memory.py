"""Host memory does not grow step after step, and follows the sites."""

import gc
import sys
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
    # CPython keeps up to 2,000 freed tuples of each length, which would look like growth until it has them.
    spare = [tuple(range(length)) for length in range(1, 21) for _ in range(2000)]
    del spare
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
    sa.empty_cache()
    first = arrays.empty((1000, 300), np.float32)
    address, view = first.ctypes.data, np.from_dlpack(first[5:].T)
    del first
    other = arrays.empty((1000, 300), np.float32)
    assert not np.shares_memory(view, other)
    del view
    assert arrays.empty((999, 150), np.float64).ctypes.data == address


@pytest.fixture
def set_limit(monkeypatch):
    def set_limit(text):
        monkeypatch.setenv("SPARSEARR_MEMORY_POOL_MB", text)
        pool._limit.cache_clear()
        sa.empty_cache()

    yield set_limit
    pool._limit.cache_clear()


@pytest.mark.parametrize(("limit", "least", "most"), [("", 20, 24), ("5", 3, 5), ("0", 0, 0.1)])
def test_freed_blocks_are_kept_up_to_the_limit_until_the_cache_is_emptied(set_limit, limit, least, most):
    set_limit(limit)
    tracemalloc.start()
    try:
        held = [arrays.empty(1 << 20, np.uint8) for _ in range(20)]
        held.clear()
        kept = tracemalloc.get_traced_memory()[0]
        sa.empty_cache()
        left = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert least <= kept / 2**20 <= most
    assert left < 100_000


def test_arrays_in_use_survive_emptying_and_do_not_clog_the_pool(set_limit):
    set_limit("5")
    held = [arrays.full(1 << 20, i, np.uint8) for i in range(10)]
    arrays.full(1 << 20, 99, np.uint8)
    assert len(pool._idle) == 1
    sa.empty_cache()
    arrays.full(1 << 20, 99, np.uint8)
    assert all((array == i).all() for i, array in enumerate(held))


@pytest.mark.parametrize(("memory", "want"), [(None, 512), (1 << 30, 512), (64 << 30, 8192)])
def test_the_default_limit_follows_the_machine(monkeypatch, set_limit, memory, want):
    monkeypatch.setattr(pool, "host_memory", lambda: memory)
    set_limit("")
    assert pool._limit() == want << 20


def test_the_smallest_block_that_fits_is_lent_and_the_latest_of_its_size():
    sa.empty_cache()
    held = [arrays.empty(size << 20, np.uint8) for size in (2, 2, 3, 1, 9)]
    addresses = [array.ctypes.data for array in held]
    while held:
        del held[0]
    again = [arrays.empty(2 << 20, np.uint8) for _ in range(4)]
    assert [array.ctypes.data for array in again[:3]] == [addresses[i] for i in (1, 0, 2)]
    assert len(pool._idle) == 2


@pytest.mark.parametrize("text", ["-1", "1.5", "1G"])
def test_a_bad_limit_is_named(set_limit, text):
    set_limit(text)
    with pytest.raises(ValueError, match="SPARSEARR_MEMORY_POOL_MB"):
        arrays.empty(1 << 20, np.uint8)


def test_freeing_runs_no_python_code_that_could_swallow_an_interrupt():
    sa.empty_cache()
    array, events = arrays.empty(1 << 20, np.uint8), []
    sys.setprofile(lambda frame, event, _: events.append(event))
    del array
    sys.setprofile(None)
    assert "call" not in events and len(pool._idle) == 1
