"""The base of sparse modules, their container, and PyTorch's row-wise layers on sparse tensors."""

from collections import OrderedDict
from typing import Any

from ....interop._tensors import torch
from ..._aliases import lacking
from .core import SparseConvTensor

__all__ = [
    "SparseBatchNorm",
    "SparseIdentity",
    "SparseModule",
    "SparseReLU",
    "SparseSequential",
    "SparseSyncBatchNorm",
    "is_spconv_module",
]
__getattr__ = lacking("spconv.pytorch.modules")


class SparseModule(torch.nn.Module):
    """A module that a `SparseSequential` gives the whole sparse tensor, and not only its features."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name


class SparseSequential(SparseModule):
    """Runs modules in turn, given in order, as an `OrderedDict`, or by keyword.

    Those that are not sparse modules act on the features, and are skipped when there are no rows.
    """

    def __init__(self, *args: Any, **kwargs: torch.nn.Module) -> None:
        super().__init__()
        named = args[0].items() if len(args) == 1 and isinstance(args[0], OrderedDict) else enumerate(args)
        for name, module in (*named, *kwargs.items()):
            if str(name) in self._modules:
                raise ValueError(f"two modules are named {name!r}")
            self.add_module(str(name), module)

    def __getitem__(self, idx: int) -> torch.nn.Module:
        return list(self._modules.values())[idx]

    def __len__(self) -> int:
        return len(self._modules)

    def add(self, module: torch.nn.Module, name: str | None = None) -> None:
        """Append a module. Its name defaults to its position."""
        if name is None and (name := str(len(self))) in self._modules:
            raise ValueError(f"a module is already named {name!r}; give this one a name")
        self.add_module(name, module)

    def forward(self, input: Any) -> Any:
        """The last module's result."""
        for module in self._modules.values():
            if is_spconv_module(module) or not isinstance(input, SparseConvTensor):
                input = module(input)
            elif len(input.indices):
                input = input.replace_feature(module(input.features))
        return input


class _OnFeatures(torch.nn.Module):
    """Lets the PyTorch layer that follows it among the bases take a sparse tensor too."""

    def forward(self, input: SparseConvTensor | torch.Tensor) -> SparseConvTensor | torch.Tensor:
        """The layer's result, of the input's kind."""
        if isinstance(input, SparseConvTensor):
            return input.replace_feature(super().forward(input.features))
        return super().forward(input)


class SparseBatchNorm(_OnFeatures, torch.nn.BatchNorm1d):
    """`torch.nn.BatchNorm1d` on the features."""


class SparseSyncBatchNorm(_OnFeatures, torch.nn.SyncBatchNorm):
    """`torch.nn.SyncBatchNorm` on the features."""


class SparseReLU(_OnFeatures, torch.nn.ReLU):
    """`torch.nn.ReLU` on the features."""


class SparseIdentity(_OnFeatures, torch.nn.Identity):
    """`torch.nn.Identity` on the features."""


def is_spconv_module(module: torch.nn.Module) -> bool:
    """Whether a module takes a `SparseConvTensor`."""
    return isinstance(module, SparseModule | SparseBatchNorm | SparseSyncBatchNorm | SparseReLU)
