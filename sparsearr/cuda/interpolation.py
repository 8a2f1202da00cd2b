"""Multilinear weights between points and sites, and the sums that use them."""

import numpy as np

from .._interface.types import Array
from .arrays import empty
from .runtime.launch import Kernel
from .segments import group_by

CHUNK = 1 << 23
SAMPLES = 1 << 25

_RUN = 256  # as in interpolation.cu
_WIDE = ("float", "double")

_corners = Kernel("interpolation.cu", "corners")
_gather = Kernel("interpolation.cu", "gather", T=_WIDE)
_scatter = Kernel("interpolation.cu", "scatter", T=_WIDE)
_weight_gradient = Kernel("interpolation.cu", "weight_gradient", T=_WIDE)
_modulate = Kernel("interpolation.cu", "modulate")
_position_gradient = Kernel("interpolation.cu", "position_gradient")
_corner_cells = Kernel("interpolation.cu", "corner_cells")


def corners(table: Array, sites: Array, positions: Array, origins: Array | None) -> tuple[Array, Array]:
    count, axes = positions.shape
    width = min(1 << axes, len(sites))
    rows, weights = empty((count, width), np.int32), empty((count, width), np.float64)
    _corners.over(
        rows.size, axes, width, sites, len(table) - 1, table, positions, *_with_width(origins), rows, weights
    )
    return rows, weights


def gather(rows: Array, weights: Array, values: Array, result: Array) -> None:
    _gather.over(result.size, result.shape[1], rows.shape[1], rows, weights, values, result)


def scatter(rows: Array, weights: Array, values: Array, sums: Array) -> None:
    """The entries are sorted by site, so there are no atomics."""
    channels = sums.shape[1]
    runs = empty((rows.size // _RUN, channels), np.float64)
    arguments = rows.shape[1], rows, weights, *group_by(rows.reshape(rows.size), len(sums)), values, runs
    _scatter.over(runs.size, channels, *arguments, None)
    _scatter.over(sums.size, channels, *arguments, sums)


def weight_gradient(rows: Array, values: Array, grad: Array) -> Array:
    result = empty(rows.shape, np.float64)
    _weight_gradient.over(rows.size, values.shape[1], rows.shape[1], rows, values, grad, result)
    return result


def modulate(rows: Array, weights: Array, factors: Array, d_weights: Array | None) -> Array:
    result = empty(0 if d_weights is None else len(rows), np.float64)
    _modulate.over(len(rows), rows.shape[1], d_weights is not None, rows, weights, factors, d_weights, result)
    return result


def position_gradient(
    rows: Array, sites: Array, positions: Array, origins: Array | None, d_weights: Array, result: Array
) -> None:
    _position_gradient.over(
        result.size,
        result.shape[1],
        rows.shape[1],
        rows,
        sites,
        positions,
        *_with_width(origins),
        d_weights,
        result,
    )


def corner_cells(positions: Array, origins: Array | None) -> tuple[Array, Array]:
    rows, keep = empty((len(positions), positions.shape[1] + 2), np.int64), empty(len(positions), bool)
    _corner_cells.over(len(positions), positions.shape[1], positions, origins, rows, keep)
    return rows, keep


def _with_width(origins: Array | None) -> tuple[Array | None, int]:
    return origins, 0 if origins is None else origins.shape[1]
