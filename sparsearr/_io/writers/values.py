"""What the writers share: checking the caller's arrays, and that a format's types can hold them."""

from collections.abc import Container, Mapping

import numpy as np
import numpy.typing as npt

from ..._core import checks
from ..._core.backends import CPU
from ..._interface.types import ArrayLike
from ..points.columns import AXES, SKIP, Columns, numbered

TEXT_KINDS = "SUTO"


def on_host(value: ArrayLike, name: str) -> np.ndarray:
    """Numbers from any device, in a type that every format has a name for or can widen."""
    if isinstance(value, np.ndarray) and value.dtype.isnative:  # a column of a table need not be copied
        array = checks.strided_array(value, name, CPU)
    else:
        array = checks.host_copy(value, name)
    return array.astype(np.float32) if array.dtype.name in ("float16", "bfloat16") else array


def positions(value: ArrayLike, name: str) -> np.ndarray:
    """`(N, 3)` float32 or float64."""
    array = on_host(value, name)
    if array.ndim != 2 or array.shape[1] != 3:
        raise ValueError(f"{name} must have shape (N, 3), not {array.shape}")
    return array if array.dtype.kind == "f" else exactly(array, np.float64, name)


def checked_attributes(attributes: Mapping[str, ArrayLike], rows: int) -> Columns:
    """Numbers or text, `(rows,)` or `(rows, C)`, under names that `read_points` can tell apart."""
    columns = {}
    for name, value in attributes.items():
        if not isinstance(name, str):
            raise TypeError(f"attributes must be named by strings, not {name!r}")
        array = np.asarray(value) if isinstance(value, list | tuple | np.ndarray) else None
        if array is not None and array.dtype.kind in TEXT_KINDS:
            if array.dtype.kind == "O" and not all(isinstance(item, str) for item in array.flat):
                raise TypeError(f"attribute {name!r} must hold numbers alone or text alone")
            array = array.astype(np.dtypes.StringDType())
        else:
            array = on_host(value, f"attribute {name!r}")
        if array.ndim not in (1, 2) or len(array) != rows or 0 in array.shape[1:]:
            raise ValueError(
                f"attribute {name!r} must have shape ({rows},) or ({rows}, C), not {array.shape}"
            )
        columns[name] = array
    _require_distinct(list(columns))
    return columns


def flattened(columns: Columns, whole: Container[str] = ()) -> Columns:
    """An `(N, C)` attribute `h` becomes `h_0`, `h_1` and so on, unless `whole` has its lower-case name."""
    pairs = []
    for name, array in columns.items():
        if array.ndim == 1 or name.strip().lower() in whole:
            pairs.append((name, array))
        else:
            pairs += zip(numbered(name, array.shape[1]), array.T, strict=True)
    _require_distinct([name for name, _ in pairs])
    return dict(pairs)


def _require_distinct(names: list[str]) -> None:
    taken = {*AXES, SKIP, ""}
    for name in names:
        if (key := name.strip().lower()) in taken or not name.isprintable():
            raise ValueError(f"the name {name!r} is taken, in any case, or is no name; rename that attribute")
        taken.add(key)


def require_numbers(values: np.ndarray, name: str) -> None:
    if values.dtype.kind in TEXT_KINDS:
        raise ValueError(f"{name} is text, which this format cannot hold; number it, or write .csv or .npz")


def unchanged_in(values: np.ndarray, dtype: npt.DTypeLike) -> np.ndarray:
    """Whether each value survives the conversion. A float may round to a narrower one, but not overflow."""
    with np.errstate(invalid="ignore", over="ignore"):
        converted = values.astype(dtype)
        if values.dtype.kind == converted.dtype.kind == "f":
            return np.isfinite(converted) == np.isfinite(values)
        return (converted == values) & (converted.astype(values.dtype) == values)


def exactly(values: np.ndarray, dtype: npt.DTypeLike, name: str) -> np.ndarray:
    require_held(unchanged_in(values, dtype), values, name, f"which {np.dtype(dtype)} cannot hold")
    return values.astype(dtype)


def require_held(held: np.ndarray, values: np.ndarray, name: str, reason: str, first_row: int = 0) -> None:
    if not held.all():
        at = tuple(np.argwhere(~held)[0])
        raise ValueError(f"{name} is {values[at]!s} in row {first_row + at[0]:,}, {reason}")
