"""The input that the suites share: a LiDAR sweep in 0.1 m voxels."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

import sparsearr as sa
from sparsearr._demo import clouds, street

VOXEL_SIZE = 0.1
ORIGIN = (-80.0, -80.0, -2.0)
SHAPE = (1600, 1600, 80)


@dataclass(frozen=True)
class Scan:
    """A sweep's points, its sites in sorted order, and as their features the first point in each."""

    description: str
    points: np.ndarray
    coords: np.ndarray
    features: np.ndarray


def load_scan(path: str | None) -> Scan:
    """The sweep in a file, or the simulated street."""
    points = street.simulate()[0] if path is None else clouds.read_cloud(path).astype(np.float32)
    x, voxels = sa.voxelize(points, VOXEL_SIZE, points, origin=ORIGIN, spatial_shape=SHAPE, reduce="first")
    outside = np.count_nonzero(voxels < 0)
    if outside == len(points):
        raise ValueError(f"{path} has no point in the grid of {SHAPE} voxels of {VOXEL_SIZE} from {ORIGIN}")
    description = (
        f"{'the simulated street' if path is None else Path(path).name}, {len(points):,} points"
        + (f" ({outside:,} of them outside the grid)" if outside else "")
        + f", {len(x.grid):,} sites, {sa.kernel_map(x.grid, 3).num_pairs:,} pairs for 3x3x3"
    )
    return Scan(description, points, np.array(x.coords), np.array(x.features))


def tensor(coords: np.ndarray, features: np.ndarray) -> sa.SparseTensor:
    """A tensor on a new grid, which has no index or map yet."""
    return sa.SparseTensor(coords, features, spatial_shape=SHAPE)
