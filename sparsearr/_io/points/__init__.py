"""Reading point clouds from files. docs/reference/files.md has the formats and their rules.

Each format's reader takes an open file and the caller's column names, and yields the file's columns in
blocks: at least one, all with the same types. It raises a `ValueError` with the cause, and this module adds
the file's name.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np

from ..._core import checks
from ..atomic import file_name
from . import arrays, las, pcd, ply, text
from .columns import Cloud, Columns, Names, given_names, to_cloud

_Reader = Callable[[BinaryIO, Names | None], Iterator[Columns]]

_BY_SUFFIX: dict[str, _Reader] = {
    ".las": las.read,
    ".laz": las.read,
    ".ply": ply.read,
    ".pcd": pcd.read,
    ".bin": arrays.read_raw,
    ".npy": arrays.read_npy,
    ".npz": arrays.read_npz,
    **dict.fromkeys([".xyz", ".txt", ".csv", ".tsv", ".pts", ".asc"], text.read),
}
# A file that says what it is gets read as that, whatever its name.
_BY_SIGNATURE: dict[bytes, _Reader] = {
    b"LASF": las.read,
    b"ply\n": ply.read,
    b"ply\r": ply.read,
    b"\x93NUMPY": arrays.read_npy,
    b"PK\x03\x04": arrays.read_npz,
}
SUFFIXES = tuple(_BY_SUFFIX)


def read_points(path: Any, *, columns: Sequence[str] | str | None = None) -> Cloud:
    """The `(N, 3)` points of a file, and a dictionary of its other columns by lower-case name.

        points, attributes = sa.read_points("tile.laz")
        labels = attributes["classification"]
        points, attributes = sa.read_points("sweep.bin", columns=["x", "y", "z", "intensity"])

    It reads LAS, LAZ, PLY, PCD, .npy, .npz, raw float32 (.bin) and delimited text. Points are float64 unless
    the file holds float32. `columns` names every column of a raw or headerless file, with "_" for one to
    leave out. A damaged or ambiguous file raises a `ValueError` that names it and the cause.
    """
    clouds = list(_clouds(file_name(path), given_names(columns)))
    if len(clouds) == 1:
        return clouds[0]
    points = np.concatenate([points for points, _ in clouds])
    names = list(clouds[0][1])
    return points, {name: np.concatenate([block.pop(name) for _, block in clouds]) for name in names}


def read_chunks(path: Any, rows: int, *, columns: Sequence[str] | str | None = None) -> Iterator[Cloud]:
    """`read_points` in pieces of at most `rows` points, all with the same types. No points give one piece.

    LAS, LAZ, .npy, .bin and delimited text are streamed, so damage may be found after some pieces are out.
    The other formats are read whole.
    """
    rows = checks.integer(rows, "rows", 1)
    return _cut(_clouds(file_name(path), given_names(columns)), rows)


def _cut(clouds: Iterator[Cloud], rows: int) -> Iterator[Cloud]:
    empty = True
    for points, attributes in clouds:
        for start in range(0, len(points), rows):
            piece, empty = slice(start, start + rows), False
            yield points[piece], {name: values[piece] for name, values in attributes.items()}
    if empty:
        yield points, attributes


def _clouds(name: str, names: Names | None) -> Iterator[Cloud]:
    with open(name, "rb") as file:
        try:
            for block in _reader(name, file.peek(8))(file, names):
                yield to_cloud(block)
        except ValueError as error:
            raise ValueError(f"cannot read {name}: {error}") from error


def _reader(name: str, opening: bytes) -> _Reader:
    for signature, reader in _BY_SIGNATURE.items():
        if opening.startswith(signature):
            return reader
    suffix = os.path.splitext(name)[1].lower()
    if suffix not in _BY_SUFFIX:
        raise ValueError(f"its name does not tell its format; expected one ending in {', '.join(SUFFIXES)}")
    return _BY_SUFFIX[suffix]
