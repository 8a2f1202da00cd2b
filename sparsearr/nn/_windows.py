"""Layers that look beyond a row: convolution and pooling."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

import sparsearr as sa

from .._core import checks
from ._arrays import normal
from ._function import Function
from ._layer import Margin


class _Window:
    """The checked geometry of a layer, for any number of axes if `ndim` is None."""

    def __init__(self, ndim: int | None, transposed: bool, kernel_size: Any, **geometry: Any) -> None:
        if geometry["taps"] is not None:
            taps = checks.array_on_any_device(geometry["taps"], "taps")
            ndim = checks.axes(taps.shape[-1], "taps") if taps.ndim else 1
        elif ndim is None:
            ndim = max(
                checks.axes(checks.length(v) or 1, "the window") for v in (kernel_size, *geometry.values())
            )
        ndim = checks.integer(ndim, "ndim", 1, checks.MAX_AXES)
        nothing = sa.Grid(np.empty((0, ndim), np.int32))
        self.taps = sa.kernel_map(nothing, kernel_size, transposed=transposed, **geometry).taps.astype(
            np.int64
        )
        self.stride = np.array(checks.per_axis(geometry["stride"], "stride", ndim, 1))
        self.transposed = transposed

    def needs(self, margin: Margin) -> Margin:
        """An output also depends on the sites of its own cell, since those decide whether it exists."""
        before, after = margin
        low, high, stride = self.taps.min(0), self.taps.max(0), self.stride
        if self.transposed:
            return np.maximum([(before + high) // stride, -((low - after) // stride)], 0)
        return stride * margin + np.maximum([-low, high + 1 - stride], 0)

    def scale(self) -> np.ndarray:
        return np.array([Fraction(s) ** (-1 if self.transposed else 1) for s in self.stride.tolist()], object)


class _Windowed(Function):
    _window: _Window

    def _needs(self, margin: Margin) -> Margin:
        return self._window.needs(margin)

    def _scales(self) -> list[np.ndarray]:
        return [self._window.scale()]


class _Convolution(_Windowed):
    def __init__(
        self,
        transposed: bool,
        channels: tuple[int, int],
        kernel_size: Any,
        ndim: int | None,
        groups: int,
        bias: bool,
        tf32: bool,
        seed: Any,
        **geometry: Any,
    ) -> None:
        inputs, outputs = (checks.integer(n, "the number of channels", 1) for n in channels)
        groups, listed = checks.integer(groups, "groups", 1), geometry["taps"] is not None
        if inputs % groups or outputs % groups:
            raise ValueError(f"groups, {groups}, must divide both {inputs} and {outputs} channels")
        kernel_size = 3 if kernel_size is None and not listed else kernel_size
        if ndim is None:
            ndim = checks.axes(checks.length(kernel_size) or 3, "kernel_size")
        self._window = window = _Window(ndim, transposed, kernel_size, **geometry)
        taps = len(window.taps)
        size = (taps,) if listed else checks.per_axis(kernel_size, "kernel_size", ndim, 1)
        reaching = max(1, taps / math.prod(window.stride.tolist())) if transposed else taps
        weights = {
            "weight": normal(seed, (*size, inputs // groups, outputs), 2 * groups / (reaching * inputs))
        }
        if checks.flag(bias, "bias"):
            weights["bias"] = np.zeros(outputs, np.float32)
        function = sa.conv_transpose if transposed else sa.conv
        geometry["taps"] = window.taps if listed else None
        super().__init__(function, weights, groups=groups, tf32=checks.flag(tf32, "tf32"), **geometry)


class Conv(_Convolution):
    """`sa.conv` as a layer. By default the kernel is 3 wide, on 3 axes or as many as `kernel_size` lists.

        coarse = nn.Conv(16, 32, 2, stride=2)(x)

    The weight starts normal, with variance 2 over the number of inputs in a full window. `layer(x, onto=...)`
    gives the output sites.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = None,
        *,
        ndim: int | None = None,
        stride: Any = 1,
        padding: Any = None,
        dilation: Any = 1,
        groups: int = 1,
        taps: Any = None,
        expand: bool = False,
        bias: bool = True,
        tf32: bool = False,
        seed: Any = None,
    ) -> None:
        geometry = {
            "stride": stride,
            "padding": padding,
            "dilation": dilation,
            "taps": taps,
            "expand": expand,
        }
        channels = in_channels, out_channels
        super().__init__(False, channels, kernel_size, ndim, groups, bias, tf32, seed, **geometry)


class ConvTranspose(_Convolution):
    """`sa.conv_transpose` as a layer, with defaults as for `Conv`.

        y = nn.ConvTranspose(32, 16, 2, stride=2)(coarse, onto=x)

    Its output is on every site reached, unless it ends an `Hourglass` or is called with `onto=`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = None,
        *,
        ndim: int | None = None,
        stride: Any = 1,
        padding: Any = None,
        dilation: Any = 1,
        groups: int = 1,
        taps: Any = None,
        output_padding: Any = 0,
        bias: bool = True,
        tf32: bool = False,
        seed: Any = None,
    ) -> None:
        geometry = {"stride": stride, "padding": padding, "dilation": dilation, "taps": taps}
        geometry["output_padding"], channels = output_padding, (in_channels, out_channels)
        super().__init__(True, channels, kernel_size, ndim, groups, bias, tf32, seed, **geometry)


class _Pool(_Windowed):
    _name: str

    def __init__(
        self,
        kernel_size: Any = None,
        *,
        stride: Any = None,
        padding: Any = None,
        dilation: Any = 1,
        taps: Any = None,
        expand: bool = False,
    ) -> None:
        transposed = self._name == "unpool"
        if stride is None:
            stride = 1 if kernel_size is None else kernel_size
        geometry = {"stride": stride, "padding": padding, "dilation": dilation, "taps": taps}
        geometry |= {} if transposed else {"expand": expand}
        self._window = _Window(None, transposed, kernel_size, **geometry)
        super().__init__(getattr(sa, self._name), kernel_size=kernel_size, **geometry)


class MaxPool(_Pool):
    """`sa.max_pool` as a layer: `coarse = nn.MaxPool(2)(x)`."""

    _name = "max_pool"


class AvgPool(_Pool):
    """`sa.avg_pool` as a layer: `coarse = nn.AvgPool(2)(x)`."""

    _name = "avg_pool"


class SumPool(_Pool):
    """`sa.sum_pool` as a layer: `coarse = nn.SumPool(2)(x)`."""

    _name = "sum_pool"


class Unpool(_Pool):
    """`sa.unpool` as a layer. Its output sites are chosen as for `ConvTranspose`.

    y = nn.Unpool(2)(coarse, onto=x)
    """

    _name = "unpool"

    def __init__(
        self,
        kernel_size: Any = None,
        *,
        stride: Any = None,
        padding: Any = None,
        dilation: Any = 1,
        taps: Any = None,
    ) -> None:
        super().__init__(kernel_size, stride=stride, padding=padding, dilation=dilation, taps=taps)


class GlobalPool(Function):
    """`sa.global_pool` as a layer. Its output is a plain `(batch_size, C)` array.

    summary = nn.GlobalPool("max")(x)
    """

    def __init__(self, mode: str = "mean") -> None:
        super().__init__(sa.global_pool, mode=checks.choice(mode, "mode", ("sum", "mean", "max")))

    def _needs(self, margin: Margin) -> Margin:
        raise ValueError("GlobalPool reads all the rows, so no halo makes tiling exact")
