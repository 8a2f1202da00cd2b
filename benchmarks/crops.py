"""A training batch from an aerial survey: three turned 20 m squares of points, with features and labels."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

import sparsearr as sa
from examples import scenes

COUNT, SIDE, VOXEL_SIZE = 3, 20.0, 0.5
CLASSES = range(2, 7)  # LAS codes: ground, three heights of vegetation, and buildings


class Crops(NamedTuple):
    """Each crop's points start at 0. `labels` count from 0 or are -1, and `weight` is by class."""

    points: np.ndarray
    batch: np.ndarray
    features: np.ndarray
    labels: np.ndarray
    weight: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        """A grid that holds each crop, and halves twice with nothing over."""
        return tuple(4 * (int(top / VOXEL_SIZE) // 4 + 1) for top in self.points.max(axis=0))


def tiles(folder: str) -> list[Path]:
    found = sorted(path for path in Path(folder).iterdir() if path.suffix.lower() in (".las", ".laz"))
    if not found:
        raise ValueError(f"{folder} holds no .las or .laz file")
    return found


def load(folder: str | None) -> Crops:
    """Seeded crops of a folder's tiles, or of the simulated town. Each is centred on a labelled point."""
    clouds = [sa.read_points(path) for path in tiles(folder)] if folder else [scenes.square(0, 0, 120)]
    points = np.concatenate([points for points, _ in clouds])
    codes, *returns = (
        np.concatenate([attributes[name] for _, attributes in clouds]).astype(np.int32)
        for name in ("classification", "intensity", "return_number", "number_of_returns")
    )
    labels = np.where(np.isin(codes, CLASSES), codes - CLASSES[0], -1)
    labelled = np.flatnonzero(labels >= 0)
    if not len(labelled):
        raise ValueError(f"{folder} has no point of the classes {CLASSES[0]} to {CLASSES[-1]}")
    features, rng, crops = _features(points, *returns), np.random.default_rng(0), []
    for entry in range(COUNT):
        x, y, z = (points - points[rng.choice(labelled)]).T
        turned = (x + 1j * y) * np.exp(2j * np.pi * rng.random())
        rows = np.flatnonzero(np.maximum(abs(turned.real), abs(turned.imag)) < SIDE / 2)
        inside = np.column_stack([turned.real, turned.imag, z])[rows]
        crops.append((inside - inside.min(axis=0), np.full(len(rows), entry), features[rows], labels[rows]))
    weight = np.maximum(np.bincount(labels[labelled], minlength=len(CLASSES)), 1) ** -0.5
    return Crops(*map(np.concatenate, zip(*crops, strict=True)), weight)


def _features(
    points: np.ndarray, intensity: np.ndarray, number: np.ndarray, returns: np.ndarray
) -> np.ndarray:
    """Height above the lowest point of the 10, 2 and 1 m column, intensity, returns, and last return."""
    columns = [sa.voxelize(points[:, :2], size, points[:, 2], reduce="min") for size in (10, 2, 1)]
    heights = [points[:, 2] - sa.devoxelize(*column)[:, 0] for column in columns]
    return np.log1p(np.column_stack([*heights, intensity / 256, returns, number >= returns]))
