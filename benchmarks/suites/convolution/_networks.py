"""Net and Net2 beside spconv, and Net on two threads."""

import contextlib
import functools
import sys
import time
from collections.abc import Callable, Iterator
from unittest import mock

import numpy as np

import sparsearr as sa
from sparsearr import nn
from sparsearr._cli.demo import net
from sparsearr.cpu.runtime.threads import parallel

from ... import spconv_peer, workloads
from ...harness import SPCONV, Options, Row, check, compare, race, threads
from ...spconv_modules import convert
from ...workloads import Scan


class _Networks:
    """A network as ours and as spconv's. Every run starts from coordinates, and so builds all its maps."""

    def __init__(self, network: nn.Layer, scan: Scan, dtype: type = np.float32) -> None:
        self.network, self.features = network.astype(dtype), scan.features.astype(dtype)
        self.input = functools.partial(workloads.tensor, scan.coords, self.features, scan.shape)
        self.peer = spconv_peer.Network(convert(network), scan.shape)
        self.sites = spconv_peer.indices(scan.coords)
        self.grad = np.random.default_rng(0).standard_normal(self.forward().features.shape).astype(dtype)

    def forward(self) -> sa.SparseTensor:
        return self.network(self.input())

    def gradients(self) -> list[np.ndarray]:
        return workloads.gradients(self.network, self.input(), self.grad)

    def peer_forward(self) -> tuple[np.ndarray, np.ndarray]:
        return self.peer.forward(self.sites, self.features)

    def peer_gradients(self, rows: np.ndarray | slice = slice(None)) -> list[np.ndarray]:
        return self.peer.gradients(self.sites, self.features, self.grad[rows])

    def check(self, name: str, value_tolerance: float, gradient_tolerance: float) -> None:
        """Compare the sites, the values and every gradient. spconv is right only on one thread."""
        y = self.forward()
        with threads(1):
            coords, features = self.peer_forward()
            rows = y.grid.lookup(coords)
            check(f"{name}'s sites", np.arange(len(y.grid)), np.sort(rows), 0)
            check(f"{name}'s output", y.features[rows], features, value_tolerance)
            expected = self.peer_gradients(rows)
        for index, (ours, theirs) in enumerate(zip(self.gradients(), expected, strict=True)):
            check(f"{name}'s gradient {index}", ours, theirs, gradient_tolerance)

    def rows(self, name: str, options: Options, tolerance: float, *targets: dict | None) -> Iterator[Row]:
        """Check, then race forward and with backward. `tolerance` is for the gradients."""
        self.check(name, 1e-4, tolerance)
        flops, (forward, both) = workloads.flops(self.network, self.input()), targets or (None, None)
        for what, ours, theirs, work, target in (
            ("forward", self.forward, self.peer_forward, flops, forward),
            ("forward and backward", self.gradients, self.peer_gradients, 3 * flops, both),
        ):
            peers = {SPCONV: theirs}
            yield from compare(f"{name} {what}", options, ours, peers, flops=work, targets=target)


def networks(options: Options) -> Iterator[Row]:
    # In float32, rounding can put an activation on either side of a ReLU, and each one that differs moves
    # Net's gradients by about 0.2%. So the close comparison of those is in float64.
    _Networks(net.net(), options.scan, np.float64).check("Net in float64", 1e-10, 1e-10)
    yield from _Networks(net.net(), options.scan).rows("Net", options, 1e-2, {SPCONV: 4.0}, {SPCONV: 3.3})
    yield from _Networks(net.net2(), options.scan).rows("Net2", options, 1e-4)


def room_network(options: Options) -> Iterator[Row]:
    if options.room is None:
        print("The room is left out: give its scan with --room.")
        return
    print(f"Room: {options.room.description}.")
    yield from _Networks(net.net(), options.room).rows("Room, Net", options.one_thread, 1e-2)


def scaling(options: Options) -> Iterator[Row]:
    if max(options.threads) < 2:
        print("Scaling is left out: this process may use only one CPU.")
        return

    def on(count: int, run: Callable[[], object]) -> None:
        sa.set_num_threads(count)
        run()

    both = _Networks(net.net(), options.scan)
    for what, run in ("forward", both.forward), ("forward and backward", both.gradients):
        with threads(1):
            times = race({str(n): functools.partial(on, n, run) for n in (1, 2)}, options.rounds)
        yield Row(f"Net {what}, two threads", 2, times["2"], "one thread", times["1"], 1.8)
    yield Row(
        "Net forward, serial share", 1, _serial_share(both.forward, options.rounds), "budget", 5, 1.0, "%"
    )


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
