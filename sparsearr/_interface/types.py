"""The types that pass between users, operations and back ends."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
import numpy.typing as npt


class SupportsDLPack(Protocol):
    """Another framework's array, which is read without a copy."""

    def __dlpack_device__(self) -> tuple[Any, int]: ...


Array: TypeAlias = np.ndarray
"""A NumPy or CuPy array. CuPy has no type stubs and follows NumPy's interface, so one type describes both."""

ArrayLike: TypeAlias = npt.ArrayLike | SupportsDLPack
"""What a caller may pass for an array."""

IntPerAxis: TypeAlias = int | np.integer | Sequence[int] | np.ndarray
"""One integer for all spatial axes, or one for each."""

FloatPerAxis: TypeAlias = float | np.number | Sequence[float] | np.ndarray
"""One number for all spatial axes, or one for each."""

Box: TypeAlias = tuple[tuple[int, ...], tuple[int, ...]]
"""The least and the greatest value in each column of some sites, the batch id first."""


class Segments(NamedTuple):
    """Segment `s` is the input rows `members[starts[s] : starts[s + 1]]`. Any later members are not read."""

    starts: Array  # int64
    members: Array  # int32


def ceil_div(a: int, b: int) -> int:
    """`a / b`, rounded up."""
    return -(-a // b)
