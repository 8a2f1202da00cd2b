"""The module that does nothing."""

from ....interop._tensors import torch

__all__ = ["Identity"]


class Identity(torch.nn.Identity):
    """Gives its input, of any kind."""
