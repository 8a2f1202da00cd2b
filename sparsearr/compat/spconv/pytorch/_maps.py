"""The sites of a `SparseConvTensor`, and the kernel maps that layers leave in its `indice_dict`."""

import contextlib
from dataclasses import dataclass
from typing import Any

import sparsearr as sa

from ....interop._tensors import beside, to_array, torch
from ... import _features
from ..._sites import Merged, coordinates_of, merge
from . import ops


@dataclass(frozen=True, eq=False)
class Sites:
    """A grid, and a copy of the indices that it came from, as programs edit theirs in place.

    The grid is unbounded if a site lies outside `spatial_shape`. `repeats` is there if indices repeat.
    """

    grid: sa.Grid
    indices: torch.Tensor
    spatial_shape: list[int]
    repeats: Merged | None = None

    @classmethod
    def of(cls, indices: torch.Tensor, spatial_shape: list[int]) -> "Sites":
        merged = merge(indices)
        grid = merged.grid
        with contextlib.suppress(ValueError):
            grid = grid.replace(spatial_shape=spatial_shape)
        return cls(grid, indices.clone(), spatial_shape, merged if merged.has_repeats else None)

    def match(self, indices: torch.Tensor, spatial_shape: list[int]) -> bool:
        same_kind = self.spatial_shape == spatial_shape and self.indices.device == indices.device
        return same_kind and torch.equal(self.indices, indices)

    def to_sites(self, features: torch.Tensor) -> torch.Tensor:
        """A row for each site, from one for each index. A repeated site takes its first."""
        if len(features) != len(self.indices):
            raise ValueError(
                f"the tensor has {len(features)} rows of features, but {len(self.indices)} indices"
            )
        return features if self.repeats is None else features.index_select(0, self.repeats.first)

    def to_rows(self, features: torch.Tensor) -> torch.Tensor:
        """A row for each index, from one for each site."""
        return (
            features if self.repeats is None else _features.gather(self.grid, features, self.repeats.inverse)
        )


@dataclass(frozen=True)
class Window:
    """A layer's geometry, with one value for each axis."""

    ksize: list[int]
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    is_subm: bool
    output_padding: list[int] | None = None  # of a transposed convolution

    def output_shape(self, shape: list[int]) -> list[int]:
        geometry = shape, self.ksize, self.stride, self.padding, self.dilation
        if self.output_padding is None:
            result = ops.get_conv_output_size(*geometry)
        else:
            result = ops.get_deconv_output_size(*geometry, self.output_padding)
        if min(result) < 1:
            raise ValueError(f"spatial_shape {shape} is too small for this layer, which gives {result}")
        return result


class IndiceData:
    """A layer's kernel map, with the sites on both sides of it, under the names that spconv gives them."""

    def __init__(self, source: Sites, indices: torch.Tensor, window: Window) -> None:
        self.source, self.indices, self.spatial_shape = source, indices, source.spatial_shape
        self.ksize, self.stride, self.padding = window.ksize, window.stride, window.padding
        self.dilation, self.is_subm = window.dilation, window.is_subm
        with beside(indices):
            if window.is_subm:
                if not all(k % 2 for k in window.ksize):
                    raise ValueError(f"a submanifold layer needs an odd kernel_size, not {window.ksize}")
                self.kmap = sa.kernel_map(source.grid, window.ksize, dilation=window.dilation)
                self.target, self.out_indices = source, indices
            else:
                shape = window.output_shape(source.spatial_shape)
                self.kmap = _expanding_map(source.grid, window, shape)
                self.target = Sites(self.kmap.output, coordinates_of(self.kmap.output), shape)
                self.out_indices = self.target.indices.clone()
        self.out_spatial_shape = self.target.spatial_shape


def _expanding_map(grid: sa.Grid, window: Window, shape: list[int]) -> sa.KernelMap:
    """The map to every site within `shape` that a tap reaches."""
    transposed = window.output_padding is not None

    def kernel_map(**sites: Any) -> sa.KernelMap:
        geometry: dict[str, Any] = {
            "stride": window.stride,
            "padding": window.padding,
            "dilation": window.dilation,
        }
        return sa.kernel_map(grid, window.ksize, transposed=transposed, **geometry, **sites)

    kmap = kernel_map(output_padding=window.output_padding) if transposed else kernel_map(expand=True)
    if kmap.output.spatial_shape == tuple(shape):
        return kmap
    reached = coordinates_of(kmap.output)
    inside = ((reached[:, 1:] >= 0) & (reached[:, 1:] < reached.new_tensor(shape))).all(1)
    sites = to_array(reached[inside])
    onto = sa.Grid(sites[:, 1:], sites[:, 0], spatial_shape=shape, voxel_size=kmap.output.voxel_size)
    return kernel_map(onto=onto)
