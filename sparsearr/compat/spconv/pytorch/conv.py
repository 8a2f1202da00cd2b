"""Submanifold, strided, transposed and inverse convolutions."""

import math
from collections.abc import Hashable
from typing import Any

from ....interop._tensors import eager, torch
from ... import _features
from ..._aliases import lacking
from ..._sites import per_axis
from ...cumm.tensorview import Activation
from ..core import ConvAlgo
from ._windowed import PerAxis, Windowed, on_sites
from .core import SparseConvTensor

__all__ = [
    "SparseConv1d",
    "SparseConv2d",
    "SparseConv3d",
    "SparseConv4d",
    "SparseConvTranspose1d",
    "SparseConvTranspose2d",
    "SparseConvTranspose3d",
    "SparseConvTranspose4d",
    "SparseConvolution",
    "SparseInverseConv1d",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SparseInverseConv4d",
    "SubMConv1d",
    "SubMConv2d",
    "SubMConv3d",
    "SubMConv4d",
]
__getattr__ = lacking("spconv.pytorch.conv")


class SparseConvolution(Windowed):
    """The base of all convolutions, with a `weight` of shape `(Cout, *kernel_size, Cin)`.

    `algo`, `fp32_accum` and `large_kernel_fast_algo` have no effect: half types always accumulate in float32.
    """

    def __init__(
        self,
        ndim: int,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis = 3,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        subm: bool = False,
        output_padding: PerAxis = 0,
        transposed: bool = False,
        inverse: bool = False,
        indice_key: Hashable = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        act_type: Activation = Activation.None_,
        act_alpha: float = 0,
        act_beta: float = 0,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        record = record_voxel_count and not inverse
        super().__init__(ndim, kernel_size, stride, padding, dilation, subm, indice_key, algo, record, name)
        if groups != 1:
            raise ValueError(f"spconv has no grouped convolution, so groups must be 1, not {groups}")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.transposed, self.inverse, self.fp32_accum = transposed, inverse, fp32_accum
        self.output_padding = per_axis(output_padding, "output_padding", ndim)
        self.act_type, self.act_alpha, self.act_beta = act_type, act_alpha, act_beta
        self.conv1x1 = math.prod(self.kernel_size) == 1 and (subm or math.prod(self.stride) == 1)
        if self.conv1x1 and not subm and any(self.padding):
            raise ValueError(f"a kernel of one tap at stride 1 takes no padding, not {padding}")
        self.weight_shape = [out_channels, *self.kernel_size, in_channels]
        self.weight = torch.nn.Parameter(torch.empty(self.weight_shape, device=device, dtype=dtype))
        self.register_parameter(
            "bias", torch.nn.Parameter(self.weight.new_empty(out_channels)) if bias else None
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the parameters as PyTorch's dense convolutions do."""
        torch.nn.init.kaiming_uniform_(self.weight, a=math.sqrt(5))
        if self.bias is not None:
            bound = 1 / math.sqrt(self.weight[0].numel())
            torch.nn.init.uniform_(self.bias, -bound, bound)

    def is_inverseable(self) -> bool:
        """Whether an inverse convolution can undo this layer's change of sites."""
        return self.indice_key is not None and not self.subm

    @eager
    def forward(self, input: SparseConvTensor, add_input: SparseConvTensor | None = None) -> SparseConvTensor:
        """Convolve, add the features of `add_input`, and apply `act_type`."""
        if not isinstance(input, SparseConvTensor):
            raise TypeError(f"the input must be a SparseConvTensor, not {type(input).__name__}")
        if input.features.shape[1:] != (self.in_channels,):
            raise ValueError(
                f"the features must have shape (N, {self.in_channels}), not {tuple(input.features.shape)}"
            )
        y = self._convolve(input)
        if add_input is not None:
            y = y + add_input
        return y if self.act_type == Activation.None_ else y.replace_feature(self._activate(y.features))

    def _convolve(self, x: SparseConvTensor) -> SparseConvTensor:
        if self.conv1x1:  # spconv reads this weight's memory as (Cin, Cout), whatever its shape says
            matrix = self.weight.reshape(self.in_channels, self.out_channels)
            y = x.replace_feature(_features.matmul(x.features, matrix, self.bias))
            if self.transposed:
                axes = zip(x.spatial_shape, self.output_padding, strict=True)
                y.spatial_shape = [int(n) + extra for n, extra in axes]
            return y
        weight = self.weight.movedim(0, -1)
        if self.inverse:
            return self._invert(x, weight)
        data = self._map(x, self.output_padding if self.transposed else None)
        rows = data.source.to_sites(x.features)
        y = data.target.to_rows(_features.convolve(data.kmap, rows, weight, self.bias))
        if (repeats := data.target.repeats) is not None:
            # Each row is its own centre tap, where so far the site's first row has stood for it.
            first = repeats.first[repeats.inverse]
            (later,) = (first != torch.arange(len(first), device=first.device)).nonzero(as_tuple=True)
            own = x.features.index_select(0, later)
            others = _features.gather(data.source.grid, rows, repeats.inverse[later])
            change = (own - others) @ weight[tuple(k // 2 for k in self.kernel_size)]
            y = y.index_add_(0, later, change.to(y.dtype))
        return self._result(x, data, y)

    def _invert(self, x: SparseConvTensor, weight: torch.Tensor) -> SparseConvTensor:
        data = x.find_indice_pair(self.indice_key)
        if data is None or data.is_subm:
            raise ValueError(
                "an inverse convolution needs the indice_key of an earlier layer that changed the sites, but "
                f"{self.indice_key!r} names {'none' if data is None else 'a submanifold one'}"
            )
        self._require_fit(x, data, data.target, data.dilation)
        features = _features.convolve(data.kmap.T, x.features, weight, self.bias)
        return on_sites(x, data.source, data.indices, data.source.to_rows(features))

    def _activate(self, features: torch.Tensor) -> torch.Tensor:
        if self.act_type == Activation.LeakyReLU:
            return torch.nn.functional.leaky_relu(features, self.act_alpha)
        return {Activation.ReLU: torch.relu, Activation.Sigmoid: torch.sigmoid}[self.act_type](features)

    def _load_weight_different_layout(self, *args: Any) -> None:
        """spconv's pickled layers hold a loading hook of this name. Here there is nothing for it to do."""

    def extra_repr(self) -> str:
        """The channels and the geometry."""
        bias = ", bias=False" if self.bias is None else ""
        return f"{self.in_channels}, {self.out_channels}, {super().extra_repr()}{bias}"


class _SubMConv(SparseConvolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: Hashable = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        shape = self._axes, in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias
        super().__init__(
            *shape, subm=True, indice_key=indice_key, algo=algo, fp32_accum=fp32_accum, name=name
        )


class _SparseConv(SparseConvolution):
    _transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: Hashable = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        shape = self._axes, in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias
        super().__init__(
            *shape,
            transposed=self._transposed,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            record_voxel_count=record_voxel_count,
            name=name,
        )


class _SparseConvTranspose(_SparseConv):
    _transposed = True


class _SparseInverseConv(SparseConvolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        indice_key: Hashable,
        bias: bool = True,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        shape = self._axes, in_channels, out_channels, kernel_size
        super().__init__(
            *shape,
            bias=bias,
            inverse=True,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            name=name,
        )


class SubMConv1d(_SubMConv):
    """1-D submanifold convolution, on the input's own sites. `stride` and `padding` have no effect."""

    _axes = 1


class SubMConv2d(_SubMConv):
    """2-D submanifold convolution, on the input's own sites. `stride` and `padding` have no effect."""

    _axes = 2


class SubMConv3d(_SubMConv):
    """3-D submanifold convolution, on the input's own sites. `stride` and `padding` have no effect."""

    _axes = 3


class SubMConv4d(_SubMConv):
    """4-D submanifold convolution, on the input's own sites. `stride` and `padding` have no effect."""

    _axes = 4


class SparseConv1d(_SparseConv):
    """1-D convolution, onto every site whose window holds an input."""

    _axes = 1


class SparseConv2d(_SparseConv):
    """2-D convolution, onto every site whose window holds an input."""

    _axes = 2


class SparseConv3d(_SparseConv):
    """3-D convolution, onto every site whose window holds an input."""

    _axes = 3


class SparseConv4d(_SparseConv):
    """4-D convolution, onto every site whose window holds an input."""

    _axes = 4


class SparseConvTranspose1d(_SparseConvTranspose):
    """1-D transposed convolution, onto every site that it reaches."""

    _axes = 1


class SparseConvTranspose2d(_SparseConvTranspose):
    """2-D transposed convolution, onto every site that it reaches."""

    _axes = 2


class SparseConvTranspose3d(_SparseConvTranspose):
    """3-D transposed convolution, onto every site that it reaches."""

    _axes = 3


class SparseConvTranspose4d(_SparseConvTranspose):
    """4-D transposed convolution, onto every site that it reaches."""

    _axes = 4


class SparseInverseConv1d(_SparseInverseConv):
    """1-D transposed convolution, back onto the input sites of the layer with this `indice_key`."""

    _axes = 1


class SparseInverseConv2d(_SparseInverseConv):
    """2-D transposed convolution, back onto the input sites of the layer with this `indice_key`."""

    _axes = 2


class SparseInverseConv3d(_SparseInverseConv):
    """3-D transposed convolution, back onto the input sites of the layer with this `indice_key`."""

    _axes = 3


class SparseInverseConv4d(_SparseInverseConv):
    """4-D transposed convolution, back onto the input sites of the layer with this `indice_key`."""

    _axes = 4
