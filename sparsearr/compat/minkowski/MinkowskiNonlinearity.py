"""PyTorch's activations and dropout on the features of a tensor or a field."""

from typing import Any, TypeVar

from ...interop._tensors import torch
from .._aliases import lacking
from ._tensor import Tensor

__all__ = [
    "MinkowskiCELU",
    "MinkowskiDropout",
    "MinkowskiELU",
    "MinkowskiGELU",
    "MinkowskiHardswish",
    "MinkowskiLeakyReLU",
    "MinkowskiLogSoftmax",
    "MinkowskiNonlinearityBase",
    "MinkowskiPReLU",
    "MinkowskiReLU",
    "MinkowskiReLU6",
    "MinkowskiSELU",
    "MinkowskiSiLU",
    "MinkowskiSigmoid",
    "MinkowskiSinusoidal",
    "MinkowskiSoftmax",
    "MinkowskiSoftplus",
    "MinkowskiTanh",
]
__getattr__ = lacking("MinkowskiEngine.MinkowskiNonlinearity")

T = TypeVar("T", bound=Tensor)


class MinkowskiNonlinearityBase(torch.nn.Module):
    """Holds a `MODULE`, made from its arguments, as `module`."""

    MODULE: type[torch.nn.Module]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self.module = self.MODULE(*args, **kwargs)

    def forward(self, input: T) -> T:
        """A tensor or field like the input."""
        return input._with(self.module(input.F))


class MinkowskiSinusoidal(torch.nn.Module):
    """`coef * sin(features @ kernel + bias)`, a learnt encoding of position."""

    def __init__(self, in_channel: int, out_channel: int) -> None:
        super().__init__()
        self.kernel = torch.nn.Parameter(torch.rand(in_channel, out_channel))
        self.bias, self.coef = (torch.nn.Parameter(torch.rand(1, out_channel)) for _ in range(2))

    def forward(self, input: T) -> T:
        """A tensor or field like the input."""
        return input._with(self.coef * torch.addmm(self.bias, input.F, self.kernel).sin())


class MinkowskiCELU(MinkowskiNonlinearityBase):
    """`torch.nn.CELU` on the features."""

    MODULE = torch.nn.CELU


class MinkowskiDropout(MinkowskiNonlinearityBase):
    """`torch.nn.Dropout` on the features."""

    MODULE = torch.nn.Dropout


class MinkowskiELU(MinkowskiNonlinearityBase):
    """`torch.nn.ELU` on the features."""

    MODULE = torch.nn.ELU


class MinkowskiGELU(MinkowskiNonlinearityBase):
    """`torch.nn.GELU` on the features."""

    MODULE = torch.nn.GELU


class MinkowskiHardswish(MinkowskiNonlinearityBase):
    """`torch.nn.Hardswish` on the features."""

    MODULE = torch.nn.Hardswish


class MinkowskiLeakyReLU(MinkowskiNonlinearityBase):
    """`torch.nn.LeakyReLU` on the features."""

    MODULE = torch.nn.LeakyReLU


class MinkowskiLogSoftmax(MinkowskiNonlinearityBase):
    """`torch.nn.LogSoftmax` on the features."""

    MODULE = torch.nn.LogSoftmax


class MinkowskiPReLU(MinkowskiNonlinearityBase):
    """`torch.nn.PReLU` on the features."""

    MODULE = torch.nn.PReLU


class MinkowskiReLU(MinkowskiNonlinearityBase):
    """`torch.nn.ReLU` on the features."""

    MODULE = torch.nn.ReLU


class MinkowskiReLU6(MinkowskiNonlinearityBase):
    """`torch.nn.ReLU6` on the features."""

    MODULE = torch.nn.ReLU6


class MinkowskiSELU(MinkowskiNonlinearityBase):
    """`torch.nn.SELU` on the features."""

    MODULE = torch.nn.SELU


class MinkowskiSiLU(MinkowskiNonlinearityBase):
    """`torch.nn.SiLU` on the features."""

    MODULE = torch.nn.SiLU


class MinkowskiSigmoid(MinkowskiNonlinearityBase):
    """`torch.nn.Sigmoid` on the features."""

    MODULE = torch.nn.Sigmoid


class MinkowskiSoftmax(MinkowskiNonlinearityBase):
    """`torch.nn.Softmax` on the features."""

    MODULE = torch.nn.Softmax


class MinkowskiSoftplus(MinkowskiNonlinearityBase):
    """`torch.nn.Softplus` on the features."""

    MODULE = torch.nn.Softplus


class MinkowskiTanh(MinkowskiNonlinearityBase):
    """`torch.nn.Tanh` on the features."""

    MODULE = torch.nn.Tanh
