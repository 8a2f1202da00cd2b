"""PLY: the vertices. trimesh reads binary files.

Its text parser takes a truncated file, wraps integers that do not fit and rounds map coordinates to float32,
so a text body is read as other text is.
"""

from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from ..._core.extras import import_extra
from . import table
from .columns import Columns, Names, checked_names, damaged, fields_of, library_errors, refuse_names
from .dialect import shown

C_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
C_TYPES |= {"float": "f4", "double": "f8"}
_TYPES = {name: np.dtype(code) for name, code in C_TYPES.items()}
_TYPES |= {dtype.name: dtype for dtype in [*_TYPES.values(), np.dtype("i8"), np.dtype("u8")]}
_FORMATS = ("ascii", "binary_little_endian", "binary_big_endian")


class _Element(NamedTuple):
    line: int
    rows: int
    names: Names
    types: list[np.dtype[Any]]


def read(file: BinaryIO, names: Names | None) -> Iterator[Columns]:
    refuse_names(names)
    is_text, elements, last = _header(file)
    if "vertex" not in elements:
        raise ValueError("its header has no vertex element")
    vertex = elements["vertex"]
    names = checked_names(vertex.names)
    if is_text:
        blocks = _vertex_lines(table.line_blocks(file, last + 1), elements)
        yield table.read_declared(blocks, names, vertex.types, (vertex.line, vertex.rows))
        return
    load = import_extra("trimesh.exchange.ply", "io").load_ply
    file.seek(0)
    with library_errors():
        records = load(file, fix_texture=False, skip_materials=True)["metadata"]["_ply_raw"]["vertex"]["data"]
        if len(records) != vertex.rows:
            raise ValueError(f"its header counts {vertex.rows:,} points, but it holds {len(records):,}")
    yield fields_of(records)


def _header(file: BinaryIO) -> tuple[bool, dict[str, _Element], int]:
    """Whether the body is text, the elements, and the number of the header's last line."""
    if file.readline(16).removeprefix(b"\xef\xbb\xbf").strip() != b"ply":
        raise ValueError("not a PLY file, which would start with the line 'ply'")
    form, elements, current = None, {}, None
    for number, raw in enumerate(file, 2):
        line = raw.decode(errors="replace").strip()
        match line.split():
            case [] | ["comment" | "obj_info", *_]:
                pass
            case ["format", name, _] if name in _FORMATS:
                form = name
            case ["element", name, rows] if rows.isdecimal() and name not in elements:
                current, elements[name] = name, _Element(number, int(rows), [], [])
            case ["property", kind, name] if current and kind in _TYPES:
                elements[current].names.append(name)
                elements[current].types.append(_TYPES[kind])
            case ["property", "list", _, _, name] if current:
                if current == "vertex":
                    raise ValueError(
                        f"line {number}: the vertices hold a list, {name}; export them without it"
                    )
            case ["end_header"] if form:
                return form == "ascii", elements, number
            case _:
                raise ValueError(f"line {number}: {shown(line)} does not belong in a PLY header")
    raise damaged("it ends inside its header")


def _vertex_lines(blocks: Iterator[table.Block], elements: dict[str, _Element]) -> Iterator[table.Block]:
    """Of the body, where each row of each element is a line."""
    counts = [element.rows for element in elements.values()]
    if sum(counts) == elements["vertex"].rows:
        yield from blocks
        return
    start = sum(counts[: list(elements).index("vertex")])
    stop, seen = start + elements["vertex"].rows, 0
    for first, lines in blocks:
        kept = []
        for line in lines:
            kept.append(line if start <= seen < stop else "")
            seen += bool(line.strip())
        yield first, kept
    if seen != sum(counts):
        raise damaged(f"its header counts {sum(counts):,} rows in all, but it holds {seen:,}")
