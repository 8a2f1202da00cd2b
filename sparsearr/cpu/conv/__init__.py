"""Sparse convolution along a kernel map."""

from .gemm import forward
from .gradient import weight_gradient

__all__ = ["forward", "weight_gradient"]
