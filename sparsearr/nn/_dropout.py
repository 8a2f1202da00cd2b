"""Dropout, from a counter-based generator whose state is a buffer."""

from typing import Any

import numpy as np

from .._autodiff.arrays import features_of, quietly_on
from .._autodiff.rules import Backward, differentiable
from .._core import backends, checks, dtypes
from .._core.tensor import like
from .._interface.types import Array, ceil_div
from ._arrays import Seed, current, generator
from ._layer import Layer, Margin

# SplitMix64 (Steele, Lea and Flood, 2014): a counter's step, and the shifts and multipliers that mix it.
_STEP = 0x9E3779B97F4A7C15
_ROUNDS = (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)
_LAST_SHIFT = 31


class Dropout(Layer):
    """In training, zero each value with probability `p`, and divide the rest by `1 - p`.

    It takes a tensor, whose sites stay, or an array of any shape. After `eval()` it gives its input back.
    The generator's position is the buffer `stream`, so a loaded layer goes on with the same masks, and they
    are equal on every device.

    Parameters
    ----------
    p : float
        At least 0 and below 1.
    seed : int or numpy.random.Generator, optional
        Without one, it takes the next of a fixed series.

    Examples
    --------
    >>> y = nn.Dropout(0.5, seed=0)(np.ones((4, 25), np.float32))
    >>> np.unique(y)
    array([0., 2.], dtype=float32)
    """

    def __init__(self, p: float = 0.5, *, seed: Seed = None) -> None:
        super().__init__()
        self._p = checks.fraction(p, "p")
        self.buffers["stream"] = generator(seed).integers(2**63, size=1, dtype=np.int64)

    def forward(self, x: Any) -> Any:
        return _drop(x, self._p, self.buffers["stream"]) if self.training and self._p else x

    def _needs(self, margin: Margin) -> Margin:
        if self.training:
            raise ValueError("in training, Dropout is random; call eval() first")
        return margin

    def _summary(self) -> str:
        return str(self._p)


@differentiable("x")
def _drop(x: Any, p: float, stream: Array) -> tuple[Any, Backward]:
    backend = backends.of(x=x, layer=stream)
    values = checks.array(features_of(x), "x", backend)
    values = backend.arrays.astype(values, dtypes.promote(values.dtype))
    with current(stream):
        kept = (_random_words(stream, values.size) >= int(p * 2**32)).reshape(values.shape)

    def masked(array: Array) -> Array:
        with quietly_on(backend):
            return np.where(kept, array * (1 / (1 - p)), 0).astype(array.dtype, copy=False)

    return like(x, masked(values)), lambda grad, wrt: (masked(grad),)


def _random_words(stream: Array, count: int) -> Array:
    """The next uint32 values of a stream, which moves on in place."""
    position, pairs = stream.view(np.uint64), ceil_div(count, 2)
    bits = backends.of(stream=stream).arrays.arange(pairs, np.uint64)
    bits *= np.uint64(_STEP)
    bits += position
    position += np.uint64(pairs * _STEP % 2**64)
    for shift, multiplier in _ROUNDS:
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(multiplier)
    bits ^= bits >> np.uint64(_LAST_SHIFT)
    return bits.view(np.uint32)[:count]
