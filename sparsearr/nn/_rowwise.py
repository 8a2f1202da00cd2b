"""Layers that keep the rows, and take a tensor or a plain array with its channels last."""

import math
from typing import Any

import numpy as np

import sparsearr as sa

from .._autodiff.arrays import features_of
from .._autodiff.numpy_rules.shapes import reshape
from .._autodiff.traced import untraced
from .._core import backends, checks, dtypes
from .._core.tracing import Traced
from .._interface.types import Array
from ..ops.norms import training_batch_norm
from . import _skips
from ._arrays import Seed, current, normal
from ._function import Function
from ._layer import Margin


class ReLU(Function):
    """The rectified linear activation, `max(x, 0)`.

    See Also
    --------
    sparsearr.relu

    Examples
    --------
    >>> nn.ReLU()(np.float32([[-1, 2]]))
    array([[0., 2.]], dtype=float32)
    """

    def __init__(self) -> None:
        super().__init__(sa.relu, halo=0)


class LeakyReLU(Function):
    """The leaky ReLU activation: `x` where it is positive, else `negative_slope * x`.

    Parameters
    ----------
    negative_slope : float

    See Also
    --------
    sparsearr.leaky_relu

    Examples
    --------
    >>> nn.LeakyReLU(0.5)(np.float32([[-1, 2]]))
    array([[-0.5,  2. ]], dtype=float32)
    """

    def __init__(self, negative_slope: float = 0.01) -> None:
        super().__init__(sa.leaky_relu, halo=0, negative_slope=checks.real(negative_slope, "negative_slope"))


class ELU(Function):
    """The exponential linear activation: `x` where it is positive, else `alpha * (exp(x) - 1)`.

    Parameters
    ----------
    alpha : float

    See Also
    --------
    sparsearr.elu

    Examples
    --------
    >>> nn.ELU()(np.float32([[-1, 2]])).round(2)
    array([[-0.63,  2.  ]], dtype=float32)
    """

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__(sa.elu, halo=0, alpha=checks.real(alpha, "alpha"))


class GELU(Function):
    """The Gaussian error linear activation, in its exact form.

    See Also
    --------
    sparsearr.gelu

    Examples
    --------
    >>> nn.GELU()(np.float32([[-1, 2]])).round(2)
    array([[-0.16,  1.95]], dtype=float32)
    """

    def __init__(self) -> None:
        super().__init__(sa.gelu, halo=0)


class Sigmoid(Function):
    """The logistic activation, `1 / (1 + exp(-x))`.

    See Also
    --------
    sparsearr.sigmoid

    Examples
    --------
    >>> nn.Sigmoid()(np.float32([[0, 2]])).round(2)
    array([[0.5 , 0.88]], dtype=float32)
    """

    def __init__(self) -> None:
        super().__init__(sa.sigmoid, halo=0)


class SiLU(Function):
    """The SiLU or swish activation, `x * sigmoid(x)`.

    See Also
    --------
    sparsearr.silu

    Examples
    --------
    >>> nn.SiLU()(np.float32([[0, 2]])).round(2)
    array([[0.  , 1.76]], dtype=float32)
    """

    def __init__(self) -> None:
        super().__init__(sa.silu, halo=0)


class Softmax(Function):
    """Softmax over each row's channels, which turns logits into probabilities.

    See Also
    --------
    sparsearr.softmax

    Examples
    --------
    >>> nn.Softmax()(np.float32([[0, 2]])).round(2)
    array([[0.12, 0.88]], dtype=float32)
    """

    def __init__(self) -> None:
        super().__init__(sa.softmax, halo=0)


class LogSoftmax(Function):
    """The logarithm of softmax over each row's channels, which does not underflow.

    See Also
    --------
    sparsearr.log_softmax

    Examples
    --------
    >>> nn.LogSoftmax()(np.float32([[0, 2]])).round(2)
    array([[-2.13, -0.13]], dtype=float32)
    """

    def __init__(self) -> None:
        super().__init__(sa.log_softmax, halo=0)


class Linear(Function):
    """A fully connected layer on each row of a tensor or of a `(..., C)` array: `x @ weight + bias`.

    Parameters
    ----------
    in_channels, out_channels : int
        The weight's shape. It starts normal, with variance `1 / in_channels`.
    bias : bool
        Whether it has a bias, which starts at 0.
    tf32 : bool
        Whether a GPU may round float32 operands to TF32, as in `sa.conv`.
    seed : int or numpy.random.Generator, optional
        For the first weights. Without one, it takes the next of a fixed series.

    See Also
    --------
    sparsearr.linear

    Examples
    --------
    >>> nn.Linear(2, 5)(np.float32([[-1, 2]])).shape
    (1, 5)
    """

    def __init__(
        self, in_channels: int, out_channels: int, *, bias: bool = True, tf32: bool = False, seed: Seed = None
    ) -> None:
        shape = (
            checks.integer(in_channels, "in_channels", 1),
            checks.integer(out_channels, "out_channels", 1),
        )
        weights = {"weight": normal(seed, shape, 1 / shape[0])}
        if checks.flag(bias, "bias"):
            weights["bias"] = np.zeros(shape[1], np.float32)
        super().__init__(sa.linear, weights, halo=0, tf32=checks.flag(tf32, "tf32"))

    def forward(self, x: Any, **options: Any) -> Any:
        if isinstance(x, sa.SparseTensor) or getattr(x, "ndim", 2) <= 2:
            return super().forward(x, **options)
        y = super().forward(reshape(x, (math.prod(x.shape[:-1]), x.shape[-1])), **options)
        return reshape(y, (*x.shape[:-1], y.shape[-1]))


