"""Filters, morphology, distances, regions and surfaces."""

import numpy as np

import sparsearr as sa

from ..entries import FLOATS, Group, Sample, call
from ..inputs import Inputs


def _mask(on: Inputs) -> sa.SparseTensor:
    """Pairs of sites along the last axis, so that an erosion leaves some. One site in eight is False."""
    keys = on.keys()[: on.sites // 2]
    keys = np.unique(np.concatenate([keys, keys - (np.arange(1 + on.ndim) == on.ndim) * (keys > 0)]), axis=0)
    keys = on.rng.permutation(keys.astype(on.index_type))
    grid = sa.Grid(on.put(keys[:, 1:]), on.put(keys[:, 0]), **on.frame)
    return sa.SparseTensor(grid, on.put(np.arange(len(keys)) % 8 > 0))


def _labels(on: Inputs) -> sa.SparseTensor:
    return sa.SparseTensor(on.grid, on.ints(on.side + 2, on.sites))


def _morphology(function: object, iterations: int = 1) -> Sample:
    return lambda on: call(function, _mask(on), on.put(np.ones((*(1,) * (on.ndim - 1), 2), bool)), iterations)


def _volume(on: Inputs) -> sa.SparseTensor:
    cells = on.rng.choice(2 * on.sites, on.sites, replace=False)
    coords = np.column_stack(np.unravel_index(cells, (2 * on.sites, 3, 3))).astype(on.index_type)
    return sa.SparseTensor(on.put(coords), on.rows(1))


GROUPS = [
    Group(
        "Gaussian filter",
        {
            "ndimage.gaussian_filter": lambda on: call(
                sa.ndimage.gaussian_filter, on.tensor(3), 0.75, (1, 0, 2)[: on.ndim], truncate=2.0
            ),
            "ndimage.gaussian_filter, onto": lambda on: call(
                sa.ndimage.gaussian_filter, on.tensor(3), on.per_axis(1), truncate=2.0, onto=on.new_grid()
            ),
        },
        types=FLOATS,
    ),
    Group(
        "morphology and regions",
        {
            "ndimage.binary_dilation": lambda on: call(sa.ndimage.binary_dilation, _mask(on), iterations=2),
            "ndimage.binary_erosion": _morphology(sa.ndimage.binary_erosion),
            "ndimage.binary_opening": _morphology(sa.ndimage.binary_opening),
            "ndimage.binary_closing": _morphology(sa.ndimage.binary_closing, 2),
            "ndimage.distance_transform_edt": lambda on: call(
                sa.ndimage.distance_transform_edt, _mask(on), (2.0, 0.75, 1.0)[: on.ndim]
            ),
            "ndimage.label": lambda on: call(
                sa.ndimage.label, _mask(on), on.put(np.ones(on.per_axis(3), bool))
            ),
            "ndimage.remove_small_objects": lambda on: call(sa.ndimage.remove_small_objects, _mask(on), 2),
            "ndimage.regionprops": lambda on: call(sa.ndimage.regionprops, _labels(on), on.rows()),
            "ndimage.isosurface": lambda on: call(sa.ndimage.isosurface, _volume(on), 0.25),
        },
    ),
]
