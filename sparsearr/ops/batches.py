"""Collating tensors into a batch, and splitting one."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

import numpy as np

from .._autodiff.numpy_rules.indexing import take_rows
from .._autodiff.numpy_rules.shapes import concatenate
from .._autodiff.traced import value_of
from .._core import backends, checks, dtypes, internal, memory
from .._core.grid import require_aligned
from .._core.tensor import SparseTensor, tensor, tensor_list

_TENSOR_BYTES = 1000  # the Python objects of an empty one take more than this


def stack(tensors: Iterable[SparseTensor]) -> SparseTensor:
    """Collate tensors into one batch.

    Parameters
    ----------
    tensors : iterable of SparseTensor
        One or more, whose channels, voxel sizes and origins agree. Each may itself be a batch.

    Returns
    -------
    SparseTensor
        Each tensor's rows in turn, with its batch entries numbered after those of the one before. If all are
        bounded, `spatial_shape` is the largest on each axis.

    See Also
    --------
    unstack : Its inverse.
    concatenate : To join channels instead.

    Notes
    -----
    `sa.vjp` differentiates through it.

    Examples
    --------
    >>> x = sa.SparseTensor([[0], [2]], np.float32([1, 2]))
    >>> sa.stack([x, x]).batch.tolist()
    [0, 0, 1, 1]
    """
    parts = tensor_list(tensors, "tensors", traced=True)
    head, backend = parts[0], internal.backend(parts[0])
    arrays, sites, entries = backend.arrays, [], 0
    rows = checks.integer(sum(map(len, parts)), "the number of rows", 0)
    dtype = dtypes.common(*(x.dtype for x in parts))
    memory.require_array(backend, (rows, head.features.shape[1]), dtype, "stack fewer tensors")
    checks.integer(sum(x.batch_size for x in parts), "the total batch_size", 1, 2**31)
    for x in parts:
        require_aligned(head.grid, x.grid, "stacked tensors")
        if (channels := x.features.shape[1]) != head.features.shape[1]:
            raise ValueError(
                f"stacked tensors must have equal channels, not {head.features.shape[1]} and {channels}"
            )
        shift = arrays.from_host(np.array([entries] + [0] * x.ndim, np.int32))
        sites.append(arrays.apply(np.add, internal.sites(x.grid), shift))
        entries += x.batch_size
    shapes = [x.spatial_shape for x in parts]
    shape = None if None in shapes else tuple(map(max, zip(*shapes, strict=True)))
    frame = internal.frame(head.grid)._replace(spatial_shape=shape, batch_size=entries)
    joined = arrays.concatenate(sites, 0, np.int32)
    grid = internal.new_grid(backend, joined, backend.sites.bounds(joined), frame)
    return SparseTensor(grid, concatenate([x.features for x in parts]))


def unstack(x: SparseTensor) -> list[SparseTensor]:
    """Split a batch into one tensor for each entry.

    Parameters
    ----------
    x : SparseTensor
        The batch.

    Returns
    -------
    list of SparseTensor
        `x.batch_size` tensors of one entry each, empty ones included. Rows keep their order.

    See Also
    --------
    stack : Its inverse.

    Notes
    -----
    `sa.vjp` differentiates through it.

    Examples
    --------
    >>> x = sa.SparseTensor([[0], [2], [1]], np.float32([1, 2, 3]), batch=[2, 0, 2])
    >>> [part.features.ravel().tolist() for part in sa.unstack(x)]
    [[2.0], [], [1.0, 3.0]]
    """
    backend = internal.backend(tensor(value_of(x), "x"))
    what, advice = f"a list of {x.batch_size:,} tensors", "number the batch entries from 0 without gaps"
    memory.require(backends.CPU, _TENSOR_BYTES * x.batch_size, what, advice)
    arrays, frame = backend.arrays, internal.frame(x.grid)._replace(batch_size=1)
    entries = backend.segments.group_by(arrays.copy(internal.sites(x.grid)[:, 0]), x.batch_size)
    unbatched = arrays.concatenate(
        [arrays.full((len(x), 1), 0, np.int32), internal.sites(x.grid)[:, 1:]], 1, np.int32
    )
    result = []
    for start, stop in itertools.pairwise(arrays.to_host(entries.starts).tolist()):
        rows = entries.members[start:stop]
        sites = arrays.gather_rows(unbatched, rows)
        grid = internal.new_grid(backend, sites, backend.sites.bounds(sites), frame)
        result.append(SparseTensor(grid, take_rows(x.features, rows)))
    return result
