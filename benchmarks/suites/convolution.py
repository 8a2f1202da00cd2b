"""Sparse convolution on the CPU: whole networks, the map, single layers, memory and start-up."""

import functools
import itertools
import tempfile
from collections.abc import Callable, Iterator
from types import SimpleNamespace

import numpy as np

import sparsearr as sa
from sparsearr._demo import net

from .. import fresh, spconv_peer
from ..gather_scatter import BASELINE, GatherScatter
from ..harness import LIMIT, SPCONV, Options, Row, check, compare, race, threads
from ..workloads import SHAPE, Scan, tensor

_LAYER_TARGETS = {16: None, 32: None, 64: {LIMIT: 0.75}, 128: {LIMIT: 0.80}}


class _Networks:
    """A network as ours and as spconv's. Every run starts from coordinates, and so builds all its maps."""

    def __init__(self, build: Callable[..., list[net.Stage]], scan: Scan, dtype: type = np.float32) -> None:
        self.coords, self.features = scan.coords, scan.features.astype(dtype)
        x = tensor(self.coords, self.features)
        self.stages = build(x)
        self.peer, self.sites = spconv_peer.Network(self.stages, SHAPE), spconv_peer.indices(self.coords)
        grids = [x.grid]
        y, _ = net.vjp(self.stages, x, grids.append)
        self.flops = sum(map(net.Stage.flops, self.stages, grids, grids[1:]))
        self.grad = np.random.default_rng(0).standard_normal(y.features.shape).astype(dtype)

    def forward(self) -> sa.SparseTensor:
        return net.forward(self.stages, tensor(self.coords, self.features))

    def gradients(self) -> list[np.ndarray]:
        _, pullback = net.vjp(self.stages, tensor(self.coords, self.features))
        d_x, grads = pullback(self.grad)
        return [d_x, *itertools.chain(*grads)]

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


def networks(options: Options) -> Iterator[Row]:
    # In float32, rounding can put an activation on either side of a ReLU, and each one that differs moves
    # Net's gradients by about 0.2%. So the close comparison of those is in float64.
    _Networks(net.net, options.scan, np.float64).check("Net in float64", 1e-10, 1e-10)
    for name, build, tolerance, targets in (
        ("Net", net.net, 1e-2, ({SPCONV: 3.0}, {SPCONV: 2.5})),
        ("Net2", net.net2, 1e-4, (None, None)),
    ):
        both = _Networks(build, options.scan)
        both.check(name, 1e-4, tolerance)
        for what, ours, theirs, flops, target in (
            ("forward", both.forward, both.peer_forward, both.flops, targets[0]),
            ("forward and backward", both.gradients, both.peer_gradients, 3 * both.flops, targets[1]),
        ):
            yield from compare(f"{name} {what}", options, ours, {SPCONV: theirs}, flops=flops, targets=target)


def scaling(options: Options) -> Iterator[Row]:
    if max(options.threads) < 2:
        print("Scaling is left out: this process may use only one CPU.")
        return

    def on(count: int, run: Callable[[], object]) -> None:
        sa.set_num_threads(count)
        run()

    both = _Networks(net.net, options.scan)
    for what, run in ("forward", both.forward), ("forward and backward", both.gradients):
        with threads(1):
            times = race({str(n): functools.partial(on, n, run) for n in (1, 2)}, options.rounds)
        yield Row(f"Net {what}, two threads", 2, times["2"], "one thread", times["1"], 1.6)


def maps(options: Options) -> Iterator[Row]:
    coords = np.random.default_rng(0).permutation(options.scan.coords)
    sites = spconv_peer.indices(coords)

    def ours() -> sa.KernelMap:
        return sa.kernel_map(sa.Grid(coords, spatial_shape=SHAPE), 3)

    def theirs() -> spconv_peer.Map:
        return spconv_peer.Map(sites, SHAPE)

    with threads(1):
        check("the map", ours().neighbors(), theirs().neighbors(), 0)
    yield from compare("3x3x3 map, shuffled rows", options, ours, {SPCONV: theirs}, targets={SPCONV: 3.0})


def layers(options: Options) -> Iterator[Row]:
    kmap = sa.kernel_map(sa.Grid(options.scan.coords, spatial_shape=SHAPE), 3)
    peer = spconv_peer.Map(spconv_peer.indices(options.scan.coords), SHAPE)
    for channels in _LAYER_TARGETS:
        yield from _layer(options, kmap, peer, channels)


