"""Rows of text into columns.

NumPy parses each block of lines. A block that it refuses is parsed here line by line, which either reads it
or finds the line at fault.
"""

import io
import itertools
import math
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from . import dialect
from .columns import AXES, SKIP, Columns, Names
from .dialect import MISSING, SPACES, Line, Spelling, shown

NUMBER = np.dtype(np.float64)
TEXT = np.dtype(object)
EMPTY = np.dtype("U1")  # of a column with no name and no values, as after a delimiter that ends each line

_BLOCK_CHARACTERS = 1 << 18
_SAMPLE_LINES = 200
_UNDECODED = re.compile("[\udc80-\udcff]")

Block = tuple[int, list[str]]  # the number of its first line, and its lines


def line_blocks(file: BinaryIO, first: int = 1) -> Iterator[Block]:
    """The rest of the file. A block's last entry is what follows its last line ending: mostly nothing."""
    opening = file.read(4)
    file.seek(-len(opening), io.SEEK_CUR)
    if opening[:2] in (b"\xff\xfe", b"\xfe\xff"):
        encoding, errors = "utf-16", "replace"
    elif opening.count(0) == 2:
        encoding, errors = "utf-16-le" if opening[0] else "utf-16-be", "replace"
    else:
        encoding, errors = "utf-8", "surrogateescape"
    with io.TextIOWrapper(file, encoding, errors) as stream:
        while text := stream.read(_BLOCK_CHARACTERS):
            rest = stream.readline(_BLOCK_CHARACTERS)
            text += rest
            if "\0" in text:
                number = first + text.count("\n", 0, text.index("\0"))
                raise ValueError(
                    f"line {number}: it holds a zero byte, so the file is damaged or is not text"
                )
            lines = text.replace("\ufeff", "").split("\n")
            if len(rest) == _BLOCK_CHARACTERS:
                raise ValueError(f"line {first + len(lines) - 1}: it is too long to be one point")
            yield first, lines if text.isascii() else [_decoded(line) for line in lines]
            first += len(lines) - 1


def _decoded(line: str) -> str:
    """A line that is not UTF-8 is taken to be from Windows."""
    if _UNDECODED.search(line):
        return line.encode("utf-8", "surrogateescape").decode("cp1252", "replace")
    return line


def content(block: Block) -> Iterator[Line]:
    """The lines that are neither blank nor comments."""
    for number, line in enumerate(block[1], block[0]):
        if not (dialect.is_blank(line) or dialect.is_comment(line)):
            yield number, line


def count_in(line: str) -> int | None:
    """The number of points, if the line is one whole number."""
    match = re.fullmatch(r'\s*"?(\d{1,18})"?[\s,;]*', line, re.A)
    return int(match[1]) if match else None


