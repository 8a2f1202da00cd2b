"""Binary PLY, of points or of a mesh."""

from typing import BinaryIO

import numpy as np

from ..points.columns import AXES, Columns, blocks
from ..points.ply import C_TYPES
from .values import exactly, flattened, require_numbers, unchanged_in

_TYPE_NAMES = {np.dtype(code): name for name, code in C_TYPES.items()}
_COLOURS = ("red", "green", "blue", "alpha")


def write(file: BinaryIO, points: np.ndarray, attributes: Columns, faces: np.ndarray | None = None) -> None:
    columns = dict(zip(AXES, points.T, strict=True))
    columns |= {name: _storable(values, name) for name, values in flattened(attributes).items()}
    lines = ["ply", "format binary_little_endian 1.0", f"element vertex {len(points)}"]
    lines += [f"property {_TYPE_NAMES[values.dtype]} {name}" for name, values in columns.items()]
    if faces is not None:
        lines += [f"element face {len(faces)}", "property list uchar int vertex_indices"]
    file.write("\n".join([*lines, "end_header\n"]).encode())
    _write_rows(file, list(columns.values()))
    if faces is not None:
        _write_rows(file, [np.full(len(faces), faces.shape[1], np.uint8), *faces.astype(np.int32).T])


def _storable(values: np.ndarray, name: str) -> np.ndarray:
    """PLY has no 64-bit integers, and viewers show only colours that are bytes."""
    require_numbers(values, name)
    if not name.isascii() or " " in name:
        raise ValueError(f"a PLY name is ASCII with no spaces, so rename {name!r}")
    if (
        values.dtype.kind != "f"
        and (values.dtype == bool or name in _COLOURS)
        and unchanged_in(values, "u1").all()
    ):
        return values.astype(np.uint8)
    if values.dtype in _TYPE_NAMES:
        return values
    return exactly(values, np.int32 if unchanged_in(values, np.int32).all() else np.float64, name)


def _write_rows(file: BinaryIO, columns: list[np.ndarray]) -> None:
    dtype = np.dtype([("", column.dtype.newbyteorder("<")) for column in columns])
    for start, rows in blocks(len(columns[0])):
        file.write(np.rec.fromarrays([column[start : start + rows] for column in columns], dtype).tobytes())
