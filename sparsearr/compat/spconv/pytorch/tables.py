"""Modules that take or give lists of sparse tensors."""

from collections.abc import Sequence
from typing import Any, Self

from ....interop._tensors import torch
from ..._aliases import lacking
from .core import SparseConvTensor
from .functional import sparse_add
from .modules import SparseModule

__all__ = ["AddTable", "AddTableMisaligned", "ConcatTable", "JoinTable"]
__getattr__ = lacking("spconv.pytorch.tables")


class JoinTable(SparseModule):
    """Joins the channels of tensors that have the same rows."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        """A tensor on the first one's sites."""
        return input[0].replace_feature(torch.cat(_aligned(input), 1))


class AddTable(SparseModule):
    """Adds tensors that have the same rows."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        """A tensor on the first one's sites."""
        first, *others = _aligned(input)
        return input[0].replace_feature(sum(others, first))


class AddTableMisaligned(SparseModule):
    """Adds tensors on any sites."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        """A tensor on all their sites."""
        return sparse_add(*input)


class ConcatTable(SparseModule):
    """Gives one input to several modules."""

    def add(self, module: torch.nn.Module) -> Self:
        """Append a module, and give the table."""
        self.add_module(str(len(self._modules)), module)
        return self

    def forward(self, input: Any) -> list[Any]:
        """Each module's result."""
        return [module(input) for module in self._modules.values()]


def _aligned(tensors: Sequence[SparseConvTensor]) -> list[torch.Tensor]:
    frames = [(list(x.spatial_shape), x.batch_size, len(x.indices)) for x in tensors]
    if any(frame != frames[0] for frame in frames):
        raise ValueError(
            f"the tensors must have one spatial shape, batch size and number of rows, not {frames}; "
            "AddTableMisaligned adds tensors on different sites"
        )
    return [x.features for x in tensors]
