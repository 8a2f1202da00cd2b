"""A tensor as a scalar field: what `scipy.ndimage` does to dense arrays."""

from __future__ import annotations

import warnings

import numpy as np

from .._autodiff.rules import Backward, differentiable
from .._core import backends, checks, internal, memory
from .._core.grid import Grid, grid_of
from .._core.tensor import SparseTensor, tensor
from .._interface.types import Array, ArrayLike
from . import _components
from .conv import conv


@differentiable("x", "kernel")
def correlate(
    x: SparseTensor, kernel: ArrayLike, *, expand: bool = False, onto: Grid | SparseTensor | None = None
) -> tuple[SparseTensor, Backward]:
    """Apply one stencil to every channel, as `scipy.ndimage.correlate` does with `mode="constant"`.

    Parameters
    ----------
    x : SparseTensor
        Absent sites count as 0.
    kernel : array_like
        With an axis for each of `x`'s. Its centre is at `size // 2`.
    expand : bool
        Whether the result has every site whose window holds one of `x`'s, and not just `x`'s own.
    onto : Grid or SparseTensor, optional
        The sites to compute, in place of either.

    Returns
    -------
    SparseTensor
        With the channels of `x`.

    See Also
    --------
    conv : A weight for each pair of channels.
    sparsearr.ndimage.gaussian_filter : A blur, one axis at a time.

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
    y, pullback = conv.vjp(
        x, weight.reshape(*kernel.shape, 1, channels), groups=channels, expand=expand, onto=onto
    )

    def backward(grad: Array, wrt: frozenset[str]) -> tuple[Array | None, Array | None]:
        d_x, d_weight, _ = pullback(grad, ["weight" if name == "kernel" else name for name in wrt])
        if d_weight is None:
            return d_x, None
        sums = backend.norms.column_sums(arrays.copy(d_weight.reshape(taps, channels).T))
        return d_x, arrays.astype(sums, d_weight.dtype).reshape(kernel.shape)

    return y, backward


def label(x: Grid | SparseTensor, connectivity: int = 1) -> tuple[Array, int]:
    """Number the connected components of a set of sites.

    Every site counts, whatever its features, and batch entries never join.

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
    sparsearr.ndimage.label : The components of the sites that are not zero.

    Examples
    --------
    >>> labels, count = sa.label(sa.Grid([[0], [1], [5]]))
    >>> labels.tolist(), count
    ([1, 1, 2], 2)
    """
    grid = grid_of(x, "x")
    connectivity = checks.integer(connectivity, "connectivity", 1, grid.ndim)
    arrays = internal.backend(grid).arrays
    if isinstance(x, SparseTensor) and x.dtype == bool and len(arrays.nonzero(x.features)) < len(x):
        message = (
            "label counts every site, False ones too; to label the True ones, use sa.ndimage.label, or pass "
            "sa.prune(x, mask)"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return _components.by_connectivity(grid, internal.sort_order(grid), connectivity)
