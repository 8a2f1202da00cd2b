"""Removing repeated sites."""

from ....interop._tensors import eager
from ..._sites import merge
from .core import SparseConvTensor
from .modules import SparseModule

__all__ = ["RemoveDuplicate"]


class RemoveDuplicate(SparseModule):
    """Keeps the first row of each site."""

    @eager
    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        """A tensor of distinct sites, without kernel maps."""
        first = merge(x.indices).first
        return SparseConvTensor(x.features[first], x.indices[first], x.spatial_shape, x.batch_size, x.grid)
