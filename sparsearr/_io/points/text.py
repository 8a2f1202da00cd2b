"""Delimited text: finding where the rows start and what their columns are, from the file's first lines."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from . import dialect, table
from .columns import AXES, SKIP, Columns, Names, checked_names, positional_names
from .dialect import MISSING, SPACES, Line, count_numbers, shown, split
from .table import EMPTY, NUMBER, TEXT

_SAMPLE_LINES = 200
_OTHER_NAMES = {
    "x": "easting|east|e|longitude|long|lon|lng",
    "y": "northing|north|n|latitude|lat",
    "z": "elevation|elev|height|h|altitude|alt",
}
# With a unit or a prefix, as in "X (m)", "x_m" and "pos.x".
_AXIS = {
    axis: re.compile(
        rf"(?:(?:pos|position|points?|coord)[ _.]?)?(?:{axis}|{others})"
        r"(?:[ _-]?coord(?:inate)?|[ _/](?:m|mm|cm|ft))?(?: ?[(\[].*[)\]])?"
    )
    for axis, others in _OTHER_NAMES.items()
}
_UNIT = re.compile(r"[(\[]\D*[)\]]|[mck]?m|met(?:er|re)s?|ft|feet|deg(?:rees)?|s|[-=]*", re.I)


class _Header(NamedTuple):
    number: int
    line: str
    names: Names


def read(file: BinaryIO, given: Names | None) -> Iterator[Columns]:
    blocks = table.line_blocks(file)
    _, lines = next(blocks, (1, []))
    while not any(table.content((1, lines))) and (more := next(blocks, None)):
        lines = lines[:-1] + more[1]
    head = list(itertools.islice(table.content((1, lines)), _SAMPLE_LINES))
    delimiter = dialect.find_delimiter([line for _, line in head])
    rows = [(number, split(line, delimiter)) for number, line in head]
    widths = Counter(len(fields) for _, fields in rows if count_numbers(fields) >= 3)
    width = widths.most_common(1)[0][0] if widths else None

    # The header stands above the first line that is surely a row, and all that follows it is rows.
    sure = next((n for n, fields in rows if len(fields) == width and _is_row(fields)), len(lines) + 1)
    sample = [fields for number, fields in rows if number >= sure and len(fields) == width]
    header = _find_header(lines[: sure - 1], delimiter, sample)
    if header:
        names = _chosen(header, sample, given)
        below = [(number, fields) for number, fields in rows if number > header.number]
        if below and below[0][1] and all(map(_UNIT.fullmatch, below[0][1])):
            below = below[1:]
        start = next((n for n, _ in below if table.count_in(lines[n - 1]) is None), len(lines) + 1)
        _refuse_rows_above(header, head, delimiter)
    else:
        names = _unnamed(sample, given, sure, delimiter)
        start = _first_row(head, delimiter, names, sure)
        if given is None:
            _refuse_unread_header(lines[: start - 1], delimiter, len(names))
    counts = [(n, count) for n, line in head if n < start and (count := table.count_in(line)) is not None]

    types = _types(names, sample)
    parser = table.Table(
        names, types, delimiter, header=header.line if header else None, count=counts[-1] if counts else None
    )
    yield from parser.read(itertools.chain([(start, lines[start - 1 :])], blocks))


def _is_row(fields: list[str]) -> bool:
    """Three numbers, and not a header in which some names are numbers."""
    return count_numbers(fields) >= 3 and len(_axes(fields)) < 3


def _axes(names: Names) -> dict[str, list[int]]:
    """The columns that may be each axis. Other names count only where the axis's own is absent."""
    lower, found = [name.lower() for name in names], {}
    for axis in AXES:
        like = [index for index, name in enumerate(lower) if _AXIS[axis].fullmatch(name)]
        lettered = [index for index in like if axis in re.split("[^a-z]", lower[index])]
        if like:
            found[axis] = [index for index in like if lower[index] == axis] or lettered or like
    return found


def _header_fields(line: str, delimiter: str) -> Names:
    line = re.sub(r"^\s*(?:#+|//|%) *(?:\w+: +)?", "", line.rstrip("\x1a"))
    if delimiter == SPACES:
        line = re.sub(r" +(?=[(\[])", "", line)
    return [field.strip("'") for field in split(line, delimiter)]


def _find_header(lines: list[str], delimiter: str, sample: list[list[str]]) -> _Header | None:
    """The last of the lines that names x, y and z, with a name for each column."""
    misfit = None
    for number, line in reversed(list(enumerate(lines, 1))):
        # np.savetxt writes a header as it is given, whatever the delimiter.
        for candidate in (delimiter, *dialect.DELIMITERS):
            names = _header_fields(line, candidate)
            axes = _axes(names)
            if len(axes) < 3:
                continue
            while not names[-1]:
                names.pop()
            width = len(sample[0]) if sample else len(names)
            if len(names) <= width and not any(any(fields[len(names) :]) for fields in sample):
                return _Header(number, line, names + [""] * (width - len(names)))
            prose = (
                min(map(min, axes.values())) > (0 if dialect.is_comment(line) else 1) and candidate == SPACES
            )
            if not prose:
                misfit = misfit or f"line {number}: it names {len(names)} columns, but the rows have {width}"
    if misfit:
        raise ValueError(
            f"{misfit}; name each column, with no spaces or delimiters inside a name or a number"
        )
    return None


