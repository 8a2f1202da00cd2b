"""The one geometry of convolution and pooling: fine site `stride * o + tap` pairs with coarse site `o`."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._interface.types import IntPerAxis
from . import backends, checks
from .checks import INT32_MAX, INT32_MIN, MAX_AXES, MAX_TAPS

Ints = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Geometry:
    """A stride and distinct taps, on the host. A box also has a `kernel_size`, and any given `padding`."""

    stride: Ints
    taps: np.ndarray  # (K, D) int64
    kernel_size: Ints | None = None
    padding: Ints | None = None

    @functools.cached_property
    def key(self) -> tuple[Ints, bytes]:
        """Equal for geometries that pair the same sites by the same taps."""
        return self.stride, self.taps.tobytes()

    @functools.cached_property
    def low(self) -> Ints:
        return tuple(self.taps.min(0).tolist())

    @functools.cached_property
    def high(self) -> Ints:
        return tuple(self.taps.max(0).tolist())

    @functools.cached_property
    def unstrided(self) -> bool:
        return set(self.stride) == {1}

    @functools.cached_property
    def symmetric(self) -> bool:
        """Whether the taps, read backwards, are their own negatives."""
        return self.unstrided and np.array_equal(self.taps[::-1], -self.taps)

    @functools.cached_property
    def is_cell(self) -> bool:
        """Whether the window is exactly the stride's cell, so that each fine site is in one window."""
        inside = min(self.low) >= 0 and all(t < s for t, s in zip(self.high, self.stride, strict=True))
        return inside and len(self.taps) == math.prod(self.stride)

    @functools.cached_property
    def with_batch(self) -> tuple[np.ndarray, np.ndarray]:
        """The stride and the taps as back ends take them: int64, after a column for the batch."""
        return np.array((1, *self.stride), np.int64), np.pad(self.taps, ((0, 0), (1, 0)))


def geometry(ndim: int, kernel_size: Any, stride: Any, padding: Any, dilation: Any, taps: Any) -> Geometry:
    """Check a caller's arguments. Exactly one of `kernel_size` and `taps` is given."""
    sizes = kernel_size if type(kernel_size) is tuple else (kernel_size,)
    if taps is None and _PLAIN.issuperset(map(type, (stride, padding, dilation, *sizes))):
        return _plain(ndim, kernel_size, stride, padding, dilation, None)
    return _checked(ndim, kernel_size, stride, padding, dilation, taps)


def _checked(ndim: int, kernel_size: Any, stride: Any, padding: Any, dilation: Any, taps: Any) -> Geometry:
    stride = checks.per_axis(stride, "stride", ndim, 1)
    dilation = checks.per_axis(dilation, "dilation", ndim, 1)
    if taps is None:
        if kernel_size is None:
            raise TypeError("give a kernel_size or taps")
        padding = None if padding is None else checks.per_axis(padding, "padding", ndim, 0)
        return _box(checks.per_axis(kernel_size, "kernel_size", ndim, 1), stride, padding, dilation)
    if kernel_size is not None or padding is not None or set(dilation) != {1}:
        raise ValueError(
            "taps are the offsets themselves: give no kernel_size, padding or dilation with them"
        )
    source = backends.of(taps=taps)
    taps = source.arrays.to_host(checks.integers(taps, "taps", source))
    if taps.ndim != 2 or taps.shape[1] != ndim:
        raise ValueError(f"taps must have shape (K, {ndim}), one column for each axis, not {taps.shape}")
    _require_count(len(taps))
    _require_int32(int(taps.min()), int(taps.max()))
    return _listed(stride, taps.astype(np.int64).tobytes())


# Every layer asks at every call. Only these types are remembered, as 2.0 and True equal integers.
_PLAIN = frozenset({int, type(None)})
_plain = functools.lru_cache(128)(_checked)


@functools.lru_cache(128)
def _box(size: Ints, stride: Ints, padding: Ints | None, dilation: Ints) -> Geometry:
    _require_count(math.prod(size))
    spans = [d * (k - 1) + 1 for k, d in zip(size, dilation, strict=True)]
    before = padding or [max(0, (span - s + 1) // 2) for span, s in zip(spans, stride, strict=True)]
    _require_int32(-max(before), max(span - 1 - p for span, p in zip(spans, before, strict=True)))
    steps = np.indices(size, np.int64).reshape(len(size), -1).T
    return Geometry(stride, np.ascontiguousarray(steps * dilation - before), size, padding)


@functools.lru_cache(128)
def _listed(stride: Ints, data: bytes) -> Geometry:
    taps = np.frombuffer(data, np.int64).reshape(-1, len(stride))
    distinct, counts = np.unique(taps, axis=0, return_counts=True)
    if len(distinct) < len(taps):
        raise ValueError(
            f"taps has a duplicate, {distinct[counts.argmax()].tolist()}; add their weights instead"
        )
    return Geometry(stride, taps)


def _require_count(count: int) -> None:
    if not 1 <= count <= MAX_TAPS:
        raise ValueError(f"the kernel has {count:,} taps, but 1 to {MAX_TAPS:,} are supported")


def _require_int32(low: int, high: int) -> None:
    if low < INT32_MIN or high > INT32_MAX:
        raise ValueError(f"the kernel's taps run from {low} to {high}, but must fit int32")


def cross_taps(kernel_size: IntPerAxis, ndim: int) -> np.ndarray:
    """The offsets of a cross-shaped kernel: the centre, and the line through it along each axis.

    Parameters
    ----------
    kernel_size : int or sequence of int
        The odd length of each line.
    ndim : int
        The number of axes.

    Returns
    -------
    ndarray
        `(K, ndim)` int32, for the `taps` of `conv`. They are sorted lexicographically, like a box's.

    See Also
    --------
    conv, kernel_map

    Examples
    --------
    >>> sa.cross_taps(3, 2).tolist()
    [[-1, 0], [0, -1], [0, 0], [0, 1], [1, 0]]
    """
    ndim = checks.integer(ndim, "ndim", 1, MAX_AXES)
    size = checks.per_axis(kernel_size, "kernel_size", ndim, 1)
    if any(k % 2 == 0 for k in size):
        raise ValueError(f"a cross needs an odd kernel_size, not {kernel_size}")
    _require_count(sum(size) - ndim + 1)
    arms = [
        np.outer(np.arange(k) - k // 2, unit) for k, unit in zip(size, np.eye(ndim, dtype=int), strict=True)
    ]
    return np.unique(np.concatenate(arms), axis=0).astype(np.int32)
