"""CSV, with every digit of each number, and text that stays text in a spreadsheet."""

import csv
import io
import re
from typing import Any, BinaryIO

import numpy as np

from ..points.columns import AXES, Columns, blocks
from ..points.dialect import NOT_PLAIN_TEXT
from ..points.table import SAMPLE_LINES
from .values import flattened, require_held

_NEEDS_APOSTROPHE = re.compile(NOT_PLAIN_TEXT)


def write(file: BinaryIO, points: np.ndarray, attributes: Columns) -> None:
    columns = dict(zip(AXES, points.T, strict=True)) | flattened(attributes)
    if quoted := [name for name in columns if name.strip() != name.strip().strip("'")]:
        raise ValueError(f"an apostrophe at either end of a CSV name reads as a quote; rename {quoted[0]!r}")
    texts = {name: values for name, values in columns.items() if values.dtype.kind == "T"}
    for name, values in texts.items():
        one_line = np.array([not re.search("[\0\r\n]", value) for value in values], bool)
        require_held(one_line, values, name, "but a point is one line of a CSV file; write .npz")
    # A spreadsheet takes UTF-8 for Windows-1252 unless it starts with a byte-order mark.
    only_ascii = all(text.isascii() for values in (columns, *texts.values()) for text in values)
    file.write(b"" if only_ascii else "\ufeff".encode())
    _write_lines(file, [[_as_text(name)] for name in columns], csv.QUOTE_MINIMAL)
    for start, rows in blocks(len(points)):
        cells = {name: values[start : start + rows] for name, values in columns.items()}
        lists = {name: (a.astype(np.uint8) if a.dtype == bool else a).tolist() for name, a in cells.items()}
        for name, values in columns.items():
            if not start and values.dtype.kind in "iu" and (digits := _digits_to_show(values)):
                lists[name][0] = str(lists[name][0]).zfill(digits + (int(values[0]) < 0))
        for name in texts:
            lists[name] = [value and _as_text(value) for value in lists[name]]
            if rows and not start and not any(lists[name][: SAMPLE_LINES - 1]):
                lists[name][0] = "'"  # a reader that saw only empty cells would expect numbers
        _write_lines(file, list(lists.values()), csv.QUOTE_NONNUMERIC)


def _digits_to_show(integers: np.ndarray) -> int:
    """The width to pad the first value to, if a reader of the first rows would choose too narrow a type."""

    def needed(values: np.ndarray) -> int:
        low, high = int(values.min(initial=0)), int(values.max(initial=0))
        return 20 if high >= 2**63 else 16 if max(-low, high) > 2**53 else 0

    return digits if (digits := needed(integers)) > needed(integers[: SAMPLE_LINES - 1]) else 0


def _as_text(value: str) -> str:
    """A spreadsheet runs "=1+1" and makes a number of "007" despite quotes, but not after an apostrophe."""
    return f"'{value}" if _NEEDS_APOSTROPHE.match(value) else value


def _write_lines(file: BinaryIO, columns: list[list[str]], quoting: Any) -> None:
    csv.writer(text := io.StringIO(), quoting=quoting, lineterminator="\n").writerows(
        zip(*columns, strict=True)
    )
    file.write(text.getvalue().encode())
