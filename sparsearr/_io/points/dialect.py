"""How a text file splits its lines and spells its numbers."""

import csv
import re
from collections import Counter
from collections.abc import Iterable

SPACES = " "
# In order of precedence. Commas come last, as they may be decimal marks.
DELIMITERS = (";", "\t", "|", ", ", SPACES, ",")
MISSING = frozenset(["", "-", "na", "n/a", "#n/a", "null", "none"])
# Text that a spreadsheet would take for a formula, a number or a date, unless an apostrophe goes before it.
NOT_PLAIN_TEXT = r"(?i:[-=+@]|(?![^']+'$)(?:[\W\d]|[a-z]{3,9}[-/ .]*\d+\s*$|(?:%s)\s*$))"
NOT_PLAIN_TEXT %= "|".join(["true", "false", "nan", "inf", "infinity", *sorted(MISSING)])
# A blank line or a comment. A spreadsheet's error in the first column, such as #N/A or ###, is neither.
NO_CONTENT = re.compile(r'[\s,;|"]*$|\s*"?(?:#(?!N/A|[A-Z/0]+[!?]|#+[,;\t]-?\d)|//)')

_GAP = "[ '\u00a0\u2009\u202f\u2019]"  # between thousands, whatever the decimal mark
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{other}]|{_GAP})\d{{3}}(?:\1\d{{3}})*(?:[{mark}]\d+)?", re.A)
    for mark, other in (".,", ",.")
}
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # 1.234 is about one, or about a thousand
_WITH_MINUS = re.compile(r"(?i)\s*(?:[\u2212+\d.,][-\u2212+\d.,e'\u2019\s]*|\u2212(?:inf|infinity|nan)\s*)")

Line = tuple[int, str]  # its number, from 1, and its text


def shown(text: str) -> str:
    """For a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def split(line: str, delimiter: str) -> list[str]:
    """The fields, without their quotes and padding. A line with an unclosed quote has none."""
    if delimiter == SPACES:
        line = line.replace("\t", " ").strip()
    elif len(delimiter) > 1:
        line, delimiter = line.replace(delimiter, "\0"), "\0"
    try:
        fields = next(csv.reader([line + "\n"], delimiter=delimiter, skipinitialspace=True)) or [""]
    except csv.Error:  # a field of over 128 KiB
        return []
    if "\u2212" in line:
        fields = [f.replace("\u2212", "-") if _WITH_MINUS.fullmatch(f) else f for f in fields]
    return [] if fields[-1].endswith("\n") else [field.strip() for field in fields]


def plain(field: str, mark: str, thousands: bool = True) -> str | None:
    """The number as Python spells it, if the field is one under this decimal mark."""
    if (grouped := _GROUPED[mark].fullmatch(field)) and (thousands or not _EITHER.fullmatch(field)):
        field = field.replace(grouped[1], "")
    if not field.isascii() or re.search("[_,]" if mark == "." else r"[_.]|,(?!\d)", field):
        return None
    try:
        float(field := field.replace(",", "."))
    except ValueError:
        return None
    return field


def marks_of(field: str) -> str:
    """The decimal marks under which the field is a number."""
    return "".join(mark for mark in ".," if plain(field, mark))


def count_numbers(fields: Iterable[str]) -> int:
    return sum(bool(marks_of(field)) for field in fields)


def is_whole(column: Iterable[str]) -> bool:
    return all(re.fullmatch(r"[+-]?\d{1,20}", field, re.A) for field in column)


def find_delimiter(lines: list[str]) -> str:
    """The delimiter that gives three numbers in the most lines. Later lines win a tie."""
    if votes := Counter(filter(None, map(_delimiter_of, reversed(lines)))):
        return votes.most_common(1)[0][0]
    # No line is a point. The error should still speak of the columns that the writer meant.
    return next((d for d in DELIMITERS if lines and len(split(lines[-1], d)) >= 3), SPACES)


def _delimiter_of(line: str) -> str | None:
    for delimiter in [","] * (',"' in line) + [*DELIMITERS]:  # quoted text may hold numbers and spaces
        if count_numbers(fields := split(line, delimiter)) < 3:
            continue
        if delimiter == ", " and not any("," in field and marks_of(field) for field in fields):
            return ","
        spaced = (not marks_of(f) and count_numbers(f.split()) == len(f.split()) > 1 for f in fields)
        if not (delimiter == "\t" and any(spaced)):  # or else tabs and spaces both separate
            return delimiter
    return None


def decimal_mark(columns: list[list[Line]], delimiter: str) -> tuple[str | None, bool]:
    """From a sample of each numeric column: the mark if any shows, and whether the other marks thousands."""
    cells = sorted(cell for column in columns for cell in column)
    if sure := [(marks, field) for _, field in cells if len(marks := marks_of(field)) == 1]:
        mark = Counter(mark for mark, _ in sure).most_common(1)[0][0]
        return mark, any(own == mark and ".,".replace(mark, "") in field for own, field in sure)
    unsure = {field[-4]: (number, field) for number, field in reversed(cells) if _EITHER.fullmatch(field)}
    # 987 beside 1,234 is how thousands look, and so is a comma that had to be quoted.
    mixed = (any(is_whole([f]) for _, f in column) and any("," in f for _, f in column) for column in columns)
    if "," in unsure and ("." in unsure or delimiter == "," or any(mixed)):
        raise ValueError(
            f"line {unsure[','][0]}: the comma in {unsure[','][1]!r} may mark decimals or thousands; "
            "save the numbers with decimal points and no thousands marks"
        )
    return next(iter(unsure), None), False
