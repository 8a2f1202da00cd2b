"""How often the host waits for the GPU, and that the order of threads changes no bit."""

import numpy as np
import pytest

import sparsearr as sa
from tests import emulator
from tests.support.checks import assert_same_bits
from tests.support.devices import Emulated
from tests.support.inputs import normal, random_tensor

device = Emulated()


def with_gradient(function, *args, **options):
    result, pullback = function.vjp(*args, **options)
    rows = result[0].features if isinstance(result, tuple) else result
    return [rows, pullback(rows)[0]]


# Each entry is a call on a tensor and on points, and how often it may wait.
CALLS = {
    "grid": (lambda x, points: sa.Grid(x.coords, x.batch), 1),
    "duplicates": (lambda x, points: sa.SparseTensor(x.coords, x.features, duplicates="mean"), 1),
    "voxelize": (lambda x, points: with_gradient(sa.voxelize, points, 0.5, points), 1),
    "voxelize far apart": (lambda x, points: sa.voxelize(device.put(np.eye(3) * 2**30), 1), 1),
    "voxelize max": (lambda x, points: with_gradient(sa.voxelize, points, 0.5, points, reduce="max"), 1),
    "strided": (lambda x, points: sa.kernel_map(x.grid, 2, stride=2), 1),
    "expanded": (lambda x, points: sa.kernel_map(x.grid, 3, stride=2, expand=True), 1),
    "transposed": (lambda x, points: sa.kernel_map(x.grid, 2, stride=2, transposed=True), 1),
    "stack": (lambda x, points: sa.stack([x, x]), 1),
    "unique": (lambda x, points: sa.unique(x.coords, True, True, True), 1),
    "hash table": (lambda x, points: sa.HashTable(x.grid.lookup(x.coords, x.batch)), 1),
    "max_pool": (lambda x, points: sa.unpool(sa.max_pool(x, 2), 2, onto=x), 1),
    "union": (lambda x, points: sa.union(x, x), 1),
    "group_points": (lambda x, points: sa.group_points(points, 0.5, max_points=2), 1),
    "global_pool": (lambda x, points: sa.broadcast(x, sa.global_pool(x, "mean"), "add"), 0),
    "reindex": (lambda x, points: sa.concatenate([x, sa.reindex(x, x)]), 0),
    "lookup": (lambda x, points: x.lookup(x.coords), 0),
    "relu": (lambda x, points: with_gradient(sa.relu, points), 0),
    "batch_norm": (lambda x, points: with_gradient(sa.batch_norm, points), 0),
    "todense": (lambda x, points: with_gradient(sa.todense, x), 0),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_new_grid_waits_once_and_a_layer_never(cupy, name):
    rng, (call, waits) = np.random.default_rng(0), CALLS[name]
    x, points = random_tensor(device, rng, spatial_shape=(7, 6, 8)), device.put(normal(rng, 300, 3))
    with emulator.counting() as seen:
        call(x, points)
    assert seen.synchronisations == waits


def test_every_schedule_gives_the_same_bits(cupy):
    host = normal(np.random.default_rng(0), 1500, 3, dtype=np.float64)

    def run(seed):
        with emulator.installed(seed=seed):
            points = device.put(host)
            x, index = sa.voxelize(points, 4, points, origin=-2)
            arrays = [x.coords, x.features, index, *with_gradient(sa.batch_norm, points)]
            return [device.get(array) for array in arrays]

    for got, want in zip(run(1), run(2), strict=True):
        assert_same_bits(got, want)
