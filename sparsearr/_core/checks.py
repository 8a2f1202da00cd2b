"""Turning a caller's arguments into what kernels may trust, or into a clear error."""

import math
import numbers
from collections.abc import Collection
from typing import Any

import numpy as np

from .._interface.types import Array
from ..cuda.runtime import gpu
from . import backends, dtypes, memory
from .backends import CPU, Backend

INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1
INT64_MAX = 2**63 - 1
MAX_AXES = 16
MAX_TAPS = 32_768
_NOT_NUMBERS = {"O": " (such as None, or an integer beyond 64 bits)", "U": " (text)", "S": " (text)"}


def array(value: Any, name: str, backend: Backend) -> Array:
    """A contiguous array of numbers on the device that `backends.of` chose. It may be `value` itself."""
    return backend.arrays.contiguous(strided_array(value, name, backend))


def strided_array(value: Any, name: str, backend: Backend) -> Array:
    """Likewise, but as it lies: with any strides, alignment and byte order. A copy of it would fit."""
    if type(value) is not np.ndarray and not gpu.is_array(value):
        value = _convert(value, name, backend)
    if not dtypes.is_number(value.dtype):
        raise _not_numbers(value, name)
    if not 0 < value.size <= INT32_MAX:
        _require_short_axes(value.shape, name)
    if not value.flags.c_contiguous:  # a broadcast or mapped array can be far larger than memory
        memory.require_array(backend, value.shape, value.dtype, "pass a part at a time", f"a copy of {name}")
    return value


def _require_short_axes(shape: tuple[int, ...], name: str) -> None:
    if shape[0] > INT32_MAX:
        raise ValueError(f"{name} has {shape[0]:,} rows, and the limit is {INT32_MAX:,}")
    if 0 in shape and max(shape) > INT32_MAX:  # it takes no memory, but one row of a result would
        raise ValueError(f"{name} is empty, and its shape {shape} has an axis beyond {INT32_MAX:,}")


def array_on_any_device(value: Any, name: str, /, **beside: Any) -> Array:
    """Likewise, on whichever device holds it and the arrays `beside` it."""
    return array(value, name, backends.of(**beside, **{name: value}))


def host_copy(value: Any, name: str) -> np.ndarray:
    """Likewise, brought to the host from whichever device holds it."""
    backend = backends.of(**{name: value})
    return backend.arrays.to_host(array(value, name, backend))


def _convert(value: Any, name: str, backend: Backend) -> Array:
    if np.ma.is_masked(value):
        raise TypeError(f"{name} has masked entries, which would be ignored; use its .filled() values")
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        if hasattr(value, "resolve_neg"):  # PyTorch exports a lazily negated view without its sign
            value = value.resolve_neg()
        try:
            return backend.arrays.from_dlpack(value)
        except (BufferError, RuntimeError) as error:
            raise TypeError(f"{name} cannot be read through DLPack: {error}") from error
    return backend.arrays.from_host(host(value, name))


def host(value: Any, name: str) -> np.ndarray:
    """A NumPy array of numbers, for a small option that is read on the host."""
    if isinstance(value, range):  # NumPy first makes a Python integer of each item
        memory.require(CPU, 48 * (length(value) or 0), name, "pass a shorter range")
    try:
        result = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name} must be an array of numbers: {error}") from error
    except MemoryError as error:
        raise ValueError(f"{name} does not fit in memory as one array: {error}") from error
    if result.dtype == object and not result.ndim and not isinstance(value, int):
        raise TypeError(f"{name} must be a number or an array of numbers, not {type(value).__name__}")
    if not dtypes.is_number(result.dtype):
        raise _not_numbers(result, name)
    if not result.flags.c_contiguous:
        memory.require_array(CPU, result.shape, result.dtype, "pass a smaller array", f"a copy of {name}")
    return result


def _not_numbers(value: Array, name: str) -> TypeError:
    hint = _NOT_NUMBERS.get(value.dtype.kind, "")
    return TypeError(
        f"{name} must hold booleans, integers or floats of up to 64 bits, not {value.dtype}{hint}"
    )


