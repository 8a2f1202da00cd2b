"""Which columns of a text file are x, y and z: by its header, or by position where nothing says otherwise."""

import re
from typing import NamedTuple

from . import dialect, table
from .columns import AXES, SKIP, Names, checked_names, positional_names
from .dialect import SPACES, count_numbers, is_whole, shown, split

Rows = list[list[str]]

_ADVICE = "name the columns with `columns`"
_MAP = "east(ing)?|e|longitude|long?|lng north(ing)?|n|latitude|lat elev(ation)?|height|h|altitude|alt"
_UNIT = r"([ _-]?coord(inate)?|[ _/](m|mm|cm|ft))?( ?[(\[].*[)\]])?"
_SENTENCE = re.compile(r"^\W*[A-Z]\S* .*\b[a-z]{2}| (the|of|by|with|in|from|on|for|and|at|is|to) ")
_PREFIX = r"((pos|position|points?|coord)[ _.]?)?"
# Each axis's names, the surest first: "x"; "pos.x" or "X (m)"; "Easting"; Ouster's "X1" or VTK's "Points:0".
_NAMES = {
    axis: [axis, _PREFIX + axis + _UNIT, f"{_PREFIX}({words}){_UNIT}", rf"{axis}\d{_UNIT}|points\w*[:_]{n}"]
    for n, (axis, words) in enumerate(zip(AXES, _MAP.split(), strict=True))
}


class Header(NamedTuple):
    number: int
    line: str
    names: Names


def axes_in(names: Names) -> dict[str, list[int]]:
    """The columns that may be each axis, by the surest kind of name that any has."""
    return {
        axis: found
        for axis, patterns in _NAMES.items()
        for pattern in reversed(patterns)
        if (found := [index for index, name in enumerate(names) if re.fullmatch(pattern, name, re.I)])
    }


def _fields(line: str, delimiter: str) -> Names:
    line = re.sub(r"^\s*(?:#+|//|%) *(?:\w+: +)?", "", line)
    line = re.sub(r" +(?=[(\[])", "", line) if delimiter == SPACES else line
    return [field.strip("'") for field in split(line, delimiter)]


def find(lines: list[str], delimiter: str, sample: Rows) -> Header | None:
    """The last of the lines that names x, y and z, with a name for each column."""
    misfit = None
    for number, line in reversed(list(enumerate(lines, 1))):
        for candidate in (delimiter, *dialect.DELIMITERS):  # np.savetxt writes a header as it is given
            if len(axes := axes_in(names := _fields(line, candidate))) < 3:
                continue
            while not names[-1]:
                names.pop()
            width = len(sample[0]) if sample else len(names)
            if len(names) <= width and not any(any(fields[len(names) :]) for fields in sample):
                return Header(number, line, names + [""] * (width - len(names)))
            in_prose = min(map(min, axes.values())) > (0 if dialect.NO_CONTENT.match(line) else 1)
            if not (in_prose and candidate == SPACES):
                misfit = misfit or f"line {number}: it names {len(names)} columns, but the rows have {width}"
    if misfit:
        raise ValueError(f"{misfit}; name each, with no spaces or delimiters in a name or a number")
    return None


def names_under(header: Header, sample: Rows, given: Names | None) -> Names:
    """The header's names. The caller's may replace them, unless they put an axis elsewhere."""
    axes = axes_in(header.names)
    try:
        if given is not None:
            if any(given.index(axis) not in axes[axis] for axis in AXES):
                raise ValueError(f"the header, {shown(header.line)}, contradicts `columns`; leave that out")
            return _by_position(given, [header.names, *sample])
        names = [
            name or (f"column_{index}" if any(fields[index] for fields in sample) else SKIP)
            for index, name in enumerate(header.names)
        ]
        for axis, (index, *others) in axes.items():
            if others:
                raise ValueError(f"both {names[index]!r} and {names[others[0]]!r} may be {axis}; {_ADVICE}")
            names[index] = axis
        return checked_names(names)
    except ValueError as error:
        raise ValueError(f"line {header.number}: {error}") from None


def _by_position(given: Names | None, sample: Rows) -> Names:
    """Names by position, for the columns that hold anything."""
    used = [any(column) for column in zip(*sample, strict=True)]
    if given is not None and len(given) == len(used):
        return given
    names = iter(positional_names(sum(used), given))
    return [next(names) if is_used else SKIP for is_used in used]


def names_without_header(sample: Rows, given: Names | None, number: int, delimiter: str) -> Names:
    """x, y and z come first, unless the rows have a second likely reading."""
    columns = [column for column in zip(*sample, strict=True) if any(column)]
    if given is None and columns and (doubt := _doubt(columns, delimiter)):
        raise ValueError(f"line {number}: {doubt}; {_ADVICE}")
    return _by_position(given, sample) if sample else given or list(AXES)


def _doubt(columns: list[tuple[str, ...]], delimiter: str) -> str | None:
    kinds = "".join("i" if is_whole(c) else "f" if count_numbers(c) else "t" for c in columns)  # or text
    first, wide = columns[0], len(columns) > 3
    if kinds[0] == "t":
        return f"the rows start with text, {shown(first[0])}, so x, y and z may be any columns"
    counts = wide and kinds[0] == "i" and len(first) > 9 and len(set(columns[1])) > len(first) / 2
    counts = counts and all(int(field) == count for count, field in enumerate(first, int(first[0])))
    if counts or (len(first) > 1 and re.match("ii?fff", kinds)):
        return "the first column may be x or the points' numbers"
    if wide and all(re.match(r"\d{10}|\d[.,]\d+e\+?(0?9|1\d)$", field, re.I) for field in first):
        return "the first column looks like times, not x"
    if re.fullmatch("i{6,}", kinds) and delimiter == ",":
        return "the commas may mark decimals as well as columns"
    return None


def refuse_unread(lines: list[str], delimiter: str, width: int) -> None:
    """Columns are taken by position only if no line above them seems to say otherwise."""
    last = max((n for n, line in table.content((1, lines)) if table.count_in(line) is None), default=0)
    listed = ""  # the axes that have a line each, as where a header runs down the page
    for number, line in enumerate(lines, 1):
        words = re.findall(r"[^\W_]+", line.lower())
        axes = "".join(dict.fromkeys(word for word in words if word in AXES))
        listed += axes * (len(axes) == 1 and axes not in listed)
        leading = "xyz".startswith(axes) and (width == 3 or words[:2] == ["x", "y"])
        doubt = len(axes) > 1 and not (leading and len(re.findall(r"\w+", line)) >= width)
        doubt |= len(listed) == 3 and (width > 3 or listed != "xyz")
        for candidate in (delimiter, *",;\t ") if width > 3 else [delimiter] * (number == last):
            names = _fields(line, candidate)
            prose = candidate == SPACES and (width == 3 or _SENTENCE.search(line)) and len(axes_in(names)) < 2
            fits = len(names) == width or (candidate == delimiter != SPACES and len(names) > 3)
            named = [name for name in names if name and (number == last or not count_numbers([name]))]
            doubt |= fits and len(named) >= 3 and not prose
        if doubt or words[:1] == ["ncols"]:  # which opens a raster of heights
            cause = f"the header, {shown(line)}, does not name x, y and z in a column each"
            raise ValueError(f"line {number}: {cause}; {_ADVICE}")
