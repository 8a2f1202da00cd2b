"""Plain arrays on either device, as gradients need them. NumPy's functions hand CuPy's arrays to CuPy."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._core import backends, dtypes
from .._core.backends import CPU, Backend
from .._core.tensor import SparseTensor
from .._interface.types import Array
from ..cuda.runtime import gpu


def on_device(backend: Backend) -> contextlib.AbstractContextManager[Any]:
    """The context for arithmetic on a back end's arrays: CuPy computes on the current device."""
    if backend is CPU:
        return contextlib.nullcontext()
    return gpu.cupy().cuda.Device(int(backend.device.removeprefix("cuda:")))


@contextlib.contextmanager
def quietly_on(backend: Backend) -> Iterator[None]:
    """Likewise, and without NumPy's warnings of overflow, which no kernel gives."""
    with on_device(backend), np.errstate(all="ignore"):
        yield


def features_of(value: Any) -> Any:
    """A tensor's features. Anything else stays as it is."""
    return value.features if isinstance(value, SparseTensor) else value


def shape_of(value: Any) -> tuple[int, ...]:
    return getattr(value, "shape", ())


def has_floats(value: Any) -> bool:
    """Whether this is a float, or an array or tensor of them."""
    dtype = getattr(value, "dtype", None)
    return dtypes.is_float(dtype) if isinstance(dtype, np.dtype) else isinstance(value, float)


def moved(array: Array, backend: Backend) -> Array:
    """The array on this device; itself, if it is there already."""
    source = backends.of(array=array)
    return array if source is backend else backend.arrays.from_host(source.arrays.to_host(array))


def snapshot(value: Any, dtype: DTypeLike | None = None) -> Any:
    """A copy of an array that its owner may go on to change, as in `alive &= ...`. A Python number stays."""
    if not hasattr(value, "dtype"):
        return value
    with on_device(backends.of(value=value)):
        return value.astype(value.dtype if dtype is None else dtype)


def summed_to(grad: Array, shape: tuple[int, ...]) -> Array:
    """Undo broadcasting from `shape`, by sums in float64."""
    if grad.size == math.prod(shape):
        return grad.reshape(shape)
    padded = (1,) * (grad.ndim - len(shape)) + shape
    axes = tuple(i for i, size in enumerate(padded) if size == 1)
    if grad.size and math.prod(shape) > 1 and axes == tuple(range(len(axes))):
        backend = backends.of(grad=grad)
        rows = backend.arrays.contiguous(grad).reshape(-1, math.prod(shape))
        return backend.norms.column_sums(rows).reshape(shape)
    sums: Any = np.sum(grad, axis=axes, dtype=np.float64, keepdims=True)
    return sums.reshape(shape)


def unshared(arrays: Sequence[Array], others: Sequence[Array]) -> list[Array]:
    """Contiguous, writable arrays that overlap neither each other nor `others`. Few need a copy."""

    def span(array: Array) -> tuple[int, int]:
        start = array.ctypes.data if isinstance(array, np.ndarray) else gpu.address(array)
        return start, start + array.nbytes

    result, taken, reached = list(arrays), [span(other) for other in others], 0
    for (start, stop), i in sorted((span(array), i) for i, array in enumerate(arrays)):
        flags = arrays[i].flags
        overlaps = start < reached or any(start < high and low < stop for low, high in taken)
        if overlaps or not (flags.c_contiguous and getattr(flags, "writeable", True)):
            result[i] = backends.of(array=arrays[i]).arrays.copy(arrays[i])
        else:
            reached = stop
    return result
