"""The vector type, and the writer of LLVM instructions that every vector intrinsic is built with."""

from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from ..runtime.target import target

I32, I64 = ir.IntType(32), ir.IntType(64)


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
    """Writes the LLVM instructions for vectors of one type. They fill a register, unless `lanes` is given."""

    def __init__(self, context: Any, builder: ir.IRBuilder, dtype: Any, lanes: int | None = None) -> None:
        self.context, self.builder, self.lanes = context, builder, lanes or Vector(dtype).lanes
        self.type = ir.VectorType(Vector(dtype).lowered().element, self.lanes)
        self.bits = ir.VectorType(ir.IntType(dtype.bitwidth), self.lanes)
        self.align = dtype.bitwidth // 8
        self.suffix = f"v{self.lanes}f{dtype.bitwidth}"
        self.zero = ir.Constant(self.type, None)

    def array(self, numba_type: Any, value: ir.Value) -> Any:
        return self.context.make_array(numba_type)(self.context, self.builder, value)

    def height(self, array: Any) -> ir.Value:
        return self.builder.extract_value(array.shape, 0)

    def width(self, array: Any) -> ir.Value:
        return self.builder.extract_value(array.shape, 1)

    def address(self, array: Any, row: ir.Value, column: ir.Value, count: ir.Value) -> ir.Value:
        """The address of `array[row, column]`, from which `count` elements will be used."""
        b = self.builder
        self.check_bounds((row, I64(1), self.height(array)), (column, count, self.width(array)))
        return b.gep(array.data, [b.add(b.mul(row, self.width(array)), column)])

    def check_bounds(self, *spans: tuple[ir.Value, ir.Value, ir.Value]) -> None:
        """Under `NUMBA_BOUNDSCHECK=1`, raise unless each `(first, count, size)` lies within its size.

        One branch serves them all, as the compiler's time goes by the branches.
        """
        if numba.config.BOUNDSCHECK:
            b, outside = self.builder, ir.IntType(1)(0)
            for first, count, size in spans:
                for edge in first, b.add(first, b.sub(count, I64(1))):
                    outside = b.or_(outside, b.icmp_unsigned(">=", edge, size))
            with b.if_then(outside, likely=False):
                self.context.call_conv.return_user_exc(b, IndexError, ("index is out of bounds",))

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
        return self.shuffle(first, empty, [0] * self.lanes)

    def shuffle(self, a: ir.Value, b: ir.Value, picks: list[int]) -> ir.Value:
        """Lane `i` is lane `picks[i]` of `a` and `b` laid end to end."""
        return self.builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(I32, self.lanes), picks))

    def fma(self, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        # llvm.fma would become a library call for each lane where the hardware lacks it.
        return self.call(f"llvm.fmuladd.{self.suffix}", self.type, a, b, c)

    def dot_bfloat16(self, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        """Like `fma`, where each lane of `a` and `b` holds two bfloat16. Subnormal values count as zero."""
        words = [self.builder.bitcast(operand, self.bits) for operand in (a, b)]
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

    def stream(self, value: ir.Value, address: ir.Value, vector: int = 0) -> None:
        """`store` past the caches, to an aligned address."""
        instruction = self.builder.store(value, self.pointer(address, vector), align=self.lanes * self.align)
        instruction.set_metadata("nontemporal", self.builder.module.add_metadata([I32(1)]))

    def store_part(
        self, value: ir.Value, array: Any, row: ir.Value, column: ir.Value, stop: ir.Value
    ) -> None:
        address, count, whole = self.span(array, row, column, stop)
        with self.builder.if_else(whole, likely=True) as (plain, masked):
            with plain:
                self.store(value, address)
            with masked:
                self._store_some(value, address, count)

    def _store_some(self, value: ir.Value, address: ir.Value, count: ir.Value) -> None:
        """Fewer than all lanes. AMD's masked store for AVX2 is very slow, so that stores halves instead."""
        b, size = self.builder, self.lanes
        if target().name == "AVX-512":
            operands = value, self.pointer(address), I32(self.align), self.mask(count)
            self.call(f"llvm.masked.store.{self.suffix}.p0", ir.VoidType(), *operands)
            return
        while size := size // 2:
            low, high = (
                b.shuffle_vector(value, value, ir.Constant(ir.VectorType(I32, size), [*range(i, i + size)]))
                for i in (0, size)
            )
            wanted = b.icmp_signed(">=", count, I64(size))
            with b.if_then(wanted):
                b.store(low, b.bitcast(address, low.type.as_pointer()), align=self.align)
            taken = b.select(wanted, I64(size), I64(0))
            value, address, count = b.select(wanted, high, low), b.gep(address, [taken]), b.sub(count, taken)

    def load_masked(self, address: ir.Value, count: ir.Value) -> ir.Value:
        """So many lanes, and then zeros."""
        operands = self.pointer(address), I32(self.align), self.mask(count), self.zero
        return self.call(f"llvm.masked.load.{self.suffix}.p0", self.type, *operands)

    def load_padded(self, array: Any, row: ir.Value, column: ir.Value, stop: ir.Value) -> ir.Value:
        address, count, whole = self.span(array, row, column, stop)
        result = cgutils.alloca_once(self.builder, self.type)
        with self.builder.if_else(whole, likely=True) as (plain, masked):
            with plain:
                self.builder.store(self.load(address), result)
            with masked:
                self.builder.store(self.load_masked(address, count), result)
        return self.builder.load(result)
