"""Sparse convolution along a kernel map."""

from .epilogue import fold_norm
from .gemm import forward
from .gradient import weight_gradient

__all__ = ["fold_norm", "forward", "weight_gradient"]
