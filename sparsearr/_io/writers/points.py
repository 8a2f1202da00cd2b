"""The public call that writes a point cloud."""

import os
import zipfile
from collections.abc import Mapping
from typing import BinaryIO

import numpy as np

from ..._core.grid import Grid
from ..._core.tensor import SparseTensor
from ..._interface.types import ArrayLike
from ..atomic import FilePath, file_name, replacing
from ..points.columns import Columns
from . import las, ply, text
from .values import checked_attributes, positions

_LAS = (".las", ".laz")


def write_points(
    path: FilePath,
    points: ArrayLike | SparseTensor | Grid,
    attributes: Mapping[str, ArrayLike] | None = None,
    *,
    like: FilePath | None = None,
) -> None:
    """Write a point cloud as LAS, LAZ, PLY, CSV or ``.npz``, for viewers and other programs.

    A value that the format cannot hold raises a `ValueError`. The file is written under another name and then
    renamed, so a failure leaves an earlier one as it was.

    Parameters
    ----------
    path : str or path-like
        Its ending chooses the format.
    points : (N, 3) array_like, SparseTensor or Grid
        From any device. A tensor or a grid gives its cells' centres, and ``batch`` as an attribute if it has
        several entries. Features are written only if you name them in `attributes`.
    attributes : mapping of str to (N,) or (N, C) array_like, optional
        In LAS, names such as ``classification`` and ``intensity`` fill the standard fields, and the rest
        become extra fields. Only CSV and ``.npz`` hold text.
    like : str or path-like, optional
        A LAS or LAZ file whose coordinate system, scales, point format and records the new one keeps. Its
        points are not copied, and fields that `attributes` lacks are zero, but for returns, which are 1 of 1.

    See Also
    --------
    read_points : Read it back.
    write_mesh : Vertices and faces.
    save : Keep a tensor for sparsearr itself.

    Examples
    --------
    >>> sa.write_points("tile.laz", [[770500.25, 6277548.5, 20.0]], {"classification": [2]})
    >>> points, attributes = sa.read_points("tile.laz")
    >>> points.tolist(), attributes["classification"].tolist()
    ([[770500.25, 6277548.5, 20.0]], [2])
    """
    name, writers = file_name(path), {".ply": ply.write, ".csv": text.write, ".npz": _write_npz}
    if (suffix := os.path.splitext(name)[1].lower()) not in (*_LAS, *writers):
        raise ValueError(
            f"the ending chooses the format, so {name!r} must end in {', '.join([*_LAS, *writers])}"
        )
    if like is not None and suffix not in _LAS:
        raise ValueError(f"like is only for LAS and LAZ files, not {suffix}")
    if attributes is not None and not isinstance(attributes, Mapping):
        raise TypeError(f"attributes must be a dictionary of arrays by name, not {type(attributes).__name__}")
    given = dict(attributes or {})
    if isinstance(points, SparseTensor | Grid):
        given = ({"batch": points.batch} if points.batch_size > 1 else {}) | given
        points = points.centers()
    xyz = positions(points, "points")
    columns = checked_attributes(given, len(xyz))
    with replacing(name) as file:
        if suffix in _LAS:
            las.write(file, xyz, columns, None if like is None else file_name(like), suffix == ".laz")
        else:
            writers[suffix](file, xyz, columns)


def _write_npz(file: BinaryIO, points: np.ndarray, attributes: Columns) -> None:
    if any(name.lower() == "points" for name in attributes):
        raise ValueError("the name 'points' is taken in a .npz file; rename that attribute")
    with zipfile.ZipFile(file, "w") as archive:  # np.savez would take some names for its own arguments
        for name, array in {"points": points, **attributes}.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                if array.dtype.kind == "T":  # which would be pickled
                    array = array.astype(f"U{np.strings.str_len(array).max(initial=1)}")
                np.lib.format.write_array(member, array, allow_pickle=False)
