"""Voxelising and pooling on the sweep, in float32.

`voxelize` turns the points into voxels that hold their first point, beside spconv's `PointToVoxel` doing the
same. spconv's table of the whole volume is set up beforehand and not timed; we need none.

`pooling` is 2x2x2 max pooling at 64 channels on a map that exists, beside a copy that moves as many bytes.
The input and the output count once each, and the map counts nothing.
"""

from collections.abc import Iterator

import numpy as np

import sparsearr as sa

from ..harness import SPCONV, Options, Row, beside_copy, check, compare
from ..spconv_peer import Voxeliser
from ..workloads import ORIGIN, SHAPE, VOXEL_SIZE, tensor

CHANNELS = 64


def voxelize(options: Options) -> Iterator[Row]:
    points = options.scan.points
    peer = Voxeliser(VOXEL_SIZE, ORIGIN, SHAPE, len(points))

    def ours() -> tuple[sa.SparseTensor, np.ndarray]:
        return sa.voxelize(points, VOXEL_SIZE, points, origin=ORIGIN, spatial_shape=SHAPE, reduce="first")

    (x, index), (coords, features, their_index) = ours(), peer(points)
    rows = x.lookup(coords)
    check("the voxels", np.sort(rows), np.arange(len(x)), 0)
    check("the voxels' features", x.features[rows], features, 0)
    check("the points' voxels", index, np.where(their_index < 0, -1, rows[their_index]), 0)
    yield from compare("voxelize", options, ours, {SPCONV: lambda: peer(points)}, targets={SPCONV: 1.0})


def pooling(options: Options) -> Iterator[Row]:
    coords = options.scan.coords
    x = tensor(coords, np.random.default_rng(0).standard_normal((len(coords), CHANNELS))).astype(np.float32)
    y = sa.max_pool(x, 2)
    expected = np.full_like(y.features, -np.inf)
    np.maximum.at(expected, y.lookup(coords // 2), x.features)
    check("max pooling", y.features, expected, 0)
    moved = x.features.nbytes + y.features.nbytes
    yield from beside_copy(
        f"max_pool 2x2x2, {CHANNELS} channels", options, lambda: sa.max_pool(x, 2), moved, 0.5
    )


PARTS = [voxelize, pooling]
