"""Explicit vectors for kernels. LLVM lowers each of these on every target, to scalars if it must.

`load` and `store` move one register of a row of a C-contiguous 2-D array. Under `NUMBA_BOUNDSCHECK=1`
they check their addresses, like ordinary indexing.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from ._jit import In, Out, inline
from ._target import target

I32, I64 = ir.IntType(32), ir.IntType(64)
CACHE_LINE = 64


class Vector(types.Type):
    """One register of float32 or float64. It has `+`, `-` and `*`."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.lanes = target().vector_bytes * 8 // dtype.bitwidth
        super().__init__(f"Vector({dtype} x {self.lanes})")

    def lowered(self) -> ir.VectorType:
        return ir.VectorType(ir.FloatType() if self.dtype.bitwidth == 32 else ir.DoubleType(), self.lanes)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.lowered())


class Emitter:
    """Writes the LLVM instructions for vectors of one type."""

    def __init__(self, context: Any, builder: ir.IRBuilder, dtype: Any) -> None:
        self.context, self.builder = context, builder
        self.lanes, self.type = Vector(dtype).lanes, Vector(dtype).lowered()
        self.align = dtype.bitwidth // 8
        self.suffix = f"v{self.lanes}f{dtype.bitwidth}"
        self.zero = ir.Constant(self.type, None)

    def array(self, numba_type: Any, value: ir.Value) -> Any:
        return self.context.make_array(numba_type)(self.context, self.builder, value)

    def width(self, array: Any) -> ir.Value:
        return self.builder.extract_value(array.shape, 1)

    def address(self, array: Any, row: ir.Value, column: ir.Value, count: ir.Value) -> ir.Value:
        """The address of `array[row, column]`, from which `count` elements will be used."""
        b = self.builder
        if numba.config.BOUNDSCHECK:
            cgutils.do_boundscheck(self.context, b, row, b.extract_value(array.shape, 0))
            for edge in (column, b.add(column, b.sub(count, I64(1)))):
                cgutils.do_boundscheck(self.context, b, edge, self.width(array))
        return b.gep(array.data, [b.add(b.mul(row, self.width(array)), column)])

    def call(self, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
        signature = ir.FunctionType(result, [arg.type for arg in args])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, signature, name), args)

    def pointer(self, address: ir.Value, vector: int = 0) -> ir.Value:
        return self.builder.gep(self.builder.bitcast(address, self.type.as_pointer()), [I64(vector)])

    def load(self, address: ir.Value, vector: int = 0) -> ir.Value:
        return self.builder.load(self.pointer(address, vector), align=self.align)

    def store(self, value: ir.Value, address: ir.Value, vector: int = 0) -> None:
        self.builder.store(value, self.pointer(address, vector), align=self.align)

    def splat(self, scalar: ir.Value) -> ir.Value:
        empty = ir.Constant(ir.VectorType(scalar.type, self.lanes), ir.Undefined)
        first = self.builder.insert_element(empty, scalar, I32(0))
        return self.builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(I32, self.lanes), None))

    def fma(self, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        # llvm.fma would become a library call for each lane where the hardware lacks it.
        return self.call(f"llvm.fmuladd.{self.suffix}", self.type, a, b, c)

    def dot_bfloat16(self, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        """Like `fma`, where each lane of `a` and `b` holds two bfloat16. Subnormal values count as zero."""
        words = [self.builder.bitcast(operand, ir.VectorType(I32, self.lanes)) for operand in (a, b)]
        return self.call("llvm.x86.avx512bf16.dpbf16ps.512", self.type, c, *words)

    def prefetch(self, address: ir.Value) -> None:
        # Data to read, into the second level only: the first is better spent on weights.
        pointer = self.builder.bitcast(address, cgutils.voidptr_t)
        self.call("llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(2), I32(1))

    def mask(self, count: ir.Value) -> ir.Value:
        lanes = ir.Constant(ir.VectorType(I32, self.lanes), list(range(self.lanes)))
        return self.builder.icmp_signed("<", lanes, self.splat(self.builder.trunc(count, I32)))

    def span(self, array: Any, row: ir.Value, column: ir.Value, stop: ir.Value) -> tuple[ir.Value, ...]:
        """The address of `array[row, column:stop]`, its length, and whether that fills a vector."""
        count = self.builder.sub(stop, column)
        whole = self.builder.icmp_signed(">=", count, I64(self.lanes))
        return (
            self.address(array, row, column, self.builder.select(whole, I64(self.lanes), count)),
            count,
            whole,
        )

    def load_padded(self, array: Any, row: ir.Value, column: ir.Value, stop: ir.Value) -> ir.Value:
        address, count, whole = self.span(array, row, column, stop)
        result = cgutils.alloca_once(self.builder, self.type)
        with self.builder.if_else(whole, likely=True) as (plain, masked):
            with plain:
                self.builder.store(self.load(address), result)
            with masked:
                operands = self.pointer(address), I32(self.align), self.mask(count), self.zero
                self.builder.store(
                    self.call(f"llvm.masked.load.{self.suffix}.p0", self.type, *operands), result
                )
        return self.builder.load(result)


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
        address, count, whole = e.span(e.array(array, args[0]), *args[1:4])
        with builder.if_else(whole, likely=True) as (plain, masked):
            with plain:
                e.store(args[4], address)
            with masked:
                operands = args[4], e.pointer(address), I32(e.align), e.mask(count)
                e.call(f"llvm.masked.store.{e.suffix}.p0", ir.VoidType(), *operands)

    return types.void(array, types.int64, types.int64, types.int64, Vector(array.dtype)), emit


@intrinsic
def transpose_block(typing: Any, source: Any, column: Any, stop: Any, result: Any, at: Any) -> Any:
    """`result[:lanes, at:][:, :lanes] = source[:lanes, column:stop][:, :lanes].T`, in registers.

    Past the last row of `source` that row repeats, and rows that `result` lacks are left out.
    """

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> None:
        e = Emitter(context, b, source.dtype)
        old, new, half = e.array(source, args[0]), e.array(result, args[3]), e.lanes // 2
        last = b.sub(b.extract_value(old.shape, 0), I64(1))
        numbers = [b.select(b.icmp_signed("<", I64(r), last), I64(r), last) for r in range(e.lanes)]
        rows = [e.load_padded(old, number, args[1], args[2]) for number in numbers]
        zips = [
            ir.Constant(
                ir.VectorType(I32, e.lanes), [first + i // 2 + i % 2 * e.lanes for i in range(e.lanes)]
            )
            for first in (0, half)
        ]
        for _ in range(half.bit_length()):  # each perfect shuffle rotates the bits of (row, lane) by one
            rows = [b.shuffle_vector(rows[r], rows[r + half], lanes) for r in range(half) for lanes in zips]
        for r, row in enumerate(rows):
            with b.if_then(b.icmp_signed("<", I64(r), b.extract_value(new.shape, 0)), True):
                e.store(row, e.address(new, I64(r), args[4], I64(e.lanes)))

    return types.void(source, types.int64, types.int64, result, types.int64), emit


@intrinsic
def splat(typing: Any, like: Any, value: Any) -> Any:
    """A vector of `like`'s element type with `value` in every lane."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return Emitter(context, builder, like.dtype).splat(args[1])

    return Vector(like.dtype)(like, like.dtype), emit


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
