"""Rows of text into columns, by NumPy. A block that it refuses is read line by line, to find the fault."""

import io
import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from . import dialect
from .columns import AXES, SKIP, Columns, Names, checked_names
from .dialect import MISSING, SPACES, Line, shown

NUMBER, TEXT = np.dtype(np.float64), np.dtype(object)
EMPTY = np.dtype("U1")  # of a column with no name and no values, as after a delimiter that ends each line
SAMPLE_LINES = 200
_BLOCK_CHARACTERS = 1 << 18
_ESCAPED = re.compile(f"^'(?={dialect.NOT_PLAIN_TEXT})")

Block = tuple[int, list[str]]  # the number of its first line, and its lines


def line_blocks(file: BinaryIO, encoding: str, first: int = 1) -> Iterator[Block]:
    """The rest of the file. A block's last entry is what follows its last line ending: mostly nothing."""
    with io.TextIOWrapper(file, encoding) as stream:
        while text := stream.read(_BLOCK_CHARACTERS) + stream.readline():
            if "\0" in text:
                number = first + text.count("\n", 0, text.index("\0"))
                raise ValueError(
                    f"line {number}: it holds a zero byte, so the file is damaged or is not text"
                )
            yield first, text.replace("\ufeff", "").rstrip("\x1a").split("\n")
            first += text.count("\n")


def content(block: Block) -> Iterator[Line]:
    """The lines that are neither blank nor comments."""
    return (line for line in enumerate(block[1], block[0]) if not dialect.NO_CONTENT.match(line[1]))


def count_in(line: str) -> int | None:
    """The number of points, if the line is one whole number."""
    match = re.fullmatch(r'\s*"?(\d{1,18})"?[\s,;]*', line, re.A)
    return int(match[1]) if match else None


