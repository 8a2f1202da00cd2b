"""Linear layers, joining tensors, and going between sparse and dense."""

from collections.abc import Sequence
from typing import Any, TypeVar

from ...interop._tensors import torch
from .._aliases import lacking
from ._sparse import SparseTensor, TensorField
from ._tensor import Tensor, aligned_features

__all__ = [
    "MinkowskiLinear",
    "MinkowskiStackCat",
    "MinkowskiStackSum",
    "MinkowskiToDenseTensor",
    "MinkowskiToFeature",
    "MinkowskiToSparseTensor",
    "SparseTensor",
    "cat",
    "to_sparse",
]
__getattr__ = lacking("MinkowskiEngine.MinkowskiOps")

T = TypeVar("T", bound=Tensor)


class MinkowskiLinear(torch.nn.Module):
    """`torch.nn.Linear`, as `linear`, on the features."""

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        super().__init__()
        self.linear = torch.nn.Linear(in_features, out_features, bias)

    def forward(self, input: T) -> T:
        """A tensor or field like the input."""
        return input._with(self.linear(input.F))


def cat(*sparse_tensors: Any) -> Any:
    """Join the channels of tensors, or of fields, that have one key. They may come as one list."""
    listed = len(sparse_tensors) == 1 and isinstance(sparse_tensors[0], Sequence)
    tensors = sparse_tensors[0] if listed else sparse_tensors
    features = torch.cat(aligned_features(tensors), 1)
    return tensors[0]._with(features)


def to_sparse(
    x: torch.Tensor,
    format: str | None = None,
    coordinates: torch.Tensor | None = None,
    device: torch.device | str | None = None,
) -> SparseTensor:
    """The sites of a dense tensor where some channel is not zero. `coordinates` has no effect.

    `format` has a letter for each axis: `B` first, one `C`, and `X` for the rest. The default is `BCX...`.
    """
    format = format or "BC".ljust(x.ndim, "X")
    if x.ndim < 3 or format[0] != "B" or sorted(format) != list("BC".ljust(x.ndim, "X")):
        raise ValueError(
            f"format must be like 'BCXX', with a letter for each of {x.ndim} axes, not {format!r}"
        )
    x = x.movedim(format.index("C"), -1)
    present = x.ne(0).any(-1)
    return SparseTensor(x[present], present.nonzero(), device=device)


class MinkowskiToSparseTensor(torch.nn.Module):
    """Turns a field, or a dense `(B, C, ...)` tensor without its zeros, into a sparse tensor."""

    def __init__(self) -> None:
        super().__init__()

    def forward(self, input: TensorField | torch.Tensor) -> SparseTensor:
        """The sparse tensor."""
        return input.sparse() if isinstance(input, TensorField) else to_sparse(input)


class MinkowskiToDenseTensor(torch.nn.Module):
    """Turns a sparse tensor into a dense one, of this `(B, C, ...)` shape if given."""

    def __init__(self, shape: Sequence[int] | None = None) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, input: SparseTensor) -> torch.Tensor:
        """The dense tensor."""
        return input.dense(self.shape)[0]


class MinkowskiToFeature(torch.nn.Module):
    """Takes the features from a tensor or a field."""

    def forward(self, x: Tensor) -> torch.Tensor:
        """The `(N, C)` features."""
        return x.F


class MinkowskiStackCat(torch.nn.Sequential):
    """Gives one input to all its modules, and joins their channels."""

    def forward(self, x: T) -> T:
        """The results side by side."""
        return cat([module(x) for module in self])


class MinkowskiStackSum(torch.nn.Sequential):
    """Gives one input to all its modules, and adds their results."""

    def forward(self, x: T) -> T:
        """The sum."""
        first, *others = (module(x) for module in self)
        return sum(others, first)
