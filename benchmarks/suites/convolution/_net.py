"""Net, spconv's own benchmark network, beside spconv."""

import contextlib
import functools
import sys
import time
from collections.abc import Callable, Iterator
from unittest import mock

import numpy as np

from sparsearr._cli.demo.net import net as make_net
from sparsearr.cpu.runtime.threads import parallel

from ... import workloads
from ...both_networks import BothNetworks
from ...harness import ONE_THREAD, Options, Row, threads


def net(options: Options) -> Iterator[Row]:
    # In float32, rounding can put an activation on either side of a ReLU, and each one that differs moves
    # Net's gradients by about 0.2%. So the close comparison of those is in float64.
    BothNetworks("Net in float64", make_net(), options.scan, np.float64).check(1e-10, 1e-10)
    both = BothNetworks("Net", make_net(), options.scan)
    both.check(1e-4, 1e-2)
    flops = workloads.flops(both.network, both.input())
    yield from both.race(options, flops, {ONE_THREAD: 1.8}, backward=False, what="forward")
    yield from both.race(options, flops, {ONE_THREAD: 1.8}, backward=True, what="forward and backward")
    share = _serial_share(both.forward, options.rounds)
    yield Row("Net, forward, serial share", 1, share, "budget", 5, 1.0, "%")


def _serial_share(run: Callable[[], object], rounds: int) -> float:
    """The percentage of `run`'s best time on one thread that lies outside the work that two would share."""
    shared, inside = 0.0, False

    @functools.cache
    def is_shared(count: int, **cost: float) -> bool:
        starts: list[int] = []
        parallel(lambda start, stop: starts.append(start), count, **cost)
        return len(starts) > 1

    def alone(work: Callable[..., object], count: int, *args: object, **cost: float) -> None:
        nonlocal shared, inside
        timed = not inside and is_shared(count, **cost)
        inside, start = inside or timed, time.perf_counter()
        if count:
            work(0, count, *args)
        if timed:
            shared, inside = shared + time.perf_counter() - start, False

    runs = []
    with threads(2), contextlib.ExitStack() as patches:  # kernels cut their work by the number of threads
        for name, module in list(sys.modules.items()):
            if name.startswith("sparsearr.") and vars(module).get("parallel") is parallel:
                patches.enter_context(mock.patch.object(module, "parallel", alone))
        for _ in range(1 + rounds):
            shared, start = 0.0, time.perf_counter()
            run()
            runs.append((time.perf_counter() - start, shared))
    total, shared = min(runs[1:])  # the first also asks the pool what it would share
    return 100 * (1 - shared / total)
