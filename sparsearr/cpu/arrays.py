"""Allocating, converting and moving NumPy arrays. Every new array is C-contiguous and 64-byte aligned."""

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike

from .runtime.jit import In, Out, kernel
from .runtime.pool import borrow
from .runtime.threads import parallel
from .simd.half import narrow_bfloat16, narrow_float16, widen_bfloat16, widen_float16
from .simd.streaming import STREAMED_BYTES, flush, rows_ahead, write
from .simd.vectors import CACHE_LINE, lanes, load, prefetch

_SHARED_COPY_BYTES = 1 << 20
_SINGLE = np.dtype(np.float32)
_WIDEN = {"float16": widen_float16, "bfloat16": widen_bfloat16}
_NARROW = {"float16": narrow_float16, "bfloat16": narrow_bfloat16}


def empty(shape: int | tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    dtype = np.dtype(dtype)
    size = math.prod(shape) if isinstance(shape, tuple) else int(shape)
    memory = borrow(int(size) * dtype.itemsize + CACHE_LINE)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory.data))  # quicker than `.ctypes.data`
    return np.ndarray(shape, dtype, memory, -address % CACHE_LINE)


def full(shape: int | tuple[int, ...], value: float, dtype: DTypeLike) -> np.ndarray:
    result = empty(shape, dtype)
    result.fill(value)
    return result


def arange(count: int, dtype: DTypeLike = np.int32) -> np.ndarray:
    return np.arange(count, dtype=dtype)


def from_host(array: np.ndarray) -> np.ndarray:
    return array


def to_host(array: np.ndarray) -> np.ndarray:
    return array


def from_dlpack(source: Any) -> np.ndarray:
    return np.from_dlpack(source)


def copy(array: np.ndarray, dtype: DTypeLike | None = None) -> np.ndarray:
    result = empty(array.shape, array.dtype if dtype is None else dtype)
    if _is_worth_sharing(result, array):
        _copy_rows(array, result, 0)
        return result
    if result.itemsize >= array.itemsize:
        np.copyto(result, array, casting="unsafe")
        return result
    with np.errstate(over="ignore"):  # too large a value becomes infinite, as in the kernels
        np.copyto(result, array, casting="unsafe")
    return result


def readonly_copy(array: np.ndarray) -> np.ndarray:
    result = copy(array)
    result.flags.writeable = False
    return result


def contiguous(array: np.ndarray) -> np.ndarray:
    flags = array.flags
    if flags.c_contiguous and flags.aligned and array.dtype.isnative:
        return array
    return copy(array, array.dtype.newbyteorder("=") if not array.dtype.isnative else None)


