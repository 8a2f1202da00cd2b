"""Grouping points into voxels, and giving each point its voxel's row."""

from collections.abc import Sequence

import numpy as np

import sparsearr as sa

from ....interop._tensors import beside, eager, to_array, to_tensors, torch
from ... import _features
from ..._aliases import lacking
from ..._sites import coordinates_of

__all__ = ["PointToVoxel", "gather_features_by_pc_voxel_id"]
__getattr__ = lacking("spconv.pytorch.utils")


class PointToVoxel:
    """Groups points into voxels, in float32. Voxels and their points are kept as first met, on any device.

    Parameters
    ----------
    vsize_xyz : sequence of D floats
        The size of a voxel.
    coors_range_xyz : sequence of 2 * D floats
        The lower bounds and then the upper ones, which are rounded to a whole number of voxels.
    num_point_features : int
        The columns of a point, its position first.
    max_num_voxels, max_num_points_per_voxel : int
        Later voxels, and a voxel's later points, are left out.
    device : torch.device, optional
        Where the points must be. The default is the CPU.
    """

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
        device: torch.device | str = "cpu",
    ) -> None:
        size, bounds = np.array(vsize_xyz, np.float32), np.array(coors_range_xyz, np.float32)
        if size.ndim != 1 or bounds.shape != (2 * len(size),) or not (size > 0).all():
            raise ValueError(
                "vsize_xyz must have a positive size for each axis, and coors_range_xyz two bounds, not "
                f"{size.tolist()} and {bounds.tolist()}"
            )
        size, (low, high) = size[::-1], bounds.reshape(2, -1)[:, ::-1]  # sites are z, y, x
        self.ndim, self.device = len(size), torch.device(device)
        self.vsize, self.coors_range = size.tolist(), [*low.tolist(), *high.tolist()]
        self.grid_size = [int(cells + 0.5) for cells in ((high - low) / size).tolist()]
        self.num_point_features = num_point_features
        self.max_num_voxels, self.max_num_points_per_voxel = max_num_voxels, max_num_points_per_voxel

    def __call__(
        self, pc: torch.Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The first three results of `generate_voxel_with_id`."""
        return self.generate_voxel_with_id(pc, clear_voxels, empty_mean)[:3]

    @eager
    def generate_voxel_with_id(
        self, pc: torch.Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
        """Group `(P, num_point_features)` points.

        Returns
        -------
        voxels : (M, max_num_points_per_voxel, num_point_features) tensor
            Each voxel's points, and then zeros, or with `empty_mean` their mean.
        indices : (M, D) int32 tensor
            The sites, with the axes reversed: z, y, x.
        counts : (M,) int32 tensor
            The number of points that each voxel holds.
        voxel_of_point : (P,) int64 tensor
            Each point's voxel, or -1.
        """
        if pc.ndim != 2 or pc.shape[1] != self.num_point_features or pc.device.type != self.device.type:
            raise ValueError(
                f"the points must have shape (P, {self.num_point_features}) and be on {self.device}, not "
                f"{tuple(pc.shape)} and on {pc.device}"
            )
        pc = pc.detach().float()
        with beside(pc):
            grid, *arrays = sa.group_points(
                to_array(pc[:, : self.ndim].flip(1)),
                self.vsize,
                to_array(pc),
                max_points=self.max_num_points_per_voxel,
                max_voxels=self.max_num_voxels,
                origin=self.coors_range[: self.ndim],
                spatial_shape=self.grid_size,
            )
            indices, (voxels, counts, voxel_of_point) = coordinates_of(grid), to_tensors(arrays)
        if empty_mean:
            filled = torch.arange(voxels.shape[1], device=pc.device) < counts[:, None]
            voxels = voxels.where(filled[..., None], voxels.sum(1, keepdim=True) / counts[:, None, None])
        points = torch.arange(len(pc), device=pc.device)
        order = _features.reduce(points, voxel_of_point, len(grid), "first").argsort()
        place = torch.cat([order.argsort(), order.new_tensor([-1])])
        return voxels.index_select(0, order), indices[order, 1:], counts[order], place[voxel_of_point]


def gather_features_by_pc_voxel_id(
    seg_res_features: torch.Tensor, pc_voxel_id: torch.Tensor, invalid_value: float = 0
) -> torch.Tensor:
    """Each point's row of the voxels' features, or `invalid_value` where its voxel is -1."""
    invalid = seg_res_features.new_full((1, *seg_res_features.shape[1:]), invalid_value)
    return torch.cat([seg_res_features, invalid])[pc_voxel_id.to(seg_res_features.device)]