class _Norm(Function):
    def __init__(self, function: Any, channels: int, eps: float) -> None:
        ones = np.ones(checks.weight_shape((checks.integer(channels, "channels", 1),)), np.float32)
        super().__init__(function, {"weight": ones, "bias": 0 * ones}, halo=0, eps=checks.real(eps, "eps", 0))

    def _summary(self) -> str:
        return str(len(self.weights["weight"]))


class LayerNorm(_Norm):
    """Layer normalisation: each row by the statistics of its own channels.

    Parameters
    ----------
    channels : int
        The length of the trainable `weight` and `bias`, which start at 1 and 0.
    eps : float
        Added to the variance.

    See Also
    --------
    sparsearr.layer_norm

    Examples
    --------
    >>> nn.LayerNorm(2)(np.float32([[-1, 2]])).round(2)
    array([[-1.,  1.]], dtype=float32)
    """

    def __init__(self, channels: int, *, eps: float = 1e-5) -> None:
        super().__init__(sa.layer_norm, channels, eps)


class InstanceNorm(_Norm):
    """Instance normalisation: each channel by the statistics of each batch entry's own rows.

    Parameters
    ----------
    channels : int
        The length of the trainable `weight` and `bias`, which start at 1 and 0.
    eps : float
        Added to the variance.

    See Also
    --------
    sparsearr.instance_norm

    Examples
    --------
    >>> nn.InstanceNorm(2)(np.float32([[-1, 2]])).shape
    (1, 2)
    """

    def __init__(self, channels: int, *, eps: float = 1e-5) -> None:
        super().__init__(sa.instance_norm, channels, eps)

    def _needs(self, margin: Margin) -> Margin:
        raise ValueError("InstanceNorm takes its statistics from all the rows, so no halo makes tiling exact")


class BatchNorm(_Norm):
    """Batch normalisation, with the running statistics `mean` and `var` as buffers for inference.

    In training, each pass over two or more rows moves the buffers towards the batch's mean and unbiased
    variance. A batch with NaN or infinity leaves them as they were, with a `RuntimeWarning`. On a GPU, where
    that would take a wait, the warning comes at the next `eval()`, `save()` or `to()`.

    Parameters
    ----------
    channels : int
        The length of the trainable `weight` and `bias`, which start at 1 and 0.
    eps : float
        Added to the variance.
    momentum : float
        The share of the way that each pass moves the buffers, from 0 to 1.

    See Also
    --------
    sparsearr.batch_norm

    Examples
    --------
    >>> nn.BatchNorm(2).eval()(np.float32([[-1, 2]])).round(2)
    array([[-1.,  2.]], dtype=float32)
    """

    _SKIPPED = "a BatchNorm kept its statistics through {} whose batch held NaN or infinity"
    _skipped: np.ndarray | None = None  # on a GPU, its count of those that are not yet reported

    def __init__(self, channels: int, *, eps: float = 1e-5, momentum: float = 0.1) -> None:
        super().__init__(sa.batch_norm, channels, eps)
        self._momentum = checks.real(momentum, "momentum", 0)
        if self._momentum > 1:
            raise ValueError(f"momentum must be from 0 to 1, not {momentum}")
        self.buffers = {"mean": np.zeros(channels, np.float32), "var": np.ones(channels, np.float32)}

    def forward(self, x: Any, **options: Any) -> Any:
        if self.training and not options:
            return self._train(x, None, relu=False)
        if self.training:
            y = super().forward(x, **options)
            self._track(*sa.batch_stats(untraced(x)), math.prod(features_of(y).shape[:-1]))
            return y
        statistics = self.buffers
        if isinstance(x, Traced) or "_original" in vars(self):  # training may move them before the pullback
            statistics = {name: backends.of(buffer=a).arrays.copy(a) for name, a in statistics.items()}
        return super().forward(x, **statistics, **options)

    def _train(self, x: Any, residual: Any, relu: bool) -> Any:
        arguments: dict[str, Any] = self.weights | self._options
        return training_batch_norm(x, residual=residual, relu=relu, track=self._track, **arguments)

    def _track(self, mean: Array, var: Array, rows: int) -> None:
        """Move the buffers towards a batch's statistics, in place, unless that would spoil them."""
        if rows < 2:
            return
        old = [self.buffers["mean"], self.buffers["var"]]
        with current(mean):
            new = [
                ((1 - self._momentum) * a + (self._momentum * scale) * value).astype(a.dtype, copy=False)
                for a, value, scale in zip(old, (mean, var), (1, rows / (rows - 1)), strict=True)
            ]
            finite = [np.isfinite(a.astype(dtypes.wide(a.dtype), copy=False)) for a in new]
            sound: Any = np.all(finite[0] & finite[1])
            if not isinstance(sound, np.bool_):  # it is on a GPU
                if not backends.of(flag=sound).is_capturing():  # a graph would outlive the count's memory
                    self._skipped = _skips.counted(self._skipped, sound)
                new = [np.where(sound, a, kept) for a, kept in zip(new, old, strict=True)]
            elif not sound:
                _skips.warn(1, self._SKIPPED)
                return
            for name, buffer, value in zip(("mean", "var"), old, new, strict=True):
                if getattr(buffer.flags, "writeable", True):
                    buffer[...] = value
                else:
                    self.buffers[name] = value

    def _report_skips(self) -> None:
        if self._skipped is not None:
            count, self._skipped = _skips.read(self._skipped), None
            _skips.warn(count, self._SKIPPED)

    def _needs(self, margin: Margin) -> Margin:
        if self.training:
            raise ValueError(
                "in training, BatchNorm takes its statistics from all the rows; call eval() first"
            )
        return margin
