"""The Gaussian filter, as one pass along each axis. The sites between two passes are kept whole."""

import math
from typing import NamedTuple

import numpy as np

from ..._autodiff.rules import Backward, differentiable
from ..._core import backends, checks, dtypes, internal, memory
from ..._core.backends import Backend
from ..._core.grid import Grid, grid_of, require_aligned
from ..._core.tensor import SparseTensor, tensor
from ..._interface.runs import Runs
from ..._interface.types import Array, Box, FloatPerAxis, IntPerAxis
from .. import _runs

_MAX_ORDER = 32
_MIN_SIGMA = 1e-15  # up to this, SciPy leaves an axis alone
_ADVICE = "use a smaller sigma or truncate, or give the output sites as onto="


class _Lines(NamedTuple):
    """Sites as runs along one axis, and their rows in that order. Without `order` the rows are so already."""

    runs: Runs
    order: Array | None = None


class _Sites(NamedTuple):
    rows: Array
    box: Box


class _Pass(NamedTuple):
    inputs: _Lines
    outputs: _Lines
    weights: np.ndarray


@differentiable("x")
def gaussian_filter(
    x: SparseTensor,
    sigma: FloatPerAxis,
    order: IntPerAxis = 0,
    *,
    truncate: float = 4.0,
    onto: Grid | SparseTensor | None = None,
) -> tuple[SparseTensor, Backward]:
    """Blur every channel with a Gaussian, or take smoothed derivatives.

    This is `scipy.ndimage.gaussian_filter` with `mode="constant"`.

    Parameters
    ----------
    x : SparseTensor
        Absent sites count as 0.
    sigma : float or sequence of float
        The standard deviation, in sites. An axis where it is 0 is left alone, whatever its `order`.
    order : int or sequence of int
        Which derivative to take along each axis, from 0 to 32.
    truncate : float
        The window reaches this many standard deviations each way, rounded to whole sites.
    onto : Grid or SparseTensor, optional
        The sites to compute. `onto=x` keeps those of `x`.

    Returns
    -------
    SparseTensor
        On `onto`, or else on every site within `spatial_shape` whose window holds one of `x`'s, sorted. Float
        features keep their type, and others give float64.

    See Also
    --------
    sparsearr.correlate : Any stencil.

    Notes
    -----
    The pullback of `gaussian_filter.vjp` gives `(d_x,)`.

    Examples
    --------
    >>> x = sa.SparseTensor([[0, 0]], np.float32([1]))
    >>> y = sa.ndimage.gaussian_filter(x, 1.0)
    >>> len(y), round(float(y.features.sum()), 5)
    (81, 1.0)
    """
    target = None if onto is None else grid_of(onto, "onto")
    backend, dtype = backends.of(x=tensor(x, "x"), onto=target), dtypes.promote(x.dtype)
    kernels = _kernels(x.ndim, sigma, order, truncate, dtypes.wide(dtype))
    site_bytes = 8 * x.ndim + 32 + 2 * x.features.shape[1] * dtypes.wide(dtype).itemsize
    taps = max(len(weights) for _, weights in kernels)
    memory.require(backend, taps * site_bytes, f"a window of {taps:,} taps", "pass fewer channels")
    if target is None:
        passes, target = _spreading(backend, x.grid, kernels, site_bytes)
    else:
        require_aligned(x.grid, target, "x and onto")
        passes = _meeting(backend, x.grid, target, kernels, site_bytes)

    def backward(grad: Array, wrt: frozenset[str]) -> tuple[Array]:
        reverse = [_Pass(outputs, inputs, weights[::-1].copy()) for inputs, outputs, weights in passes[::-1]]
        return (_apply(backend, reverse, grad, dtype),)

    return internal.new_tensor(target, _apply(backend, passes, x.features, dtype)), backward


def _kernels(
    ndim: int, sigma: FloatPerAxis, order: IntPerAxis, truncate: float, dtype: np.dtype
) -> list[tuple[int, np.ndarray]]:
    """The column and weights of each pass. The last axis always has one, which leaves the result sorted."""
    sigmas = checks.reals_per_axis(sigma, "sigma", ndim)
    orders = checks.per_axis(order, "order", ndim, 0, _MAX_ORDER)
    truncate = checks.real(truncate, "truncate", 0)
    if min(sigmas) < 0:
        raise ValueError(f"sigma must be 0 or more, not {sigma!r}")
    if truncate * max(sigmas) + 0.5 >= checks.MAX_TAPS // 2:
        raise ValueError(
            f"sigma {max(sigmas):g} and truncate {truncate:g} need over {checks.MAX_TAPS:,} taps; "
            "pool x to a coarser grid first"
        )
    kernels = []
    for column, (width, n) in enumerate(zip(sigmas, orders, strict=True), 1):
        if width > _MIN_SIGMA:
            radius = int(truncate * width + 0.5)
            t = np.arange(-radius, radius + 1) / width
            bell = np.exp(-0.5 * t * t)
            with np.errstate(all="ignore"):  # the n-th derivative, mirrored, is a Hermite polynomial times it
                factor = np.polynomial.hermite_e.hermeval(t, [0] * n + [1]) / np.float64(width) ** n
                kernels.append((column, (factor * bell / bell.sum()).astype(dtype)))
        elif column == ndim:
            kernels.append((column, np.ones(1, dtype)))
    if not all(np.isfinite(weights).all() for _, weights in kernels):
        raise ValueError(f"sigma {sigma!r} is too small for order {order!r}: the weights overflow {dtype}")
    return kernels


