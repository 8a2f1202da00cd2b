"""The stand-in for `cupy.RawModule`. It checks each argument against the kernel's C++ type, and runs it."""

import ctypes
import functools
import math
import re
import struct
import zlib
from ctypes import c_char_p, c_int, c_long, c_uint, c_uint64, c_void_p
from typing import NamedTuple

import numpy as np

from . import build
from .array import ndarray
from .state import Fault, count, settings

SLOT = 256
DTYPES = {
    "bool": "bool",
    "signed char": "int8",
    "unsigned char": "uint8",
    "short int": "int16",
    "short unsigned int": "uint16",
    "int": "int32",
    "unsigned int": "uint32",
    "long long int": "int64",
    "long long unsigned int": "uint64",
    "f16": "float16",
    "bf16": "bfloat16",
    "float": "float32",
    "double": "float64",
}
_PYTHON_TYPES = {bool: np.bool_, int: np.int64, float: np.float64}


class _Module(ctypes.Structure):
    _fields_ = [
        ("parameter", ctypes.CFUNCTYPE(c_char_p, c_uint, ctypes.POINTER(c_int))),
        *((name, c_void_p) for name in ("run", "image", "shared", "end")),
    ]


class _Place(ctypes.Structure):
    _fields_ = (("block", c_long), ("thread", c_long), ("code", c_void_p))


class _Launch(ctypes.Structure):
    _fields_ = [
        ("module", ctypes.POINTER(_Module)),
        ("slots", c_char_p),
        ("arrays", c_char_p),
        *((name, c_long) for name in ("array_count", "checked", "capability")),
        ("seed", c_uint64),
        ("blocks", c_uint * 3),
        ("threads", c_uint * 3),
        ("fault", c_char_p),
        ("address", c_void_p),
        ("place", _Place),
        ("other", _Place),
    ]


class _Parameter(NamedTuple):
    """`type` is a dtype's name, or a struct's."""

    type: str
    size: int
    pointer: bool
    const: bool


@functools.cache
def _load(code, expression, checked):
    build.runtime()
    path = build.module(code, expression, checked)
    module = _Module.in_dll(ctypes.CDLL(path), "MODULE")
    parameters, size = [], c_int()
    while text := module.parameter(len(parameters), size):
        kind = re.search(r"T = (.*)\]", text.decode())[1]
        name = re.sub(r"const |volatile |\*| __restrict__", "", kind)
        parameters.append(_Parameter(DTYPES.get(name, name), size.value, "*" in kind, "const " in kind))
    return path, module, parameters


@functools.cache
def _name(dtype):
    return dtype.name


class RawModule:
    def __init__(self, *, code, options=(), name_expressions=()):
        if not isinstance(options, tuple):
            raise TypeError("options must be a tuple")
        self._code, self._names = code, tuple(name_expressions)

    def get_function(self, name):
        if name not in self._names:
            raise Fault(f"{name} is not among the module's name expressions")
        return RawKernel(self._code, name)


class RawKernel:
    def __init__(self, code, name):
        self._code, self.name = code, name

    def __call__(self, grid, block, args):
        if not all(isinstance(value, tuple) for value in (grid, block, args)):
            raise TypeError("the grid, the block and the arguments must be tuples")
        grid, block = (*grid, 1, 1)[:3], (*block, 1, 1)[:3]
        if min(grid + block) < 1 or max(grid[1:]) > 65_535 or block[2] > 64 or math.prod(block) > 1024:
            raise Fault(f"{self.name}: no card launches {grid} blocks of {block} threads")
        path, module, parameters = _load(self._code, self.name, settings.checked)
        if len(args) != len(parameters):
            raise Fault(f"{self.name} takes {len(parameters)} arguments, not {len(args)}")
        slots = b"".join([self._pack(n, p, args[n]).ljust(SLOT) for n, p in enumerate(parameters)])
        arrays = [(a, p) for a, p in zip(args, parameters, strict=True) if isinstance(a, ndarray) and a.size]
        spans = _spans(arrays)
        seed = zlib.crc32(repr((settings.seed, grid, self.name)).encode())
        launch = _Launch(
            ctypes.pointer(module),
            slots,
            b"".join(struct.pack("PPPl", *span) for span in spans),
            *(len(spans), settings.checked, settings.capability, seed, grid, block),
        )
        count("launches", self.name)
        build.runtime().run_launch(ctypes.byref(launch))
        if launch.fault:
            raise Fault(self._describe(launch, path, module, args))
        for array, parameter in arrays:
            if not (settings.checked or parameter.const):
                array._flags()[...] = 0

    def _pack(self, number, parameter, value):
        if type(value) in _PYTHON_TYPES:
            value = _PYTHON_TYPES[type(value)](value)
        if parameter.pointer:
            if value is None:
                return bytes(8)
            if isinstance(value, ndarray) and _name(value.dtype) == parameter.type:
                if not value.flags.c_contiguous:
                    raise Fault(f"{self.name}: argument {number} is not contiguous")
                if value.size:
                    value._memory.use(write=not parameter.const)
                return struct.pack("P", value._address())
        elif isinstance(value, np.generic | np.ndarray) and value.size == 1:
            is_struct = value.dtype.kind == "V" and parameter.type not in DTYPES.values()
            if value.nbytes == parameter.size <= SLOT and (is_struct or _name(value.dtype) == parameter.type):
                return value.tobytes()
        wanted = f"a device array of {parameter.type}" if parameter.pointer else parameter.type
        raise Fault(f"{self.name}: argument {number} must be {wanted}, not {value!r}")

    def _describe(self, launch, path, module, args):
        def where(place):
            block, thread = _unravel(place.block, launch.blocks), _unravel(place.thread, launch.threads)
            return f"block {block}, thread {thread}, at {build.source_lines(path, place.code - module.image)}"

        lines = [f"{self.name}: {launch.fault.decode()}, in {where(launch.place)}"]
        if launch.other.code:
            lines.append(f"The other access was in {where(launch.other)}")
        if address := launch.address:
            near = {
                f"argument {n}": (a._address(), a.nbytes) for n, a in enumerate(args) if type(a) is ndarray
            }
            near["shared memory"] = module.shared, module.end - module.shared
            name = min(near, key=lambda name: max(near[name][0] - address, address + 1 - sum(near[name])))
            lines.append(f"The address is byte {address - near[name][0]} of {name} ({near[name][1]} bytes)")
        return "\n".join([*lines, f"The schedule's seed is {settings.seed}"])


def _spans(arrays):
    """`[begin, end, flags, writable]` of the memory that a launch may use. Arrays that overlap are merged."""
    spans = []
    for begin, size, to_flags, const in sorted(
        (array._address(), array.nbytes, array._memory.to_flags, p.const) for array, p in arrays
    ):
        if spans and begin < spans[-1][1]:
            spans[-1][1] = max(spans[-1][1], begin + size)
            spans[-1][3] |= not const
        else:
            spans.append([begin, begin + size, begin + to_flags, not const])
    return spans


def _unravel(index, size):
    x, y, z = size
    return index if y == z == 1 else (index % x, index // x % y, index // x // y)
