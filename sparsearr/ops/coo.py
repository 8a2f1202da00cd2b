"""To and from the coordinate-format arrays of SciPy and pydata/sparse."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from .._core import checks, dtypes, frames, internal, memory
from .._core.backends import CPU
from .._core.extras import import_extra
from .._core.tensor import SparseTensor, tensor


def from_coo(array: Any, *, batched: bool = False) -> SparseTensor:
    """Make a tensor from a SciPy `coo_array` or a pydata/sparse `COO`.

    Parameters
    ----------
    array : sparse array
        Of either library, in any of its formats. Repeated entries are added, and a stored zero is a site.
    batched : bool
        Whether its shape is `(B, *spatial_shape, C)`, as from `todense`. By default every axis is spatial.

    Returns
    -------
    SparseTensor
        Sorted and bounded, on the CPU.

    See Also
    --------
    to_coo, from_dense

    Examples
    --------
    >>> from scipy.sparse import coo_array
    >>> x = sa.from_coo(coo_array(np.float32([[0, 2], [3, 0]])))
    >>> x.coords.tolist(), x.spatial_shape
    ([[0, 1], [1, 0]], (2, 2))
    """
    batched = checks.flag(batched, "batched")
    if not (hasattr(array, "asformat") and hasattr(coo := array.asformat("coo"), "coords")):
        raise TypeError(f"array must be a sparse array of SciPy or pydata/sparse, not {type(array).__name__}")
    if getattr(coo, "fill_value", 0) != 0:
        raise ValueError(f"array has the fill_value {coo.fill_value}, but absent sites count as 0")
    coords, values, shape = np.array(coo.coords, np.int64).T, checks.host(coo.data, "array"), tuple(coo.shape)
    if not batched:
        coords, shape = np.pad(coords, ((0, 0), (1, 1))), (1, *shape, 1)
    if len(shape) < 3 or not shape[-1]:
        raise ValueError(f"array must have some spatial axis and some channel, not shape {coo.shape}")
    frame = frames.frame(checks.axes(len(shape) - 2, "array"), shape[1:-1], shape[0], 1.0, 0.0)
    grid, rows = internal.merged_grid(CPU, np.ascontiguousarray(coords[:, :-1]), None, frame)
    frames.fit(frame, internal.bounds(grid), len(grid), False)
    memory.require_array(CPU, (len(grid), shape[-1]), values.dtype, "pass fewer channels")
    features = CPU.arrays.full((len(grid), shape[-1]), 0, values.dtype)
    np.add.at(features, (rows, coords[:, -1]), values)
    return internal.new_tensor(grid, features)


def to_coo(x: SparseTensor, library: Literal["scipy", "sparse"] = "scipy", *, batched: bool = False) -> Any:
    """Give a bounded tensor as a SciPy `coo_array` or a pydata/sparse `COO`, on the host.

    Parameters
    ----------
    x : SparseTensor
        It needs a `spatial_shape`. Its `voxel_size` and `origin` are not kept.
    library : {"scipy", "sparse"}
        Whose array to make. pydata/sparse comes with the `sparse` extra.
    batched : bool
        Whether to give the shape `(B, *spatial_shape, C)`, as `todense` does. By default the shape is
        `spatial_shape`, and `x` must have one channel and one batch entry.

    Returns
    -------
    sparse array
        An entry for each site and channel, zeros too. Half types become float32.

    See Also
    --------
    from_coo, todense

    Examples
    --------
    >>> x = sa.SparseTensor([[0, 1]], np.float32([2]), spatial_shape=(2, 2))
    >>> sa.to_coo(x).toarray().tolist()
    [[0.0, 2.0], [0.0, 0.0]]
    """
    from scipy.sparse import coo_array

    checks.choice(library, "library", ("scipy", "sparse"))
    x, batched = tensor(x, "x").to("cpu"), checks.flag(batched, "batched")
    if x.spatial_shape is None:
        raise ValueError("an unbounded tensor has no shape; give it one with grid.replace(spatial_shape=...)")
    (rows, channels), shape = x.shape, x.spatial_shape
    if batched:
        memory.require(
            CPU, 8 * rows * channels * (x.ndim + 2), "a coordinate for each value", "crop it first"
        )
        sites = np.repeat(internal.sites(x.grid), channels, axis=0)
        coords, shape = (
            np.column_stack([sites, np.tile(np.arange(channels), rows)]),
            (x.batch_size, *shape, channels),
        )
    elif channels == x.batch_size == 1:
        coords = x.coords
    else:
        raise ValueError(f"x has {channels} channels and {x.batch_size} batch entries; pass batched=True")
    values, coords = CPU.arrays.copy(x.features, dtypes.wide(x.dtype)).ravel(), np.array(coords.T, order="C")
    if library == "scipy":
        return coo_array((values, tuple(coords)), shape)
    return import_extra("sparse", "sparse").COO(coords, values, shape)
