"""Morton and Hilbert codes.

A Hilbert code is the Morton code of rotated and reflected coordinates, read as a Gray code (Skilling,
"Programming the Hilbert curve", 2004). Sites go through in batches, with a row for each axis, so that every
step vectorises.
"""

import numpy as np

from .arrays import empty
from .runtime.jit import In, Out, inline, kernel
from .runtime.threads import parallel

_BATCH = 256


def encode(sites: np.ndarray, corner: np.ndarray, bits: int, hilbert: bool) -> np.ndarray:
    codes = empty(len(sites), np.int64)

    def work(start: int, stop: int) -> None:
        _encode(start, stop, sites, corner, bits, hilbert, empty((len(corner), _BATCH), np.int32), codes)

    parallel(work, len(codes), ns=20 * len(codes))
    return codes


def decode(codes: np.ndarray, ndim: int, bits: int, hilbert: bool) -> np.ndarray:
    coords = empty((len(codes), ndim), np.int32)

    def work(start: int, stop: int) -> None:
        _decode(start, stop, codes, bits, hilbert, empty((ndim, _BATCH), np.int32), coords)

    parallel(work, len(codes), ns=20 * len(codes))
    return coords


@inline
def _reflect_or_swap(axes: Out, count: int, d: int, bit: int) -> None:
    """Below `bit`: mirror axis 0 where axis `d` has that bit, and else exchange the two. It undoes itself."""
    first, other, below = axes[0], axes[d], np.int32((1 << bit) - 1)
    if d == 0:
        for i in range(count):
            first[i] ^= below if first[i] & (below + 1) else 0
    else:
        for i in range(count):
            a, b = first[i], other[i]
            mirror, differing = b & (below + 1), (a ^ b) & below
            first[i], other[i] = a ^ (below if mirror else differing), b if mirror else b ^ differing


@kernel
def _encode(
    start: int, stop: int, sites: In, corner: In, bits: int, hilbert: bool, axes: Out, result: Out
) -> None:
    """Fill `result[start:stop]`, highest bit first. `axes` is this thread's `(D, _BATCH)` scratch."""
    for first in range(start, stop, _BATCH):
        codes = result[first : min(first + _BATCH, stop)]
        for i in range(len(codes)):
            codes[i] = 0
            for d in range(len(axes)):
                axes[d, i] = sites[first + i, d - len(axes)] - corner[d]
        for bit in range(bits - 1, -1, -1):
            for d in range(len(axes)):
                for i in range(len(codes)):
                    codes[i] = codes[i] << 1 | axes[d, i] >> bit & 1
                if hilbert:
                    _reflect_or_swap(axes, len(codes), d, bit)
        for step in range(6 if hilbert else 0):
            for i in range(len(codes)):
                codes[i] ^= codes[i] >> (1 << step)


@kernel
def _decode(start: int, stop: int, source: In, bits: int, hilbert: bool, axes: Out, coords: Out) -> None:
    """Fill `coords[start:stop]` by the steps of `_encode`, backwards."""
    for first in range(start, stop, _BATCH):
        codes = source[first : min(first + _BATCH, stop)]
        for d in range(len(axes)):
            for i in range(len(codes)):
                axes[d, i] = 0
        for bit in range(bits):
            for d in range(len(axes) - 1, -1, -1):
                place = (bit + 1) * len(axes) - 1 - d
                for i in range(len(codes)):
                    code = codes[i] ^ codes[i] >> 1 if hilbert else codes[i]
                    axes[d, i] |= (code >> place & 1) << bit
                if hilbert:
                    _reflect_or_swap(axes, len(codes), d, bit)
        for i in range(len(codes)):
            for d in range(len(axes)):
                coords[first + i, d] = axes[d, i]
