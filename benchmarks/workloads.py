"""The work that the suites share: a LiDAR sweep in 0.1 m voxels, and the network of spconv's record."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import sparsearr as sa
from sparsearr._demo import clouds, net, street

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


class Pool(NamedTuple):
    """2x2x2 max pooling down to `level`. It stands among a network's stages, and has no parameters."""

    level: int
    kind: str = "pool"
    norm: None = None

    def flops(self, before: sa.Grid, after: sa.Grid) -> int:
        return 0

    def steps(self, grids: dict[int, sa.Grid]) -> list[tuple[Any, tuple[Any, ...], dict[str, Any]]]:
        return [(sa.max_pool, (), {"kernel_size": 2, "padding": 0, "expand": True})]


def record(like: sa.SparseTensor) -> list[net.Stage | Pool]:
    """What spconv's published times are for: Net's fourteen 3x3x3 layers, with max pooling between levels."""
    down = [stage for stage in net.net(like) if stage.kind != "up"]
    return [Pool(stage.level) if stage.kind == "down" else stage._replace(norm=None) for stage in down]