def astype(array: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    dtype = np.dtype(dtype)
    if array.dtype == dtype:
        return array
    if dtype == _SINGLE and array.dtype.type.__name__ in _WIDEN:
        convert, source, target = _WIDEN[array.dtype.type.__name__], "u2", "u4"
    elif array.dtype == _SINGLE and dtype.type.__name__ in _NARROW:
        convert, source, target = _NARROW[dtype.type.__name__], "u4", "u2"
    else:
        return copy(array, dtype)
    result = empty(array.shape, dtype)
    parallel(convert, array.size, array.ravel().view(source), result.ravel().view(target), ns=array.size / 5)
    return result


def widen(array: np.ndarray) -> np.ndarray:
    """A float array in the type that it is computed in: float32 for the half types."""
    return astype(array, _SINGLE) if array.itemsize == 2 else array


def apply(function: Callable[..., Any], *operands: Any, **options: Any) -> Any:
    with np.errstate(all="ignore"):
        return function(*operands, **options)


def add(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    result = empty(first.shape, first.dtype)

    def work(start: int, stop: int) -> None:
        apply(np.add, first[start:stop], second[start:stop], out=result[start:stop])

    parallel(work, len(result), ns=result.nbytes / 8)
    return result


def concatenate(parts: Sequence[np.ndarray], axis: int, dtype: DTypeLike) -> np.ndarray:
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    result = empty(tuple(shape), dtype)
    if axis != 1 or not all(_is_worth_sharing(result, part) for part in parts):
        return np.concatenate(parts, axis, out=result, casting="unsafe")
    first = 0
    for part in parts:
        _copy_rows(part, result, first)
        first += part.shape[1]
    return result


def _is_worth_sharing(target: np.ndarray, source: np.ndarray) -> bool:
    """Whether this is a large copy of whole rows, which `_copy_rows` can do."""
    if source.nbytes < _SHARED_COPY_BYTES or source.ndim != 2 or source.dtype != target.dtype:
        return False
    return source.strides[1] == source.itemsize and source[0].nbytes < _SHARED_COPY_BYTES


def _copy_rows(source: np.ndarray, result: np.ndarray, column: int) -> None:
    """To a new result's columns from this one on, with several threads. Whole cache lines are streamed."""
    size, step, left, ns = source[0].nbytes, source.strides[0], column * result.itemsize, source.nbytes / 8
    whole_lines = math.gcd(size, step, left, result.strides[0]) % CACHE_LINE == 0
    if whole_lines and result.nbytes >= STREAMED_BYTES and step > 0 and source.ctypes.data % 4 == 0:
        span = (len(source) - 1) * step + size
        words, target = as_strided(source.view(_SINGLE), (1, span // 4), (span, 4)), result.view(_SINGLE)
        parallel(_stream_rows, len(source), words, step // 4, size // 4, target, left // 4, ns=ns)
    else:  # NumPy moves short rows much faster if each is one item
        columns = result[:, column : column + source.shape[1]]
        target, source = (array.view(f"V{size}")[:, 0] for array in (columns, source))
        parallel(lambda a, b: np.copyto(target[a:b], source[a:b]), len(source), ns=ns)


@kernel
def _stream_rows(start: int, stop: int, words: In, step: int, size: int, y: Out, left: int) -> None:
    """`y[i, left:][:size] = words[0, i * step :][:size]`, where the floats stand for any bits."""
    n, ahead = lanes(y), rows_ahead(y)
    for i in range(start, stop):
        for c in range(0, size, n):
            prefetch(words, (i + ahead) * step + c)
            write(y, i, left + c, load(words, 0, i * step + c, i * step + c + n), i)
    flush()


def nonzero(rows: np.ndarray) -> np.ndarray:
    return np.flatnonzero(rows.astype(bool, copy=False).any(axis=1))


def gather_rows(array: np.ndarray, index: np.ndarray) -> np.ndarray:
    result = empty((len(index), *array.shape[1:]), array.dtype)
    if result.size:
        parallel(_gather_rows, len(index), _words(array), index, _words(result), ns=result.nbytes / 10)
    return result


def scatter_rows(array: np.ndarray, index: np.ndarray, size: int) -> np.ndarray:
    result = full((size, *array.shape[1:]), 0, array.dtype)
    if result.size:
        parallel(_scatter_rows, len(index), _words(array), index, _words(result), ns=array.nbytes / 10)
    return result


def _words(array: np.ndarray) -> np.ndarray:
    """Rows as unsigned integers, so that types of one size share a kernel."""
    return array.reshape(len(array), math.prod(array.shape[1:])).view(f"u{min(array.itemsize, 8)}")


@kernel
def _gather_rows(start: int, stop: int, source: In, index: In, target: Out) -> None:
    """`target[i] = source[index[i]]`, or zeros where that is -1."""
    for i in range(start, stop):
        prefetch(source, index[np.uint64(min(i + 32, stop - 1))] * source.shape[1])
        row = target[np.uint64(i)]
        if index[i] < 0:
            for c in range(len(row)):
                row[c] = 0
        else:
            values = source[np.uint64(index[i])]
            for c in range(len(row)):
                row[c] = values[c]


@kernel
def _scatter_rows(start: int, stop: int, source: In, index: In, target: Out) -> None:
    """`target[index[i]] = source[i]` unless that is -1. Indices are distinct, so a row has one writer."""
    for i in range(start, stop):
        if index[i] >= 0:
            row, values = target[index[i]], source[i]
            for c in range(len(row)):
                row[c] = values[c]
