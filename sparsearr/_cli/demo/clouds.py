"""Reads the demo's point cloud."""

from pathlib import Path

import numpy as np

import sparsearr as sa


def read_cloud(path: str | Path, columns: str | None = None) -> np.ndarray:
    """The points of a file, at least one of them finite. Any fault is a `ValueError`."""
    try:
        points, _ = sa.read_points(path, columns=columns)
    except (ImportError, OSError) as error:
        raise ValueError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    if not np.isfinite(points).all(axis=1).any():
        raise ValueError(f"{path} holds no point with finite x, y and z")
    return points
