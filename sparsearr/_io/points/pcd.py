"""PCD, the Point Cloud Library's format: text, binary or compressed."""

import io
import struct
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from ..._core.extras import import_extra
from . import table
from .binary import damaged, library_errors, require_end, size_of
from .columns import Columns, by_name, numbered
from .dialect import shown

_KEYS = ("VERSION", "FIELDS", "SIZE", "TYPE", "COUNT", "WIDTH", "HEIGHT", "VIEWPOINT", "POINTS", "DATA")
_MAX_EXPANSION = 88  # of LZF, whose longest match makes 264 bytes of 3


def read(file: BinaryIO) -> Iterator[Columns]:
    header, lines = _header(file)
    with library_errors():
        points, width, height = (int(header[key][0]) for key in ("POINTS", "WIDTH", "HEIGHT"))
        if width * height != points or points < 0:
            raise ValueError(f"it counts {points:,} points, but {width:,} by {height:,}")
        if len({len(header[key]) for key in ("FIELDS", "SIZE", "TYPE", "COUNT")}) > 1:
            raise ValueError("its FIELDS, SIZE, TYPE and COUNT do not agree")
        counts, codes = [int(count) for count in header["COUNT"]], {"F": "<f", "I": "<i", "U": "<u"}
        kinds = [
            np.dtype(codes[kind] + size) for kind, size in zip(header["TYPE"], header["SIZE"], strict=True)
        ]
    names = [
        each for name, count in zip(header["FIELDS"], counts, strict=True) for each in numbered(name, count)
    ]
    types = [kind for kind, count in zip(kinds, counts, strict=True) for _ in range(count)]
    dtype = np.dtype([("", kind) for kind in types])
    if header["DATA"] == ["ascii"]:
        blocks = table.line_blocks(file, "latin-1", lines["DATA"] + 1)
        yield table.read_declared(blocks, names, types, (lines["POINTS"], points))
    elif header["DATA"] == ["binary"] or points == 0:
        records = np.frombuffer(_body(file, points * dtype.itemsize), dtype)
        yield by_name(names, [records[field] for field in dtype.names or ()])
    else:  # the fields lie one after another, and one with several values keeps each point's together
        data, columns = io.BytesIO(_decompressed(file, points * dtype.itemsize)), list[np.ndarray]()
        for kind, count in zip(kinds, counts, strict=True):
            columns.extend(np.ndarray((points, count), kind, data.read(points * count * kind.itemsize)).T)
        yield by_name(names, columns)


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
            defaults = {"COUNT": ["1"] * len(header["FIELDS"]), "WIDTH": header["POINTS"], "HEIGHT": ["1"]}
            return defaults | header, lines
    raise damaged("it ends inside its header")


def _body(file: BinaryIO, length: int) -> bytes:
    if (left := size_of(file) - file.tell()) < length:
        raise damaged(f"its points need {length:,} bytes, but it holds {left:,}")
    body = file.read(length)
    require_end(file.read())
    return body


def _decompressed(file: BinaryIO, expected: int) -> bytes:
    lzf = import_extra("lzf", "io")
    packed, length = struct.unpack("<II", file.read(8).ljust(8, b"\0"))
    if length != expected or length > _MAX_EXPANSION * packed:
        raise damaged(f"its points need {expected:,} bytes, not {length:,} packed into {packed:,}")
    body = _body(file, packed)
    with library_errors():
        if len(data := lzf.decompress(body, length) or b"") != length:
            raise ValueError(f"its points do not unpack to {length:,} bytes")
    return data