class Table:
    """Parses the rows of one file, a block at a time and in order."""

    def __init__(
        self,
        names: Names,
        types: list[np.dtype[Any]],
        delimiter: str = SPACES,
        mark: str | None = None,
        header: str | None = None,
        count: tuple[int, int] | None = None,
    ) -> None:
        """`types` are integer types, NUMBER, TEXT or EMPTY. `count` is a line's number and its claim."""
        self._names, self._types, self._delimiter, self._header = names, types, delimiter, header
        self._spelling = Spelling(mark)
        self._count, self._rows = count, 0  # the rows since that count
        self._numeric = [index for index, dtype in enumerate(types) if dtype.kind in "fiu"]
        self._dtype = np.dtype([("", dtype) for dtype in types])

    def read(self, blocks: Iterator[Block]) -> Iterator[Columns]:
        block: Block = (1, [])
        for block in blocks:
            if self._spelling.mark is None:
                self._settle(block)
            records = self._by_numpy(block[1])
            yield self._columns(self._by_line(block) if records is None else records)
        self._check_count()
        self._check_last_line(block)
        if not block[1]:
            yield self._columns(np.empty(0, self._dtype))

    def _columns(self, records: np.ndarray) -> Columns:
        return {
            name: records[field].astype(np.dtypes.StringDType()) if dtype == TEXT else records[field]
            for name, dtype, field in zip(self._names, self._types, self._dtype.names or (), strict=True)
            if name != SKIP
        }

    def _settle(self, block: Block) -> None:
        marked = re.compile('[."]' if self._delimiter == "," else "[.,]").search
        if not marked("".join(block[1])):
            return
        sample = set(itertools.islice(content(block), _SAMPLE_LINES))
        sample.update(itertools.islice((line for line in content(block) if marked(line[1])), _SAMPLE_LINES))
        rows = [(number, dialect.split(line, self._delimiter)) for number, line in sample]
        columns = [[(n, fields[i]) for n, fields in rows if i < len(fields)] for i in self._numeric]
        self._spelling.settle(columns, self._delimiter)

    def _by_numpy(self, lines: list[str]) -> np.ndarray | None:
        """The rows, or None unless NumPy reads them exactly as `_by_line` would."""
        text = "\n".join(lines)
        if not text.isascii() or not text.strip() or any(sign in text for sign in "#\v\f\x1c\x1d\x1e\x1f"):
            return None
        if self._spelling.mark == ",":
            if "." in text or "," in self._delimiter or TEXT in self._types:
                return None
            lines = text.replace(",", ".").split("\n")
        if len(self._delimiter) > 1 or (TEXT in self._types and "//" in text):
            return None
        quotes = text.count('"')
        if quotes and (quotes % 2 or self._delimiter == SPACES or ' "' in text):
            return None
        if any(dtype.kind in "iu" and dtype.itemsize == 8 for dtype in self._types):
            return None
        # Integers go through float64, since some versions of NumPy wrap one that does not fit.
        wide = np.dtype([("", NUMBER if dtype.kind in "iu" else dtype) for dtype in self._types])
        delimiter = None if self._delimiter == SPACES else self._delimiter
        try:
            parsed = np.loadtxt(lines, wide, comments=None, delimiter=delimiter, quotechar='"', ndmin=1)
        except ValueError:
            return None
        if quotes and len(parsed) != len(lines) - lines.count(""):  # a stray quote has swallowed lines
            return None
        with np.errstate(invalid="ignore"):
            records = parsed.astype(self._dtype, copy=False)
        for field, dtype in zip(wide.names or (), self._types, strict=True):
            if dtype == TEXT:
                records[field] = [value.strip() for value in records[field]]
            elif dtype != NUMBER and (records[field] != ("" if dtype == EMPTY else parsed[field])).any():
                return None
        self._rows += len(records)
        return records

    def _by_line(self, block: Block) -> np.ndarray:
        rows = []
        for number, line in content(block):
            if line == self._header:  # files were joined
                continue
            if self._count and self._rows == self._count[1] and (count := count_in(line)) is not None:
                self._count, self._rows = (number, count), 0  # the next scan of a .pts file
                continue
            try:
                rows.append(self._row(line))
            except ValueError as error:
                raise ValueError(f"line {number}: {error}") from None
            self._rows += 1
        return np.array(rows, self._dtype)

    def _row(self, line: str) -> tuple[Any, ...]:
        fields, width = dialect.split(line.rstrip("\x1a"), self._delimiter), len(self._types)
        if not fields:
            raise ValueError(f"a quote is not closed in {shown(line)}")
        if any(fields[width:]) or any(dtype != EMPTY for dtype in self._types[len(fields) :]):
            raise ValueError(f"expected {width} values, but {shown(line)} has {len(fields)}")
        return tuple(map(self._value, fields + [""] * width, self._names, self._types))

    def _value(self, field: str, name: str, dtype: np.dtype[Any]) -> Any:
        if dtype.kind == "U" and field:
            raise ValueError(
                f"{shown(field)} is in a column that has no name, and is empty in the first rows"
            )
        if dtype.kind in "OU":
            return field
        number = self._spelling.plain(field)
        if number is None:
            if dtype.kind == "f" and name not in AXES and field.lower() in MISSING:
                return math.nan
            if dialect.marks_of(field):
                raise ValueError(
                    f"{name} is {field!r}, but the decimal mark elsewhere is {self._spelling.mark!r}"
                )
            raise ValueError(f"{name} is {shown(field) if field else 'empty'}; expected a number")
        if dtype.kind == "f":
            return float(number)
        value = int(number) if number.lstrip("+-").isdigit() else float(number)
        if not (np.iinfo(dtype).min <= value <= np.iinfo(dtype).max and value == int(value)):
            raise ValueError(f"{name} is {shown(field)}, which its type, {dtype}, cannot hold")
        return int(value)

    def _check_count(self) -> None:
        if self._count and self._rows != self._count[1]:
            number, count = self._count
            raise ValueError(
                f"line {number}: it announces {count:,} points, but {self._rows:,} follow; "
                "the file is truncated, or the count is wrong"
            )

    def _check_last_line(self, block: Block) -> None:
        """A number that was cut short is still a number. It shows where the others are padded with zeros."""
        first, lines = block
        if len(lines) < 4 or dialect.is_blank(lines[-1]) or dialect.is_comment(lines[-1]):
            return
        rows = [dialect.split(line, self._delimiter) for _, line in content((0, lines[-_SAMPLE_LINES:]))]
        *earlier, last = [
            fields[-1].partition(self._spelling.mark or ".")[2] for fields in rows if fields
        ] or [""]
        padded = all(digits.isdigit() for digits in earlier) and any(
            digits.endswith("0") for digits in earlier
        )
        fixed = len(earlier) >= 3 and len({len(digits) for digits in earlier}) == 1
        if padded and fixed and len(last) < len(earlier[0]) and rows[-1][-1].lower() not in ("nan", "inf"):
            raise ValueError(
                f"line {first + len(lines) - 1}: the file seems truncated, as it ends in {rows[-1][-1]!r} "
                f"where other rows have {len(earlier[0])} decimals; if it is whole, end its last line"
            )


def read_declared(
    blocks: Iterator[Block], names: Names, types: list[np.dtype[Any]], count: tuple[int, int]
) -> Columns:
    """The text body of a file whose header declares each column's type.

    A column declared as float32 stays float64 if float32 would change a digit that the file shows.
    """
    table = Table(names, [NUMBER if dtype.kind == "f" else dtype for dtype in types], mark=".", count=count)
    parts = list(table.read(blocks))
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
