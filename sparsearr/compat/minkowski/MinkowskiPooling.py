"""Pooling over windows, and over whole batch entries."""

from collections.abc import Callable

import sparsearr as sa

from ...interop._tensors import eager, torch
from .. import _features
from .._aliases import lacking
from ._kernels import KernelGenerator, PerAxis
from ._site_layers import entry_rows
from ._sparse import SparseTensor, TensorField, on_key
from ._windowed import Target, Windowed

__all__ = [
    "MinkowskiAvgPooling",
    "MinkowskiGlobalAvgPooling",
    "MinkowskiGlobalMaxPooling",
    "MinkowskiGlobalPooling",
    "MinkowskiGlobalSumPooling",
    "MinkowskiMaxPooling",
    "MinkowskiPoolingTranspose",
    "MinkowskiSumPooling",
]
__getattr__ = lacking("MinkowskiEngine.MinkowskiPooling")


class _Pool(Windowed):
    _pooling = True
    _operation: Callable[..., sa.SparseTensor]

    def __init__(
        self,
        kernel_size: PerAxis = -1,
        stride: PerAxis = 1,
        dilation: PerAxis = 1,
        kernel_generator: KernelGenerator | None = None,
        dimension: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, dilation, kernel_generator, False, dimension)

    @eager
    def forward(self, input: SparseTensor, coordinates: Target = None) -> SparseTensor:
        """The result, on the sites of `coordinates` if given. An empty window gives 0."""
        key, kmap = self._map(input, coordinates)
        features = _features.pool(
            type(self)._operation, kmap, tuple(self.kernel_generator.kernel_stride), input.F
        )
        return on_key(input.coordinate_manager, key, features)


class MinkowskiMaxPooling(_Pool):
    """Each window's maximum over the sites that are present."""

    _operation = sa.max_pool


class MinkowskiAvgPooling(_Pool):
    """Each window's mean over the sites that are present."""

    _operation = sa.avg_pool


class MinkowskiSumPooling(_Pool):
    """Each window's sum."""

    _operation = sa.sum_pool


class MinkowskiPoolingTranspose(_Pool):
    """Adds each row to the sites of its window, which are chosen as by a transposed convolution."""

    is_transpose = True
    _operation = sa.unpool

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis,
        dilation: PerAxis = 1,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        dimension: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, dilation, kernel_generator, dimension)
        self.expand_coordinates = expand_coordinates


class MinkowskiGlobalPooling(torch.nn.Module):
    """Each batch entry's mean. It is the base of the other global pools."""

    _reduction: _features.Reduction = "mean"

    def __init__(self) -> None:
        super().__init__()

    @eager
    def forward(self, input: SparseTensor | TensorField) -> SparseTensor:
        """A row for each of the manager's batch entries, in batch order, with tensor stride 0."""
        manager = input.coordinate_manager
        key = manager.origin()
        index = entry_rows(input, manager._grid_of(key))
        return on_key(manager, key, _features.reduce(input.F, index, manager.size(key), self._reduction))


class MinkowskiGlobalAvgPooling(MinkowskiGlobalPooling):
    """Each batch entry's mean."""


class MinkowskiGlobalSumPooling(MinkowskiGlobalPooling):
    """Each batch entry's sum."""

    _reduction = "sum"


class MinkowskiGlobalMaxPooling(MinkowskiGlobalPooling):
    """Each batch entry's maximum."""

    _reduction = "max"
