"""Convolution of ordinary dense arrays with 1 to 3 spatial axes, on the sparse kernels."""

from .ops.dense import conv, conv_transpose

__all__ = ["conv", "conv_transpose"]
