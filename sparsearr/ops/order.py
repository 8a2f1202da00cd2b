"""Space-filling curves, which put sites that are near in space near in a list."""

from __future__ import annotations

from typing import Literal

import numpy as np

from .._core import backends, checks, internal
from .._core.grid import grid_of
from .._interface.types import Array, ArrayLike
from ._types import Sites

_CODE_BITS, _AXIS_BITS = 63, 31  # codes are int64 and coordinates int32, and neither is negative


def morton_encode(coords: ArrayLike, *, bits: int | None = None) -> Array:
    """Morton (Z-order) codes of coordinates: their bits interleaved, with axis 0 highest.

    Parameters
    ----------
    coords : array_like
        `(N, D)` integers from 0 to `2**bits - 1`.
    bits : int, optional
        The bits for each axis. The default is the most that fit, `min(31, 63 // D)`. It limits the range,
        and does not change a code.

    Returns
    -------
    ndarray
        `(N,)` int64.

    See Also
    --------
    morton_decode, hilbert_encode
    spatial_order : To sort sites that may be negative.

    Examples
    --------
    >>> sa.morton_encode([[0, 1], [1, 0], [2, 3]]).tolist()
    [1, 2, 13]
    """
    return _encode(coords, bits, False)


def morton_decode(codes: ArrayLike, ndim: int, *, bits: int | None = None) -> Array:
    """The coordinates of Morton (Z-order) codes: the inverse of `morton_encode`.

    Parameters
    ----------
    codes : array_like
        `(N,)` integers from 0 to `2**(bits * ndim) - 1`.
    ndim : int
        The number of axes, from 1 to 16.
    bits : int, optional
        The bits for each axis: `min(31, 63 // ndim)` by default.

    Returns
    -------
    ndarray
        `(N, ndim)` int32.

    See Also
    --------
    morton_encode, hilbert_decode

    Examples
    --------
    >>> sa.morton_decode([1, 2, 13], 2).tolist()
    [[0, 1], [1, 0], [2, 3]]
    """
    return _decode(codes, ndim, bits, False)


def hilbert_encode(coords: ArrayLike, *, bits: int | None = None) -> Array:
    """The positions of coordinates along a Hilbert curve, whose every step is to a neighbouring site.

    Parameters
    ----------
    coords : array_like
        `(N, D)` integers from 0 to `2**bits - 1`.
    bits : int, optional
        The curve fills a cube of `2**bits` a side, and the codes depend on it. The default is the most that
        fit, `min(31, 63 // D)`.

    Returns
    -------
    ndarray
        `(N,)` int64.

    See Also
    --------
    hilbert_decode, morton_encode
    spatial_order : To sort sites that may be negative.

    Examples
    --------
    >>> sa.hilbert_encode([[0, 0], [0, 1], [1, 0], [1, 1]], bits=1).tolist()
    [0, 1, 3, 2]
    """
    return _encode(coords, bits, True)


def hilbert_decode(codes: ArrayLike, ndim: int, *, bits: int | None = None) -> Array:
    """The coordinates of positions along a Hilbert curve: the inverse of `hilbert_encode`.

    Parameters
    ----------
    codes : array_like
        `(N,)` integers from 0 to `2**(bits * ndim) - 1`.
    ndim : int
        The number of axes, from 1 to 16.
    bits : int, optional
        The value that the codes were made with: `min(31, 63 // ndim)` by default.

    Returns
    -------
    ndarray
        `(N, ndim)` int32.

    See Also
    --------
    hilbert_encode, morton_decode

    Examples
    --------
    >>> sa.hilbert_decode([0, 1, 2, 3], 2, bits=1).tolist()
    [[0, 0], [0, 1], [1, 1], [1, 0]]
    """
    return _decode(codes, ndim, bits, True)


def spatial_order(x: Sites, curve: Literal["hilbert", "morton"] = "hilbert") -> Array:
    """Serialise sites: the permutation that sorts rows by batch entry, then along a space-filling curve.

    Parameters
    ----------
    x : Grid or SparseTensor
        The sites. They may be negative or far from the origin, but may span at most `2**min(31, 63 // D)`
        along each of the `D` axes.
    curve : {"hilbert", "morton"}
        The curve to follow.

    Returns
    -------
    ndarray
        `(N,)` int32 row numbers, so that `x.features[order]` is in sequence.

    See Also
    --------
    hilbert_encode, morton_encode

    Examples
    --------
    >>> grid = sa.Grid([[2, 0], [1, 1], [0, 0], [0, 2]])
    >>> grid.coords[sa.spatial_order(grid, "morton")].tolist()
    [[0, 0], [1, 1], [0, 2], [2, 0]]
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
    max_bits = min(_AXIS_BITS, _CODE_BITS // ndim)
    return max_bits if bits is None else checks.integer(bits, f"bits, for {ndim} axes,", 1, max_bits)


def _encode(coords: ArrayLike, bits: int | None, hilbert: bool) -> Array:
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


def _decode(codes: ArrayLike, ndim: int, bits: int | None, hilbert: bool) -> Array:
    backend, ndim = backends.of(codes=codes), checks.integer(ndim, "ndim", 1, checks.MAX_AXES)
    codes, bits = checks.integers(codes, "codes", backend), _bits(bits, ndim)
    if codes.ndim != 1:
        raise ValueError(f"codes must be 1-D, not of shape {codes.shape}")
    unsigned, codes = codes.dtype.kind == "u", backend.arrays.astype(codes, np.int64)
    low, high = checks.extremes(codes, backend)
    if low < 0 or high >= 2 ** (bits * ndim):
        invalid = high if low >= 0 else low + 2**64 * unsigned
        raise ValueError(
            f"codes holds {invalid:,}, but for {ndim} axes of {bits} bits they are 0 to 2**{bits * ndim} - 1"
        )
    return backend.order.decode(codes, ndim, bits, hilbert)
