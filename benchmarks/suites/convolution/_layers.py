"""The 3x3x3 map, and single layers on a map that exists."""

import dataclasses
import functools
from collections.abc import Callable, Iterator

import ml_dtypes
import numpy as np
from threadpoolctl import threadpool_info

import sparsearr as sa
from sparsearr import nn
from sparsearr.cpu.runtime.target import has_bfloat16_dot, target

from ... import fresh, spconv_peer
from ...gather_scatter import BASELINE, GatherScatter
from ...harness import LIMIT, SPCONV, Options, Row, check, compare, threads
from ...spconv_modules import convert
from ...workloads import SHAPE, Scan, tensor

# By channels, the least share of the dense limit for the forward pass and for the weight's gradient.
_TARGETS = {16: (0.45, None), 32: (0.65, None), 64: (0.90, 0.80), 128: (0.90, 0.80)}
_AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "", "OPENBLAS_CORETYPE": "Haswell"}


class _Layer:
    """A layer with as many channels out as in, as ours and as spconv's. Each pass gives a list of arrays."""

    def __init__(self, scan: Scan, channels: int) -> None:
        rng, shape = np.random.default_rng(channels), (len(scan.coords), channels)
        self.kmap = sa.kernel_map(sa.Grid(scan.coords, spatial_shape=scan.shape), 3)
        self.x, self.grad = (_aligned(rng.standard_normal(shape, np.float32)) for _ in range(2))
        self.weight = rng.standard_normal((3, 3, 3, channels, channels), np.float32)
        self.flops = 2 * self.kmap.num_pairs * channels**2
        self._filters = spconv_peer.filters(self.weight)
        with threads(1):
            self._peer = spconv_peer.Map(spconv_peer.indices(scan.coords), scan.shape)
            expected = self.peer_forward() + self.peer_backward()
        found = [*self.forward(), *self.backward(), *self.weight_gradient()]
        names = "output", "input's gradient", "weight's gradient", "weight's gradient alone"
        for name, ours, theirs in zip(names, found, [*expected, expected[-1]], strict=True):
            check(f"{channels} channels, {name}", ours, theirs)

    def forward(self) -> list[np.ndarray]:
        return [sa.conv_forward(self.kmap, self.x, self.weight)]

    def weight_gradient(self) -> list[np.ndarray]:
        return [sa.conv_backward(self.kmap, self.x, self.weight, self.grad, wrt=("weight",))[1]]

    def backward(self) -> list[np.ndarray]:
        return [*sa.conv_backward(self.kmap, self.x, self.weight, self.grad, wrt=("features", "weight"))[:2]]

    def peer_forward(self) -> list[np.ndarray]:
        return [self._peer.forward(self.x, self._filters)]

    def peer_backward(self) -> list[np.ndarray]:
        return self._peer.backward(self.x, self._filters, self.grad)

    def rows(self, name: str, options: Options, *targets: float | None) -> Iterator[Row]:
        forward, weight = ({LIMIT: share} for share in targets or (None, None))
        baseline = functools.partial(GatherScatter(self.kmap).forward, self.x, self.weight)
        check(f"{name}, beside {BASELINE}", self.forward()[0], baseline())
        peers = {SPCONV: self.peer_forward, BASELINE: baseline}
        yield from compare(
            f"{name}, forward", options, self.forward, peers, flops=self.flops, targets=forward
        )
        options = options.one_thread
        yield from compare(  # spconv has no call for this gradient alone
            f"{name}, weight gradient", options, self.weight_gradient, {}, flops=self.flops, targets=weight
        )
        yield from compare(f"{name}, backward", options, self.backward, {SPCONV: self.peer_backward})


