"""The inputs that the table's sample calls are made from."""

import functools
import math
from pathlib import Path
from typing import Any

import numpy as np

import sparsearr as sa

from ..._core import backends
from ..._interface.types import Array


class Inputs:
    """Seeded arrays on one device. The same calls give the same values on any other.

    The tests take small inputs: 2 axes, 4 channels, int32 indices and a bounded grid. `check` takes `large`
    ones: 3 axes, 20 channels, int64 indices and an unbounded grid. Both have two batch entries. `precision`
    is a float type or "tf32", and `folder` is for the entries that need files, which only the tests run.
    """

    def __init__(
        self, device: str, precision: str, sites: int, *, large: bool = False, folder: Path = Path()
    ) -> None:
        self.device, self.sites, self.large, self.folder = device, sites, large, folder
        self.put = backends.named(device).arrays.from_host
        self.rng = np.random.default_rng(0)
        self.dtype, self.tf32 = _dtype(precision), precision == "tf32"
        self.ndim, self.channels = (3, 20) if large else (2, 4)
        self.side = math.ceil((2 * sites) ** (1 / 3) if large else sites**0.5)
        self.shape = (self.side,) * self.ndim
        self.frame: dict[str, Any] = (
            {} if large else {"spatial_shape": self.shape, "batch_size": 2, "origin": (0.0, 0.0)}
        )
        self.index_type = np.int64 if large else np.int32

    def floats(self, *shape: int, scale: float = 1.0) -> Array:
        """Normal values."""
        return self.put((scale * self.rng.standard_normal(shape)).astype(self.dtype))

    def fractions(self, *shape: int) -> Array:
        """Values between 0.1 and 0.9."""
        return self.put(self.rng.uniform(0.1, 0.9, shape).astype(self.dtype))

    def ints(self, below: int, *shape: int, low: int = 0) -> Array:
        return self.put(self.rng.integers(low, below, shape, self.index_type))

    def flags(self, *shape: int) -> Array:
        """Two of three are true."""
        return self.put(np.arange(math.prod(shape)).reshape(shape) % 3 > 0)

    def rows(self, channels: int | None = None) -> Array:
        """A row of features for each site or point."""
        return self.floats(self.sites, channels or self.channels)

    def per_axis(self, value: int) -> tuple[int, ...]:
        return (value,) * self.ndim

    def weight(self, size: int | tuple[int, ...], inputs: int, outputs: int) -> Array:
        """A convolution's weight. Of a tuple of sizes, as many are used as there are axes."""
        window = self.per_axis(size) if isinstance(size, int) else size[: self.ndim]
        return self.floats(*window, inputs, outputs, scale=inputs**-0.5)

    def keys(self, distinct: bool = True) -> np.ndarray:
        """Host rows of a batch id and coordinates, in no order. They fill up to half of their box."""
        box = 2, *self.shape
        cells = self.rng.choice(math.prod(box), self.sites, replace=not distinct)
        return np.column_stack(np.unravel_index(cells, box)).astype(self.index_type)

    def coords(self) -> Array:
        """Coordinates, some of them equal."""
        return self.put(self.keys(distinct=False)[:, 1:])

    def batch(self) -> Array:
        """A batch id for each site or point: 0, 1, 0, 1 and so on."""
        return self.put(np.arange(self.sites, dtype=self.index_type) % 2)

    def points(self, scale: float = 1.0, shift: float = 0.25) -> Array:
        """float32 positions, some of them equal: `scale * coordinates + shift`."""
        return self.put((self.keys(distinct=False)[:, 1:] * scale + shift).astype(np.float32))

    def new_grid(self, spread: int = 0, **options: Any) -> sa.Grid:
        """Other sites each time, with the second batch entry moved by `spread` along every axis."""
        keys = self.keys()
        coords = keys[:, 1:] + spread * keys[:, :1]
        return sa.Grid(self.put(coords), self.put(keys[:, 0]), **self.frame | options)

    @functools.cached_property
    def grid(self) -> sa.Grid:
        return self.new_grid()

    def tensor(self, channels: int | None = None, grid: sa.Grid | None = None) -> sa.SparseTensor:
        """New features, on `self.grid` unless another is given."""
        grid = self.grid if grid is None else grid
        return sa.SparseTensor(grid, self.floats(len(grid), channels or self.channels))


def _dtype(precision: str) -> np.dtype:
    if precision == "bfloat16":
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype("float32" if precision == "tf32" else precision)
