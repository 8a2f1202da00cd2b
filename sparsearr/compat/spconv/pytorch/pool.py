"""Pooling over windows, and over whole batch entries."""

from collections.abc import Hashable

import sparsearr as sa

from ....interop._tensors import eager, torch
from ... import _features
from ..._aliases import lacking
from ..core import ConvAlgo
from ._windowed import PerAxis, Windowed
from .core import SparseConvTensor
from .modules import SparseModule

__all__ = [
    "SparseAvgPool",
    "SparseAvgPool1d",
    "SparseAvgPool2d",
    "SparseAvgPool3d",
    "SparseAvgPool4d",
    "SparseGlobalAvgPool",
    "SparseGlobalMaxPool",
    "SparseMaxPool",
    "SparseMaxPool1d",
    "SparseMaxPool2d",
    "SparseMaxPool3d",
    "SparseMaxPool4d",
]
__getattr__ = lacking("spconv.pytorch.pool")


class _Pool(Windowed):
    def __init__(
        self,
        ndim: int,
        kernel_size: PerAxis = 3,
        stride: PerAxis | None = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        indice_key: Hashable = None,
        subm: bool = False,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        window = kernel_size, kernel_size if stride is None else stride, padding, dilation
        super().__init__(ndim, *window, subm, indice_key, algo, record_voxel_count, name)

    @eager
    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        """A row for each window that holds a site."""
        data, maximum = self._map(input), isinstance(self, SparseMaxPool)
        rows = data.source.to_sites(input.features)
        rows = _features.pool(sa.max_pool if maximum else sa.avg_pool, data.kmap, tuple(data.stride), rows)
        return self._result(input, data, data.target.to_rows(rows.clamp(min=0) if maximum else rows))


class SparseMaxPool(_Pool):
    """Each window's maximum. As in spconv, whose trained weights expect it, that is never below 0."""


class SparseAvgPool(_Pool):
    """Each window's mean over the sites that are present."""


class _FixedAxes(_Pool):
    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        indice_key: Hashable = None,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        window = kernel_size, stride, padding, dilation
        super().__init__(self._axes, *window, indice_key, False, algo, record_voxel_count, name)


class _GlobalPool(SparseModule):
    _reduction: _features.Reduction

    def forward(self, input: SparseConvTensor) -> torch.Tensor:
        """A plain `(batch_size, C)` tensor, with zeros for an empty entry."""
        return _features.reduce(input.features, input.indices[:, 0], int(input.batch_size), self._reduction)


class SparseGlobalMaxPool(_GlobalPool):
    """Each batch entry's maximum."""

    _reduction = "max"


class SparseGlobalAvgPool(_GlobalPool):
    """Each batch entry's mean."""

    _reduction = "mean"


class SparseMaxPool1d(_FixedAxes, SparseMaxPool):
    """1-D max pooling. `stride` defaults to `kernel_size`."""

    _axes = 1


class SparseMaxPool2d(_FixedAxes, SparseMaxPool):
    """2-D max pooling. `stride` defaults to `kernel_size`."""

    _axes = 2


class SparseMaxPool3d(_FixedAxes, SparseMaxPool):
    """3-D max pooling. `stride` defaults to `kernel_size`."""

    _axes = 3


class SparseMaxPool4d(_FixedAxes, SparseMaxPool):
    """4-D max pooling. `stride` defaults to `kernel_size`."""

    _axes = 4


class SparseAvgPool1d(_FixedAxes, SparseAvgPool):
    """1-D average pooling. `stride` defaults to `kernel_size`."""

    _axes = 1


class SparseAvgPool2d(_FixedAxes, SparseAvgPool):
    """2-D average pooling. `stride` defaults to `kernel_size`."""

    _axes = 2


class SparseAvgPool3d(_FixedAxes, SparseAvgPool):
    """3-D average pooling. `stride` defaults to `kernel_size`."""

    _axes = 3


class SparseAvgPool4d(_FixedAxes, SparseAvgPool):
    """4-D average pooling. `stride` defaults to `kernel_size`."""

    _axes = 4
