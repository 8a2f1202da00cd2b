"""Single 3x3x3 layers on a map that exists, from narrow and long to wide and short, with and without zeros.

docs/benchmarks/layers.md says what each column measures.
"""

import functools
from collections.abc import Callable, Iterator
from statistics import NormalDist

import numpy as np

import sparsearr as sa
from sparsearr.cpu.runtime.threads import using

from .. import spconv_peer
from ..harness import LIMIT, SPCONV, Options, Row, Sweep, check, race, threads

_MOST_ROUNDS = 3
_DENSE_SIZE = 1536
_ZEROS = 0.0, 0.5, 0.75
_SCAN_CHANNELS = (3, 32), (8, 8), (16, 16), (32, 32), (64, 64)
# The room's voxels in centimetres, the scan's coarsening that stands in for it, and the channels there.
_LEVELS = {5: (4, (16, 32, 96)), 20: (16, (16, 128, 256)), 40: (32, (64, 384)), 80: (64, (8, 256, 512))}
# The least shares of the dense limit, forward and for the weight's gradient, on dense features.
_TARGETS = {(5, 16): (0.50, 0.45), (5, 32): (0.70, 0.65), (80, 256): (0.70, 0.65)}
_WIDE_TARGETS = 0.85, 0.85, 0.80


class _Layer:
    """A layer whose features came out of a convolution, batch norm and, to have zeros, ReLU."""

    def __init__(self, where: str, coords: np.ndarray, inputs: int, outputs: int) -> None:
        rng, rows = np.random.default_rng(inputs), len(coords)
        self.name = f"{where}, {rows:,} sites, {inputs}" + f" to {outputs}" * (inputs != outputs)
        self.coords, self.kmap = coords, sa.kernel_map(sa.Grid(coords), 3)
        self.flops = 2 * self.kmap.num_pairs * inputs * outputs
        self.weight = rng.standard_normal((3, 3, 3, inputs, outputs), np.float32)
        self.grad = sa.batch_norm(rng.standard_normal((rows, outputs), np.float32))
        noise, mixing = (rng.standard_normal(shape, np.float32) for shape in ((rows, 8), (27, 8, inputs)))
        mixed = sa.conv_forward(self.kmap, noise, mixing)
        self.features = {0.0: sa.batch_norm(mixed)}
        for share in _ZEROS[1:]:
            shift = np.full(inputs, -NormalDist().inv_cdf(share), np.float32)
            self.features[share] = sa.relu(sa.batch_norm(mixed, None, shift))

    def forward(self, zeros: float) -> np.ndarray:
        return sa.conv_forward(self.kmap, self.features[zeros], self.weight)

    def backward(self, zeros: float, *wrt: str) -> tuple:
        return sa.conv_backward(self.kmap, self.features[zeros], self.weight, self.grad, wrt=wrt)

    def checked_peer(self) -> dict[str, Callable[[], object]]:
        """spconv's two passes after ReLU, once ours have given its values on each kind of features."""
        peer = spconv_peer.Map(spconv_peer.indices(self.coords), (self.coords.max(axis=0) + 1).tolist())
        filters = spconv_peer.filters(self.weight)
        for zeros, x in self.features.items():
            ours = self.forward(zeros), *self.backward(zeros, "features", "weight")[:2]
            theirs = peer.forward(x, filters), *peer.backward(x, filters, self.grad)
            for what, a, b in zip(
                ("output", "input's gradient", "weight's gradient"), ours, theirs, strict=True
            ):
                check(f"{self.name} channels, {zeros:.0%} zeros, {what}", a, b)
        return {
            f"{SPCONV} forward": lambda: peer.forward(self.features[0.5], filters),
            f"{SPCONV} backward": lambda: peer.backward(self.features[0.5], filters, self.grad),
        }

    def sweep(self, rounds: int, targets: tuple[float | None, ...]) -> Sweep:
        a, b, out = np.ones((3, _DENSE_SIZE, _DENSE_SIZE), np.float32)
        calls = {LIMIT: lambda: np.matmul(a, b, out=out), "input": lambda: self.backward(0.0, "features")}
        for zeros in _ZEROS:
            calls[f"forward {zeros}"] = functools.partial(self.forward, zeros)
            calls[f"weight {zeros}"] = functools.partial(self.backward, zeros, "weight")
        with threads(1):
            ms = race(calls | self.checked_peer(), min(rounds, _MOST_ROUNDS))
        limit = ms[LIMIT] * self.flops / (2 * _DENSE_SIZE**3)
        ours = ["forward 0.0", "input", *list(calls)[3:]]
        ratios = (
            ms[f"{SPCONV} forward"] / ms["forward 0.5"],
            ms[f"{SPCONV} backward"] / (ms["input"] + ms["weight 0.5"]),
        )
        shares = tuple(limit / ms[name] for name in ours)
        return Sweep(self.name, ms["forward 0.0"], shares, ratios, targets)


def _level(options: Options, centimetres: int) -> tuple[str, np.ndarray]:
    """The room's sites at this size, or without a room about as many from the scan."""
    if options.room is None:
        return "Scan", np.unique(options.scan.coords // _LEVELS[centimetres][0], axis=0)
    points = options.room.points
    return "Room", np.array(
        sa.voxelize(points, centimetres / 100, origin=np.nanmin(points, axis=0))[0].coords
    )


def shapes(options: Options) -> Iterator[Sweep]:
    for inputs, outputs in _SCAN_CHANNELS:
        yield _Layer("Scan", options.scan.coords, inputs, outputs).sweep(options.rounds, ())
    for centimetres, (_, widths) in _LEVELS.items():
        where, coords = _level(options, centimetres)
        for channels in widths:
            forward, weight = _TARGETS.get((centimetres, channels), (None, None))
            targets = _WIDE_TARGETS if channels >= 96 and len(coords) >= 1000 else (forward, None, weight)
            yield _Layer(where, coords, channels, channels).sweep(options.rounds, targets)


def zeros(options: Options) -> Iterator[Row]:
    layer = _Layer(*_level(options, 5), 96, 96)
    with threads(1):
        ms = race({str(share): functools.partial(layer.forward, share) for share in _ZEROS}, options.rounds)
    for share, target in zip(_ZEROS[1:], (1.25, 1.8), strict=True):
        yield Row(
            f"{layer.name}, forward, {share:.0%} zeros", 1, ms[str(share)], "no zeros", ms["0.0"], target
        )


def scaling(options: Options) -> Iterator[Row]:
    def both_passes(layer: _Layer, count: int) -> None:
        with using(count):
            layer.forward(0.5)
            layer.backward(0.5, "features", "weight")

    for centimetres, channels in ((5, 32), (20, 128), (80, 256)) if max(options.threads) > 1 else ():
        layer = _Layer(*_level(options, centimetres), channels, channels)
        with threads(1):
            ms = race(
                {str(count): functools.partial(both_passes, layer, count) for count in (1, 2)}, options.rounds
            )
        yield Row(f"{layer.name}, both passes", 2, ms["2"], "one thread", ms["1"])


PARTS = [shapes, zeros, scaling]
