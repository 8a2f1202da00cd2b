"""Reads a point cloud from a NumPy file."""

from pathlib import Path

import numpy as np

_USUAL_NAMES = ("points", "pc", "xyz")
# A (3, N) array with more columns than this is a cloud on its side, not three points with attributes.
_MOST_ATTRIBUTES = 16


def read_cloud(path: str | Path) -> np.ndarray:
    """The first three columns of a .npy file, or of the cloud in a .npz file. Any fault is a `ValueError`."""
    arrays = _read_arrays(path)
    clouds = [name for name, array in arrays.items() if _is_cloud(array)]
    if not clouds:
        found = ", ".join(f"{array.dtype} of shape {array.shape}" for array in arrays.values()) or "no array"
        raise ValueError(
            f"{path} holds {found}; expected numbers of shape (N, 3), one row of x, y, z a point"
        )
    names = [name for name in _USUAL_NAMES if name in clouds][:1] or clouds
    if len(names) > 1:
        raise ValueError(f"{path} holds several clouds ({', '.join(names)}); name the one to use 'points'")
    points = arrays[names[0]][:, :3]
    if not np.isfinite(points).all(axis=1).any():
        raise ValueError(f"{path} holds no point with finite x, y and z")
    return points


def _read_arrays(path: str | Path) -> dict[str, np.ndarray]:
    try:
        with open(path, "rb") as file:
            if not file.peek().startswith((b"\x93NUMPY", b"PK")):
                raise ValueError("not a .npy or .npz file")
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return {"points": loaded}
            return {name: np.asarray(loaded[name]) for name in loaded.files}
    except (
        Exception
    ) as error:  # damage surfaces as an error of zipfile, zlib, tokenize, NumPy or the allocator
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise ValueError(f"cannot read {path}: {reason}") from error


def _is_cloud(array: np.ndarray) -> bool:
    if array.dtype.kind not in "fiu" or array.ndim != 2:
        return False
    rows, columns = array.shape
    return columns >= 3 and not (rows == 3 and columns > _MOST_ATTRIBUTES)
