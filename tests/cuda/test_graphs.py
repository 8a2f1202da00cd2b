"""A pass on maps that exist, captured in a CUDA graph as docs/gpu.md shows."""

from unittest import mock

import numpy as np
import pytest

import sparsearr as sa
from sparsearr.cuda.runtime import gpu
from tests import emulator
from tests.support.checks import assert_same_bits
from tests.support.devices import Emulated
from tests.support.inputs import normal, random_sites, random_tensor, tensor_on


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_captured_network_follows_new_features(device):
    cupy, rng = gpu.cupy(), np.random.default_rng(0)
    first, second = normal(rng, 2, 500, 4, dtype=np.float16)
    x = tensor_on(device, random_sites(rng, 500, (12, 12, 12)), first)
    network = sa.nn.UNet(4, 5, (32, 64), residual=True).to("cuda").eval()
    wanted = device.get(network(x.with_features(device.put(second))).features)

    pool, stream = cupy.cuda.MemoryPool(), cupy.cuda.Stream()
    with stream, cupy.cuda.using_allocator(pool.malloc):
        stream.begin_capture()
        y = network(x)
        graph = stream.end_capture()
    x.features[...] = device.put(second)
    for _ in range(2):
        graph.launch()
        assert_same_bits(device.get(y.features), wanted)


def capturing(cupy):
    return mock.patch.object(cupy.cuda.Stream, "is_capturing", lambda stream: True)


# What is run before the capture, and what then needs something more of the grid.
UNPREPARED = {
    "order and map": (lambda x: None, lambda x: sa.kernel_map(x, 3)),
    "map": (lambda x: sa.kernel_map(x, 1), lambda x: sa.kernel_map(x, 3)),
    "derived grid": (lambda x: None, lambda x: sa.kernel_map(x, 3, expand=True)),
    "index": (lambda x: None, lambda x: x.lookup(x.coords)),
    "reverse": (
        lambda x: sa.kernel_map(x, 2, stride=2),
        lambda x: sa.kernel_map(x, 2, stride=2).T.neighbors(),
    ),
    "segments": (lambda x: sa.kernel_map(x, 2, stride=2), lambda x: sa.max_pool(x, 2)),
}


@pytest.mark.parametrize("name", UNPREPARED)
def test_a_grid_builds_nothing_in_a_capture(cupy, name):
    """It would remember arrays that only the graph fills."""
    x, (before, call) = random_tensor(Emulated(), np.random.default_rng(0)), UNPREPARED[name]
    before(x)
    with capturing(cupy), emulator.counting() as seen, pytest.raises(RuntimeError, match="once before"):
        call(x)
    assert not seen.launches
    call(x)
    with capturing(cupy):
        call(x)


def test_nothing_that_a_capture_makes_is_kept(cupy):
    x = random_tensor(Emulated(), np.random.default_rng(0))
    network = sa.nn.Sequential(sa.nn.Conv(4, 4), sa.nn.BatchNorm(4)).to(x.device)
    sa.kernel_map(x, 3)
    network[1](x)
    count = network[1]._skipped
    with capturing(cupy):
        network.vjp(x)[1](x.features)
    assert network[1]._skipped is count
    with emulator.counting() as seen:
        network.vjp(x)[1](x.features)
    assert {"list_tiles", "list_pairs"} <= set(seen.launches)
