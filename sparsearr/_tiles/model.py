"""The caller's function on one tile, and how it gets to a worker."""

import hashlib
import importlib.util
import pickle
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._core import backends, checks, internal
from .._core.grid import require_same_sites
from .._core.tensor import SparseTensor
from .._interface.types import ArrayLike
from .._io import atomic
from ..ops.points import Reduction, voxelize
from .errors import step
from .tiling import Key, Tiling

FeatureFunction = Callable[[np.ndarray, dict[str, np.ndarray]], ArrayLike]
"""From a tile's points and attributes to its features."""


class Model(NamedTuple):
    """`fn`, and all that goes into its input. `features` is the caller's function for those, if any."""

    fn: Callable[[SparseTensor], Any]
    features: FeatureFunction | None
    tiling: Tiling
    reduce: Reduction
    device: str

    def run(self, key: Key, sites: np.ndarray, features: Any) -> tuple[np.ndarray, np.ndarray]:
        """Which of a tile's points it owns, and a row of the result for each of those."""
        features = checks.features(features, "features", backends.CPU, len(sites))
        x, index = voxelize(sites, 1.0, features, reduce=self.reduce)
        grid = x.grid.replace(voxel_size=self.tiling.voxel_size, origin=self.tiling.origin)
        x = SparseTensor(grid, x.features).to(self.device)
        y = self.fn(x)
        if isinstance(y, SparseTensor):
            require_same_sites(
                internal.grid_on(x.grid, internal.backend(y)), y.grid, "the input and the result of fn"
            )
            y = y.features
        backend, owned = backends.of(y=y), self.tiling.owned(key, sites)
        rows = backend.arrays.to_host(checks.features(y, "the result of fn", backend, len(x)))
        return owned, backends.CPU.arrays.gather_rows(rows, index[owned])


def require_alike(tile: str, values: np.ndarray, others: np.ndarray) -> None:
    if (values.shape[1:], values.dtype) != (others.shape[1:], others.dtype):
        raise ValueError(
            f"{tile} gave {values.shape[1]} {values.dtype} channels, but another gave {others.shape[1]} "
            f"{others.dtype}; fn must give the same for every tile"
        )


class ModelNotCached(Exception):
    """A worker has not seen the model and cannot read its file, so the task must bring it along."""


class ModelHandle(NamedTuple):
    """What a task carries in place of the model. A worker process unpickles the model once."""

    digest: str
    path: Path
    data: bytes | None

    @classmethod
    def of(cls, model: Model, folder: Path) -> "ModelHandle":
        """cloudpickle, which comes with Dask, can also send lambdas and the functions of a script."""
        able = importlib.util.find_spec("cloudpickle") is not None
        try:
            data = importlib.import_module("cloudpickle" if able else "pickle").dumps(model)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            advice = "" if able else "; define them at the top of a module, or install cloudpickle"
            raise TypeError(f"fn and features must pickle to reach the workers: {error}{advice}") from error
        digest = hashlib.sha256(data).hexdigest()
        with step("saving fn for the workers"), atomic.replacing(folder / digest) as file:
            file.write(data)
        return cls(digest, folder / digest, data)

    def open(self) -> Model:
        with _opening:
            if self.digest not in _opened:
                data = self.data or (self.path.read_bytes() if self.path.is_file() else b"")
                if hashlib.sha256(data).hexdigest() != self.digest:
                    raise ModelNotCached
                _opened.clear()
                _opened[self.digest] = pickle.loads(data)
            return _opened[self.digest]


_opened: dict[str, Model] = {}
_opening = threading.Lock()
