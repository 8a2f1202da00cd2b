"""Allocating, converting and moving CuPy arrays. Beside the launcher, only this module calls CuPy."""

import functools
import math
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .._interface.types import Array
from .runtime.gpu import LEGACY_STREAM, PER_THREAD_STREAM, address, cupy
from .runtime.launch import INDICES, Kernel

_WORDS = ("u8", "u16", "u32", "u64")
_gather_rows = Kernel("arrays.cu", "gather_rows", Word=_WORDS, Index=INDICES)
_scatter_rows = Kernel("arrays.cu", "scatter_rows", Word=_WORDS, Index=INDICES)
_flag_nonzero_rows = Kernel("arrays.cu", "flag_nonzero_rows", Word=_WORDS)
_list_flagged = Kernel("arrays.cu", "list_flagged")


def empty(shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
    return cupy().ndarray(shape, dtype)  # `cupy.empty` only calls this, and takes half as long again


def full(shape: int | tuple[int, ...], value: float, dtype: DTypeLike) -> Array:
    result = empty(shape, dtype)
    if type(value) is int and (value == 0 or (value == -1 and result.dtype.kind == "i")):
        result.data.memset_async(value & 255, result.nbytes)  # type: ignore[attr-defined]
    else:
        bits = f"u{result.dtype.itemsize}"  # so that bfloat16 needs no header
        result.view(bits).fill(np.array(value, dtype).view(bits)[()])
    return result


def arange(count: int, dtype: DTypeLike = np.int32) -> Array:
    return cupy().arange(count, dtype=dtype)


def from_host(array: np.ndarray) -> Array:
    return cupy().asarray(
        np.asarray(array, array.dtype.newbyteorder("=") if not array.dtype.isnative else None, "C")
    )


def constant(make: Callable[..., np.ndarray], *args: Hashable) -> Array:
    """The small table `make(*args)` on the device, which nothing may write to.

    It is uploaded once for each stream, so no stream has to wait for another's upload.
    """
    return _uploaded(_queue(), make, args)


def counters(count: int) -> Array:
    """uint32 zeros for one launch, which must leave them zeros. The stream's next launch gets the same."""
    queue = _queue()
    if queue[0].is_capturing():  # a graph may be launched on any stream
        return full(count, 0, np.uint32)
    return _counters(queue, count)


def _queue() -> tuple[Any, ...]:
    """What work runs in order on. The per-thread default stream has one handle in all threads."""
    cuda = (library := cupy()).cuda
    return cuda.get_current_stream(), cuda.runtime.getDevice(), threading.current_thread(), library


@functools.lru_cache(256)
def _uploaded(queue: Hashable, make: Callable[..., np.ndarray], args: tuple[Hashable, ...]) -> Array:
    return from_host(make(*args))


@functools.lru_cache(64)
def _counters(queue: Hashable, count: int) -> Array:
    return full(count, 0, np.uint32)


def to_host(array: Array) -> np.ndarray:
    """Waits for the GPU."""
    return cupy().asnumpy(array)


def from_dlpack(source: Any) -> Array:
    return source if isinstance(source, cupy().ndarray) else cupy().from_dlpack(_Exporter(source))


class _Exporter(NamedTuple):
    """PyTorch refuses the per-thread default stream. That waits for the legacy one, which it gets."""

    source: Any

    def __dlpack_device__(self) -> Any:
        return self.source.__dlpack_device__()

    def __dlpack__(self, *, stream: int, **options: Any) -> Any:
        return self.source.__dlpack__(
            stream=LEGACY_STREAM if stream == PER_THREAD_STREAM else stream, **options
        )


def copy(array: Array, dtype: DTypeLike | None = None) -> Array:
    result = empty(array.shape, array.dtype if dtype is None else dtype)
    assign(result, array)
    return result


def assign(target: Array, source: Array) -> None:
    """`target[...] = source`, for views of any layout and type."""
    if target.dtype == source.dtype and source.dtype.kind not in "iu":
        bits = f"u{source.dtype.itemsize}"
        target, source = target.view(bits), source.view(bits)
    cupy().copyto(target, source, casting="unsafe")


def readonly_copy(array: Array) -> Array:
    return copy(array)


def contiguous(array: Array) -> Array:
    if address(array) % array.dtype.itemsize:
        raise ValueError(
            f"a {array.dtype} array on the GPU must start at a multiple of {array.dtype.itemsize} bytes"
        )
    return array if array.flags.c_contiguous else copy(array)


def astype(array: Array, dtype: DTypeLike) -> Array:
    if array.dtype == dtype:
        return array
    return array.astype(dtype) if array.flags.c_contiguous else copy(array, dtype)  # CuPy's keeps the layout


def apply(function: Callable[..., Any], *operands: Any, **options: Any) -> Any:
    if getattr(np, function.__name__, None) is not function or not hasattr(cupy(), function.__name__):
        raise TypeError(f"CuPy has no {function.__name__}; call its counterpart on .features")
    return getattr(cupy(), function.__name__)(*operands, **options)


def add(first: Array, second: Array) -> Array:
    return apply(np.add, first, second)


def concatenate(parts: Sequence[Array], axis: int, dtype: DTypeLike) -> Array:
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    result, start = empty(tuple(shape), dtype), 0
    for part in parts:
        assign(result[(slice(None),) * axis + (slice(start, start + part.shape[axis]),)], part)
        start += part.shape[axis]
    return result


def cumsum(counts: Array) -> Array:
    """The inclusive int64 prefix sums of a 1-D integer array."""
    return cupy().cumsum(counts, dtype=np.int64) if counts.size else empty(0, np.int64)


def sort(keys: Array) -> None:
    """Sort a contiguous 1-D integer array in place."""
    keys.sort()


def argsort(keys: Array) -> Array:
    """The int64 permutation that sorts a 1-D integer array, stably."""
    return cupy().argsort(keys, kind="stable") if keys.size else empty(0, np.int64)


def nonzero(rows: Array) -> Array:
    """Waits for the GPU, to learn how many there are."""
    if not rows.size:
        return empty(0, np.int64)
    flags, size = empty(len(rows), np.int64), rows.dtype.itemsize
    mask = 2 ** (8 * size - (rows.dtype.kind not in "biu")) - 1
    _flag_nonzero_rows.over(len(rows), rows.shape[1], rows.view(f"u{size}"), mask, flags)
    sums = cumsum(flags)
    result = empty(int(to_host(sums[-1:])[0]), np.int64)
    _list_flagged.over(len(rows), sums, result)
    return result


def gather_rows(array: Array, index: Array) -> Array:
    result = empty((len(index), *array.shape[1:]), array.dtype)
    if result.size:
        words, source, target = _words(array, result)
        _gather_rows.over(target.size, words, source, index, target)
    return result


def scatter_rows(array: Array, index: Array, size: int) -> Array:
    result = full((size, *array.shape[1:]), 0, array.dtype)
    if result.size:
        words, source, target = _words(array, result)
        _scatter_rows.over(source.size, words, source, index, target)
    return result


def _words(source: Array, target: Array) -> tuple[int, Array, Array]:
    """The words in a row, and both arrays as the widest words that their rows and addresses allow."""
    row = math.prod(source.shape[1:]) * source.dtype.itemsize
    width = math.gcd(8, row, address(source))
    flat = [
        a.reshape(a.size).view(f"u{width}") if a.size else empty(0, f"u{width}") for a in (source, target)
    ]
    return row // width, flat[0], flat[1]
