"""The Euclidean distance transform, as one pass along each axis.

Beyond the end of a run lies background, which is nearer than anything further along that line. So each pass
looks only within the runs of the foreground.
"""

import numpy as np

from ..._core import backends, checks, internal
from ..._core.tensor import SparseTensor, tensor
from ..._interface.types import Array, FloatPerAxis
from .. import _runs
from ._masks import foreground

# Within these, the passes' squares and their products with run lengths neither overflow nor underflow.
_FINEST, _COARSEST = 1e-100, 1e100


def distance_transform_edt(x: SparseTensor, sampling: FloatPerAxis | None = None) -> SparseTensor:
    """Find the exact Euclidean distance from each foreground site to the nearest background site.

    All that lies beyond a `spatial_shape` is background too. So this is what
    `scipy.ndimage.distance_transform_edt` gives on the dense volume padded with zeros.

    Parameters
    ----------
    x : SparseTensor
        Each channel is a mask: whatever is not zero is foreground.
    sampling : float or sequence of float, optional
        The spacing of the sites along each axis, from 1e-100 to 1e100: 1 by default. Pass `x.voxel_size` for
        distances in space.

    Returns
    -------
    SparseTensor
        float64, on `x`'s grid, with 0 where `x` is 0.

    See Also
    --------
    binary_erosion

    Examples
    --------
    >>> x = sa.SparseTensor([[0], [1], [2], [7]], np.ones(4, bool))
    >>> sa.ndimage.distance_transform_edt(x, sampling=0.5).features.ravel().tolist()
    [0.5, 1.0, 0.5, 0.5]
    """
    arrays = backends.of(x=tensor(x, "x")).arrays
    spacings = checks.reals_per_axis(1.0 if sampling is None else sampling, "sampling", x.ndim, positive=True)
    if not all(_FINEST <= spacing <= _COARSEST for spacing in spacings):
        raise ValueError(f"sampling must be from {_FINEST} to {_COARSEST}, not {sampling!r}; use other units")
    columns = [_distances(x, channel, spacings) for channel in range(x.features.shape[1])]
    return internal.new_tensor(x.grid, arrays.concatenate(columns, 1, np.float64))


def _distances(x: SparseTensor, channel: int, spacings: tuple[float, ...]) -> Array:
    backend, rows = internal.backend(x), foreground(x, channel)
    arrays = backend.arrays
    sites, squares = arrays.gather_rows(internal.sites(x.grid), rows), arrays.full(len(rows), np.inf, float)
    for column, spacing in enumerate(spacings, 1):
        runs, order = _runs.along(backend, sites, internal.bounds(x.grid), column)
        squares = backend.runs.squared_distances(runs, arrays.gather_rows(squares, order), spacing)
        squares = arrays.scatter_rows(squares, order, len(rows))
    return arrays.scatter_rows(arrays.apply(np.sqrt, squares), rows, len(x)).reshape(len(x), 1)