def integers(value: Any, name: str, backend: Backend) -> Array:
    """An array of any integer type."""
    result = array(value, name, backend)
    if result.dtype.kind in "iu":
        return result
    if result.size == 0:  # NumPy makes an empty list float64
        return backend.arrays.empty(result.shape, np.int32)
    raise TypeError(f"{name} must hold integers, not {result.dtype}; round and convert it first")


def signed(values: Array, backend: Backend) -> Array:
    """Integers as int32 if their type fits, else as int64. uint64 saturates, so it stays out of range."""
    if values.dtype == np.uint64:
        values = backend.arrays.apply(np.minimum, values, np.uint64(INT64_MAX))
    return backend.arrays.astype(values, np.int32 if np.can_cast(values.dtype, np.int32) else np.int64)


def signed_integers(value: Any, name: str, backend: Backend) -> Array:
    """An array of any integer type, as int32 or int64."""
    return signed(integers(value, name, backend), backend)


def extremes(values: Array, backend: Backend) -> tuple[int, int]:
    """The least and the greatest of some int32 or int64 values, or zeros if there are none."""
    (low,), (high,) = backend.sites.bounds(values.reshape(values.size, 1))
    return low, high


def coords(value: Any, backend: Backend) -> Array:
    """`(N, D)` coordinates, as int32 or int64. Their range is not checked."""
    result = signed_integers(value, "coords", backend)
    if result.ndim != 2:
        raise ValueError(
            f"coords must have shape (sites, axes), not {result.shape}; for one axis, add [:, None]"
        )
    axes(result.shape[1], "coords")
    return result


def valid_count(
    value: Any, backend: Backend, shape: tuple[int, ...], why: str, most: int
) -> tuple[Array, int]:
    """How many leading items of each line count, as flat int32, and the greatest of those."""
    counts = signed_integers(value, "valid_count", backend)
    if counts.shape != shape:
        raise ValueError(f"valid_count must have shape {shape}, {why}, not {counts.shape}")
    low, high = extremes(counts, backend)
    if low < 0 or high > most:
        raise ValueError(f"valid_count holds {low if low < 0 else high:,}, but must be from 0 to {most:,}")
    return backend.arrays.astype(counts, np.int32).reshape(counts.size), high


def index(value: Any, name: str, backend: Backend, size: int, ndim: int = 1) -> Array:
    """An int32 array of row numbers below `size`, or -1."""
    result = signed_integers(value, name, backend)
    if result.ndim != ndim:
        raise ValueError(f"{name} must be {ndim}-D, not of shape {result.shape}")
    low, high = extremes(result, backend)
    if result.size and (low < -1 or high >= size):
        raise ValueError(f"{name} holds {low if low < -1 else high}, but must be -1 or a row below {size}")
    return backend.arrays.astype(result, np.int32)


def features(value: Any, name: str, backend: Backend, rows: int | None = None) -> Array:
    """An `(N, C)` array. One of shape `(N,)` has one channel."""
    result = array(value, name, backend)
    if result.ndim == 1:
        result = result.reshape(len(result), 1)
    if result.ndim != 2 or result.shape[1] == 0:
        raise ValueError(f"{name} must have shape (rows, channels) with some channel, not {result.shape}")
    if rows is not None and len(result) != rows:
        raise ValueError(f"{name} has {len(result)} rows, but {rows} are expected")
    return result


def shaped(value: Any, name: str, backend: Backend, shape: tuple[int, ...]) -> Array:
    """An array of exactly this shape."""
    result = array(value, name, backend)
    if result.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {result.shape}")
    return result