def _layer(options: Options, kmap: sa.KernelMap, peer: spconv_peer.Map, channels: int) -> Iterator[Row]:
    rng = np.random.default_rng(channels)
    shape = len(kmap.input), channels
    x, grad = (
        _aligned(rng.standard_normal(shape, np.float32)),
        _aligned(rng.standard_normal(shape, np.float32)),
    )
    weight = rng.standard_normal((3, 3, 3, channels, channels), np.float32)
    filters, baseline = spconv_peer.filters(weight), GatherScatter(kmap)
    flops = 2 * kmap.num_pairs * channels**2

    def contest(what: str, ours: Callable, peers: dict[str, Callable], **limits: object) -> Iterator[Row]:
        name = f"{channels} channels, {what}"
        with threads(1):
            for who, theirs in peers.items():
                for ours_one, theirs_one in zip(ours(), theirs(), strict=True):
                    check(f"{name}, beside {who}", ours_one, theirs_one)
        return compare(name, options, ours, peers, **limits)

    yield from contest(
        "forward",
        lambda: [sa.conv_forward(kmap, x, weight)],
        {SPCONV: lambda: [peer.forward(x, filters)], BASELINE: lambda: [baseline.forward(x, weight)]},
        flops=flops,
        targets=_LAYER_TARGETS[channels],
    )
    yield from contest(  # spconv has no call for this gradient alone
        "weight gradient",
        lambda: [sa.conv_backward(kmap, x, weight, grad, wrt=("weight",))[1]],
        {BASELINE: lambda: [baseline.weight_gradient(x, weight, grad)]},
        flops=flops,
    )
    yield from contest(
        "backward",
        lambda: sa.conv_backward(kmap, x, weight, grad, wrt=("features", "weight"))[:2],
        {
            SPCONV: lambda: peer.backward(x, filters, grad),
            BASELINE: lambda: baseline.backward(x, weight, grad),
        },
        flops=2 * flops,
    )


def _aligned(array: np.ndarray) -> np.ndarray:
    """A copy that starts on a cache line, as an earlier layer's output does in both libraries."""
    spare = np.empty(array.nbytes + 64, np.uint8)
    copy = spare[-spare.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def memory(options: Options) -> Iterator[Row]:
    if not fresh.STATUS.exists():
        print("Memory is left out: it is read from Linux's /proc.")
        return
    scan = options.scan
    x = tensor(scan.coords, scan.features)
    stages = net.net(x)
    net.forward(stages, x)  # fills the disk cache, so that the compiler's memory is not counted
    # Unpickling a `Stage` would import sparsearr into spconv's process.
    plain = [SimpleNamespace(**s._asdict() | {"norm": s.norm and tuple(s.norm)}) for s in stages]
    _, ours = fresh.call(fresh.our_memory, scan.coords, scan.features, SHAPE, plain)
    _, theirs = fresh.call(fresh.spconv_memory, scan.coords, scan.features, SHAPE, plain)
    yield Row("Net forward, peak memory of process", 1, ours[0], SPCONV, theirs[0], 1.0, "MiB")
    yield Row("Net forward, peak memory added", 1, ours[1], SPCONV, theirs[1], 1.0, "MiB")


def startup(options: Options) -> Iterator[Row]:
    scan = options.scan
    weight = np.random.default_rng(0).standard_normal((3, 3, 3, 3, 64), np.float32)
    arguments = scan.coords, scan.features, SHAPE, weight
    expected = fresh.first_conv(*arguments)
    with tempfile.TemporaryDirectory() as cache:
        seconds = []
        for _ in range(1 + options.rounds):
            elapsed, sums = fresh.call(fresh.first_conv, *arguments, NUMBA_CACHE_DIR=cache)
            check("the first convolution", sums, expected, 0)
            seconds.append(elapsed)
    yield Row("First conv, cold cache", 1, seconds[0], "budget", 15.0, 1.0, "s")
    yield Row("First conv, warm cache", 1, min(seconds[1:]), "budget", 2.0, 1.0, "s")


PARTS = [networks, scaling, maps, layers, memory, startup]
