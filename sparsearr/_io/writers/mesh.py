"""The public call that writes a mesh."""

import numpy as np

from ..._interface.types import ArrayLike
from ..atomic import FilePath, file_name, replacing
from . import ply
from .values import on_host, positions, require_held


def write_mesh(path: FilePath, vertices: ArrayLike, faces: ArrayLike) -> None:
    """Write a triangle or polygon mesh as a binary PLY file, which MeshLab and Blender open.

    The file is written under another name and then renamed, so a failure leaves an earlier one as it was.

    Parameters
    ----------
    path : str or path-like
        It ends in ``.ply``.
    vertices : (N, 3) array_like
        Positions, from any device. They are stored as float64, or as float32 if they are no wider.
    faces : (F, K) array_like of int
        The rows of `vertices` at each face's corners: 3 for triangles, 4 for quadrilaterals.

    See Also
    --------
    write_points : Points with attributes, and no faces.

    Examples
    --------
    >>> sa.write_mesh("triangle.ply", np.eye(3), [[0, 1, 2]])
    >>> sa.read_points("triangle.ply")[0].shape
    (3, 3)
    """
    if not (name := file_name(path)).lower().endswith(".ply"):
        raise ValueError(f"a mesh is written as PLY, so its name must end in .ply, not {name!r}")
    points, corners = positions(vertices, "vertices"), on_host(faces, "faces")
    if corners.shape == (0,):
        corners = np.empty((0, 3), np.int32)
    if corners.ndim != 2 or not 3 <= corners.shape[1] <= 255:
        raise ValueError(f"faces must have shape (F, K), with 3 to 255 corners, not {corners.shape}")
    if corners.size and corners.dtype.kind not in "iu":
        raise TypeError(f"faces must be integers, not {corners.dtype}")
    inside = (corners >= 0) & (corners < len(points))
    require_held(inside, corners, "faces", f"but there are {len(points):,} vertices, numbered from 0")
    with replacing(name) as file:
        ply.write(file, points, {}, corners)
