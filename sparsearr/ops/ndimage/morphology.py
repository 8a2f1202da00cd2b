"""Binary morphology, on runs along the last axis. A structuring element is a few steps."""

import math
from collections.abc import Callable

import numpy as np

from ..._core import backends, checks, internal, memory
from ..._core.backends import Backend
from ..._core.frames import Frame
from ..._core.geometry import cross_taps
from ..._core.tensor import SparseTensor, tensor
from ..._interface.types import Array, ArrayLike
from .. import _runs
from ..sites import align, concatenate
from ._masks import foreground, structuring_element

# About this many moved runs are sorted at once, which bounds the memory that a large structure takes.
_BATCH = 1 << 20
_ADVICE = "use fewer iterations or a smaller structure"

_Operation = Callable[[Backend, Array, np.ndarray, int, Frame], Array]
"""From the ends of some runs, the structure's offsets, the iterations and the frame, to new ends."""


def binary_dilation(x: SparseTensor, structure: ArrayLike | None = None, iterations: int = 1) -> SparseTensor:
    """Grow a mask by a structuring element, as `scipy.ndimage.binary_dilation` does.

    Parameters
    ----------
    x : SparseTensor
        Each channel is a mask: whatever is not zero is foreground.
    structure : array_like, optional
        The structuring element, with an axis for each of `x`'s and its centre at `size // 2`. By default it
        is a site and those that share a face with it.
    iterations : int
        How often to dilate. Below 1, until nothing changes, which needs a `spatial_shape`.

    Returns
    -------
    SparseTensor
        Boolean, on the sites where some channel is True, sorted.

    See Also
    --------
    binary_erosion, binary_closing

    Examples
    --------
    >>> x = sa.SparseTensor([[0], [5]], np.ones(2, bool))
    >>> sa.ndimage.binary_dilation(x).coords.ravel().tolist()
    [-1, 0, 1, 4, 5, 6]
    """
    return _morphology(x, structure, iterations, _dilate)


def binary_erosion(x: SparseTensor, structure: ArrayLike | None = None, iterations: int = 1) -> SparseTensor:
    """Shrink a mask to where a structuring element fits in it, as `scipy.ndimage.binary_erosion` does.

    Parameters
    ----------
    x : SparseTensor
        Each channel is a mask: whatever is not zero is foreground.
    structure : array_like, optional
        The structuring element, with an axis for each of `x`'s and its centre at `size // 2`. By default it
        is a site and those that share a face with it.
    iterations : int
        How often to erode. Below 1, until nothing changes.

    Returns
    -------
    SparseTensor
        Boolean, on the sites where some channel is True, sorted.

    See Also
    --------
    binary_dilation, binary_opening

    Examples
    --------
    >>> x = sa.SparseTensor([[0], [1], [2], [5]], np.ones(4, bool))
    >>> sa.ndimage.binary_erosion(x).coords.ravel().tolist()
    [1]
    """
    return _morphology(x, structure, iterations, _erode)


def binary_opening(x: SparseTensor, structure: ArrayLike | None = None, iterations: int = 1) -> SparseTensor:
    """Remove specks and thin parts: erode and then dilate, as `scipy.ndimage.binary_opening` does.

    Parameters
    ----------
    x : SparseTensor
        Each channel is a mask: whatever is not zero is foreground.
    structure : array_like, optional
        The structuring element, with an axis for each of `x`'s and its centre at `size // 2`. By default it
        is a site and those that share a face with it.
    iterations : int
        How often to erode, and then to dilate. Below 1, each until nothing changes.

    Returns
    -------
    SparseTensor
        Boolean, on the sites where some channel is True, sorted.

    See Also
    --------
    binary_closing, remove_small_objects

    Examples
    --------
    >>> x = sa.SparseTensor([[0], [1], [2], [5]], np.ones(4, bool))
    >>> sa.ndimage.binary_opening(x).coords.ravel().tolist()
    [0, 1, 2]
    """
    return _morphology(x, structure, iterations, _erode, _dilate)


def binary_closing(x: SparseTensor, structure: ArrayLike | None = None, iterations: int = 1) -> SparseTensor:
    """Fill small holes and gaps: dilate and then erode, as `scipy.ndimage.binary_closing` does.

    As in SciPy, the erosion also removes what lies at the border of a `spatial_shape`.

    Parameters
    ----------
    x : SparseTensor
        Each channel is a mask: whatever is not zero is foreground.
    structure : array_like, optional
        The structuring element, with an axis for each of `x`'s and its centre at `size // 2`. By default it
        is a site and those that share a face with it.
    iterations : int
        How often to dilate, and then to erode. Below 1, each until nothing changes.

    Returns
    -------
    SparseTensor
        Boolean, on the sites where some channel is True, sorted.

    See Also
    --------
    binary_opening

    Examples
    --------
    >>> x = sa.SparseTensor([[0], [2], [9]], np.ones(3, bool))
    >>> sa.ndimage.binary_closing(x).coords.ravel().tolist()
    [0, 1, 2, 9]
    """
    return _morphology(x, structure, iterations, _dilate, _erode)


