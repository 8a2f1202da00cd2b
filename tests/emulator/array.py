"""The stand-in for `cupy.ndarray`. It refuses what CuPy refuses, and what would wait for the GPU unseen."""

import math
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from sparsearr.cuda.runtime import gpu

from .state import Device, Fault, count, current, recorded

POISON = 0x7F
ALIGNMENT = 256


class Memory:
    """One allocation. It is followed by a flag for each byte, which is 1 until that byte is written."""

    def __init__(self, size):
        room = size + -size % ALIGNMENT + ALIGNMENT
        self.buffer = np.empty(2 * room + ALIGNMENT, np.uint8)
        self.address = self.buffer.ctypes.data
        self.start, self.to_flags = -self.address % ALIGNMENT, room
        self.buffer[: self.start + room] = POISON
        self.buffer[self.start + room :] = 1
        self.device, self.stream, self.ticket = current.device, current.stream, 0

    def use(self, write):
        if self.device != current.device:
            raise Fault(f"an array on device {self.device} is used while device {current.device} is current")
        if self.stream is not current.stream and self.ticket > self.stream._finished:
            raise Fault("an array is used on one stream while another may still be writing it")
        if write:
            self.stream = current.stream
            self.stream._queued = self.ticket = self.stream._queued + 1


class MemoryPointer:
    def __init__(self, array):
        self._array, self.ptr = array, array._address()

    def memset_async(self, value, size):
        array = self._array
        if size != array.nbytes or not array.flags.c_contiguous or not 0 <= value <= 255:
            raise Fault(f"memset of {size} bytes to {value} does not fill {array}")
        count("routines", "memset")
        array.reshape(array.size).view(np.uint8)._write(value)


class Capsule(NamedTuple):
    array: "ndarray"


def method(function):
    return recorded(f"ndarray.{function.__name__}")(function)


def allocate(shape, dtype):
    dtype = np.dtype(dtype)
    if not (dtype.kind in "biufc" or dtype.name == "bfloat16") or not dtype.isnative:
        raise ValueError(f"Unsupported dtype {dtype}")
    shape = tuple(map(int, shape)) if np.iterable(shape) else (shape,)
    memory = Memory(max(math.prod(shape), 0) * dtype.itemsize)
    return over(np.ndarray(shape, dtype, memory.buffer, memory.start), memory)


def over(values, memory):
    """An array of these values, which lie in that memory."""
    result = object.__new__(ndarray)
    result._values, result._memory = values, memory
    return result


def upload(values):
    values = np.asarray(values)
    result = allocate(values.shape, values.dtype)
    result._write(values)
    return result


def operand(value):
    """The host value of an argument of a CuPy routine."""
    if isinstance(value, ndarray):
        return value._read()
    if not isinstance(value, int | float | complex | np.generic):
        raise TypeError(f"Unsupported type {type(value)}")
    return value


def routine(name, function, *arrays, **options):
    """Do NumPy's `function` as CuPy would on the device, where nothing warns."""
    count("routines", name)
    with np.errstate(all="ignore"):
        result = function(*map(operand, arrays), **options)
    return tuple(map(upload, result)) if isinstance(result, tuple) else upload(result)


def copy_into(target, source):
    """Unwritten values may be copied, and stay unwritten."""
    count("routines", "copy")
    if not isinstance(source, ndarray):
        return target._write(operand(source))
    source._memory.use(write=False)
    unwritten = source._flags() != 0
    target._write(source._values)
    if unwritten.any():
        target._flags()[np.broadcast_to(unwritten, target.shape)] = int("01" * min(target.itemsize, 8), 16)


def ufunc(name):
    function = getattr(np, name)

    @recorded(name)
    def call(*operands, out=None, dtype=None):
        if len(operands) != function.nin:
            raise TypeError(f"{name} takes {function.nin} operands")
        result = routine(name, function, *operands, **{} if dtype is None else {"dtype": dtype})
        if out is None:
            return result
        (out,) = out if isinstance(out, tuple) else (out,)
        if not isinstance(out, ndarray) or not np.can_cast(result.dtype, out.dtype, "same_kind"):
            raise TypeError(f"out must be an array that {result.dtype} can be cast to")
        out._write(result._values)
        return out

    return call


