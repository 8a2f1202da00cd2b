"""PCD, through pypcd4.

Its text parser takes a truncated file and rounds map coordinates to float32, so a text body is read as other
text is.
"""

import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from ..._core.extras import import_extra
from . import table
from .columns import (
    SKIP,
    Columns,
    Names,
    by_name,
    checked_names,
    damaged,
    library_errors,
    refuse_names,
    size_of,
)
from .dialect import shown

_KEYS = ("VERSION", "FIELDS", "SIZE", "TYPE", "COUNT", "WIDTH", "HEIGHT", "VIEWPOINT", "POINTS", "DATA")
_MAX_VALUES = 1 << 16  # of one point
_MAX_EXPANSION = 88  # of LZF, whose longest match makes 264 bytes of 3


def read(file: BinaryIO, names: Names | None) -> Iterator[Columns]:
    refuse_names(names)
    pypcd4 = import_extra("pypcd4", "io")
    header, lines = _header(file)
    with library_errors():
        counts = [int(count) for count in header["COUNT"]]
        if sum(counts) > _MAX_VALUES or {len(header[key]) for key in ("FIELDS", "SIZE", "TYPE")} != {
            len(counts)
        }:
            raise ValueError("its FIELDS, SIZE, TYPE and COUNT do not agree")
        # pypcd4 needs distinct names, and reads only some characters in them.
        plain = header | {"VERSION": ["0.7"], "FIELDS": [f"f{index}" for index in range(len(counts))]}
        meta = pypcd4.MetaData.parse_header([" ".join([key, *words]) for key, words in plain.items()])
        dtype = meta.build_dtype()
        if meta.width * meta.height != meta.points:
            raise ValueError(f"it counts {meta.points:,} points, but {meta.width:,} by {meta.height:,}")
    names = checked_names(
        name if count == 1 or name == SKIP else f"{name}_{index}"
        for name, count in zip(header["FIELDS"], counts, strict=True)
        for index in range(count)
    )
    if meta.data == pypcd4.Encoding.ASCII:
        blocks = table.line_blocks(file, lines["DATA"] + 1)
        types = [dtype[index] for index in range(len(names))]
        yield table.read_declared(blocks, names, types, (lines["POINTS"], meta.points))
    elif meta.data == pypcd4.Encoding.BINARY or meta.points == 0:
        records = np.frombuffer(_body(file, meta.points * dtype.itemsize), dtype)
        yield by_name(names, [records[field] for field in dtype.names])
    else:
        yield by_name(names, _decompress(file, meta.points, dtype, counts))


def _header(file: BinaryIO) -> tuple[dict[str, list[str]], dict[str, int]]:
    """The words after each key, and its line's number."""
    header, lines = {}, {}
    for number, raw in enumerate(file, 1):
        line = raw.decode("utf-8-sig", errors="replace").strip()
        if not line or line.startswith("#"):
            continue
        key, *words = line.split()
        if key not in _KEYS or key in header or not words:
            raise ValueError(f"line {number}: {shown(line)} does not belong in a PCD header")
        header[key], lines[key] = words, number
        if key == "DATA":
            if missing := [key for key in ("FIELDS", "SIZE", "TYPE", "POINTS") if key not in header]:
                raise damaged(f"its header lacks {', '.join(missing)}")
            return {"COUNT": ["1"] * len(header["FIELDS"]), "WIDTH": header["POINTS"]} | header, lines
    raise damaged("it ends inside its header")


def _body(file: BinaryIO, length: int) -> bytes:
    """The rest of the file, which PCL may pad with zeros."""
    left = size_of(file) - file.tell()
    if left < length:
        raise damaged(f"its points need {length:,} bytes, but it holds {left:,}")
    body = file.read(length)
    if file.read().strip(b"\0\r\n"):
        raise damaged("it holds more points than its header counts")
    return body


def _decompress(file: BinaryIO, points: int, dtype: np.dtype[Any], counts: list[int]) -> list[np.ndarray]:
    """The fields lie one after another. One with several values keeps each point's together."""
    lzf = import_extra("lzf", "io")
    with library_errors():
        packed, length = struct.unpack("<II", file.read(8))
    if length != points * dtype.itemsize or length > _MAX_EXPANSION * packed:
        raise damaged(f"its {points:,} points cannot be {length:,} bytes, packed into {packed:,}")
    body = _body(file, packed)
    arrays: list[np.ndarray] = []
    with library_errors():
        data, offset = lzf.decompress(body, length), 0
        for count in counts:
            values = np.frombuffer(data, dtype[len(arrays)], points * count, offset)
            arrays.extend(values.reshape(points, count).T)
            offset += values.nbytes
    return arrays
