"""What only a new process shows: the peak of its memory, and the time to its first result."""

import tempfile
from collections.abc import Iterator

import numpy as np

from sparsearr._cli.demo import net

from ... import fresh, spconv_peer
from ...harness import SPCONV, Options, Row, check
from ...spconv_modules import convert
from ...workloads import SHAPE, tensor


def memory(options: Options) -> Iterator[Row]:
    if not fresh.STATUS.exists():
        print("Memory is left out: it is read from Linux's /proc.")
        return
    network, arrays = net.net(), (options.scan.coords, options.scan.features)
    network(tensor(*arrays))  # fills the disk cache, so that the compiler's memory is not counted
    _, ours = fresh.call(fresh.our_memory, network, *arrays, SHAPE)
    _, theirs = fresh.call(fresh.spconv_memory, spconv_peer.Network(convert(network), SHAPE), *arrays)
    yield Row("Net forward, peak memory of process", 1, ours[0], SPCONV, theirs[0], 1.0, "MiB")
    yield Row("Net forward, peak memory added", 1, ours[1], SPCONV, theirs[1], 1.0, "MiB")


def startup(options: Options) -> Iterator[Row]:
    scan = options.scan
    weight = np.random.default_rng(0).standard_normal((3, 3, 3, 3, 64), np.float32)
    arguments = scan.coords, scan.features, SHAPE, weight
    expected = fresh.first_conv(*arguments)
    with tempfile.TemporaryDirectory() as cache:
        seconds, variables = [], {"NUMBA_CACHE_DIR": cache, "PYTHONDONTWRITEBYTECODE": ""}
        for _ in range(1 + options.rounds):
            elapsed, sums = fresh.call(fresh.first_conv, *arguments, **variables)
            check("the first convolution", sums, expected, 0)
            seconds.append(elapsed)
    yield Row("First conv, cold cache", 1, seconds[0], "budget", 15.0, 1.0, "s")
    yield Row("First conv, warm cache", 1, min(seconds[1:]), "budget", 2.0, 1.0, "s")
