"""The functions of `torch.nn.functional` on the features of a tensor or a field."""

from collections.abc import Callable
from typing import Any

from ...interop._tensors import torch
from .._aliases import lacking
from ._tensor import Tensor

__all__ = [
    "celu",
    "dropout",
    "elu",
    "gelu",
    "hardswish",
    "leaky_relu",
    "linear",
    "log_softmax",
    "normalize",
    "prelu",
    "relu",
    "relu6",
    "selu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "tanh",
]
__getattr__ = lacking("MinkowskiEngine.MinkowskiFunctional")


def _on_features(name: str) -> Callable[..., Any]:
    function = getattr(torch.nn.functional, name)

    def call(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return input._with(function(input.F, *args, **kwargs))

    call.__name__ = call.__qualname__ = name  # by which a pickle finds it
    call.__doc__ = f"`torch.nn.functional.{name}` on the features."
    return call


celu = _on_features("celu")
dropout = _on_features("dropout")
elu = _on_features("elu")
gelu = _on_features("gelu")
hardswish = _on_features("hardswish")
leaky_relu = _on_features("leaky_relu")
linear = _on_features("linear")
log_softmax = _on_features("log_softmax")
normalize = _on_features("normalize")
prelu = _on_features("prelu")
relu = _on_features("relu")
relu6 = _on_features("relu6")
selu = _on_features("selu")
sigmoid = _on_features("sigmoid")
silu = _on_features("silu")
softmax = _on_features("softmax")
softplus = _on_features("softplus")
tanh = _on_features("tanh")
