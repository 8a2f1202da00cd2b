"""Sparse convolution on a GPU, beside the CPU: the map, single layers and whole networks."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import sparsearr as sa
from sparsearr import nn
from sparsearr._cli.demo import net
from sparsearr.cuda import maps as cuda_maps
from sparsearr.cuda.runtime.gpu import cupy

from .. import on_gpu, workloads
from ..gather_scatter import BASELINE, GatherScatter
from ..harness import OURS, Options, Row, check
from ..on_gpu import host
from ..workloads import SHAPE, record, tensor

NETWORKS = {"Net": net.net, "the record's workload": record}
CHANNELS = (32, 64, 128)


class _Precision(NamedTuple):
    """How close to the CPU's float32 results must be: `after_kink` is for a ReLU's or maximum's gradient."""

    name: str
    dtype: type
    tolerance: float
    after_kink: float


# Rounding can put an activation on the other side of a ReLU or of a rival in a maximum, which changes its
# whole gradient.
_PRECISIONS = (
    _Precision("float32", np.float32, 1e-4, 1e-2),
    _Precision("TF32", np.float32, 1e-2, 0.15),
    _Precision("float16", np.float16, 1e-2, 0.15),
)


class _Ours:
    """A network on one device. Each run makes a new grid, and so builds every map, unless `keep_maps`."""

    def __init__(self, network: nn.Layer, coords: Any, features: Any, keep_maps: bool) -> None:
        self.network, kept = network, tensor(coords, features)
        self.input = lambda: kept if keep_maps else tensor(coords, features)

    def forward(self) -> list[Any]:
        return [self.network(self.input()).features]

    def gradients(self, grad: Any) -> list[Any]:
        return workloads.gradients(self.network, self.input(), grad)


class _Baseline:
    """One layer as CuPy's gathers, products and scatters."""

    def __init__(self, x: sa.SparseTensor, weight: np.ndarray) -> None:
        self._layer = GatherScatter(sa.kernel_map(x, 3))
        self._arrays = x.features, cupy().asarray(weight.astype(x.dtype))

    def forward(self) -> list[Any]:
        return [self._layer.forward(*self._arrays)]

    def gradients(self, grad: Any) -> list[Any]:
        self.forward()
        return self._layer.backward(*self._arrays, grad)


def maps(options: Options) -> Iterator[Row]:
    coords = np.random.default_rng(0).permutation(options.scan.coords)
    on_card, peers = cupy().asarray(coords), {}

    def on_cpu() -> sa.KernelMap:
        return sa.kernel_map(sa.Grid(coords, spatial_shape=SHAPE), 3)

    def ours() -> sa.KernelMap:
        kmap = sa.kernel_map(sa.Grid(on_card, spatial_shape=SHAPE), 3)
        cuda_maps.plan(kmap._pairs())  # the sort by mask, which the first layer would do
        return kmap

    expected = on_cpu().neighbors()
    check("the map", host(ours().neighbors()), expected, 0)
    if spconv := on_gpu.spconv_peer():
        with on_gpu.optional(spconv.NAME):
            sites = spconv.sites(coords)
            check("its map", host(spconv.neighbors(sites)), expected, 0)
            peers[spconv.NAME] = lambda: spconv.neighbors(sites)
    yield from on_gpu.compare("3x3x3 map, shuffled rows", options, ours, peers, on_cpu)


def layers(options: Options) -> Iterator[Row]:
    for channels, precision in itertools.product(CHANNELS, _PRECISIONS):
        rng = np.random.default_rng(channels)
        features = rng.standard_normal((len(options.scan.coords), channels), np.float32)
        build = partial(nn.Conv, channels, channels, bias=False, seed=channels)
        yield from _contest(f"{channels} channels", options, build, features, precision)


def networks(options: Options) -> Iterator[Row]:
    features = options.scan.features / np.abs(options.scan.features).max()  # float16 has little range
    for (name, build), precision in itertools.product(NETWORKS.items(), _PRECISIONS):
        yield from _contest(name, options, build, features, precision)


def _contest(
    name: str, options: Options, build: Callable[..., nn.Layer], features: np.ndarray, precision: _Precision
) -> Iterator[Row]:
    """Forward, then forward and backward. A single layer keeps its map, and has the baseline for a peer."""
    put, coords, tf32 = cupy().asarray, options.scan.coords, precision.name == "TF32"
    on_gpu.allow_tf32(tf32)
    model = build()
    single = not model.children
    cpu = _Ours(model, coords, features, single)
    y, flops = model(cpu.input()), workloads.flops(model, cpu.input())
    grad = np.random.default_rng(0).standard_normal(y.features.shape, np.float32)
    features, rounded = features.astype(precision.dtype), grad.astype(precision.dtype)

    ours = _Ours(build(tf32=tf32).astype(precision.dtype).to("cuda"), put(coords), put(features), single)
    # Each contestant, its gradient of the output, and which of the CPU's rows its output has.
    field = {OURS: (ours, put(rounded), slice(None))}
    if single:
        field[BASELINE] = _Baseline(ours.input(), model.weights["weight"]), put(rounded), slice(None)

    name, gradients = f"{name}, {precision.name}", cpu.gradients(grad)
    kinked = any(isinstance(layer, nn.ReLU | nn.MaxPool) for layer in model.layers().values())
    loose = precision.after_kink if kinked else precision.tolerance

    def verify(who: str, network: Any, its_grad: Any, rows: Any) -> None:
        check(f"{name}, output of {who}", host(network.forward()[0]), y.features[rows], precision.tolerance)
        for index, (found, expected) in enumerate(zip(network.gradients(its_grad), gradients, strict=True)):
            check(f"{name}, gradient {index} of {who}", host(found), expected, loose)

    for who, contestant in field.items():
        verify(who, *contestant)
    if spconv := on_gpu.spconv_peer():
        with on_gpu.optional(spconv.NAME):
            peer = spconv.Network(model, coords, features, tf32, single)
            rows = y.grid.lookup(peer.coords)
            check(f"its sites for {name}", np.sort(rows), np.arange(len(y)), 0)
            contestant = peer, spconv.to_card(rounded[rows]), rows
            verify(spconv.NAME, *contestant)
            field[spconv.NAME] = contestant

    def race(what: str, run: Callable[[Any, Any], object], passes: int) -> Iterator[Row]:
        calls = {who: partial(run, network, its_grad) for who, (network, its_grad, _) in field.items()}
        dense = passes * flops, features.dtype
        return on_gpu.compare(
            f"{name}, {what}", options, calls.pop(OURS), calls, partial(run, cpu, grad), dense
        )

    yield from race("forward", lambda network, _: network.forward(), 1)
    yield from race("forward and backward", lambda network, grad: network.gradients(grad), 3)


PARTS = [maps, layers, networks]