def _aligned(array: np.ndarray) -> np.ndarray:
    """A copy that starts on a cache line, as an earlier layer's output does in both libraries."""
    spare = np.empty(array.nbytes + 64, np.uint8)
    copy = spare[-spare.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _beside(name: str, options: Options, ours: Callable, peer: str, theirs: Callable, target: float) -> Row:
    (row,) = compare(name, options.one_thread, ours, {peer: theirs}, targets={peer: target})
    return row


def maps(options: Options) -> Iterator[Row]:
    coords = np.random.default_rng(0).permutation(options.scan.coords)
    sites = spconv_peer.indices(coords)

    def ours() -> sa.KernelMap:
        return sa.kernel_map(sa.Grid(coords, spatial_shape=SHAPE), 3)

    def theirs() -> spconv_peer.Map:
        return spconv_peer.Map(sites, SHAPE)

    with threads(1):
        check("the map", ours().neighbors(), theirs().neighbors(), 0)
    yield from compare("3x3x3 map, shuffled rows", options, ours, {SPCONV: theirs}, targets={SPCONV: 6.0})


def layers(options: Options) -> Iterator[Row]:
    for channels, targets in _TARGETS.items():
        yield from _Layer(options.scan, channels).rows(f"{channels} channels", options, *targets)


def room_layer(options: Options) -> Iterator[Row]:
    if options.room is None:
        print("The room's layer is left out: give its scan with --room.")
        return
    yield from _Layer(options.room, 64).rows("Room, 64 channels", options.one_thread)


def avx2(options: Options) -> Iterator[Row]:
    if target().name not in ("AVX2", "AVX-512"):
        print("AVX2 is left out: this CPU does not run it.")
        return
    _, rows = fresh.call(_for_avx2, options.one_thread, **_AVX2)
    if not rows:
        print("AVX2 is left out: NumPy's BLAS or Numba could not be held to it.")
    yield from (Row(*fields) for fields in rows)


def _for_avx2(options: Options) -> list[tuple]:
    """The rows' fields, in a process that was started with `_AVX2`."""
    kernels = {library.get("architecture") for library in threadpool_info() if library["user_api"] == "blas"}
    if target().name != "AVX2" or kernels != {"Haswell"}:
        return []
    rows: list[Row] = []
    for channels in 64, 128:
        layer, name = _Layer(options.scan, channels), f"{channels} channels, forward, both for AVX2"
        rows += compare(name, options, layer.forward, {}, flops=layer.flops, targets={LIMIT: 0.80})
    return [dataclasses.astuple(row) for row in rows]


def bfloat16(options: Options) -> Iterator[Row]:
    if not has_bfloat16_dot():
        print("bfloat16 is left out: this CPU has no dot product for it.")
        return
    layer = _Layer(options.scan, 128)
    x, weight = _aligned(layer.x.astype(ml_dtypes.bfloat16)), layer.weight.astype(ml_dtypes.bfloat16)

    def ours() -> np.ndarray:
        return sa.conv_forward(layer.kmap, x, weight)

    check("the bfloat16 layer", ours(), layer.forward()[0], 1e-2)
    yield _beside("128 channels, forward, bfloat16", options, ours, "our float32", layer.forward, 1.4)


def small(options: Options) -> Iterator[Row]:
    """A call so small that Python's share decides it: the 100 sites nearest to the scan's middle row."""
    coords = options.scan.coords
    distances = np.linalg.norm(coords - coords[len(coords) // 2], axis=1)
    coords = coords[np.sort(np.argsort(distances, kind="stable")[:100])]
    x = tensor(coords, np.random.default_rng(0).standard_normal((len(coords), 16), np.float32))
    layer = nn.Conv(16, 16, bias=False, seed=0)
    weight = layer.weights["weight"]
    with threads(1):
        theirs = spconv_peer.Network(convert(layer), SHAPE).cached(spconv_peer.indices(coords), x.features)
        check("the small layer", sa.conv(x, weight).features, theirs().features)
    row = _beside(
        f"conv on {len(x)} sites, 16 channels", options, lambda: sa.conv(x, weight), SPCONV, theirs, 5.0
    )
    yield dataclasses.replace(row, ours=1e3 * row.ours, theirs=1e3 * row.theirs, unit="µs")
