"""Delimited text: finding where the rows start and what their types are, from the file's first lines."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from . import dialect, header, table
from .columns import AXES, SKIP, Columns, Names
from .dialect import MISSING, Line, count_numbers, split
from .table import EMPTY, NUMBER, TEXT

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
_ENCODING_BYTES = 1 << 25
_UNIT = re.compile(r"[(\[]\D*[)\]]|[mck]?m|met(?:er|re)s?|ft|feet|deg(?:rees)?|s|[-=]*", re.I)


def read(file: BinaryIO, given: Names | None, encoding: str | None = None) -> Iterator[Columns]:
    try:
        yield from _read(table.line_blocks(file, encoding or _encoding(file)), given)
    except UnicodeError as error:
        raise ValueError(f"it is not text in the expected encoding ({error}); name its `encoding`") from None


def _encoding(file: BinaryIO) -> str:
    from charset_normalizer import from_bytes

    head = file.read(_ENCODING_BYTES)
    if file.read(1):
        head = head[: (head.rfind(b"\n") + 1) & ~1]  # whole characters, in UTF-16 too
    file.seek(0)
    # Rows of numbers look less like language than the default threshold allows, and UTF-8 is no accident.
    if not (matches := from_bytes(head, cp_isolation=_ENCODINGS, threshold=2, preemptive_behaviour=False)):
        raise UnicodeError("UTF-8, UTF-16 or Windows-1252")
    return min(matches, key=lambda match: match.encoding != "utf_8").encoding


def _read(blocks: Iterator[table.Block], given: Names | None) -> Iterator[Columns]:
    _, lines = next(blocks, (1, []))
    while not any(table.content((1, lines))) and (more := next(blocks, None)):
        lines = lines[:-1] + more[1]
    head = list(itertools.islice(table.content((1, lines)), table.SAMPLE_LINES))
    delimiter = dialect.find_delimiter([line for _, line in head])
    rows = [(number, split(line, delimiter)) for number, line in head]
    widths = Counter(len(fields) for _, fields in rows if count_numbers(fields) >= 3)
    width = widths.most_common(1)[0][0] if widths else None

    # The header stands above the first line that is surely a row, and all that follows it is rows.
    likely = (row for row in rows if len(row[1]) == width and count_numbers(row[1]) >= 3)
    sure = next((number for number, fields in likely if len(header.axes_in(fields)) < 3), len(lines) + 1)
    sample = [fields for number, fields in rows if number >= sure and len(fields) == width]
    if found := header.find(lines[: sure - 1], delimiter, sample):
        names = header.names_under(found, sample, given)
        for number, fields in rows:
            if number < found.number and count_numbers(fields) == len(fields) >= 3:
                raise ValueError(f"line {number}: it looks like a point above the header; start it with #")
        below = [(number, fields) for number, fields in rows if number > found.number]
        if below and below[0][1] and all(map(_UNIT.fullmatch, below[0][1])):
            below = below[1:]
        start = next((n for n, _ in below if table.count_in(lines[n - 1]) is None), len(lines) + 1)
    else:
        names = header.names_without_header(sample, given, sure, delimiter)
        start = _first_row(head, delimiter, names, sure)
        if given is None:
            header.refuse_unread(lines[: start - 1], delimiter, len(names))
    counts = [(n, count) for n, line in head if n < start and (count := table.count_in(line)) is not None]
    types = [_type(name, [fields[index] for fields in sample]) for index, name in enumerate(names)]
    parser = table.Table(names, types, counts[-1] if counts else None, delimiter, found.line if found else "")
    yield from parser.read(itertools.chain([(start, lines[start - 1 :])], blocks))


def _first_row(head: list[Line], delimiter: str, names: Names, sure: int) -> int:
    """Where the rows start under no header. A line that may be a damaged row is not taken for a title."""
    above = [(number, line) for number, line in head if number < sure and table.count_in(line) is None]
    return next((n for n, line in above if sure > head[-1][0] or _may_be_row(line, delimiter, names)), sure)


def _may_be_row(line: str, delimiter: str, names: Names) -> bool:
    date = re.fullmatch(r"\W*\d+([-/.])\d+\1\d+[ T\d:]*[,;\s]*", line)
    if date or not any(map(str.isdigit, line)):
        return False
    fields = split(line, delimiter)
    letters = re.search(r"[^\W\d_]", re.sub(r"(?i)nan|inf|(?<=\d)e", "", line))
    coordinates = count_numbers(field for field, name in zip(fields, names, strict=False) if name in AXES)
    enough = 2 if len(fields) == len(names) else 3
    return not letters or bool(re.match(r"\W*\d+[.,]\d", line)) or coordinates >= enough


def _type(name: str, column: list[str]) -> np.dtype:
    values = [field for field in column if field.lower() not in MISSING]
    if name == SKIP:
        return TEXT if any(column) else EMPTY
    if name in AXES or not values:
        return NUMBER
    if 2 * count_numbers(values) <= len(values):
        return TEXT
    if dialect.is_whole(column) and (digits := max(len(field.lstrip("+-")) for field in column)) >= 16:
        for code in ("u8", "i8") if digits == 20 else ("i8", "u8"):
            if all(np.iinfo(code).min <= int(field) <= np.iinfo(code).max for field in column):
                return np.dtype(code)  # such as nanoseconds, which float64 rounds
    return NUMBER
