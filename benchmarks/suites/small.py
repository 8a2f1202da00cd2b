"""Calls so small that Python's share decides them, on the 200 sites nearest to the sweep's middle row."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np
from scipy import ndimage

import sparsearr as sa
from sparsearr import nn

from .. import spconv_peer, workloads
from ..both_networks import BothNetworks
from ..harness import SPCONV, Options, Row, check, compare, threads
from ..spconv_modules import convert

_SITES = 200


def _race(
    name: str, options: Options, ours: Callable, peer: str, theirs: Callable, target: float | None = None
) -> Iterator[Row]:
    for row in compare(name, options, ours, {peer: theirs}, targets={peer: target}):
        yield dataclasses.replace(row, ours=1e3 * row.ours, theirs=1e3 * row.theirs, unit="µs")


def conv(options: Options) -> Iterator[Row]:
    coords = options.scan.nearest(_SITES).coords
    x = workloads.tensor(coords, np.random.default_rng(0).standard_normal((len(coords), 16), np.float32))
    layer = nn.Conv(16, 16, bias=False, seed=0)
    weight, peer = layer.weights["weight"], spconv_peer.Network(convert(layer), workloads.SHAPE)
    with threads(1):
        theirs = peer.cached(spconv_peer.indices(coords), x.features)
        check("the small layer", sa.conv(x, weight).features, theirs().features)
    return _race("conv, 16 channels, map cached", options, lambda: sa.conv(x, weight), SPCONV, theirs, 5.0)


def unet(options: Options) -> Iterator[Row]:
    network, scan = workloads.unet((16, 32, 64)), options.scan.nearest(_SITES)
    network(workloads.tensor(scan.coords, scan.features))  # which sets the norms' statistics
    both = BothNetworks("U-Net 16-32-64, inference", network.eval(), scan)
    both.check(1e-3)  # a few nearly equal positions make small variances, which magnify rounding
    return _race(both.name, options, both.forward, SPCONV, both.peer_forward)


def voxelize(options: Options) -> Iterator[Row]:
    points = options.scan.nearest(_SITES).features

    def ours() -> tuple[np.ndarray, np.ndarray]:
        x, voxel_of_point = sa.voxelize(points, 0.25, points)
        return x.features, voxel_of_point

    def theirs() -> tuple[np.ndarray, np.ndarray]:
        cells = np.floor(points / np.float32(0.25)).astype(np.int32)
        _, inverse, counts = np.unique(cells, axis=0, return_inverse=True, return_counts=True)
        sums = np.zeros((len(counts), points.shape[1]), points.dtype)
        np.add.at(sums, inverse, points)
        return sums / counts[:, None], inverse

    for what, a, b in zip(("means", "rows"), ours(), theirs(), strict=True):
        check(f"the small voxels' {what}", a, b)
    return _race("voxelize", options, ours, "NumPy", theirs)


def label(options: Options) -> Iterator[Row]:
    coords = options.scan.nearest(_SITES).coords
    coords, ones = coords - coords.min(axis=0), np.ones(len(coords), np.float32)

    def ours() -> np.ndarray:
        return sa.label(sa.SparseTensor(coords, ones))[0]

    def theirs() -> np.ndarray:
        volume = np.zeros(coords.max(axis=0) + 1, bool)
        volume[tuple(coords.T)] = True
        return ndimage.label(volume)[0][tuple(coords.T)]

    check("the small labels", ours(), theirs(), 0)
    return _race("label, from coordinates", options, ours, "SciPy, dense", theirs)


PARTS = [conv, unet, voxelize, label]
