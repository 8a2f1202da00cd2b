"""Reading point clouds from files. docs/reference/files.md has the formats and their rules.

Each format's reader yields the file's columns in blocks: at least one, all with the same types. It raises a
`ValueError` with the cause, and this module adds the file's name.
"""

import os
from collections.abc import Iterator, Sequence
from io import BufferedReader

import numpy as np

from ..atomic import FilePath, file_name
from . import arrays, e57, las, pcd, ply, text
from .columns import Cloud, Columns, Names, given_names, refuse_names, to_cloud

_NAMED = {".las": las.read, ".laz": las.read, ".e57": e57.read, ".ply": ply.read, ".pcd": pcd.read}
_ARRAYS = {".bin": arrays.read_raw, ".npy": arrays.read_npy, ".npz": arrays.read_npz}
SUFFIXES = (*_NAMED, *_ARRAYS, ".xyz", ".txt", ".csv", ".tsv", ".pts", ".asc", ".xyzi", ".xyzn", ".xyzrgb")
# A file that says what it is gets read as that, whatever its name.
_SIGNATURES = {b"LASF": ".las", b"ASTM-E57": ".e57", b"\x93NUMPY": ".npy", b"PK\x03\x04": ".npz"}
_SIGNATURES |= {b"ply\n": ".ply", b"ply\r": ".ply"}


def read_points(
    path: FilePath, *, columns: Sequence[str] | str | None = None, encoding: str | None = None
) -> Cloud:
    """Read a point cloud from a LAS, LAZ, E57, PLY, PCD, NumPy, raw float32 or delimited text file.

    Parameters
    ----------
    path : str or path-like
        A damaged or ambiguous file raises a `ValueError` that names it and the cause.
    columns : sequence of str or str, optional
        The name of every column of a raw or headerless file, with ``"_"`` for one to leave out.
    encoding : str, optional
        That of delimited text. UTF-8, UTF-16 and Windows-1252 are recognised without it.

    Returns
    -------
    points : (N, 3) numpy.ndarray
        In the file's order. They are float64 unless the file holds float32.
    attributes : dict of str to numpy.ndarray
        The other columns, by lower-case name.

    See Also
    --------
    write_points, voxelize, load

    Examples
    --------
    >>> np.float32([[1, 2, 3, 0.5]]).tofile("sweep.bin")
    >>> sa.read_points("sweep.bin", columns="x,y,z,intensity")
    (array([[1., 2., 3.]], dtype=float32), {'intensity': array([0.5], dtype=float32)})
    """
    clouds = list(_clouds(file_name(path), given_names(columns), encoding))
    if len(clouds) == 1:
        return clouds[0]
    points, names = np.concatenate([points for points, _ in clouds]), list(clouds[0][1])
    return points, {name: np.concatenate([block.pop(name) for _, block in clouds]) for name in names}


def read_chunks(
    path: FilePath, rows: int, columns: Sequence[str] | None = None, encoding: str | None = None
) -> Iterator[Cloud]:
    """`read_points` in pieces of at most `rows` points, all with the same types. No points give one piece.

    PLY, PCD and .npz are read whole. The rest are streamed, so damage may be found after some pieces are out.
    """
    empty = True
    for points, attributes in _clouds(file_name(path), given_names(columns), encoding):
        for start in range(0, len(points), rows):
            piece, empty = slice(start, start + rows), False
            yield points[piece], {name: values[piece] for name, values in attributes.items()}
    if empty:
        yield points, attributes


def _clouds(name: str, names: Names | None, encoding: str | None) -> Iterator[Cloud]:
    try:
        "".encode("utf-8" if encoding is None else encoding)
    except (LookupError, TypeError, ValueError):
        raise ValueError(f"encoding must be a name such as 'cp1251', not {encoding!r}") from None
    with open(name, "rb") as file:
        try:
            yield from map(to_cloud, _blocks(file, names, encoding))
        except ValueError as error:
            raise ValueError(f"cannot read {name}: {error}") from error


def _blocks(file: BufferedReader, names: Names | None, encoding: str | None) -> Iterator[Columns]:
    signed = [suffix for signature, suffix in _SIGNATURES.items() if file.peek(8).startswith(signature)]
    suffix = signed[0] if signed else os.path.splitext(file.name)[1].lower()
    if suffix not in SUFFIXES:
        raise ValueError(f"its name does not tell its format; expected one ending in {', '.join(SUFFIXES)}")
    if not signed and suffix in (".las", ".laz", ".e57", ".npy", ".npz"):
        raise ValueError(f"not a {suffix} file, as it does not start like one")
    if suffix in _NAMED:
        refuse_names(names)
        return _NAMED[suffix](file)
    return _ARRAYS[suffix](file, names) if suffix in _ARRAYS else text.read(file, names, encoding)
