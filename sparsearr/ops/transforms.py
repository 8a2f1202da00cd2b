"""Moving and selecting sites in space."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._autodiff.rules import Backward, differentiable
from .._core import checks, frames, internal
from .._core.checks import INT32_MAX, INT32_MIN
from .._core.frames import Frame
from .._core.grid import subgrid
from .._core.indexing import gather_columns
from .._core.tensor import SparseTensor, tensor
from .._interface.types import Array, Box, IntPerAxis


@differentiable("x")
def crop(x: SparseTensor, low: IntPerAxis, high: IntPerAxis) -> tuple[SparseTensor, Backward]:
    """Keep the sites in the box `low <= c < high`, with their coordinates.

    Parameters
    ----------
    x : SparseTensor
    low, high : int or sequence of int
        The box, in sites. A negative number is a coordinate, and does not count from the end.

    Returns
    -------
    SparseTensor
        Those rows in their order, with the same `spatial_shape`, `voxel_size` and `origin`.

    See Also
    --------
    prune : Keep the rows of a mask.
    shift

    Notes
    -----
    The pullback of `crop.vjp` gives `(d_x,)`.

    Examples
    --------
    >>> x = sa.SparseTensor([[0, 0], [2, 1], [2, 5]], np.float32([1, 2, 3]))
    >>> sa.crop(x, 1, (3, 5)).coords.tolist()
    [[2, 1]]
    """
    backend, size = internal.backend(tensor(x, "x")), len(x)
    low = checks.per_axis(low, "low", x.ndim, INT32_MIN, 2**31)
    high = checks.per_axis(high, "high", x.ndim, INT32_MIN, 2**31)
    if any(a > b for a, b in zip(low, high, strict=True)):
        raise ValueError(f"low must not be above high, but they are {low} and {high}")
    box = (0, *low), (INT32_MAX, *[end - 1 for end in high])
    grid, rows = subgrid(x.grid, _inside(x, internal.sites(x.grid), box))
    y = internal.new_tensor(grid, backend.arrays.gather_rows(x.features, rows))
    return y, lambda grad, wrt: (backend.arrays.scatter_rows(grad, rows, size),)


@differentiable("x")
def shift(x: SparseTensor, offset: IntPerAxis) -> tuple[SparseTensor, Backward]:
    """Translate a tensor by whole sites: site `c` moves to `c + offset`.

    Parameters
    ----------
    x : SparseTensor
    offset : int or sequence of int

    Returns
    -------
    SparseTensor
        Sorted, on the same lattice. Sites that leave `spatial_shape` are dropped, as in `ndimage.shift`.

    See Also
    --------
    crop, flip, transpose

    Notes
    -----
    The pullback of `shift.vjp` gives `(d_x,)`.

    Examples
    --------
    >>> x = sa.SparseTensor([[0], [3]], np.float32([1, 2]), spatial_shape=(4,))
    >>> sa.shift(x, 1).coords.tolist()
    [[1]]
    """
    arrays, frame = internal.backend(tensor(x, "x")).arrays, internal.frame(x.grid)
    offset = checks.per_axis(offset, "offset", x.ndim, -(2**32), 2**32)
    sites = arrays.apply(np.add, internal.sites(x.grid), arrays.from_host(np.array((0, *offset), np.int64)))
    return _moved(x, sites, None if frame.spatial_shape is None else _inside(x, sites, frame.limit), frame)


@differentiable("x")
def flip(x: SparseTensor, axis: int | Sequence[int] | None = None) -> tuple[SparseTensor, Backward]:
    """Mirror a tensor along spatial axes, as `np.flip` does a dense volume.

    Parameters
    ----------
    x : SparseTensor
    axis : int or sequence of int, optional
        Which spatial axes: all by default.

    Returns
    -------
    SparseTensor
        Sorted, on the same lattice. Site `c` moves to `n - 1 - c` on an axis of size `n`. An unbounded tensor
        is mirrored in its origin, to `-1 - c`.

    See Also
    --------
    shift, transpose

    Notes
    -----
    The pullback of `flip.vjp` gives `(d_x,)`.

    Examples
    --------
    >>> x = sa.SparseTensor([[0, 1]], np.float32([1]), spatial_shape=(4, 4))
    >>> sa.flip(x, 0).coords.tolist()
    [[3, 1]]
    """
    arrays, frame = internal.backend(tensor(x, "x")).arrays, internal.frame(x.grid)
    signs, ends = np.ones(1 + x.ndim, np.int64), np.zeros(1 + x.ndim, np.int64)
    for d in range(x.ndim) if axis is None else _axes(axis, "axis", x.ndim):
        signs[1 + d], ends[1 + d] = -1, (frame.spatial_shape[d] if frame.spatial_shape else 0) - 1
    mirrored = arrays.apply(np.multiply, internal.sites(x.grid), arrays.from_host(signs))
    return _moved(x, arrays.apply(np.add, mirrored, arrays.from_host(ends)), None, frame)


@differentiable("x")
def transpose(x: SparseTensor, axes: Sequence[int] | None = None) -> tuple[SparseTensor, Backward]:
    """Permute a tensor's spatial axes, as `np.transpose` does a dense volume's.

    Parameters
    ----------
    x : SparseTensor
    axes : sequence of int, optional
        Axis `d` of the result is `axes[d]` of `x`. By default their order is reversed.

    Returns
    -------
    SparseTensor
        Sorted, with `spatial_shape`, `voxel_size` and `origin` permuted alike.

    See Also
    --------
    flip, shift

    Notes
    -----
    The pullback of `transpose.vjp` gives `(d_x,)`.

    Examples
    --------
    >>> zyx = sa.SparseTensor([[0, 1, 2]], np.float32([1]), spatial_shape=(4, 5, 6))
    >>> xyz = sa.transpose(zyx)
    >>> xyz.coords.tolist(), xyz.spatial_shape
    ([[2, 1, 0]], (6, 5, 4))
    """
    backend, (shape, entries, size, origin) = internal.backend(tensor(x, "x")), internal.frame(x.grid)
    order = list(range(x.ndim))[::-1] if axes is None else _axes(axes, "axes", x.ndim)
    if len(order) != x.ndim:
        raise ValueError(f"axes must list each of the {x.ndim} spatial axes once, not {axes!r}")

    def permuted(values: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(values[d] for d in order)

    columns = backend.arrays.from_host(np.array([0, *[1 + d for d in order]], np.int32))
    frame = Frame(shape and permuted(shape), entries, permuted(size), permuted(origin))
    return _moved(x, gather_columns(backend, internal.sites(x.grid), columns), None, frame)


def _axes(value: Any, name: str, ndim: int) -> list[int]:
    """Distinct spatial axes, which may count from the end."""
    count = checks.length(value)
    if count is not None and count > ndim:
        raise ValueError(f"{name} lists {count:,} axes, but there are {ndim} spatial ones")
    axes = [
        checks.integer(axis, name, -ndim, ndim - 1) % ndim for axis in ([value] if count is None else value)
    ]
    if len(set(axes)) < len(axes):
        raise ValueError(f"{name} repeats an axis: {value!r}")
    return axes


def _inside(x: SparseTensor, sites: Array, box: Box) -> Array:
    """Whether each of these sites, one for each row of `x`, lies in the box."""
    arrays = internal.backend(x).arrays
    low, high = (arrays.from_host(np.array(corner, np.int64)) for corner in box)
    within = arrays.apply(
        np.logical_and, arrays.apply(np.less_equal, low, sites), arrays.apply(np.less_equal, sites, high)
    )
    return arrays.apply(np.all, within, axis=1)


def _moved(x: SparseTensor, sites: Array, keep: Array | None, frame: Frame) -> tuple[SparseTensor, Backward]:
    """The rows of `x` where `keep`, sorted on their new, distinct sites."""
    backend = internal.backend(x)
    grid, index = internal.merged_grid(backend, sites, keep, frame)
    frames.fit(frame, internal.bounds(grid), len(grid), False)
    y = internal.new_tensor(grid, backend.arrays.scatter_rows(x.features, index, len(grid)))
    return y, lambda grad, wrt: (backend.arrays.gather_rows(grad, index),)
