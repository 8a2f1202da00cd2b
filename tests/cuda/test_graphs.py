"""A pass on maps that exist, captured in a CUDA graph as docs/gpu.md shows."""

import numpy as np
import pytest

import sparsearr as sa
from sparsearr.cuda.runtime import gpu
from tests.support.checks import assert_same_bits
from tests.support.inputs import normal, random_sites, tensor_on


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
