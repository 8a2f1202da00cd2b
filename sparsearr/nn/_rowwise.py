"""Layers that keep the rows, and take a tensor or a plain `(N, C)` array."""

from typing import Any

import numpy as np

import sparsearr as sa

from .._core import checks
from ._arrays import converted, current, normal
from ._function import Function
from ._layer import Margin, Pullback


class ReLU(Function):
    """`sa.relu` as a layer: `y = nn.ReLU()(x)`."""

    def __init__(self) -> None:
        super().__init__(sa.relu, halo=0)


class LeakyReLU(Function):
    """`sa.leaky_relu` as a layer: `y = nn.LeakyReLU(0.1)(x)`."""

    def __init__(self, negative_slope: float = 0.01) -> None:
        super().__init__(sa.leaky_relu, halo=0, negative_slope=checks.real(negative_slope, "negative_slope"))


class ELU(Function):
    """`sa.elu` as a layer: `y = nn.ELU()(x)`."""

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__(sa.elu, halo=0, alpha=checks.real(alpha, "alpha"))


class GELU(Function):
    """`sa.gelu` as a layer: `y = nn.GELU()(x)`."""

    def __init__(self) -> None:
        super().__init__(sa.gelu, halo=0)


class Linear(Function):
    """`sa.linear` as a layer. The weight starts normal, with variance `1 / in_channels`.

    logits = nn.Linear(16, 5)(x)
    """

    def __init__(
        self, in_channels: int, out_channels: int, *, bias: bool = True, tf32: bool = False, seed: Any = None
    ) -> None:
        shape = (
            checks.integer(in_channels, "in_channels", 1),
            checks.integer(out_channels, "out_channels", 1),
        )
        weights = {"weight": normal(seed, shape, 1 / shape[0])}
        if checks.flag(bias, "bias"):
            weights["bias"] = np.zeros(shape[1], np.float32)
        super().__init__(sa.linear, weights, halo=0, tf32=checks.flag(tf32, "tf32"))


class _Norm(Function):
    def __init__(self, function: Any, channels: int, eps: float) -> None:
        ones = np.ones(checks.weight_shape((checks.integer(channels, "channels", 1),)), np.float32)
        super().__init__(function, {"weight": ones, "bias": 0 * ones}, halo=0, eps=checks.real(eps, "eps", 0))

    def _summary(self) -> str:
        return str(len(self.weights["weight"]))


class LayerNorm(_Norm):
    """`sa.layer_norm` as a layer: `y = nn.LayerNorm(16)(x)`."""

    def __init__(self, channels: int, *, eps: float = 1e-5) -> None:
        super().__init__(sa.layer_norm, channels, eps)


class InstanceNorm(_Norm):
    """`sa.instance_norm` as a layer: `y = nn.InstanceNorm(16)(x)`."""

    def __init__(self, channels: int, *, eps: float = 1e-5) -> None:
        super().__init__(sa.instance_norm, channels, eps)

    def _needs(self, margin: Margin) -> Margin:
        raise ValueError("InstanceNorm takes its statistics from all the rows, so no halo makes tiling exact")


class BatchNorm(_Norm):
    """`sa.batch_norm` as a layer, with the buffers `mean` and `var` for inference.

        y = nn.BatchNorm(16).eval()(x)

    In training, each pass over two or more rows moves the buffers by `momentum` of the way to the batch's
    mean and unbiased variance.
    """

    def __init__(self, channels: int, *, eps: float = 1e-5, momentum: float = 0.1) -> None:
        super().__init__(sa.batch_norm, channels, eps)
        self._momentum = checks.real(momentum, "momentum", 0)
        if self._momentum > 1:
            raise ValueError(f"momentum must be from 0 to 1, not {momentum}")
        self.buffers = {"mean": np.zeros(channels, np.float32), "var": np.ones(channels, np.float32)}

    def vjp(self, x: Any, **options: Any) -> tuple[Any, Pullback]:
        if not self.training:
            return super().vjp(x, **self.buffers, **options)
        result, rows = super().vjp(x, **options), len(x)
        if rows > 1:
            mean, var = sa.batch_stats(x)
            for name, value, scale in ("mean", mean, 1), ("var", var, rows / (rows - 1)):
                old = self.buffers[name]
                with current(old):
                    new = (1 - self._momentum) * old + (self._momentum * scale) * value
                self.buffers[name] = new if new.dtype == old.dtype else converted(new, dtype=old.dtype)
        return result

    def _needs(self, margin: Margin) -> Margin:
        if self.training:
            raise ValueError(
                "in training, BatchNorm takes its statistics from all the rows; call eval() first"
            )
        return margin
