"""PLY: the vertices. The other elements are only measured, which shows whether the file is whole."""

import io
import itertools
import re
from collections.abc import Iterator
from typing import BinaryIO, Literal, NamedTuple

import numpy as np

from . import table
from .binary import damaged, require_end
from .columns import MAX_VALUES, Columns, Names, by_name, numbered
from .dialect import shown

C_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
C_TYPES |= {"float": "f4", "double": "f8"}
_TYPES = {name: np.dtype(code) for name, code in C_TYPES.items()}
_TYPES |= {dtype.name: dtype for dtype in [*_TYPES.values(), np.dtype("i8"), np.dtype("u8")]}
_LENGTH = " _"  # the name of a list's length: no property has it, and it is left out as "_" is
_Table = tuple[Names, list[np.ndarray]]
_Order = Literal["little", "big"]
_ORDERS: dict[str, _Order | None] = {
    "ascii": None,
    "binary_little_endian": "little",
    "binary_big_endian": "big",
}


class _Element(NamedTuple):
    line: int
    rows: int
    properties: list[tuple[str, np.dtype, np.dtype | None]]  # the name, the type, and that of a list's length

    def columns(self, lengths: list[int]) -> tuple[Names, list[np.dtype]]:
        """Of a row whose lists have these lengths."""
        columns, remaining = list[tuple[str, np.dtype]](), iter(lengths)
        for name, dtype, length_type in self.properties:
            columns += [] if length_type is None else [(_LENGTH, length_type)]
            columns += [
                (each, dtype) for each in numbered(name, 1 if length_type is None else next(remaining, 0))
            ]
        return [name for name, _ in columns], [dtype for _, dtype in columns]


def read(file: BinaryIO) -> Iterator[Columns]:
    data = file.read()
    if not (opening := re.match(rb"(?:\xef\xbb\xbf)?\s*ply[ \t]*(\r?\n|\r)", data)):
        raise ValueError("not a PLY file, which would start with the line 'ply'")
    # A binary body may start with a line feed, so a carriage return ends the header only if it ends line 1.
    ending = b"\r" if opening[1] == b"\r" else rb"\r?\n"
    if not (end := re.search(rb"[\r\n][ \t]*end_header[ \t]*(?:%s|\Z)" % ending, data)):
        raise damaged("it ends inside its header")
    lines = [line.decode(errors="replace") for line in data[: end.end()].splitlines()]
    order, elements = _header(lines)
    if order is None:
        body = io.BytesIO(data)
        body.seek(end.end())
        yield _text_vertices(table.line_blocks(body, "latin-1", len(lines) + 1), elements)
        return
    tables, at = {}, end.end()
    for name, element in elements.items():
        tables[name], at = _binary_element(data, at, element, order)
    require_end(data[at:])
    yield by_name(*tables["vertex"])


def _header(lines: list[str]) -> tuple[_Order | None, dict[str, _Element]]:
    """The byte order, which text lacks, and the elements."""
    form, elements, current = None, {}, None
    for number, line in enumerate(lines, 1):
        match line.lstrip("\ufeff").split():
            case [] | ["ply"] | ["comment" | "obj_info", *_]:
                pass
            case ["format", name, _] if name in _ORDERS:
                form = name
            case ["element", name, rows] if rows.isdecimal() and name not in elements:
                current = elements[name] = _Element(number, int(rows), [])
            case ["property", kind, name] if current and kind in _TYPES:
                current.properties.append((name, _TYPES[kind], None))
            case ["property", "list", length, kind, name] if current and {length, kind} <= _TYPES.keys():
                current.properties.append((name, _TYPES[kind], _TYPES[length]))
            case ["end_header"] if form:
                break
            case _:
                raise ValueError(f"line {number}: {shown(line)} does not belong in a PLY header")
    if "vertex" not in elements:
        raise ValueError("its header has no vertex element")
    return _ORDERS[str(form)], {name: e for name, e in elements.items() if e.properties or name == "vertex"}


def _binary_element(data: bytes, start: int, element: _Element, order: _Order) -> tuple[_Table, int]:
    """Its columns and its end. Mostly each list is as long in every row, so that the rows are records.

    Otherwise the lists are left out.
    """
    lengths = _walk(data, start, element._replace(rows=min(element.rows, 1)), order)[1]
    if max(lengths, default=0) <= MAX_VALUES:  # a triangle strip is one list for the whole mesh
        names, types = element.columns(lengths)
        dtype = np.dtype([("", kind.newbyteorder(order)) for kind in types])
        if (end := start + element.rows * dtype.itemsize) <= len(data):
            records = np.ndarray(element.rows, dtype, data, start)
            columns = [records[field] for field in dtype.names or ()]
            if all((c == c[:1]).all() for name, c in zip(names, columns, strict=True) if name == _LENGTH):
                return (names, columns), end
    if not lengths:
        raise damaged(f"its header needs {end:,} bytes, but it holds {len(data):,}")
    scalars, _, end = _walk(data, start, element, order)
    kept = element._replace(properties=[p for p in element.properties if p[2] is None])
    return _binary_element(scalars, 0, kept, order)[0], end


def _walk(data: bytes, at: int, element: _Element, order: _Order) -> tuple[bytes, list[int], int]:
    """Row by row: the bytes that are in no list, the lengths of the lists, and the end."""
    scalars, lengths = bytearray(), []
    for _ in range(element.rows):
        for _, dtype, length_type in element.properties:
            field = data[at : (at := at + (dtype if length_type is None else length_type).itemsize)]
            if length_type is None:
                scalars += field
            else:
                lengths.append(int.from_bytes(field, order))
                at += lengths[-1] * dtype.itemsize
        if at > len(data):
            raise damaged(f"it ends inside the element that line {element.line} announces")
    return bytes(scalars), lengths, at


def _text_vertices(blocks: Iterator[table.Block], elements: dict[str, _Element]) -> Columns:
    vertex, blocks = elements["vertex"], _vertex_lines(blocks, elements)
    head = next((block for block in blocks if any(map(str.strip, block[1]))), (1, []))
    words, lengths = next((line.split() for line in head[1] if line.strip()), []), list[int]()
    for index, (_, _, length_type) in enumerate(vertex.properties):
        if length_type is not None:  # every row must then have the lengths of the first
            word = "".join(words[index + sum(lengths) :][:1])
            lengths.append(min(int(word), len(words)) if word.isdecimal() else 0)
    names, types = vertex.columns(lengths)
    return table.read_declared(itertools.chain([head], blocks), names, types, (vertex.line, vertex.rows))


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
