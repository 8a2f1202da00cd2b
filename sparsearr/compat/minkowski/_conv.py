"""Convolutions, plain, transposed, generative and channelwise."""

import math
from typing import Any

from ...interop._tensors import eager, torch
from .. import _features
from ._kernels import KernelGenerator, PerAxis
from ._sparse import SparseTensor, on_key, require_sparse
from ._windowed import Target, Windowed


class _Convolution(Windowed):
    in_channels: int
    out_channels: int

    def _add_parameters(self, shape: tuple[int, ...], bias: bool) -> None:
        self.kernel = torch.nn.Parameter(torch.empty(shape))
        self.register_parameter(
            "bias", torch.nn.Parameter(torch.empty(1, self.out_channels)) if bias else None
        )
        self.reset_parameters(self.is_transpose)

    def reset_parameters(self, is_transpose: bool = False) -> None:
        """Draw the parameters uniformly, within one over the root of the fan."""
        fan = (self.out_channels if is_transpose else self.in_channels) * self.kernel_generator.kernel_volume
        for parameter in self.parameters(recurse=False):
            torch.nn.init.uniform_(parameter, -1 / math.sqrt(fan), 1 / math.sqrt(fan))

    def _convolve(self, x: SparseTensor, target: Target, weight: torch.Tensor, groups: int) -> SparseTensor:
        key, kmap = self._map(x, target)
        bias = None if self.bias is None else self.bias.flatten()
        return on_key(x.coordinate_manager, key, _features.convolve(kmap, x.F, weight, bias, groups))

    def extra_repr(self) -> str:
        """The channels and the geometry."""
        return f"in={self.in_channels}, out={self.out_channels}, {super().extra_repr()}"


class _Mixing(_Convolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis = -1,
        stride: PerAxis = 1,
        dilation: PerAxis = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        convolution_mode: Any = None,
        dimension: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, dilation, kernel_generator, expand_coordinates, dimension)
        self.in_channels, self.out_channels = in_channels, out_channels
        taps = self.kernel_generator.kernel_volume
        self.use_mm = taps == 1 and set(self.kernel_generator.kernel_stride) == {1}
        self._add_parameters(
            (in_channels, out_channels) if self.use_mm else (taps, in_channels, out_channels), bias
        )

    @eager
    def forward(self, input: SparseTensor, coordinates: Target = None) -> SparseTensor:
        """The result, on the sites of `coordinates` if given. A single tap at stride 1 ignores those."""
        if not self.use_mm:
            return self._convolve(input, coordinates, self.kernel, 1)
        require_sparse(input)
        return input._with(_features.matmul(input.F, self.kernel, self.bias))


class MinkowskiConvolution(_Mixing):
    """Convolution onto the cells of its stride, or with `expand_coordinates` onto every site reached.

    `kernel` is `(K, Cin, Cout)`, or `(Cin, Cout)` for a single tap at stride 1. `bias` is `(1, Cout)`.
    """


class MinkowskiConvolutionTranspose(_Mixing):
    """Transposed convolution onto the first sites of the finer stride. If there are none, it makes them."""

    is_transpose = True


class MinkowskiGenerativeConvolutionTranspose(_Mixing):
    """Transposed convolution onto every site that it reaches."""

    is_transpose = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis = -1,
        stride: PerAxis = 1,
        dilation: PerAxis = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        convolution_mode: Any = None,
        dimension: int | None = None,
    ) -> None:
        shape = in_channels, out_channels, kernel_size, stride, dilation, bias, kernel_generator
        super().__init__(*shape, expand_coordinates=True, dimension=dimension)


class MinkowskiChannelwiseConvolution(_Convolution):
    """Depthwise convolution, with a `kernel` of shape `(K, C)`."""

    def __init__(
        self,
        in_channels: int,
        kernel_size: PerAxis = -1,
        stride: PerAxis = 1,
        dilation: PerAxis = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        dimension: int = -1,
    ) -> None:
        super().__init__(kernel_size, stride, dilation, kernel_generator, False, dimension)
        self.in_channels = self.out_channels = in_channels
        self._add_parameters((self.kernel_generator.kernel_volume, in_channels), bias)

    @eager
    def forward(self, input: SparseTensor, coords: Target = None) -> SparseTensor:
        """The result, on the sites of `coords` if given."""
        return self._convolve(input, coords, self.kernel[:, None], self.in_channels)