@dataclass
class Table:
    """Parses the rows of one file, a block at a time and in order."""

    names: Names
    types: list[np.dtype]  # integer types, NUMBER, TEXT or EMPTY
    count: tuple[int, int] | None  # a line's number, and the rows that it announces
    delimiter: str = SPACES
    header: str = ""
    mark: str | None = None  # the decimal mark, once a number has shown it
    thousands: bool = False
    rows: int = 0  # since the count

    def read(self, blocks: Iterator[Block]) -> Iterator[Columns]:
        dtype = np.dtype([("", kind) for kind in self.types])
        for block in blocks:
            if self.mark is None:
                self._find_mark(block)
            records = self._by_numpy(block[1], dtype)
            records = np.array(list(self._by_line(block)), dtype) if records is None else records
            fields = zip(self.names, (records[field] for field in dtype.names or ()), strict=True)
            yield {name: _text(a) if a.dtype == TEXT else a for name, a in fields if name != SKIP}
        if self.count and self.rows != self.count[1]:
            raise ValueError(
                f"line {self.count[0]}: it announces {self.count[1]:,} points, but {self.rows:,} follow; "
                "the file is truncated, or the count is wrong"
            )

    def _find_mark(self, block: Block) -> None:
        marked = re.compile('[."]' if self.delimiter == "," else "[.,]").search
        if marked("".join(block[1])):
            sample = set(itertools.islice(content(block), SAMPLE_LINES))
            sample.update(
                itertools.islice((line for line in content(block) if marked(line[1])), SAMPLE_LINES)
            )
            rows = [(number, dialect.split(line, self.delimiter)) for number, line in sample]
            numeric = [index for index, dtype in enumerate(self.types) if dtype.kind in "fiu"]
            columns = [[(n, fields[i]) for n, fields in rows if i < len(fields)] for i in numeric]
            self.mark, self.thousands = dialect.decimal_mark(columns, self.delimiter)

    def _by_numpy(self, lines: list[str], dtype: np.dtype) -> np.ndarray | None:
        """The rows, or None unless NumPy reads them exactly as `_by_line` would."""
        text, delimiter = "\n".join(lines), None if self.delimiter == SPACES else self.delimiter
        odd = ["#", "//", ' "', *"\v\f\x1c\x1d\x1e\x1f", *'"' * (delimiter is None)]
        if not text.isascii() or not text.strip() or any(sign in text for sign in odd) or delimiter == ", ":
            return None
        if self.mark == ",":
            if "." in text or delimiter == "," or TEXT in self.types:
                return None
            lines = text.replace(",", ".").split("\n")
        # Integers go through float64, since some versions of NumPy wrap one that does not fit.
        wide = np.dtype([("", NUMBER if kind.kind in "iu" else kind) for kind in self.types])
        try:
            parsed = np.loadtxt(lines, wide, comments=None, delimiter=delimiter, quotechar='"', ndmin=1)
        except ValueError:
            return None
        if '"' in text and (text.count('"') % 2 or len(parsed) != len(lines) - lines.count("")):
            return None  # a stray quote has swallowed lines
        with np.errstate(invalid="ignore"):
            records = parsed.astype(dtype, copy=False)
        for field, kind in zip(wide.names or (), self.types, strict=True):
            if (kind == EMPTY and records[field].any()) or (
                kind.kind in "iu" and (records[field] != parsed[field].clip(1 - 2**53, 2**53 - 1)).any()
            ):
                return None
        self.rows += len(records)
        return records

    def _by_line(self, block: Block) -> Iterator[tuple[object, ...]]:
        for number, line in content(block):
            if self.count and self.rows == self.count[1] and (count := count_in(line)) is not None:
                self.count, self.rows = (number, count), 0  # the next scan of a .pts file
            elif line != self.header:  # which comes again where files were joined
                fields, width = dialect.split(line, self.delimiter), len(self.types)
                try:
                    if not fields:
                        raise ValueError(f"a quote is not closed in {shown(line)}")
                    if any(fields[width:]) or any(dtype != EMPTY for dtype in self.types[len(fields) :]):
                        raise ValueError(f"expected {width} values, but {shown(line)} has {len(fields)}")
                    yield tuple(map(self._value, fields + [""] * width, self.names, self.types))
                except ValueError as error:
                    raise ValueError(f"line {number}: {error}") from None
                self.rows += 1

    def _value(self, field: str, name: str, dtype: np.dtype) -> object:
        if dtype.kind == "U" and field:
            raise ValueError(f"{shown(field)} is in a column that has no name, and is empty at first")
        if dtype.kind in "OU":
            return field
        if (number := dialect.plain(field, self.mark or ".", self.thousands)) is None:
            if dtype.kind == "f" and name not in AXES and field.lower() in MISSING:
                return math.nan
            if dialect.marks_of(field):
                raise ValueError(f"{name} is {field!r}, but the decimal mark elsewhere is {self.mark!r}")
            raise ValueError(f"{name} is {shown(field) if field else 'empty'}; expected a number")
        if dtype.kind == "f":
            return float(number)
        value = int(number) if dialect.is_whole([number]) else float(number)
        if not (np.iinfo(dtype).min <= value <= np.iinfo(dtype).max and value == int(value)):
            raise ValueError(f"{name} is {shown(field)}, which its type, {dtype}, cannot hold")
        return int(value)


def _text(fields: np.ndarray) -> np.ndarray:
    return np.array([_ESCAPED.sub("", field.strip()) for field in fields], np.dtypes.StringDType())


def read_declared(
    blocks: Iterator[Block], names: Names, types: list[np.dtype], count: tuple[int, int]
) -> Columns:
    """The text body of a file whose header declares each column's type.

    A column declared as float32 stays float64 if float32 would change a digit that the file shows.
    """
    names, wide = checked_names(names), [NUMBER if dtype.kind == "f" else dtype for dtype in types]
    parts = list(Table(names, wide, count, mark=".").read(itertools.chain([(1, [])], blocks)))
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    single = {name for name, dtype in zip(names, types, strict=True) if dtype == np.float32}
    for group in [AXES, *([name] for name in columns if name not in AXES)]:
        if all(name in single and _fits_float32(columns[name]) for name in group):
            columns |= {name: columns[name].astype(np.float32) for name in group}
    return columns


def _fits_float32(values: np.ndarray) -> bool:
    """Whether each value's last digit is worth more than twice what rounding to float32 moves it by."""
    with np.errstate(all="ignore"):
        moved = np.abs(values.astype(np.float32) - values)
        inexact = moved > 1e-15 * np.abs(values)
        steps = values[inexact] / 10 ** np.ceil(np.log10(2 * moved[inexact]))
        return bool(np.isfinite(moved[inexact]).all() and np.allclose(steps, np.round(steps), 1e-14, 0))
