"""Layers that look beyond a row: convolution and pooling."""

import math
from fractions import Fraction
from typing import Any, Literal

import numpy as np

import sparsearr as sa

from .._autodiff.trees import holds
from .._core import checks
from .._core.tracing import Traced
from .._interface.types import ArrayLike, IntPerAxis
from ..ops._slabs import padding_sides
from ..ops.conv import untraced_conv
from ._arrays import Seed, normal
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


def _first_weights(
    channels: tuple[int, int], size: tuple[int, ...], reaching: float, groups: int, bias: bool, seed: Seed
) -> dict[str, np.ndarray]:
    """He's initialisation, for a kernel of this size of which `reaching` taps add to each output."""
    inputs, outputs = (checks.integer(n, "the number of channels", 1) for n in channels)
    groups = checks.integer(groups, "groups", 1)
    if inputs % groups or outputs % groups:
        raise ValueError(f"groups, {groups}, must divide both {inputs} and {outputs} channels")
    weight = normal(seed, (*size, inputs // groups, outputs), 2 * groups / (reaching * inputs))
    return {"weight": weight} | ({"bias": np.zeros(outputs, np.float32)} if checks.flag(bias, "bias") else {})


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
        seed: Seed,
        **geometry: Any,
    ) -> None:
        listed = geometry["taps"] is not None
        kernel_size = 3 if kernel_size is None and not listed else kernel_size
        if ndim is None:
            ndim = checks.axes(checks.length(kernel_size) or 3, "kernel_size")
        self._window = window = _Window(ndim, transposed, kernel_size, **geometry)
        taps = len(window.taps)
        size = (taps,) if listed else checks.per_axis(kernel_size, "kernel_size", ndim, 1)
        reaching = max(1, taps / math.prod(window.stride.tolist())) if transposed else taps
        weights = _first_weights(channels, size, reaching, groups, bias, seed)
        function = sa.conv_transpose if transposed else sa.conv
        geometry["taps"] = window.taps if listed else None
        super().__init__(function, weights, groups=int(groups), tf32=checks.flag(tf32, "tf32"), **geometry)

    def forward(self, x: Any, **options: Any) -> Any:
        if options or type(x) is not sa.SparseTensor or holds(self.weights, Traced):
            return super().forward(x, **options)
        # Nothing is traced, so the function need not search its arguments or make a pullback.
        return untraced_conv(x, self._window.transposed, self._options, **self.weights)


class Conv(_Convolution):
    """Sparse convolution: submanifold at stride 1, and otherwise strided or expanding.

    `layer(x, onto=...)` chooses the output sites.

    Parameters
    ----------
    in_channels, out_channels : int
        The weight starts normal, with variance 2 over the number of inputs that add to one output.
    kernel_size : int or sequence of int, optional
        3 by default.
    ndim : int, optional
        The number of spatial axes: 3, or as many as `kernel_size` or `taps` has.
    stride, padding, dilation, groups, taps, expand
        As in `sa.conv`.
    bias : bool
        Whether it has a bias, which starts at 0.
    tf32 : bool
        Whether a GPU may round float32 operands to TF32, as in `sa.conv`.
    seed : int or numpy.random.Generator, optional
        For the first weights. Without one, it takes the next of a fixed series.

    See Also
    --------
    sparsearr.conv

    Examples
    --------
    >>> x = sa.SparseTensor([[0, 0, 0], [0, 0, 1], [2, 2, 2]], np.float32([[1, 2], [3, 4], [5, 6]]))
    >>> nn.Conv(2, 16, 2, stride=2)(x).features.shape
    (2, 16)
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntPerAxis | None = None,
        *,
        ndim: int | None = None,
        stride: IntPerAxis = 1,
        padding: IntPerAxis | None = None,
        dilation: IntPerAxis = 1,
        groups: int = 1,
        taps: ArrayLike | None = None,
        expand: bool = False,
        bias: bool = True,
        tf32: bool = False,
        seed: Seed = None,
    ) -> None:
        geometry: dict[str, Any] = {
            "stride": stride,
            "padding": padding,
            "dilation": dilation,
            "taps": taps,
            "expand": expand,
        }
        channels = in_channels, out_channels
        super().__init__(False, channels, kernel_size, ndim, groups, bias, tf32, seed, **geometry)


class ConvTranspose(_Convolution):
    """Transposed sparse convolution, for upsampling: generative, or inverse when it is given sites.

    Its output is on every site reached, unless it ends an `Hourglass` or is called with `onto=`.

    Parameters
    ----------
    in_channels, out_channels : int
        The weight starts normal, with variance 2 over the number of inputs that add to one output.
    kernel_size : int or sequence of int, optional
        3 by default.
    ndim : int, optional
        The number of spatial axes: 3, or as many as `kernel_size` or `taps` has.
    stride, padding, dilation, groups, taps, output_padding
        As in `sa.conv_transpose`.
    bias : bool
        Whether it has a bias, which starts at 0.
    tf32 : bool
        Whether a GPU may round float32 operands to TF32, as in `sa.conv`.
    seed : int or numpy.random.Generator, optional
        For the first weights. Without one, it takes the next of a fixed series.

    See Also
    --------
    sparsearr.conv_transpose

    Examples
    --------
    >>> x = sa.SparseTensor([[0, 0, 0], [0, 0, 1], [2, 2, 2]], np.float32([[1, 2], [3, 4], [5, 6]]))
    >>> nn.ConvTranspose(2, 4, 2, stride=2)(x).features.shape
    (24, 4)
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntPerAxis | None = None,
        *,
        ndim: int | None = None,
        stride: IntPerAxis = 1,
        padding: IntPerAxis | None = None,
        dilation: IntPerAxis = 1,
        groups: int = 1,
        taps: ArrayLike | None = None,
        output_padding: IntPerAxis = 0,
        bias: bool = True,
        tf32: bool = False,
        seed: Seed = None,
    ) -> None:
        geometry: dict[str, Any] = {"stride": stride, "padding": padding, "dilation": dilation, "taps": taps}
        geometry["output_padding"], channels = output_padding, (in_channels, out_channels)
        super().__init__(True, channels, kernel_size, ndim, groups, bias, tf32, seed, **geometry)


