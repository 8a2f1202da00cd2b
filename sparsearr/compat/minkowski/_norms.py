"""Batch and instance normalisation."""

from typing import Any, TypeVar

import sparsearr as sa

from ...interop._tensors import torch
from .. import _features
from ._sparse import SparseTensor, require_sparse
from ._tensor import Tensor

T = TypeVar("T", bound=Tensor)


class MinkowskiBatchNorm(torch.nn.Module):
    """`torch.nn.BatchNorm1d`, as `bn`, on the features."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        super().__init__()
        self.bn = torch.nn.BatchNorm1d(num_features, eps, momentum, affine, track_running_stats)

    def forward(self, input: T) -> T:
        """A tensor or field like the input."""
        return input._with(self.bn(input.F))


class MinkowskiSyncBatchNorm(MinkowskiBatchNorm):
    """`torch.nn.SyncBatchNorm`, as `bn`, on the features."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats)
        self.bn = torch.nn.SyncBatchNorm.convert_sync_batchnorm(self.bn, process_group)

    @classmethod
    def convert_sync_batchnorm(cls, module: torch.nn.Module, process_group: Any = None) -> torch.nn.Module:
        """The module, with each `MinkowskiBatchNorm` in it replaced by one of these with its parameters."""
        if isinstance(module, MinkowskiBatchNorm):
            synced = cls(module.bn.num_features).train(module.training)
            synced.bn = torch.nn.SyncBatchNorm.convert_sync_batchnorm(module.bn, process_group)
            return synced
        for name, child in module.named_children():
            module.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return module


class MinkowskiInstanceNorm(torch.nn.Module):
    """Normalises each channel within each batch entry, with 1e-8 added to the variance."""

    def __init__(self, num_features: int) -> None:
        super().__init__()
        self.num_features = num_features
        self.weight = torch.nn.Parameter(torch.ones(1, num_features))
        self.bias = torch.nn.Parameter(torch.zeros(1, num_features))

    def forward(self, input: SparseTensor) -> SparseTensor:
        """A tensor on the same sites."""
        require_sparse(input)
        normalised = _features.on_grid(sa.instance_norm, input._own_grid, input.F, eps=1e-8)
        return input._with(torch.addcmul(self.bias, normalised, self.weight))
