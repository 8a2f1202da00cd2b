"""One explicit vector at a time, and prefetching. LLVM lowers these on every target, to scalars if it must.

`load` and `store` move one register of a row of a C-contiguous 2-D array. Under `NUMBA_BOUNDSCHECK=1`
they check their addresses, like ordinary indexing.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from ..runtime.jit import In, Out, inline
from .emitter import I64, Emitter, Vector

CACHE_LINE = 64


@intrinsic
def lanes(typing: Any, array: Any) -> Any:
    """How many of the array's elements a vector holds."""
    return types.int64(array), lambda *_: I64(Vector(array.dtype).lanes)


@intrinsic
def load(typing: Any, array: Any, row: Any, column: Any, stop: Any) -> Any:
    """A vector from `array[row, column:stop]`, padded with zeros where that is shorter."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        e = Emitter(context, builder, array.dtype)
        return e.load_padded(e.array(array, args[0]), *args[1:])

    return Vector(array.dtype)(array, types.int64, types.int64, types.int64), emit


@intrinsic
def store(typing: Any, array: Any, row: Any, column: Any, stop: Any, value: Any) -> Any:
    """Write as much of a vector as fits in `array[row, column:stop]`."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        e = Emitter(context, builder, array.dtype)
        e.store_part(args[4], e.array(array, args[0]), *args[1:4])

    return types.void(array, types.int64, types.int64, types.int64, Vector(array.dtype)), emit


@intrinsic
def splat(typing: Any, like: Any, value: Any) -> Any:
    """A vector of `like`'s element type with `value` in every lane."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return Emitter(context, builder, like.dtype).splat(args[1])

    return Vector(like.dtype)(like, like.dtype), emit


@intrinsic
def head(typing: Any, vector: Any, count: Any, filler: Any) -> Any:
    """The first `count` lanes of a vector, and `filler` in any others."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        e = Emitter(context, builder, vector.dtype)
        result = cgutils.alloca_once_value(builder, args[0])
        with builder.if_then(builder.icmp_signed("<", args[1], I64(e.lanes)), likely=False):
            builder.store(builder.select(e.mask(args[1]), args[0], e.splat(args[2])), result)
        return builder.load(result)

    return vector(vector, types.int64, vector.dtype), emit


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` on vectors, fused where the hardware can."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return Emitter(context, builder, a.dtype).fma(*args)

    return a(a, a, a), emit


def _define(operation: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(typing: Any, a: Any, b: Any) -> Any:
        return a(a, a), lambda context, builder, signature, args: getattr(builder, instruction)(*args)

    overload(operation)(lambda a, b: (lambda a, b: apply(a, b)) if isinstance(a, Vector) else None)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Start to load the cache line of `array.flat[offset]`. A bad address does no harm."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        Emitter(context, builder, types.float32).prefetch(builder.gep(data, [args[1]]))

    return types.void(array, types.int64), emit


@inline
def prefetch_row(array: In, row: int, column: int, stop: int) -> None:
    """Start to load `array[row, column:stop]`."""
    offset = row * array.shape[1]
    while column < stop:
        prefetch(array, offset + column)
        column += CACHE_LINE // array.itemsize


@inline
def clear(rows: Out) -> None:
    """Fill a 2-D array with zeros."""
    flat = rows.reshape(rows.size)
    for i in range(len(flat)):
        flat[i] = 0