def _morphology(
    x: SparseTensor, structure: ArrayLike | None, iterations: int, *operations: _Operation
) -> SparseTensor:
    backend, frame = backends.of(x=tensor(x, "x")), internal.frame(x.grid)
    iterations = checks.integer(iterations, "iterations", checks.INT32_MIN)
    if structure is None:
        offsets = cross_taps(3, x.ndim)
    else:
        element = structuring_element(structure, x.ndim)
        offsets = np.argwhere(element) - np.array(element.shape) // 2
        if not len(offsets):
            raise ValueError("structure must have some True element, but all are False")
    masks = []
    for channel in range(x.features.shape[1]):
        ends = backend.runs.encode(internal.sites(x.grid), foreground(x, channel))
        for operation in operations:
            if len(ends) and offsets.any():
                ends = operation(backend, ends, offsets, iterations, frame)
        runs = _runs.numbered(backend, ends)
        _runs.require_sites(backend, runs.size, 4 * x.ndim + 9, _ADVICE)
        _runs.require_int32(frame, box := _runs.box_of(backend, ends))
        sites = backend.runs.decode(runs, x.ndim)
        grid = internal.new_grid(backend, sites, box, frame, backend.arrays.arange(runs.size))
        masks.append(internal.new_tensor(grid, backend.arrays.full((len(grid), 1), True, bool)))
    return masks[0] if len(masks) == 1 else concatenate(align(*masks))


def _dilate(backend: Backend, ends: Array, offsets: np.ndarray, iterations: int, frame: Frame) -> Array:
    times = iterations if iterations > 0 else checks.INT32_MAX
    if frame.spatial_shape is not None:
        times = min(times, min(frame.spatial_shape) // int(np.abs(offsets).max()))
    elif iterations < 1:
        raise ValueError(
            f"iterations={iterations} dilates until nothing changes, which on an unbounded grid is never; "
            "give a count, or a shape with x.grid.replace(spatial_shape=)"
        )
    if times > 1:  # one site alone grows into a simplex at least, so a result far too large is refused now
        rank = int(np.linalg.matrix_rank(offsets - offsets[0]))
        _runs.require_sites(backend, math.comb(times + rank, rank), 4 * offsets.shape[1], _ADVICE)
    return _repeat(backend, ends, _factors(offsets), False, iterations, frame)


def _erode(backend: Backend, ends: Array, offsets: np.ndarray, iterations: int, frame: Frame) -> Array:
    if iterations < 1:  # each round takes the outermost site along some offset, so none is left
        return ends[:0]
    return _repeat(backend, ends, [-steps for steps in _factors(offsets)], True, iterations, frame)


def _factors(offsets: np.ndarray) -> list[np.ndarray]:
    """Sets of steps that, applied in turn, make the structure. A box has one for each axis but the last."""
    ndim = offsets.shape[1]
    if ndim < 3 or len(offsets) < math.prod((np.ptp(offsets, axis=0) + 1).tolist()):
        return [_runs.steps_of(offsets)]
    axes = np.eye(ndim, dtype=int)[:-1]
    axes[-1, -1] = 1
    return [_runs.steps_of(np.unique(part, axis=0)) for part in offsets * axes[:, None] if part.any()]


def _repeat(
    backend: Backend, ends: Array, factors: list[np.ndarray], every: bool, iterations: int, frame: Frame
) -> Array:
    """Iterate until the count is reached or the mask comes round again, which Brent's method finds."""
    arrays, done, earlier, since = backend.arrays, 0, ends, 0
    while len(ends) and (done < iterations or iterations < 1):
        done += 1
        for steps in factors:
            ends = _combine(backend, ends, steps, every)
        if frame.spatial_shape is not None:
            ends = _runs.clipped(backend, ends, frame.limit)
        if len(ends) == len(earlier) and not len(
            arrays.nonzero(arrays.apply(np.not_equal, ends, earlier).reshape(ends.size, 1))
        ):
            if (period := done - since) == 1:
                break
            if iterations < 1:
                raise ValueError(
                    f"iterations={iterations} never ends, as the mask repeats every {period} dilations; "
                    "give a count, or set the structure's centre"
                )
            done = iterations - (iterations - done) % period
        if done > 2 * since:
            earlier, since = ends, done
    return ends


def _combine(backend: Backend, ends: Array, steps: np.ndarray, every: bool) -> Array:
    """The sites that some step reaches from the runs, or that `every` step does."""
    arrays, width, result = backend.arrays, _BATCH // (len(ends) + 1) + 1, ends[:0]
    for start in range(0, len(steps), width):
        some = steps[start : start + width]
        count = len(some) * len(ends)
        memory.require(backend, 8 * count * (4 * ends.shape[2] + 8), f"a set of {count:,} runs", _ADVICE)
        moved = arrays.apply(np.add, ends, arrays.from_host(some[:, None])).reshape(count, *ends.shape[1:])
        if start:
            moved = arrays.concatenate([result, moved], 0, np.int64)
        result = _covered(backend, moved, len(some) + (start > 0) if every else 1)
    return result


def _covered(backend: Backend, ends: Array, depth: int) -> Array:
    """The sites that at least `depth` of these runs hold. They are in any order, and may be empty.

    Along the sorted ends, a running sum counts the runs that have begun and not stopped.
    """
    arrays, columns = backend.arrays, ends.shape[2]
    full = arrays.apply(np.less, ends[:, 0, -1], ends[:, 1, -1]).reshape(len(ends), 1)
    keep = arrays.concatenate([full, full], 1, bool).reshape(2 * len(ends))
    points = ends.reshape(2 * len(ends), columns)
    first, places, _ = backend.sites.unique(points, keep)
    if not len(first):
        return ends[:0]
    begun, stopped = (backend.segments.bincount(arrays.copy(places[end::2]), len(first)) for end in (0, 1))
    change = arrays.apply(np.subtract, begun, stopped)
    after = arrays.apply(np.cumsum, change)
    before = arrays.apply(np.subtract, after, change)
    flips = arrays.apply(np.not_equal, *(arrays.apply(np.less, sums, depth) for sums in (before, after)))
    edges = arrays.gather_rows(first, arrays.nonzero(flips.reshape(len(first), 1)))
    return arrays.gather_rows(points, edges).reshape(len(edges) // 2, 2, columns)
