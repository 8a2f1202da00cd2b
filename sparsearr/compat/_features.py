"""Our operations on tensors of features, inside autograd.

Programs edit results in place, as with `ReLU(inplace=True)`, so every function here allows that.
"""

from collections.abc import Callable
from typing import Any, Literal

import sparsearr as sa

from .._autodiff.rules import Backward
from .._interface.types import Array
from ..interop import torch as adapter
from ..interop._tensors import torch
from ._sites import Ints

Reduction = Literal["sum", "mean", "max", "first"]


def convolve(
    kmap: sa.KernelMap,
    features: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    groups: int = 1,
) -> torch.Tensor:
    """Under autocast the features are narrowed. The kernels take float32 parameters beside them."""
    device = features.device.type
    if torch.is_autocast_enabled(device) and features.dtype != torch.float64:
        features = features.to(torch.get_autocast_dtype(device))
    return adapter.conv(kmap, features, weight, bias, groups=groups)


def matmul(features: torch.Tensor, matrix: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    """A convolution with one tap, which needs no sites."""
    return torch.mm(features, matrix) if bias is None else torch.addmm(bias, features, matrix)


def pool(
    operation: Callable[..., sa.SparseTensor], kmap: sa.KernelMap, stride: Ints, features: torch.Tensor
) -> torch.Tensor:
    """One of our pools, along a map that its grid then remembers."""
    return on_grid(operation, kmap.input, features, stride=stride, taps=kmap.taps, onto=kmap.output)


def gather(grid: sa.Grid, features: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    """`features[index]`, with zeros for -1, and a gradient that is summed in a fixed order."""
    return on_grid(sa.devoxelize, grid, features, voxel_of_point=index)


def reduce(features: torch.Tensor, index: torch.Tensor, size: int, how: Reduction) -> torch.Tensor:
    """Combine the rows that have one `index`, into `size` rows."""
    return _editable(_segment_reduce(features, index, size, how))


def on_grid(
    operation: Callable[..., Any], grid: sa.Grid, features: torch.Tensor, **options: Any
) -> torch.Tensor:
    """The rows of `operation(SparseTensor(grid, features), **options)`. Only `features` gets a gradient."""
    return _editable(_on_grid(operation, grid, features, options))


def _editable(result: torch.Tensor) -> torch.Tensor:
    """The adapter saves a tracked result, as a pullback may read it."""
    return result.clone() if result.requires_grad else result


_segment_reduce = adapter.wrap(sa.segment_reduce)


@adapter.wrap
@sa.differentiable("features")
def _on_grid(
    operation: Any, grid: sa.Grid, features: Array, options: dict[str, Any]
) -> tuple[Array, Backward]:
    y, pullback = operation.vjp(sa.SparseTensor(grid, features), **options)
    return y.features if isinstance(y, sa.SparseTensor) else y, lambda grad, wrt: pullback(grad, ("x",))[:1]