class DenseConv(Function):
    """Dense convolution on a `(B, *size, C)` array, as `todense` gives it, such as a bird's-eye view.

    Parameters
    ----------
    in_channels, out_channels : int
        The weight starts normal, with variance 2 over the number of inputs that add to one output.
    kernel_size : int or sequence of int
    ndim : int, optional
        The number of spatial axes, from 1 to 3. It is 3, or as many as `kernel_size` has.
    stride, padding, dilation, groups
        As in `sa.dense.conv`. The default padding gives an output of `ceil(size / stride)`.
    bias : bool
        Whether it has a bias, which starts at 0.
    seed : int or numpy.random.Generator, optional
        For the first weights. Without one, it takes the next of a fixed series.

    See Also
    --------
    sparsearr.dense.conv

    Examples
    --------
    >>> nn.DenseConv(2, 8, (3, 3), stride=2)(np.ones((1, 6, 6, 2), np.float32)).shape
    (1, 3, 3, 8)
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntPerAxis = 3,
        *,
        ndim: int | None = None,
        stride: IntPerAxis = 1,
        padding: IntPerAxis | Literal["SAME", "VALID"] = "SAME",
        dilation: IntPerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        seed: Seed = None,
    ) -> None:
        ndim = checks.integer(checks.length(kernel_size) or 3 if ndim is None else ndim, "ndim", 1, 3)
        size = checks.per_axis(kernel_size, "kernel_size", ndim, 1)
        weights = _first_weights((in_channels, out_channels), size, math.prod(size), groups, bias, seed)
        options: dict[str, Any] = {"stride": stride, "padding": padding, "dilation": dilation}
        for name in "stride", "dilation":
            checks.per_axis(options[name], name, ndim, 1)
        padding_sides(padding, list(size))
        super().__init__(sa.dense.conv, weights, groups=groups, channels_last=True, **options)


class _Pool(_Windowed):
    _name: str

    def __init__(
        self,
        kernel_size: IntPerAxis | None = None,
        *,
        stride: IntPerAxis | None = None,
        padding: IntPerAxis | None = None,
        dilation: IntPerAxis = 1,
        taps: ArrayLike | None = None,
        expand: bool = False,
    ) -> None:
        transposed = self._name == "unpool"
        if stride is None:
            stride = 1 if kernel_size is None else kernel_size
        geometry: dict[str, Any] = {"stride": stride, "padding": padding, "dilation": dilation, "taps": taps}
        geometry |= {} if transposed else {"expand": expand}
        self._window = _Window(None, transposed, kernel_size, **geometry)
        super().__init__(getattr(sa, self._name), kernel_size=kernel_size, **geometry)


class MaxPool(_Pool):
    """Max pooling over the sites that are present in each window.

    Parameters
    ----------
    kernel_size, stride, padding, dilation, taps, expand
        As in `sa.max_pool`. The stride is `kernel_size` by default.

    See Also
    --------
    sparsearr.max_pool

    Examples
    --------
    >>> x = sa.SparseTensor([[0, 0, 0], [0, 0, 1], [2, 2, 2]], np.float32([[1, 2], [3, 4], [5, 6]]))
    >>> nn.MaxPool(2)(x).features.tolist()
    [[3.0, 4.0], [5.0, 6.0]]
    """

    _name = "max_pool"


class AvgPool(_Pool):
    """Average pooling over the sites that are present in each window.

    Parameters
    ----------
    kernel_size, stride, padding, dilation, taps, expand
        As in `sa.avg_pool`. The stride is `kernel_size` by default.

    See Also
    --------
    sparsearr.avg_pool

    Examples
    --------
    >>> x = sa.SparseTensor([[0, 0, 0], [0, 0, 1], [2, 2, 2]], np.float32([[1, 2], [3, 4], [5, 6]]))
    >>> nn.AvgPool(2)(x).features.tolist()
    [[2.0, 3.0], [5.0, 6.0]]
    """

    _name = "avg_pool"


class SumPool(_Pool):
    """Sum pooling over the sites that are present in each window.

    Parameters
    ----------
    kernel_size, stride, padding, dilation, taps, expand
        As in `sa.sum_pool`. The stride is `kernel_size` by default.

    See Also
    --------
    sparsearr.sum_pool

    Examples
    --------
    >>> x = sa.SparseTensor([[0, 0, 0], [0, 0, 1], [2, 2, 2]], np.float32([[1, 2], [3, 4], [5, 6]]))
    >>> nn.SumPool(2)(x).features.tolist()
    [[4.0, 6.0], [5.0, 6.0]]
    """

    _name = "sum_pool"


class Unpool(_Pool):
    """Upsampling that copies each row to its window. The output sites are chosen as for `ConvTranspose`.

    Parameters
    ----------
    kernel_size, stride, padding, dilation, taps
        As in `sa.unpool`. The stride is `kernel_size` by default.

    See Also
    --------
    sparsearr.unpool

    Examples
    --------
    >>> x = sa.SparseTensor([[0, 0, 0], [0, 0, 1], [2, 2, 2]], np.float32([[1, 2], [3, 4], [5, 6]]))
    >>> len(nn.Unpool(2)(x))
    24
    """

    _name = "unpool"

    def __init__(
        self,
        kernel_size: IntPerAxis | None = None,
        *,
        stride: IntPerAxis | None = None,
        padding: IntPerAxis | None = None,
        dilation: IntPerAxis = 1,
        taps: ArrayLike | None = None,
    ) -> None:
        super().__init__(kernel_size, stride=stride, padding=padding, dilation=dilation, taps=taps)


class GlobalPool(Function):
    """Global pooling of each batch entry, to a plain `(batch_size, C)` array.

    Parameters
    ----------
    mode : {"mean", "sum", "max"}

    See Also
    --------
    sparsearr.global_pool

    Examples
    --------
    >>> x = sa.SparseTensor([[0, 0, 0], [0, 0, 1], [2, 2, 2]], np.float32([[1, 2], [3, 4], [5, 6]]))
    >>> nn.GlobalPool("max")(x).tolist()
    [[5.0, 6.0]]
    """

    def __init__(self, mode: Literal["sum", "mean", "max"] = "mean") -> None:
        super().__init__(sa.global_pool, mode=checks.choice(mode, "mode", ("sum", "mean", "max")))

    def _needs(self, margin: Margin) -> Margin:
        raise ValueError("GlobalPool reads all the rows, so no halo makes tiling exact")
