"""The inputs of `check`, which are the same on every device."""

from typing import Any

import numpy as np

import sparsearr as sa

from ..._autodiff.rules import result_array
from ..._core.backends import Backend
from ..._interface.types import Array


class Inputs:
    """Seeded arrays on one device. The same calls give the same values on any other."""

    def __init__(self, backend: Backend, dtype: np.dtype, sites: int) -> None:
        self.put, self._dtype, self._sites = backend.arrays.from_host, dtype, sites
        self.device, self._rng = backend.device, np.random.default_rng(0)
        self.side = max(2, round((2 * sites) ** (1 / 3)))

    def floats(self, *shape: int, scale: float = 1.0) -> Array:
        return self.put((scale * self._rng.standard_normal(shape)).astype(self._dtype))

    def keys(self, distinct: bool = True) -> np.ndarray:
        """Host rows of a batch id and three coordinates, in no order. They fill a quarter of their box."""
        shape = 2, self.side, self.side, self.side
        cells = self._rng.choice(np.prod(shape), self._sites, replace=not distinct)
        return np.column_stack(np.unravel_index(cells, shape))

    def tensor(self, channels: int, spread: int = 0, **options: Any) -> sa.SparseTensor:
        """A batch of two, with the second entry moved by `spread` along every axis."""
        keys = self.keys()
        coords, batch = self.put(keys[:, 1:] + spread * keys[:, :1]), self.put(keys[:, 0])
        return sa.SparseTensor(coords, self.floats(len(keys), channels), batch, **options)

    def both_ways(self, function: Any, *args: Any, **options: Any) -> dict[str, Any]:
        """A differentiable function's result, and its gradients for a random one of the result."""
        result, pullback = function.vjp(*args, **options)
        return {"result": result, "gradient": pullback(self.floats(*result_array(result).shape))}