def weight_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape of a new layer's float32 weight, which must fit in the host's memory."""
    memory.require_array(CPU, shape, np.dtype(np.float32), "use fewer channels", "a weight")
    return shape


def integer(value: Any, name: str, least: int, most: int = INT32_MAX) -> int:
    if type(value) is not int:
        if isinstance(value, np.ndarray) and value.ndim == 0:
            value = value[()]
        if isinstance(value, bool) or not isinstance(value, numbers.Integral):
            raise TypeError(f"{name} must be an integer, not {value!r}")
        value = int(value)
    if not least <= value <= most:
        raise ValueError(f"{name} must be from {least:,} to {most:,}, not {value:,}")
    return value


def real(value: Any, name: str, least: float = -math.inf) -> float:
    """A finite number."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    too_large = isinstance(value, int) and value.bit_length() > 1023  # for a float
    if too_large or not math.isfinite(value) or float(value) < least:
        bound = f" and at least {least}" if math.isfinite(least) else ""
        raise ValueError(f"{name} must be finite{bound}, not {value}")
    return float(value)


def fraction(value: Any, name: str) -> float:
    if real(value, name, 0) >= 1:
        raise ValueError(f"{name} must be at least 0 and below 1, not {value}")
    return float(value)


def flag(value: Any, name: str) -> bool:
    if type(value) is bool:
        return value
    if not isinstance(value, bool | np.bool_) and not (isinstance(value, int) and value in (0, 1)):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def choice(value: Any, name: str, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")
    return value


def dtype(value: Any, name: str) -> np.dtype:
    try:
        if value is not None and not hasattr(value, "__dlpack__"):  # NumPy would take either for a type
            return np.dtype(value)
    except (TypeError, ValueError, SyntaxError):
        pass
    raise TypeError(f"{name} must be a NumPy type such as np.float32, not {value!r}")


def length(value: Any) -> int | None:
    """How many items an option lists, or None if it is not a list. They are not looked at."""
    if isinstance(value, range):
        return max(0, -((value.start - value.stop) // value.step))
    listed = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim)
    return len(value) if listed else None


def wrt_names(wrt: Collection[str] | None, names: tuple[str, ...]) -> frozenset[str]:
    """Check a caller's choice of gradients. `None` chooses all."""
    if wrt is None:
        return frozenset(names)
    if not isinstance(wrt, Collection) or getattr(wrt, "ndim", 1) != 1:
        raise TypeError(f"wrt must be a tuple of names from {names}, not {wrt!r}")
    return frozenset(
        [choice(name, "a name in wrt", names) for name in ([wrt] if isinstance(wrt, str) else wrt)]
    )


def vjp_of(function: Any) -> Any:
    """The `.vjp` of a caller's function."""
    if not callable(vjp := getattr(function, "vjp", None)):
        raise TypeError(f"{function!r} has no .vjp; give it one with sa.differentiable")
    return vjp


def axes(count: int, name: str) -> int:
    if not 1 <= count <= MAX_AXES:
        raise ValueError(f"{name} has {count} axes, but 1 to {MAX_AXES} are supported")
    return count


def per_axis(value: Any, name: str, ndim: int, least: int, most: int = INT32_MAX) -> tuple[int, ...]:
    """An integer, or one for each axis."""
    if type(value) is int and least <= value <= most:
        return (value,) * ndim
    if (count := len(value) if type(value) is tuple else length(value)) is None:
        return (integer(value, name, least, most),) * ndim
    if count != ndim:
        raise ValueError(f"{name} must be one integer or {ndim}, one for each axis, not {value!r}")
    return tuple([integer(item, name, least, most) for item in value])


def reals_per_axis(value: Any, name: str, ndim: int, positive: bool = False) -> tuple[float, ...]:
    """A finite number, or one for each axis."""
    if type(value) is float and math.isfinite(value) and (value > 0 or not positive):
        return (value,) * ndim
    result = host(value, name)
    if result.shape not in ((), (ndim,)):
        raise ValueError(f"{name} must be one number or {ndim}, one for each axis, not {value!r}")
    result = result.astype(np.float64)
    if not np.isfinite(result).all() or (positive and (result <= 0).any()):
        raise ValueError(f"{name} must be finite{' and positive' if positive else ''}, not {value!r}")
    return tuple(np.broadcast_to(result, ndim).tolist())
