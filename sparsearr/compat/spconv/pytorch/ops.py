"""The spatial shapes that layers give. spconv's functions on indice pairs have no counterpart here."""

from collections.abc import Sequence

from ..._aliases import lacking

__all__ = ["get_conv_output_size", "get_deconv_output_size"]
__getattr__ = lacking("spconv.pytorch.ops")


def get_conv_output_size(
    input_size: Sequence[int],
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> list[int]:
    """The shape after a convolution or a pool. A size of -1 covers the whole axis."""
    axes = zip(input_size, kernel_size, stride, padding, dilation, strict=True)
    return [1 if k == -1 else (n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes]


def get_deconv_output_size(
    input_size: Sequence[int],
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    output_padding: Sequence[int],
) -> list[int]:
    """The shape after a transposed convolution. As in spconv, it takes no account of dilation."""
    axes = zip(input_size, kernel_size, stride, padding, output_padding, strict=True)
    return [(n - 1) * s - 2 * p + k + extra for n, k, s, p, extra in axes]
