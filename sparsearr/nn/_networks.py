"""Ready-made blocks and networks."""

from collections.abc import Callable, Sequence
from typing import Any

from .._core import checks
from .._interface.types import IntPerAxis
from ._arrays import Seed, generator
from ._containers import Concat, Hourglass, Residual, Sequential
from ._layer import Layer
from ._rowwise import BatchNorm, Linear, ReLU
from ._windows import Conv, ConvTranspose

_MAX_LEVELS = 33  # halving int32 coordinates more often changes nothing
_MAX_BLOCKS = 1000


class ResidualBlock(Sequential):
    """ResNet's basic block: two convolutions with norms, added to the input and then activated.

    Parameters
    ----------
    in_channels, out_channels : int
        If they differ, the shortcut is a `Linear` and a norm.
    kernel_size, ndim, tf32, seed
        As for `Conv`.
    norm, activation : callable
        `norm(channels)` and `activation()` make those layers.

    See Also
    --------
    Residual, UNet

    Examples
    --------
    >>> x = sa.SparseTensor([[0, 0, 0], [0, 0, 1], [2, 2, 2]], np.float32([[1, 2], [3, 4], [5, 6]]))
    >>> nn.ResidualBlock(2, 4)(x).features.shape
    (3, 4)
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntPerAxis = 3,
        *,
        ndim: int | None = None,
        norm: Callable[[int], Layer] = BatchNorm,
        activation: Callable[[], Layer] = ReLU,
        tf32: bool = False,
        seed: Seed = None,
    ) -> None:
        _require_makers(norm, activation)
        shared: dict[str, Any] = {"bias": False, "tf32": tf32, "seed": generator(seed)}
        first, second = (
            Conv(n, out_channels, kernel_size, ndim=ndim, **shared) for n in (in_channels, out_channels)
        )
        body = Sequential(first, norm(out_channels), activation(), second, norm(out_channels))
        shortcut = None
        if in_channels != out_channels:
            shortcut = Sequential(Linear(in_channels, out_channels, **shared), norm(out_channels))
        super().__init__(sum=Residual(body, shortcut), activation=activation())


class UNet(Sequential):
    """A sparse U-Net for semantic segmentation, which gives values such as class logits on its input's sites.

    A level is `encode`, and on all but the coarsest `deeper` and `decode`. `deeper` steps down by a
    convolution of size and stride 2, runs the next level, steps back up, and puts those channels after its
    input's. A `Linear` `head` ends the network. `print(net)` shows the layers.

    Parameters
    ----------
    in_channels, out_channels : int
    channels : sequence of int
        The width of each level, finest first: up to 33 levels.
    blocks, decoder_blocks : int or sequence of int
        How many blocks, up to 1,000, each `encode` and each `decode` has.
    residual : bool
        Whether a block is a `ResidualBlock`, and not a convolution, a norm and an activation.
    kernel_size, ndim, tf32, seed
        As for `Conv`, except that the seed is 0 by default.
    norm, activation : callable
        `norm(channels)` and `activation()` make those layers.

    Examples
    --------
    >>> x = sa.SparseTensor([[0, 0, 0], [0, 0, 1], [2, 2, 2]], np.float32([[1, 2], [3, 4], [5, 6]]))
    >>> nn.UNet(2, 5, channels=(4, 8))(x).features.shape
    (3, 5)
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        channels: Sequence[int] = (16, 32, 64),
        *,
        blocks: int | Sequence[int] = 2,
        decoder_blocks: int | Sequence[int] = 1,
        residual: bool = False,
        kernel_size: IntPerAxis = 3,
        ndim: int = 3,
        norm: Callable[[int], Layer] = BatchNorm,
        activation: Callable[[], Layer] = ReLU,
        tf32: bool = False,
        seed: Seed = 0,
    ) -> None:
        if not 1 <= (checks.length(channels) or 0) <= _MAX_LEVELS:
            raise ValueError(
                f"channels must list the widths of 1 to {_MAX_LEVELS} levels, like (16, 32, 64), "
                f"not {channels!r}"
            )
        widths = _per_level(channels, "channels", len(channels), checks.INT32_MAX)
        encoding = _per_level(blocks, "blocks", len(widths))
        decoding = _per_level(decoder_blocks, "decoder_blocks", len(widths) - 1)
        residual, rng = checks.flag(residual, "residual"), generator(seed)
        _require_makers(norm, activation)
        shared: dict[str, Any] = {"ndim": ndim, "tf32": tf32, "seed": rng}
        step: dict[str, Any] = shared | {"kernel_size": 2, "stride": 2, "bias": False}

        def activated(conv: Layer, width: int) -> Layer:
            return Sequential(conv=conv, norm=norm(width), activation=activation())

        def block(inputs: int, width: int) -> Layer:
            if residual:
                return ResidualBlock(inputs, width, kernel_size, norm=norm, activation=activation, **shared)
            return activated(Conv(inputs, width, kernel_size, bias=False, **shared), width)

        def stage(inputs: int, width: int, count: int) -> Layer:
            return Sequential(*(block(width if i else inputs, width) for i in range(count)))

        def level(inputs: int, depth: int) -> dict[str, Layer]:
            width = widths[depth]
            layers = {"encode": stage(inputs, width, encoding[depth])}
            if depth < len(decoding):
                wider = widths[depth + 1]
                down, below = activated(Conv(width, wider, **step), wider), level(wider, depth + 1)
                trip = Hourglass(down=down, **below, up=ConvTranspose(wider, width, **step))
                layers["deeper"] = Concat(activated(trip, width))
                layers["decode"] = stage(2 * width, width, decoding[depth])
            return layers

        super().__init__(**level(in_channels, 0), head=Linear(widths[0], out_channels, tf32=tf32, seed=rng))


def _require_makers(norm: Any, activation: Any) -> None:
    for name, maker, usual in ("norm", norm, "BatchNorm"), ("activation", activation, "ReLU"):
        if isinstance(maker, Layer) or not callable(maker):
            raise TypeError(f"{name} must make layers, as the class nn.{usual} does, not be {maker!r}")


def _per_level(value: Any, name: str, levels: int, most: int = _MAX_BLOCKS) -> list[int]:
    values = [value] * levels if checks.length(value) is None else value
    if checks.length(values) != levels:
        raise ValueError(f"{name} must be one integer or {levels}, one for each level, not {value!r}")
    return [checks.integer(item, name, 1, most) for item in values]
