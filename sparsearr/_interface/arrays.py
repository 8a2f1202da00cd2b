"""Allocating, converting and moving arrays. Every new array is C-contiguous and 64-byte aligned."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from .types import Array


class Arrays(Protocol):
    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array: ...

    def full(self, shape: int | tuple[int, ...], value: float, dtype: DTypeLike) -> Array: ...

    def arange(self, count: int, dtype: DTypeLike = np.int32) -> Array: ...

    def from_host(self, array: Array) -> Array: ...

    def to_host(self, array: Array) -> Array: ...

    def from_dlpack(self, source: Any) -> Array: ...

    def copy(self, array: Array, dtype: DTypeLike | None = None) -> Array:
        """A new array, from one of any layout."""

    def readonly_copy(self, array: Array) -> Array:
        """A copy to hand out in place of internal state.

        It is read-only, so that a futile write is an error.
        """

    def contiguous(self, array: Array) -> Array:
        """The array itself if kernels can read it as it lies, else a copy."""

    def astype(self, array: Array, dtype: DTypeLike) -> Array:
        """A contiguous array in another type; the array itself if it has that type."""

    def apply(self, function: Callable[..., Any], *operands: Any, **options: Any) -> Any:
        """A NumPy function on arrays of this device and Python numbers. Like a kernel, it never warns."""

    def add(self, first: Array, second: Array) -> Array:
        """The sum of two arrays of one type and shape, with at least one axis."""

    def concatenate(self, parts: Sequence[Array], axis: int, dtype: DTypeLike) -> Array: ...

    def nonzero(self, rows: Array) -> Array:
        """The numbers, int64, of the rows of a 2-D array that hold anything but zeros."""

    def gather_rows(self, array: Array, index: Array) -> Array:
        """`array[index]` for a 1-D index, with zeros where it is -1."""

    def scatter_rows(self, array: Array, index: Array, size: int) -> Array:
        """`size` rows of zeros, with `array[i]` in row `index[i]`.

        Indices are distinct, or -1 to skip a row.
        """
