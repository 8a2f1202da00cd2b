"""What the readers share: naming a file's columns, and making a cloud of them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

Names = list[str]
Columns = dict[str, np.ndarray]
Cloud = tuple[np.ndarray, Columns]

AXES = ("x", "y", "z")
SKIP = "_"  # the name of a column that is left out
MAX_VALUES = 1 << 16  # of one field of one point
BLOCK_ROWS = 1 << 18  # read at a time, so that no count in a header sizes an allocation


def given_names(columns: Sequence[str] | str | None) -> Names | None:
    """The `columns` argument, checked."""
    if columns is None:
        return None
    names = columns.replace(",", " ").split() if isinstance(columns, str) else columns
    listed = isinstance(names, Sequence) or (isinstance(names, np.ndarray) and names.ndim)
    if not listed or not all(isinstance(name, str) for name in names):
        raise TypeError(f"columns must be a list of names, such as ['x', 'y', 'z', 'label'], not {columns!r}")
    try:
        return checked_names(names)
    except ValueError as error:
        raise ValueError(f"columns must name each column of the file once, but {error}") from None


def checked_names(names: Iterable[str]) -> Names:
    """The names in lower case. They must be distinct, and hold x, y and z."""
    lower = [str(name).strip().lower() for name in names]
    if repeated := [name for name, count in Counter(lower).items() if count > 1 and name != SKIP]:
        raise ValueError(f"two columns are named {repeated[0]!r}")
    if missing := [axis for axis in AXES if axis not in lower]:
        raise ValueError(f"no column is named {' or '.join(missing)} (the names are {', '.join(lower)})")
    return lower


def positional_names(width: int, given: Names | None) -> Names:
    """Names for columns that have none: the caller's, or else x, y, z, column_3, column_4 and so on."""
    if given is None:
        return [*AXES, *(f"column_{index}" for index in range(3, width))]
    if len(given) != width:
        raise ValueError(f"it has {width} columns, but `columns` names {len(given)}; name every one")
    return given


def refuse_names(given: Names | None) -> None:
    """For a format that names its own columns."""
    if given is not None:
        raise ValueError("it names its own columns; leave out `columns`, which is for files that do not")


def by_name(names: Iterable[str], arrays: Iterable[np.ndarray]) -> Columns:
    return {name: array for name, array in zip(checked_names(names), arrays, strict=True) if name != SKIP}


def numbered(name: str, count: int) -> Names:
    """The names of a field that has `count` values for each point."""
    if not 0 <= count <= MAX_VALUES:
        raise ValueError(f"{name} claims {count:,} values for each point")
    return [name if count == 1 or name == SKIP else f"{name}_{index}" for index in range(count)]


def to_cloud(columns: Columns) -> Cloud:
    """The points and the attributes, as writable, contiguous arrays in the machine's byte order."""
    axes = [columns[axis] for axis in AXES]
    for name, axis in zip(AXES, axes, strict=True):
        if axis.ndim != 1 or axis.dtype.kind not in "fiu":
            raise ValueError(f"its {name} is {axis.dtype} of shape {axis.shape}; expected one number a point")
    single = all(axis.dtype.type is np.float32 for axis in axes)
    with np.errstate(invalid="ignore"):  # a signalling NaN
        points = np.stack(axes, axis=1, dtype=np.float32 if single else np.float64)
    types = {name: a.dtype if a.dtype.isnative else a.dtype.newbyteorder() for name, a in columns.items()}
    return points, {name: a.astype(types[name], "C") for name, a in columns.items() if name not in AXES}


def blocks(count: int) -> Iterator[tuple[int, int]]:
    """The start and the length of each block of `count` rows. No rows make one block."""
    for start in range(0, max(count, 1), BLOCK_ROWS):
        yield start, min(BLOCK_ROWS, count - start)