def _chosen(header: _Header, sample: list[list[str]], given: Names | None) -> Names:
    """The header's names. The caller's may replace them, unless they put an axis elsewhere."""
    axes = _axes(header.names)
    try:
        if given is not None:
            if any(given.index(axis) not in axes[axis] for axis in AXES):
                raise ValueError(f"the header, {shown(header.line)}, contradicts `columns`; leave that out")
            return _spread(given, [header.names, *sample])
        names = [
            name or (f"column_{index}" if any(fields[index] for fields in sample) else SKIP)
            for index, name in enumerate(header.names)
        ]
        for axis, (index, *others) in axes.items():
            if others:
                raise ValueError(
                    f"both {names[index]!r} and {names[others[0]]!r} may be {axis}; pass `columns`"
                )
            names[index] = axis
        return checked_names(names)
    except ValueError as error:
        raise ValueError(f"line {header.number}: {error}") from None


def _spread(given: Names | None, sample: list[list[str]]) -> Names:
    """Names by position, for the columns that hold anything."""
    used = [any(column) for column in zip(*sample, strict=True)]
    if given is not None and len(given) == len(used):
        return given
    names = iter(positional_names(sum(used), given))
    return [next(names) if is_used else SKIP for is_used in used]


def _unnamed(sample: list[list[str]], given: Names | None, number: int, delimiter: str) -> Names:
    """Names for a file with no header, unless its rows have a second likely reading."""
    if not sample:
        return given or list(AXES)
    columns = [column for column in zip(*sample, strict=True) if any(column)]
    whole = [all(re.fullmatch(r"[+-]?\d{1,18}", field) for field in column) for column in columns]
    doubt = None
    if len(columns) > 3 and whole[0] and not any(whole[1:4]) and len(sample) > 2:
        if (np.diff([int(field) for field in columns[0]]) == 1).all():
            doubt = "the first column may be x or the points' numbers"
    elif len(columns) >= 6 and all(whole) and delimiter == ",":
        doubt = "the commas may mark decimals as well as columns"
    elif not count_numbers(columns[0]):
        doubt = f"the rows start with text, {shown(columns[0][0])}, so x, y and z may be any columns"
    if doubt and given is None:
        raise ValueError(f"line {number}: {doubt}; add a header, or name the columns with `columns`")
    return _spread(given, sample)


def _first_row(head: list[Line], delimiter: str, names: Names, sure: int) -> int:
    """Where the rows start under no header. A line that may be a damaged row is not taken for a title."""
    above = [(number, line) for number, line in head if number < sure and table.count_in(line) is None]
    for number, line in above:
        if _may_be_row(line, split(line, delimiter), names) or sure > head[-1][0]:
            return number
    return sure


def _refuse_unread_header(lines: list[str], delimiter: str, width: int) -> None:
    """Columns are taken by position only if no line above them seems to say otherwise."""
    last = max((n for n, line in table.content((1, lines)) if table.count_in(line) is None), default=0)
    for number, line in enumerate(lines, 1):
        words = re.findall(r"\w+", line.lower())
        axes = list(dict.fromkeys(word for word in words if word in AXES))
        reordered = len(axes) > 1 and (
            tuple(axes) != AXES[: len(axes)] or (width > 3 and words[:2] != ["x", "y"])
        )
        fields = split(line, delimiter)
        fits = number == last and len(fields) == width and sum(map(bool, fields)) >= 3
        sentence = delimiter == SPACES and (width == 3 or re.match(r"\s*[A-Z]\S* .*\b[a-z]{2}", line))
        partial = len(axes) > 1 and len(words) < width
        if reordered or partial or (fits and not (sentence and len(_axes(fields)) < 2)):
            raise ValueError(
                f"line {number}: the header, {shown(line)}, does not name x, y and z in a column each; "
                "rewrite it, or name the columns with `columns`"
            )


def _may_be_row(line: str, fields: list[str], names: Names) -> bool:
    if not any(map(str.isdigit, line)) or re.fullmatch(
        r"\W*\d+([-/.])\d+\1\d+[ T\d:]*[,;\s]*", line
    ):  # a date
        return False
    if not re.search(r"[^\W\d_]", re.sub(r"(?i)nan|inf|(?<=\d)e", "", line)) or re.match(
        r"\W*\d+[.,]\d", line
    ):
        return True
    coordinates = count_numbers(field for field, name in zip(fields, names, strict=False) if name in AXES)
    return coordinates == 3 or (coordinates == 2 and len(fields) == len(names))


def _refuse_rows_above(header: _Header, head: list[Line], delimiter: str) -> None:
    for number, line in head:
        fields = split(line, delimiter)
        if number < header.number and len(fields) >= 3 and count_numbers(fields) == len(fields):
            raise ValueError(
                f"line {number}: {shown(line)} looks like a point, but stands above the header; "
                "move it, or start it with #"
            )


def _types(names: Names, sample: list[list[str]]) -> list[np.dtype[Any]]:
    types: list[np.dtype[Any]] = []
    for index, name in enumerate(names):
        column = [fields[index] for fields in sample]
        values = [field for field in column if field.lower() not in MISSING]
        if name == SKIP:
            types.append(TEXT if any(column) else EMPTY)
        elif name in AXES or not values:
            types.append(NUMBER)
        elif 2 * count_numbers(values) <= len(values):
            types.append(TEXT)
        elif values == column and all(re.fullmatch(r"[1-8]\d{15,18}", field) for field in values):
            types.append(np.dtype(np.int64))  # times in nanoseconds, which float64 would round
        else:
            types.append(NUMBER)
    return types