def _spreading(
    backend: Backend, grid: Grid, kernels: list[tuple[int, np.ndarray]], site_bytes: int
) -> tuple[list[_Pass], Grid]:
    """The passes onto all the sites that are reached, and the grid of those."""
    frame, shape = internal.frame(grid), grid.spatial_shape
    sites, passes = _Sites(internal.sites(grid), internal.bounds(grid)), []
    if len(grid):  # what one site reaches, so that no pass is made in vain
        spans = [len(w) if shape is None else min(len(w) // 2 + 1, shape[c - 1]) for c, w in kernels]
        _runs.require_sites(backend, math.prod(spans), site_bytes, _ADVICE)
    for column, weights in kernels:
        if len(grid):
            _runs.require_int32(frame, _widened(sites.box, column, len(weights) // 2))
        lines, reached, sites = _reach(backend, sites, column, len(weights) // 2, frame.limit, site_bytes)
        passes.append(_Pass(lines, reached, weights))
    box = _runs.box_of(backend, reached.runs.ends)
    return passes, internal.new_grid(backend, sites.rows, box, frame, backend.arrays.arange(len(sites.rows)))


def _meeting(
    backend: Backend, grid: Grid, onto: Grid, kernels: list[tuple[int, np.ndarray]], site_bytes: int
) -> list[_Pass]:
    """The passes onto given sites.

    Between two passes, either what the input reaches or what the output needs will do. So the smaller of the
    two sets spreads towards the other, until one pass is left to join them.
    """
    source, target = (_Sites(internal.sites(end), internal.bounds(end)) for end in (grid, onto))
    early, late, left = [], [], list(kernels)
    while len(left) > 1:
        if len(source.rows) <= len(target.rows):
            column, weights = left.pop(0)
            lines, reached, source = _reach(
                backend, source, column, len(weights) // 2, target.box, site_bytes
            )
            early.append(_Pass(lines, reached, weights))
        else:
            column, weights = left.pop()
            lines, needed, target = _reach(backend, target, column, len(weights) // 2, source.box, site_bytes)
            late.append(_Pass(needed, lines, weights))
    column, weights = left[0]
    inputs, outputs = (_Lines(*_runs.along(backend, *sites, column)) for sites in (source, target))
    return [*early, _Pass(inputs, outputs, weights), *reversed(late)]


def _reach(
    backend: Backend, sites: _Sites, column: int, radius: int, limit: Box, site_bytes: int
) -> tuple[_Lines, _Lines, _Sites]:
    """The sites as lines along a column, and in both forms all those within `radius` of them on it.

    Only that column of `limit` counts, as the others may have passes to come.
    """
    runs, order = _runs.along(backend, *sites, column)
    others, least, most = sites.rows.shape[1] - 1, limit[0][column], limit[1][column]
    ends, (low, high) = backend.runs.widen(runs.ends, radius), map(list, _widened(sites.box, column, radius))
    if low[column] < least or high[column] > most:
        slab = (*[checks.INT32_MIN] * others, least), (*[checks.INT32_MAX] * others, most)
        ends = _runs.clipped(backend, ends, slab)
        low[column], high[column] = (min(max(corner[column], least), most) for corner in (low, high))
    reached = _runs.numbered(backend, ends)
    _runs.require_sites(backend, reached.size, site_bytes, _ADVICE)
    rows = backend.runs.decode(reached, column)
    return _Lines(runs, order), _Lines(reached), _Sites(rows, (tuple(low), tuple(high)))


def _widened(box: Box, column: int, radius: int) -> Box:
    low, high = map(list, box)
    low[column], high[column] = low[column] - radius, high[column] + radius
    return tuple(low), tuple(high)


def _apply(backend: Backend, passes: list[_Pass], values: Array, dtype: np.dtype) -> Array:
    arrays, values = backend.arrays, dtypes.widened(backend, values, dtype)
    for inputs, outputs, weights in passes:
        if inputs.order is not None:
            values = arrays.gather_rows(values, inputs.order)
        values = backend.runs.correlate(inputs.runs, values, outputs.runs, arrays.from_host(weights))
        if outputs.order is not None:
            values = arrays.scatter_rows(values, outputs.order, len(values))
    return arrays.astype(values, dtype)
