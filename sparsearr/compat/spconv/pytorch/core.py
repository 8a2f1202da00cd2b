"""spconv's sparse tensor."""

import math
from collections.abc import Hashable, Sequence
from typing import Self

from ....interop._tensors import torch
from ..._aliases import lacking
from ..core import ConvAlgo
from ._maps import IndiceData, Sites

__all__ = ["SparseConvTensor"]
__getattr__ = lacking("spconv.pytorch.core")


class SparseConvTensor:
    """Features on the sites of a batch of bounded grids.

    Parameters
    ----------
    features : (N, C) tensor
    indices : (N, 1 + D) integer tensor
        The batch index and the coordinates of each row. Sites may repeat, and may lie outside the shape.
    spatial_shape : sequence of D integers
    batch_size : int
    indice_dict : dict, optional
        The kernel maps of earlier layers, by `indice_key`.
    grid, voxel_num, benchmark, permanent_thrust_allocator, enable_timer, force_algo
        Accepted, and without effect.
    """

    _known_sites: Sites | None = None  # those that a layer last found for `indices`

    def __init__(
        self,
        features: torch.Tensor,
        indices: torch.Tensor,
        spatial_shape: Sequence[int],
        batch_size: int,
        grid: torch.Tensor | None = None,
        voxel_num: torch.Tensor | None = None,
        indice_dict: dict[Hashable, IndiceData] | None = None,
        benchmark: bool = False,
        permanent_thrust_allocator: bool = False,
        enable_timer: bool = False,
        force_algo: ConvAlgo | None = None,
    ) -> None:
        if features.ndim != 2 or indices.shape[1:] != (1 + len(spatial_shape),):
            raise ValueError(
                f"features must have shape (N, C) and indices (N, {1 + len(spatial_shape)}), the batch index "
                f"first, not {tuple(features.shape)} and {tuple(indices.shape)}"
            )
        if indices.is_floating_point():
            raise TypeError(f"indices must be integers, not {indices.dtype}; convert them with .int()")
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}")
        self._features, self.indices = features, indices
        self.spatial_shape, self.batch_size = [int(n) for n in spatial_shape], batch_size
        self.indice_dict = {} if indice_dict is None else indice_dict
        # Programs that wrap this class copy all of these.
        self.grid = torch.empty(0) if grid is None else grid
        self.voxel_num, self.benchmark, self.force_algo = voxel_num, benchmark, force_algo
        self.benchmark_record: dict[str, object] = {}
        self.thrust_allocator = self._timer = self.int8_scale = None

    @classmethod
    def from_dense(cls, x: torch.Tensor) -> Self:
        """The sites of a `(B, *spatial_shape, C)` tensor where some channel is not zero."""
        present = x.ne(0).any(-1)
        return cls(x[present], present.nonzero().int().contiguous(), x.shape[1:-1], len(x))

    @property
    def features(self) -> torch.Tensor:
        """The `(N, C)` features."""
        return self._features

    @features.setter
    def features(self, value: torch.Tensor) -> None:
        raise ValueError("features cannot be assigned; use x = x.replace_feature(features)")

    @property
    def spatial_size(self) -> int:
        """The number of cells in one batch entry."""
        return math.prod(self.spatial_shape)

    def replace_feature(self, feature: torch.Tensor) -> Self:
        """A tensor with other features, which shares the indices and the kernel maps."""
        result = object.__new__(type(self))
        vars(result).update(vars(self), _features=feature)
        return result

    def shadow_copy(self) -> Self:
        """A tensor that shares everything with this one."""
        return self.replace_feature(self.features)

    def find_indice_pair(self, key: Hashable) -> IndiceData | None:
        """What the layer with this `indice_key` left, if there was one."""
        return self.indice_dict.get(key)

    def dense(self, channels_first: bool = True) -> torch.Tensor:
        """The `(B, C, *spatial_shape)` tensor, or `(B, *spatial_shape, C)`, with zeros at absent sites."""
        shape, channels = [int(n) for n in self.spatial_shape], self.features.shape[1:]
        sites = self.indices.to(self.features.device).long()
        if ((sites < 0) | (sites >= sites.new_tensor([int(self.batch_size), *shape]))).any():
            raise ValueError(
                f"some indices lie outside batch_size {self.batch_size} and spatial_shape {shape}, so they "
                "have no place in a dense tensor; enlarge those, or drop the rows"
            )
        batch, *coords = sites.unbind(1)
        if channels_first:
            result = self.features.new_zeros(self.batch_size, *channels, *shape)
            result[batch, ..., *coords] = self.features
        else:
            result = self.features.new_zeros(self.batch_size, *shape, *channels)
            result[batch, *coords] = self.features
        return result

    def minus(self) -> Self:
        """The tensor with its features negated."""
        return self.replace_feature(-self.features)

    def __add__(self, other: "SparseConvTensor | torch.Tensor") -> Self:
        return self.replace_feature(self.features + getattr(other, "features", other))

    __radd__ = __add__

    def __iadd__(self, other: "SparseConvTensor | torch.Tensor") -> Self:
        self._features += getattr(other, "features", other)
        return self

    def __repr__(self) -> str:
        return f"SparseConvTensor[shape={self.features.shape}]"
