"""A network as ours and as spconv's, with the same weights."""

import functools
from collections.abc import Iterator, Mapping

import numpy as np

import sparsearr as sa
from sparsearr import nn

from . import spconv_peer, workloads
from .harness import SPCONV, Options, Row, check, compare, threads
from .spconv_modules import convert


class BothNetworks:
    """Every run starts from coordinates, and so builds all its maps. The norms keep the mode they have."""

    def __init__(self, name: str, network: nn.Layer, scan: workloads.Scan, dtype: type = np.float32) -> None:
        self.name, self.network, self.features = name, network.astype(dtype), scan.features.astype(dtype)
        self.input = functools.partial(workloads.tensor, scan.coords, self.features, scan.shape)
        self.peer = spconv_peer.Network(convert(network), scan.shape)
        self.sites = spconv_peer.indices(scan.coords)
        self.output = self.forward()
        self.grad = np.random.default_rng(0).standard_normal(self.output.features.shape).astype(dtype)

    def forward(self) -> sa.SparseTensor:
        return self.network(self.input())

    def gradients(self) -> list[np.ndarray]:
        return workloads.gradients(self.network, self.input(), self.grad)

    def peer_forward(self) -> tuple[np.ndarray, np.ndarray]:
        return self.peer.forward(self.sites, self.features)

    def peer_gradients(self) -> list[np.ndarray]:
        return self.peer.gradients(self.sites, self.features, self.grad)

    def check(self, tolerance: float = 1e-4, gradient_tolerance: float | None = None) -> None:
        """Compare the sites, the values and if asked every gradient. spconv is right only on one thread."""
        with threads(1):
            coords, features = self.peer_forward()
            rows = self.output.grid.lookup(coords)
            check(f"{self.name}, sites", np.arange(len(self.output)), np.sort(rows), 0)
            check(f"{self.name}, output", self.output.features[rows], features, tolerance)
            if gradient_tolerance is None:
                return
            expected = self.peer.gradients(self.sites, self.features, self.grad[rows])
        for index, (ours, theirs) in enumerate(zip(self.gradients(), expected, strict=True)):
            check(f"{self.name}, gradient {index}", ours, theirs, gradient_tolerance)

    def race(
        self, options: Options, flops: int, targets: Mapping[str, float], *, backward: bool, what: str
    ) -> Iterator[Row]:
        """`flops` is that of a forward pass. Each of the two gradients counts as much again."""
        ours, theirs = (
            (self.gradients, self.peer_gradients) if backward else (self.forward, self.peer_forward)
        )
        name, work = f"{self.name}, {what}", flops * (3 if backward else 1)
        return compare(name, options, ours, {SPCONV: theirs}, flops=work, targets=targets)
