"""Tiling a cloud that is one array."""

import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from .._core import backends, dtypes
from .errors import raise_with_context
from .model import Model, require_alike
from .scheduler import Scheduler
from .tiling import Key


def run(model: Model, scheduler: Scheduler, points: np.ndarray, features: np.ndarray | None) -> np.ndarray:
    """A row of the result for each point. A task is sent its own tile's points, and nothing else."""
    tiling = model.tiling
    sites = np.zeros(points.shape, np.int32)
    members: dict[Key, list[np.ndarray]] = defaultdict(list)
    owners = set()
    for start in range(0, len(points), tiling.chunk):
        rows, found = tiling.sites(points[start : start + tiling.chunk], start)
        rows = (rows + start).astype(np.int32)
        sites[rows] = found
        for key, chosen in tiling.members(found):
            members[key].append(rows[chosen])
            if key not in owners and tiling.owned(key, found[chosen]).any():
                owners.add(key)
    # With no points, one empty tile still tells the result's channels and type.
    keys = sorted(owners) or [(0,) * points.shape[1]]
    result: list[np.ndarray] = []

    def task(sent: Any, key: Key) -> Any:
        rows = np.concatenate(members.pop(key, [np.empty(0, np.int32)]))
        return (key, rows), (
            sent,
            key,
            sites[rows],
            points[rows],
            None if features is None else features[rows],
        )

    def done(label: tuple[Key, np.ndarray], answer: tuple[np.ndarray, np.ndarray]) -> None:
        (key, rows), (owned, values) = label, answer
        if not result:
            result.append(backends.CPU.arrays.full((len(points), values.shape[1]), 0, values.dtype))
        require_alike(tiling.describe(key), values, result[0])
        result[0][rows[owned]] = values

    with tempfile.TemporaryDirectory(prefix="sparsearr-") as folder:
        sent = scheduler.send(model, Path(folder))
        tasks = (task(sent, key) for key in keys)
        scheduler.run(
            "tiles",
            len(keys),
            run_tile,
            tasks,
            done,
            lambda at, e: raise_with_context(tiling.describe(at[0]), e),
        )
    return result[0]


def run_tile(model: Model, key: Key, sites: np.ndarray, points: np.ndarray, features: Any) -> Any:
    if model.features is not None:
        features = model.features(points, {})
    elif features is None:
        features = np.ones(len(points), dtypes.promote(points.dtype))
    return model.run(key, sites, features)
