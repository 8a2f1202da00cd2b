"""Space-filling curves, which put sites that are near in space near in a list."""

from typing import Any

import numpy as np

from .._core import backends, checks, internal
from .._core.grid import grid_of
from .._interface.types import Array

_CODE_BITS, _AXIS_BITS = 63, 31  # codes are int64 and coordinates int32, and neither is negative


def morton_encode(coords: Any, *, bits: int | None = None) -> Array:
    """The `(N,)` int64 Z-order codes of `(N, D)` coordinates: their bits interleaved, axis 0 highest.

        codes = sa.morton_encode(coords)

    Coordinates are from 0 to `2**bits - 1`. `bits` defaults to the most that fit, `min(31, 63 // D)`.
    """
    return _encode(coords, bits, False)


def morton_decode(codes: Any, ndim: int, *, bits: int | None = None) -> Array:
    """The `(N, ndim)` int32 coordinates that `morton_encode` gives these codes.

    coords = sa.morton_decode(codes, 3)
    """
    return _decode(codes, ndim, bits, False)


def hilbert_encode(coords: Any, *, bits: int | None = None) -> Array:
    """The `(N,)` int64 places of `(N, D)` coordinates on a Hilbert curve, whose every step is to a neighbour.

        codes = sa.hilbert_encode(coords, bits=10)

    The curve fills a cube of `2**bits` a side from the origin, and which way it turns depends on `bits`.
    That defaults to the most that fit, `min(31, 63 // D)`.
    """
    return _encode(coords, bits, True)


def hilbert_decode(codes: Any, ndim: int, *, bits: int | None = None) -> Array:
    """The `(N, ndim)` int32 coordinates that `hilbert_encode` gives these codes, with the same `bits`.

    coords = sa.hilbert_decode(codes, 3, bits=10)
    """
    return _decode(codes, ndim, bits, True)


def spatial_order(x: Any, curve: str = "hilbert") -> Array:
    """The int32 permutation that sorts a grid's or tensor's rows by batch entry, then along a curve.

    `curve` is `"hilbert"` or `"morton"`. Sites may be negative or far from the origin, but may span at most
    `2**min(31, 63 // D)` along an axis.

        order = sa.spatial_order(x)
        in_sequence = x.features[order]
    """
    grid, hilbert = grid_of(x, "x"), checks.choice(curve, "curve", ("hilbert", "morton")) == "hilbert"
    backend, bits, (low, high) = internal.backend(grid), _bits(None, grid.ndim), internal.bounds(grid)
    corner = [_corner(low[d + 1], high[d + 1], bits, d) for d in range(grid.ndim)]
    codes = backend.order.encode(internal.sites(grid), np.array(corner, np.int64), bits, hilbert)
    keys = backend.arrays.concatenate(
        [internal.sites(grid)[:, :1], codes.reshape(len(codes), 1)], 1, np.int64
    )
    return backend.sites.sort_order(keys, ((low[0], 0), (high[0], 2 ** (bits * grid.ndim) - 1)))


def _corner(low: int, high: int, bits: int, axis: int) -> int:
    """Where the curve's cube starts: the roundest number that will do, so aligned cells stay whole."""
    for power in range(bits, -1, -1):
        if high - (corner := low >> power << power) < 2**bits:
            return corner
    raise ValueError(
        f"the sites span {high - low + 1:,} voxels along axis {axis}, but a code has room for {2**bits:,} on "
        "each of this many axes; use larger voxels, or order the parts of the cloud one by one"
    )


def _bits(bits: int | None, ndim: int) -> int:
    most = min(_AXIS_BITS, _CODE_BITS // ndim)
    return most if bits is None else checks.integer(bits, f"bits, for {ndim} axes,", 1, most)


def _encode(coords: Any, bits: int | None, hilbert: bool) -> Array:
    backend = backends.of(coords=coords)
    coords = checks.coords(coords, backend)
    bits = _bits(bits, coords.shape[1])
    low, high = backend.sites.bounds(coords)
    if min(low) < 0 or max(high) >= 2**bits:
        raise ValueError(
            f"coords holds {min(low) if min(low) < 0 else max(high):,}, but with {bits} bits an axis runs "
            f"from 0 to {2**bits - 1:,}; subtract a corner first, or use spatial_order, which does"
        )
    origin = np.zeros(coords.shape[1], np.int64)
    return backend.order.encode(backend.arrays.astype(coords, np.int32), origin, bits, hilbert)


def _decode(codes: Any, ndim: int, bits: int | None, hilbert: bool) -> Array:
    backend, ndim = backends.of(codes=codes), checks.integer(ndim, "ndim", 1, checks.MAX_AXES)
    codes, bits = checks.integers(codes, "codes", backend), _bits(bits, ndim)
    if codes.ndim != 1:
        raise ValueError(f"codes must be 1-D, not of shape {codes.shape}")
    unsigned, codes = codes.dtype.kind == "u", backend.arrays.astype(codes, np.int64)
    low, high = checks.extremes(codes, backend)
    if low < 0 or high >= 2 ** (bits * ndim):
        stray = high if low >= 0 else low + 2**64 * unsigned
        raise ValueError(
            f"codes holds {stray:,}, but for {ndim} axes of {bits} bits they are 0 to 2**{bits * ndim} - 1"
        )
    return backend.order.decode(codes, ndim, bits, hilbert)
