"""Other libraries' convolution weights, as new NumPy arrays in our layout.

The values are only moved, so the same call converts a weight's gradient or an optimiser's moments.
"""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np

from .._core import checks
from .._core.backends import CPU
from .._core.geometry import cross_taps
from .._interface.types import ArrayLike, IntPerAxis
from ._checkpoints import read_checkpoint

__all__ = ["from_minkowski", "from_spconv", "from_torchsparse", "read_checkpoint"]


def from_spconv(w: ArrayLike, *, version: Literal[1, 2] = 2, stride: IntPerAxis = 1) -> np.ndarray:
    """Convert the `weight` of any spconv convolution to our layout.

    Parameters
    ----------
    w : array_like
        The layer's weight, on any device. It may be a PyTorch parameter.
    version : {2, 1}
        Version 2 (from 2.2 on) stores `(Cout, *kernel_size, Cin)`, and version 1 our own layout.
    stride : int or sequence of int
        The layer's stride, which matters only with a single tap. At stride 1, as in every submanifold layer,
        version 2 then reads the memory as `(Cin, Cout)`, whatever the shape says.

    Returns
    -------
    ndarray
        A new `(*kernel_size, Cin, Cout)` NumPy array.

    See Also
    --------
    from_minkowski, from_torchsparse

    Examples
    --------
    >>> sa.interop.weights.from_spconv(np.zeros((16, 3, 3, 3, 4), np.float32)).shape
    (3, 3, 3, 4, 16)
    """
    w = _read(w)
    checks.integer(version, "version", 1, 2)
    if w.ndim < 3:
        form = "(*kernel_size, Cin, Cout)" if version == 1 else "(Cout, *kernel_size, Cin)"
        raise ValueError(f"a weight of spconv {version} must have shape {form}, not {w.shape}")
    steps = checks.per_axis(stride, "stride", w.ndim - 2, 1)
    if version == 2:
        moved = np.moveaxis(w, 0, -1)
        w = w.reshape(moved.shape) if math.prod(moved.shape[:-2] + steps) == 1 else moved
    return CPU.arrays.copy(w)


def from_minkowski(
    w: ArrayLike, kernel_size: IntPerAxis, *, region: Literal["cube", "cross"] = "cube"
) -> np.ndarray:
    """Convert the `kernel` of any MinkowskiEngine convolution to our layout.

    Parameters
    ----------
    w : array_like
        The layer's `(K, Cin, Cout)` kernel, on any device. It is `(Cin, Cout)` for a single tap, and `(K, C)`
        for a channelwise convolution, whose result is for `groups=C`.
    kernel_size : int or sequence of int
        The layer's. One integer stands for as many axes as the weight's taps imply, and 1 for three axes.
    region : {"cube", "cross"}
        The shape of the layer's kernel.

    Returns
    -------
    ndarray
        A new `(*kernel_size, Cin, Cout)` NumPy array. For a cross it is `(K, Cin, Cout)`, to go with
        `taps=sa.cross_taps(kernel_size, ndim)`.

    See Also
    --------
    from_spconv, from_torchsparse

    Examples
    --------
    >>> sa.interop.weights.from_minkowski(np.zeros((27, 4, 16), np.float32), 3).shape
    (3, 3, 3, 4, 16)
    """
    w, cross = _read(w), checks.choice(region, "region", ("cube", "cross")) == "cross"
    if w.ndim == 2:
        w = w[None] if np.all(np.equal(checks.host(kernel_size, "kernel_size"), 1)) else w[:, None]
    size = _kernel_size(w, kernel_size, cross)
    if not cross:
        return _first_axis_fastest(w, size)
    theirs = [(0,) * len(size)]
    for axis, k in enumerate(size):
        steps = [*range(1, k // 2 + 1), *range(-(k // 2), 0)]
        theirs += [tuple(step * (d == axis) for d in range(len(size))) for step in steps]
    place = {tap: j for j, tap in enumerate(theirs)}
    return CPU.arrays.copy(w[[place[tuple(tap)] for tap in cross_taps(size, len(size)).tolist()]])


def from_torchsparse(w: ArrayLike, kernel_size: IntPerAxis) -> np.ndarray:
    """Convert the `kernel` of a TorchSparse `Conv3d` to our layout, for coordinates in the order x, y, z.

    Parameters
    ----------
    w : array_like
        The layer's `(K, Cin, Cout)` kernel, or `(Cin, Cout)` for a single tap, on any device.
    kernel_size : int or sequence of int
        The layer's, for three axes.

    Returns
    -------
    ndarray
        A new `(*kernel_size, Cin, Cout)` NumPy array.

    See Also
    --------
    from_spconv, from_minkowski

    Examples
    --------
    >>> sa.interop.weights.from_torchsparse(np.zeros((8, 4, 16), np.float32), 2).shape
    (2, 2, 2, 4, 16)
    """
    w = _read(w)
    w = w[None] if w.ndim == 2 else w
    size = _kernel_size(w, checks.per_axis(kernel_size, "kernel_size", 3, 1), False)
    # Its first axis runs fastest with an odd number of taps, and its last with an even number.
    return _first_axis_fastest(w, size) if len(w) % 2 else CPU.arrays.copy(w.reshape(*size, *w.shape[1:]))


def _read(w: Any) -> np.ndarray:
    w = w.detach().cpu() if hasattr(w, "detach") else w
    return checks.host_copy(w, "w")


def _kernel_size(w: np.ndarray, kernel_size: IntPerAxis, cross: bool) -> tuple[int, ...]:
    """A size for each axis, which must account for the taps of `w`."""
    if w.ndim != 3:
        raise ValueError(f"w must have shape (taps, Cin, Cout), or two axes, not {w.shape}")
    listed = checks.length(kernel_size)
    ranks = [3, *range(1, checks.MAX_AXES + 1)] if listed is None else [listed]
    for ndim in ranks:
        size = checks.per_axis(kernel_size, "kernel_size", checks.axes(ndim, "kernel_size"), 1)
        if cross and not all(k % 2 for k in size):
            raise ValueError(f"a cross must have an odd kernel_size, not {kernel_size!r}")
        if len(w) == (1 + sum(size) - ndim if cross else math.prod(size)):
            return size
    raise ValueError(
        f"w has {len(w)} tap(s), which no {'cross' if cross else 'box'} of kernel_size {kernel_size!r} has; "
        "give the kernel size of the layer that it came from"
    )


def _first_axis_fastest(w: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    return CPU.arrays.copy(w.reshape(*size, *w.shape[1:], order="F"))
