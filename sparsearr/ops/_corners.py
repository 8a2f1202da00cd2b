"""Points between sites, and the corners around them, for interpolation and deformable convolution."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._core import checks, dtypes, internal
from .._core.backends import Backend
from .._core.grid import Grid, batch_ids
from .._interface.types import Array, ArrayLike

# A smaller sum of weights counts as none, as its inverse would overflow.
_TINY = 1e-300


class Points(NamedTuple):
    """`(P, D)` positions of any type. The kernels are safe with any values.

    They count from int64 `origins`, which are `(P, 1)` batch ids or `(P, 1 + D)` sites.
    """

    backend: Backend
    positions: Array
    origins: Array | None

    @classmethod
    def checked(cls, backend: Backend, positions: ArrayLike, batch: ArrayLike | None) -> "Points":
        positions = checks.array(positions, "positions", backend)
        if positions.ndim != 2:
            raise ValueError(f"positions must have shape (points, axes), not {positions.shape}")
        checks.axes(positions.shape[1], "positions")
        if batch is not None:
            batch = backend.arrays.astype(batch_ids(batch, len(positions), backend), np.int64)
            batch = batch.reshape(len(batch), 1)
        return cls(backend, positions, batch)

    def promote(self, features: np.dtype) -> np.dtype:
        """The type of a result. Positions count as weights do, unless they are integers."""
        return dtypes.promote(features, *filter(dtypes.is_float, [self.positions.dtype]))

    def corners(self, grid: Grid) -> Iterator[tuple[slice, Array, Array | None, Array, Array]]:
        """For each chunk: its slice, float64 positions and origins, and its corners' rows and weights.

        The chunks bound the memory, however many points and axes there are.
        """
        kernels = self.backend.interpolation
        step = max(1, kernels.CHUNK // max(1, min(1 << grid.ndim, len(grid))))
        for start in range(0, len(self.positions), step):
            part = slice(start, start + step)
            at = self.backend.arrays.astype(self.positions[part], np.float64)
            origins = None if self.origins is None else self.origins[part]
            rows, weights = kernels.corners(internal.hash_index(grid), internal.sites(grid), at, origins)
            yield part, at, origins, rows, weights

    def gather(self, grid: Grid, values: Array, normalize: bool = False) -> Array:
        """Interpolate float32 or float64 values on the grid's rows."""
        result = self.backend.arrays.empty((len(self.positions), values.shape[1]), values.dtype)
        for part, _, _, rows, weights in self.corners(grid):
            if normalize:
                self.normalize(rows, weights, None)
            self.backend.interpolation.gather(rows, weights, values, result[part])
        return result

    def scatter(self, grid: Grid, values: Array) -> Array:
        """The transpose of `gather`, in float64."""
        sums = self.backend.arrays.full((len(grid), values.shape[1]), 0, np.float64)
        for part, _, _, rows, weights in self.corners(grid):
            self.backend.interpolation.scatter(rows, weights, values[part], sums)
        return sums

    def normalize(self, rows: Array, weights: Array, d_weights: Array | None) -> None:
        """Make each point's weights of present corners sum to 1, in place, and pull their gradient back."""
        arrays, kernels = self.backend.arrays, self.backend.interpolation
        sums = arrays.empty((len(rows), 1), np.float64)
        kernels.gather(arrays.apply(np.minimum, rows, 0), weights, arrays.full((1, 1), 1, np.float64), sums)
        factors = arrays.apply(
            np.divide, arrays.apply(np.greater, sums, _TINY), arrays.apply(np.maximum, sums, _TINY)
        )
        d_factors = kernels.modulate(rows, weights, factors.reshape(len(rows)), d_weights)
        if d_weights is not None:
            slopes = arrays.apply(
                np.multiply, arrays.apply(np.multiply, d_factors.reshape(len(rows), 1), factors), factors
            )
            arrays.apply(np.subtract, d_weights, slopes, out=d_weights)
