"""What `x[rows, channels]` selects from a tensor."""

import numbers
import warnings
from typing import Any

import numpy as np

from .._interface.types import Array
from . import backends, checks
from .backends import Backend
from .callers import caller_level
from .grid import Grid, grid_of_rows, subgrid


def split_key(key: Any) -> tuple[Any, Any]:
    """The parts of an index that choose rows and channels, with `None` for a part that chooses all."""
    parts = list(key) if isinstance(key, tuple) else [key]
    if not 1 <= len(parts) <= 2 or any(part is None for part in parts):
        raise IndexError(
            "a tensor is indexed as x[rows] or x[rows, channels]; to select in space, use sa.crop"
        )
    rows, channels = (
        None if part is ... or (isinstance(part, slice) and part == slice(None)) else part
        for part in [*parts, ...][:2]
    )
    return rows, channels


def select_rows(grid: Grid, key: Any) -> tuple[Grid, Array]:
    """The grid of the rows that a mask, a slice or distinct indices choose, and those rows as int32."""
    backend, size = grid._backend, len(grid)
    arrays = backend.arrays
    if isinstance(key, slice):
        rows = arrays.copy(arrays.arange(size)[key])
        return grid_of_rows(grid, rows), rows
    key = checks.array(key, "rows", backends.of(x=grid, rows=key))
    if key.dtype == bool and key.shape in ((size,), (size, 1)):
        return subgrid(grid, key)
    if not key.ndim:
        raise TypeError("one row of a tensor is not a tensor; use x.features[i], or x[i : i + 1]")
    rows = _positions(backend, key, "rows", size)
    if checks.extremes(backend.segments.bincount(rows, size), backend)[1] > 1:
        raise IndexError("rows repeats a row, but sites are distinct; for repeats, index x.features")
    return grid_of_rows(grid, rows), rows


def select_channels(backend: Backend, key: Any, count: int) -> Array:
    """The int32 channels that a number, a slice, a mask or indices choose. They may repeat."""
    if isinstance(key, slice):
        chosen = np.arange(count, dtype=np.int32)[key].copy()
    else:
        key = checks.host_copy([key] if isinstance(key, numbers.Integral) else key, "channels")
        key = np.flatnonzero(key) if key.dtype == bool and key.shape == (count,) else key
        chosen = _positions(backends.CPU, key, "channels", count)
    if not len(chosen):
        raise IndexError("no channel is chosen, but a tensor needs at least one")
    return backend.arrays.from_host(chosen)


def warn_of_pairs(count: int) -> None:
    """As many channels as rows, and more than the tensor has, are surely NumPy's `scores[rows, labels]`."""
    warnings.warn(
        f"x[rows, channels] gives all {count:,} channels on each row; for one channel on each, use "
        "x.features[rows, channels]",
        RuntimeWarning,
        stacklevel=caller_level(),
    )


def gather_columns(backend: Backend, values: Array, columns: Array) -> Array:
    """`values[:, columns]`."""
    arrays = backend.arrays
    return arrays.copy(arrays.gather_rows(arrays.copy(values.T), columns).T)


def _positions(backend: Backend, key: Array, name: str, size: int) -> Array:
    """Indices that may count from the end, as int32 from the start."""
    if key.dtype == bool:
        raise IndexError(f"a mask of {name} must have shape ({size},), not {key.shape}")
    key = checks.signed_integers(key, name, backend)
    if key.ndim != 1:
        raise IndexError(f"{name} must be a slice, a mask or 1-D indices, not of shape {key.shape}")
    low, high = checks.extremes(key, backend)
    if key.size and (low < -size or high >= size):
        raise IndexError(f"{name} holds {low if low < -size else high}, but there are {size:,} {name}")
    return backend.arrays.astype(backend.arrays.apply(np.remainder, key, max(size, 1)), np.int32)
