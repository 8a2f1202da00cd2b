"""A tensor as a scalar field: what `scipy.ndimage` does to dense arrays."""

from __future__ import annotations

import itertools
import math
import warnings
from typing import Any

import numpy as np

from .._autodiff.rules import Backward, differentiable
from .._core import backends, checks, internal, memory
from .._core.backends import CPU
from .._core.grid import Grid, grid_of
from .._core.kernel_map import kernel_map
from .._core.tensor import SparseTensor, tensor
from .._interface.types import Array, ArrayLike
from .conv import conv

# Half of a full neighbourhood in 7 axes. In 16 axes that is 21 million taps, so `label` turns to a k-d tree.
_MAX_LABEL_TAPS = 3**7 // 2


@differentiable("x", "kernel")
def correlate(x: SparseTensor, kernel: ArrayLike, *, expand: bool = False) -> tuple[SparseTensor, Backward]:
    """Apply one stencil to every channel, as `scipy.ndimage.correlate` does with `mode="constant"`.

    Parameters
    ----------
    x : SparseTensor
        Absent sites count as 0.
    kernel : array_like
        With an axis for each of `x`'s. Its centre is at `size // 2`.
    expand : bool
        Whether the result has every site whose window holds one of `x`'s, and not just `x`'s own.

    Returns
    -------
    SparseTensor
        With the channels of `x`.

    See Also
    --------
    conv : A weight for each pair of channels.

    Notes
    -----
    The pullback of `correlate.vjp` gives `(d_x, d_kernel)`.

    Examples
    --------
    >>> x = sa.SparseTensor([[0]], np.float32([4]))
    >>> sa.correlate(x, np.float32([0.25, 0.5, 0.25]), expand=True).features.ravel().tolist()
    [1.0, 2.0, 1.0]
    """
    backend = backends.of(x=tensor(x, "x"), kernel=kernel)
    arrays, kernel, channels = backend.arrays, checks.array(kernel, "kernel", backend), x.features.shape[1]
    if kernel.ndim != x.ndim or not kernel.size:
        raise ValueError(f"kernel must have {x.ndim} axes, as x has, and some taps, not shape {kernel.shape}")
    taps = checks.integer(kernel.size, "the number of the kernel's taps", 1, checks.MAX_TAPS)
    what = f"a copy of {taps:,} taps for each of {channels:,} channels"
    memory.require(backend, taps * channels * (8 + kernel.dtype.itemsize), what, "pass fewer channels")
    weight = arrays.gather_rows(
        kernel.reshape(taps), arrays.apply(np.floor_divide, arrays.arange(taps * channels), channels)
    )
    y, pullback = conv.vjp(x, weight.reshape(*kernel.shape, 1, channels), groups=channels, expand=expand)

    def backward(grad: Array, wrt: frozenset[str]) -> tuple[Array | None, Array | None]:
        d_x, d_weight, _ = pullback(grad, ["weight" if name == "kernel" else name for name in wrt])
        if d_weight is None:
            return d_x, None
        sums = backend.norms.column_sums(arrays.copy(d_weight.reshape(taps, channels).T))
        return d_x, arrays.astype(sums, d_weight.dtype).reshape(kernel.shape)

    return y, backward


def label(x: Grid | SparseTensor, connectivity: int = 1) -> tuple[Array, int]:
    """Number the connected components of a set of sites.

    Every site counts, whatever its features, and batch entries never join. The work is done on the host.

    Parameters
    ----------
    x : Grid or SparseTensor
    connectivity : int
        Sites touch if they differ by one step on at most this many axes: 1 for faces, `x.ndim` for corners.

    Returns
    -------
    labels : ndarray
        `(N,)` int32, on `x`'s device. They run from 1, in sorted order of each component's first site.
    count : int
        The number of components.

    See Also
    --------
    prune : Threshold a field first.

    Examples
    --------
    >>> labels, count = sa.label(sa.Grid([[0], [1], [5]]))
    >>> labels.tolist(), count
    ([1, 1, 2], 2)
    """
    from scipy.sparse.csgraph import connected_components

    given = grid_of(x, "x")
    connectivity = checks.integer(connectivity, "connectivity", 1, given.ndim)
    if isinstance(x, SparseTensor) and x.dtype == bool and not checks.host_copy(x.features, "x").any(1).all():
        message = "label counts every site, False ones too; to label the True ones, pass sa.prune(x, mask)"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    grid = internal.grid_on(given, CPU).replace()  # a grid of its own, so that the caller's keeps no map
    count, sets = connected_components(_touching(grid, connectivity), directed=False)
    _, firsts = np.unique(sets[internal.sort_order(grid)], return_index=True)
    numbers = np.empty(count, np.int32)
    numbers[np.argsort(firsts)] = np.arange(1, count + 1)
    return internal.backend(given).arrays.from_host(CPU.arrays.gather_rows(numbers, sets)), int(count)


def _touching(grid: Grid, connectivity: int) -> Any:
    """A SciPy sparse array with an entry for each pair of sites that touch, in one direction."""
    moves = range(1, connectivity + 1)
    if sum(math.comb(grid.ndim, n) << (n - 1) for n in moves) > _MAX_LABEL_TAPS:
        return _touching_by_tree(grid, connectivity)
    units = np.eye(grid.ndim, dtype=np.int64)
    taps = [
        (1, *signs) @ units[list(axes)]
        for n in moves
        for axes in itertools.combinations(range(grid.ndim), n)
        for signs in itertools.product((-1, 1), repeat=n - 1)
    ]
    return kernel_map(grid, taps=np.unique(taps, axis=0)).to_scipy()


def _touching_by_tree(grid: Grid, connectivity: int) -> Any:
    from scipy.sparse import coo_array
    from scipy.spatial import KDTree

    sites = internal.sites(grid)
    apart = sites * np.array([2.0] + [1.0] * grid.ndim)  # so that no batch entry is beside another
    pairs = KDTree(apart).query_pairs(1, p=np.inf, output_type="ndarray")
    steps = np.zeros(len(pairs), np.int8)
    for column in sites.T:
        steps += column[pairs[:, 0]] != column[pairs[:, 1]]
    pairs = pairs[steps <= connectivity]
    return coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(grid), len(grid)))
