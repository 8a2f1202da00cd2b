"""What convolutions and pools share: finding the kernel map, and leaving it for later layers."""

from collections.abc import Hashable
from typing import Any

from ....interop._tensors import torch
from ..._sites import per_axis
from ..core import ConvAlgo
from ._maps import IndiceData, Sites, Window
from .core import SparseConvTensor
from .modules import SparseModule

PerAxis = int | list[int] | tuple[int, ...]

_VOXEL_COUNT = "max_num_voxels_during_training"


class Windowed(SparseModule):
    """A layer with a window. It has only spconv's attributes, so that spconv's pickles restore all of it."""

    _axes: int  # of the classes that are named for a number of axes

    def __init__(
        self,
        ndim: int,
        kernel_size: PerAxis,
        stride: PerAxis,
        padding: PerAxis,
        dilation: PerAxis,
        subm: bool,
        indice_key: Hashable,
        algo: ConvAlgo | None,
        record_voxel_count: bool,
        name: str | None,
    ) -> None:
        super().__init__(name)
        self.ndim, self.subm, self.indice_key = ndim, subm, indice_key
        self.kernel_size, self.stride = (
            per_axis(kernel_size, "kernel_size", ndim),
            per_axis(stride, "stride", ndim),
        )
        self.padding, self.dilation = per_axis(padding, "padding", ndim), per_axis(dilation, "dilation", ndim)
        self.algo, self.record_voxel_count = algo or ConvAlgo.Native, record_voxel_count
        if record_voxel_count and not subm:
            self.register_buffer(_VOXEL_COUNT, torch.zeros(1, dtype=torch.int32))

    def get_max_num_voxels(self) -> torch.Tensor | None:
        """With `record_voxel_count`, the most output rows so far."""
        return self._buffers.get(_VOXEL_COUNT)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        if (count := self.get_max_num_voxels()) is not None:  # a checkpoint need not have recorded it
            state_dict.setdefault(prefix + _VOXEL_COUNT, torch.zeros_like(count))
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _map(self, x: SparseConvTensor, output_padding: list[int] | None = None) -> IndiceData:
        """The map under this layer's key, which only submanifold layers may share, or else a new one."""
        known = x.find_indice_pair(self.indice_key)
        if known is not None:
            if not (self.subm and known.is_subm):
                raise ValueError(
                    f"indice_key {self.indice_key!r} is taken; only submanifold layers share one"
                )
            self._require_fit(x, known, known.source, self.dilation)
            return known
        if x.indices.shape[1] != 1 + self.ndim:
            raise ValueError(f"the layer has {self.ndim} axes, but the tensor has {x.indices.shape[1] - 1}")
        shape = [int(n) for n in x.spatial_shape]
        if x._known_sites is None or not x._known_sites.match(x.indices, shape):
            x._known_sites = Sites.of(x.indices, shape)
        stride = [1] * self.ndim if self.subm else self.stride
        window = Window(self.kernel_size, stride, self.padding, self.dilation, self.subm, output_padding)
        return IndiceData(x._known_sites, x.indices, window)

    def _require_fit(self, x: SparseConvTensor, known: IndiceData, sites: Sites, dilation: list[int]) -> None:
        """As in spconv, a key is trusted to name the same sites if their number and shape agree."""
        ours = self.kernel_size, dilation, [int(n) for n in x.spatial_shape], len(x.indices)
        theirs = known.ksize, known.dilation, sites.spatial_shape, len(sites.indices)
        if ours != theirs:
            raise ValueError(
                f"the map under indice_key {self.indice_key!r} is for the kernel size, dilation, spatial "
                f"shape and number of rows {theirs}, not {ours}; use another key"
            )

    def _result(self, x: SparseConvTensor, data: IndiceData, features: torch.Tensor) -> SparseConvTensor:
        """The tensor on the map's output sites."""
        y = on_sites(x, data.target, data.out_indices, features)
        if self.indice_key is not None:
            y.indice_dict[self.indice_key] = data
        if (count := self.get_max_num_voxels()) is not None:
            count.clamp_(min=len(features))
        return y

    def extra_repr(self) -> str:
        """The geometry."""
        return ", ".join(
            f"{name}={getattr(self, name)}" for name in ("kernel_size", "stride", "padding", "dilation")
        )


def on_sites(
    x: SparseConvTensor, sites: Sites, indices: torch.Tensor, features: torch.Tensor
) -> SparseConvTensor:
    """A tensor like `x` on these sites, with an `indice_dict` of its own."""
    y = x.replace_feature(features)
    y._known_sites, y.indices, y.spatial_shape = sites, indices, list(sites.spatial_shape)
    y.indice_dict = dict(x.indice_dict)
    return y
