"""Voxelisers for data loaders, which take and give `cumm.tensorview` arrays."""

from collections.abc import Sequence

from ...interop._tensors import torch
from .._aliases import lacking
from ..cumm import tensorview
from .pytorch.utils import PointToVoxel

__all__ = ["Point2VoxelCPU1d", "Point2VoxelCPU2d", "Point2VoxelCPU3d", "Point2VoxelCPU4d"]
__getattr__ = lacking("spconv.utils")

_Voxels = tuple[tensorview.Tensor, tensorview.Tensor, tensorview.Tensor]


class _Point2Voxel:
    _axes: int

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
    ) -> None:
        if len(vsize_xyz) != self._axes:
            raise ValueError(f"vsize_xyz must have {self._axes} values, not {len(vsize_xyz)}")
        self._voxelizer = PointToVoxel(
            vsize_xyz, coors_range_xyz, num_point_features, max_num_voxels, max_num_points_per_voxel
        )
        self.grid_size = self._voxelizer.grid_size

    def point_to_voxel(self, points: tensorview.Tensor, clear_voxels: bool = True) -> _Voxels:
        """Each voxel's points, its site and its number of points, as from calling a `PointToVoxel`."""
        return self._voxelize(points, False)

    def point_to_voxel_empty_mean(self, points: tensorview.Tensor, clear_voxels: bool = True) -> _Voxels:
        """The same, with the mean of a voxel's points in its empty slots."""
        return self._voxelize(points, True)

    def _voxelize(self, points: tensorview.Tensor, empty_mean: bool) -> _Voxels:
        results = self._voxelizer(torch.from_numpy(points.numpy()), empty_mean=empty_mean)
        voxels, indices, counts = (tensorview.from_numpy(result.numpy()) for result in results)
        return voxels, indices, counts


class Point2VoxelCPU1d(_Point2Voxel):
    """Groups points into 1-D voxels. The arguments are those of `PointToVoxel`."""

    _axes = 1


class Point2VoxelCPU2d(_Point2Voxel):
    """Groups points into 2-D voxels. The arguments are those of `PointToVoxel`."""

    _axes = 2


class Point2VoxelCPU3d(_Point2Voxel):
    """Groups points into 3-D voxels. The arguments are those of `PointToVoxel`."""

    _axes = 3


class Point2VoxelCPU4d(_Point2Voxel):
    """Groups points into 4-D voxels. The arguments are those of `PointToVoxel`."""

    _axes = 4
