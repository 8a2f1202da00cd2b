"""float16 and bfloat16 to and from float32, in integer arithmetic that vectorises on every target.

Numba has no half types, so the kernels see bit patterns. Narrowing rounds to nearest, ties to even.
"""

import numpy as np

from ..runtime.jit import In, Out, kernel

_U, _F = np.uint32, np.float32


@kernel
def widen_bfloat16(start: int, stop: int, half: In, single: Out) -> None:
    source, target = half[start:stop], single[start:stop]
    for i in range(len(source)):
        target[i] = _U(source[i]) << 16


@kernel
def narrow_bfloat16(start: int, stop: int, single: In, half: Out) -> None:
    source, target = single[start:stop], half[start:stop]
    for i in range(len(source)):
        bits = source[i]
        rounded = _U(bits + 0x7FFF + ((bits >> 16) & 1))
        target[i] = _U(bits | 0x400000 if _U(bits & 0x7FFFFFFF) > 0x7F800000 else rounded) >> 16


@kernel
def widen_float16(start: int, stop: int, half: In, single: Out) -> None:
    source, target = half[start:stop], single[start:stop]
    for i in range(len(source)):
        size = _U(source[i] & 0x7FFF)
        normal = _U((size << 13) + ((255 - 31 if size >= 0x7C00 else 127 - 15) << 23))
        subnormal = _F(_F(np.int32(size)) * _F(2.0**-24)).view(np.uint32)
        target[i] = _U(source[i] & 0x8000) << 16 | (subnormal if size < 0x400 else normal)


@kernel
def narrow_float16(start: int, stop: int, single: In, half: Out) -> None:
    source, target = single[start:stop], half[start:stop]
    for i in range(len(source)):
        size = _U(source[i] & 0x7FFFFFFF)
        normal = _U(size - ((127 - 15) << 23) + 0xFFF + ((size >> 13) & 1)) >> 13
        # Floats from 0.5 up are spaced like subnormal halves, so the addition does the rounding.
        subnormal = _F(_U(size).view(np.float32) + _F(0.5)).view(np.uint32) - 0x3F000000
        finite = _U(subnormal) if size < (127 - 14) << 23 else min(_U(normal), _U(0x7C00))
        target[i] = (source[i] >> 16) & 0x8000 | (_U(0x7E00) if size > 0x7F800000 else finite)