class ndarray:
    __slots__ = "__weakref__", "_memory", "_values"
    __hash__ = None

    def __init__(self, shape, dtype=float):
        made = recorded("ndarray")(allocate)(shape, dtype)
        self._values, self._memory = made._values, made._memory

    shape = property(lambda self: self._values.shape)
    dtype = property(lambda self: self._values.dtype)
    ndim = property(lambda self: self._values.ndim)
    size = property(lambda self: self._values.size)
    itemsize = property(lambda self: self._values.itemsize)
    nbytes = property(lambda self: self._values.nbytes)
    strides = property(lambda self: self._values.strides)
    device = property(lambda self: Device(self._memory.device))
    data = property(lambda self: MemoryPointer(self))
    T = property(lambda self: self.transpose())

    @property
    def flags(self):
        flags = self._values.flags
        return SimpleNamespace(c_contiguous=flags.c_contiguous, f_contiguous=flags.f_contiguous)

    def __len__(self):
        return len(self._values)

    def __repr__(self):
        return f"<{self.dtype} array of shape {self.shape} on emulated device {self._memory.device}>"

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __bool__(self):
        raise TypeError("reading a device array as a Python value would wait for the GPU; use to_host")

    __index__ = __int__ = __float__ = __iter__ = __bool__

    def __array_ufunc__(self, function, how, *operands, **options):
        if how != "__call__" or any(_defers(value) for value in operands):
            return NotImplemented
        return ufunc(function.__name__)(*operands, **options)

    def __array_function__(self, function, types, args, options):
        """CuPy's function of the same name. Without one, NumPy's own code meets the refusals above."""
        if any(kind not in (ndarray, np.ndarray) for kind in types):
            return NotImplemented
        return getattr(gpu.cupy(), function.__name__, function._implementation)(*args, **options)

    def __dlpack_device__(self):
        return 2, self._memory.device

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("the array is on a CUDA device")
        return Capsule(self)

    @method
    def __getitem__(self, key):
        key = key if isinstance(key, tuple) else (key,)
        if not all(part is None or part is ... or isinstance(part, slice | int | np.integer) for part in key):
            raise TypeError("only basic indexing is allowed, as CuPy wraps indices that are out of range")
        return over(self._values[key if ... in key else (*key, ...)], self._memory)

    @method
    def __setitem__(self, key, value):
        copy_into(self[key], value)

    @method
    def reshape(self, *shape):
        try:
            return over(self._values.reshape(*shape, copy=False), self._memory)
        except ValueError:
            return over((copy := self.copy())._values.reshape(*shape), copy._memory)

    @method
    def ravel(self):
        return (self if self.flags.c_contiguous else self.copy()).reshape(self.size)

    @method
    def view(self, dtype=None):
        return over(self._values.view(self.dtype if dtype is None else dtype), self._memory)

    @method
    def transpose(self, *axes):
        return over(self._values.transpose(*axes), self._memory)

    @method
    def swapaxes(self, first, second, /):
        return over(self._values.swapaxes(first, second), self._memory)

    @method
    def astype(self, dtype, *, copy=True):
        if not copy and self.dtype == dtype:
            return self
        copy_into(result := allocate(self.shape, dtype), self)
        return result

    @method
    def copy(self):
        return self.astype(self.dtype)

    @method
    def fill(self, value):
        copy_into(self, value)

    @method
    def sort(self):
        if not self.flags.c_contiguous:
            raise NotImplementedError("Sorting non-contiguous array is not supported.")
        count("routines", "sort")
        self._write(np.sort(self._read()))

    @method
    def get(self):
        with self.device:
            values = self._read().copy()
            current.stream.synchronize()
        return values

    def _address(self):
        return self._values.ctypes.data if self._values.size else 0

    def _flags(self):
        memory, kind = self._memory, f"u{min(self.itemsize, 8)}"
        if not self.size:
            return np.zeros(self.shape, kind)
        offset = self._address() - memory.address + memory.to_flags
        return np.ndarray(self.shape, kind, memory.buffer, offset, self.strides)

    def _read(self):
        self._memory.use(write=False)
        if (flags := self._flags()).any():
            raise Fault(f"read of unwritten global memory: item {np.argwhere(flags)[0].tolist()} of {self}")
        return self._values

    def _write(self, values):
        self._memory.use(write=True)
        with np.errstate(all="ignore"):
            np.copyto(self._values, values, casting="unsafe")
        self._flags()[...] = 0


def _defers(value):
    """Whether another library's operand gets to handle the operation, as a sparse tensor does."""
    return not isinstance(value, ndarray | np.ndarray) and hasattr(value, "__array_ufunc__")


def _add_operators(**names):
    def define(name, function, swap=False, in_place=False):
        def operator(self, *others):
            if any(_defers(other) for other in others):
                return NotImplemented
            return function(
                *(*others, self) if swap else (self, *others), **{"out": self} if in_place else {}
            )

        setattr(ndarray, f"__{name}__", recorded(f"ndarray.__{name}__")(operator))

    for name, target in names.items():
        name, function = name.rstrip("_"), ufunc(target)
        define(name, function)
        if hasattr(int, f"__r{name}__"):
            define(f"r{name}", function, swap=True)
            define(f"i{name}", function, in_place=True)


_add_operators(add="add", sub="subtract", mul="multiply", truediv="true_divide", floordiv="floor_divide")
_add_operators(mod="remainder", pow="power", neg="negative", pos="positive", abs="absolute", invert="invert")
_add_operators(and_="bitwise_and", or_="bitwise_or", xor="bitwise_xor", lshift="left_shift")
_add_operators(rshift="right_shift", eq="equal", ne="not_equal", lt="less", le="less_equal", gt="greater")
_add_operators(ge="greater_equal", matmul="matmul")
