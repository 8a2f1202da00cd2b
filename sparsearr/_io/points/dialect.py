"""How a text file splits its lines and spells its numbers."""

import csv
import re
from collections import Counter
from collections.abc import Iterable

SPACES = " "
# In order of precedence. Commas come last, as they may be decimal marks.
DELIMITERS = (";", "\t", "|", ", ", SPACES, ",")
MISSING = frozenset(["", "-", "na", "n/a", "#n/a", "null", "none"])

_WORD = re.compile(r'"[^"]*"(?![^ \t])|[^ \t]+')
_NOTHING = re.compile(r'[\s,;|"\x1a\ufeff]*')
# A spreadsheet's error in the first column, such as #N/A or ###, is not a comment.
_COMMENT = re.compile(r'\s*"?(?:#(?!N/A|[A-Z/0]+[!?]|#+[,;\t]-?\d)|//)')
_GAP = "[ '\u00a0\u2009\u202f\u2019]"  # between thousands, whatever the decimal mark
_PLAIN = {
    mark: re.compile(rf"[+-]?(?:(?:{digits})(?:e[+-]?\d+)?|nan|inf|infinity)", re.I | re.A)
    for mark, digits in ((".", r"\d+(?:\.\d*)?|\.\d+"), (",", r"\d+(?:,\d+)?|,\d+"))
}
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{other}]|{_GAP})\d{{3}}(?:\1\d{{3}})*(?:[{mark}]\d+)?", re.A)
    for mark, other in (".,", ",.")
}
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # 1.234 is about one, or about a thousand

Line = tuple[int, str]  # its number, from 1, and its text


def is_blank(line: str) -> bool:
    return _NOTHING.fullmatch(line) is not None


def is_comment(line: str) -> bool:
    return _COMMENT.match(line) is not None


def shown(text: str) -> str:
    """For a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def split(line: str, delimiter: str) -> list[str]:
    """The fields, without their quotes and padding. A line with an unclosed quote has none."""
    if delimiter == SPACES:
        fields = [word[1:-1] if word[0] == word[-1] == '"' else word for word in _WORD.findall(line)]
    elif '"' not in line or len(delimiter) > 1:
        fields = line.split(delimiter)
    elif line.count('"') % 2 and re.search(rf'(?:^|[{delimiter}]) *"[^"]*$', line):
        return []
    else:
        try:
            fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        except csv.Error:  # a field of over 128 KiB
            return []
    return [field.strip().replace("\u2212", "-") for field in fields]


def marks_of(field: str) -> str:
    """The decimal marks under which the field is a number."""
    return "".join(mark for mark in ".," if _PLAIN[mark].fullmatch(field) or _GROUPED[mark].fullmatch(field))


def count_numbers(fields: Iterable[str]) -> int:
    return sum(bool(marks_of(field)) for field in fields)


def find_delimiter(lines: list[str]) -> str:
    """The delimiter that gives three numbers in the most lines. Later lines win a tie."""
    if votes := Counter(filter(None, map(_delimiter_of, reversed(lines)))):
        return votes.most_common(1)[0][0]
    # No line is a point. The error should still speak of the columns that the writer meant.
    return next((d for d in DELIMITERS if lines and len(split(lines[-1], d)) >= 3), SPACES)


def _delimiter_of(line: str) -> str | None:
    for delimiter in DELIMITERS:
        fields = split(line, delimiter)
        if count_numbers(fields) < 3:
            continue
        if delimiter == ", " and not any("," in field and marks_of(field) for field in fields):
            return ","
        if delimiter == "\t" and any(
            not marks_of(f) and count_numbers(f.split()) == len(f.split()) > 1 for f in fields
        ):
            continue  # tabs and spaces both separate
        return delimiter
    return None


class Spelling:
    """A file's decimal mark, which is unknown until a number shows one, and its use of thousands marks."""

    def __init__(self, mark: str | None = None) -> None:
        self.mark = mark
        self._grouped = False

    def settle(self, columns: list[list[tuple[int, str]]], delimiter: str) -> None:
        """Choose the mark from a sample of each numeric column, as line numbers and fields."""
        cells = sorted(cell for column in columns for cell in column)
        sure = [(marks, field) for _, field in cells if len(marks := marks_of(field)) == 1]
        unsure = {
            mark: [cell for cell in cells if mark in cell[1] and _EITHER.fullmatch(cell[1])] for mark in ".,"
        }
        if sure:
            self.mark = Counter(mark for mark, _ in sure).most_common(1)[0][0]
            other = "," if self.mark == "." else "."
            self._grouped = any(mark == self.mark and other in field for mark, field in sure)
        elif unsure[","]:
            # 987 beside 1,234 is how thousands look, and so is a comma that had to be quoted.
            mixed = any(
                any(re.fullmatch(r"[+-]?\d+", field) for _, field in column)
                and any("," in field for _, field in column)
                for column in columns
            )
            if mixed or unsure["."] or delimiter == ",":
                number, field = unsure[","][0]
                raise ValueError(
                    f"line {number}: the comma in {field!r} may mark decimals or thousands; "
                    "save the numbers with decimal points and no thousands marks"
                )
            self.mark = ","
        elif unsure["."]:
            self.mark = "."

    def plain(self, field: str) -> str | None:
        """The number as Python spells it, or None if it is not one in this file."""
        mark = self.mark or "."
        if _PLAIN[mark].fullmatch(field):
            return field.replace(",", ".")
        grouped = _GROUPED[mark].fullmatch(field)
        if grouped and (self._grouped or not _EITHER.fullmatch(field)):
            return field.replace(grouped[1], "").replace(",", ".")
        return None
