"""Formulas on vectors, written as plain Python that emits LLVM instructions, and reductions across lanes."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ._jit import In, Out, inline
from ._simd import I32, I64, Emitter, Vector, lanes, load, prefetch, splat, store


class Lanes:
    """The values inside a `formula`. It has arithmetic and comparisons, with other values or with numbers.

    It may hold several vectors. Their instructions then alternate, so that one's wait is another's turn.
    """

    def __init__(self, emitter: Emitter, vectors: Sequence[ir.Value]) -> None:
        self._emitter, self._builder, self.vectors = emitter, emitter.builder, vectors
        self.info = np.finfo(f"f{emitter.align}")

    def _each(self, instruction: Callable[..., ir.Value], *operands: "Lanes | float") -> "Lanes":
        e, count = self._emitter, len(self.vectors)
        columns = [
            x.vectors if isinstance(x, Lanes) else [ir.Constant(e.type, [float(x)] * e.lanes)] * count
            for x in operands
        ]
        return Lanes(e, [instruction(*row) for row in zip(*columns, strict=True)])

    def __add__(self, other: "Lanes | float") -> "Lanes":
        return self._each(self._builder.fadd, self, other)

    def __sub__(self, other: "Lanes | float") -> "Lanes":
        return self._each(self._builder.fsub, self, other)

    def __rsub__(self, other: float) -> "Lanes":
        return self._each(self._builder.fsub, other, self)

    def __mul__(self, other: "Lanes | float") -> "Lanes":
        return self._each(self._builder.fmul, self, other)

    def __truediv__(self, other: "Lanes | float") -> "Lanes":
        return self._each(self._builder.fdiv, self, other)

    def __rtruediv__(self, other: float) -> "Lanes":
        return self._each(self._builder.fdiv, other, self)

    def __neg__(self) -> "Lanes":
        return self._each(self._builder.fneg, self)

    def __abs__(self) -> "Lanes":
        return self._on_bits(self._builder.and_, 2 ** (self.info.bits - 1) - 1)

    def __lt__(self, other: "Lanes | float") -> "Lanes":
        return self._each(functools.partial(self._builder.fcmp_ordered, "<"), self, other)

    def __gt__(self, other: "Lanes | float") -> "Lanes":
        return self._each(functools.partial(self._builder.fcmp_ordered, ">"), self, other)

    def choose(self, yes: "Lanes | float", no: "Lanes | float") -> "Lanes":
        """`yes` where this comparison holds, else `no`. None holds for NaN."""
        return self._each(self._builder.select, self, yes, no)

    def at_least(self, bound: "Lanes | float") -> "Lanes":
        """The maximum. NaN in `self` stays."""
        return (self < bound).choose(bound, self)

    def fma(self, factor: "Lanes | float", term: "Lanes | float") -> "Lanes":
        """`self * factor + term`, fused where the hardware can."""
        return self._each(self._emitter.fma, self, factor, term)

    def polynomial(self, coefficients: Sequence[float]) -> "Lanes":
        """By Horner's rule, from two or more coefficients with the lowest power's first."""
        result = self.fma(coefficients[-1], coefficients[-2])
        for coefficient in reversed(coefficients[:-2]):
            result = result.fma(self, coefficient)
        return result

    def leading_half(self) -> "Lanes":
        """The value cut to so few digits that the product of two such is exact."""
        return self._on_bits(self._builder.and_, -(1 << self.info.nmant // 2 + 1))

    def as_exponent(self) -> "Lanes":
        """The power of two whose exponent field is this value's lowest bits."""
        return self._on_bits(self._builder.shl, self.info.nmant)

    def _on_bits(self, instruction: Callable[..., ir.Value], operand: int) -> "Lanes":
        e, cast = self._emitter, self._builder.bitcast
        bits = ir.Constant(ir.VectorType(ir.IntType(self.info.bits), e.lanes), [operand] * e.lanes)
        return self._each(lambda vector: cast(instruction(cast(vector, bits.type), bits), e.type), self)


def formula(function: Callable[..., Lanes]) -> Any:
    """Let kernels call a function of one or two `Lanes` on vectors, or on equally long tuples of vectors."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        kind = signature.return_type
        if isinstance(kind, Vector):
            return function(*[Lanes(Emitter(context, builder, kind.dtype), [arg]) for arg in args]).vectors[0]
        e = Emitter(context, builder, kind[0].dtype)
        result = function(*[Lanes(e, cgutils.unpack_tuple(builder, arg)) for arg in args])
        return context.make_tuple(builder, kind, result.vectors)

    if len(inspect.signature(function).parameters) == 1:
        return intrinsic(lambda typing, a: (a(a), emit))
    return intrinsic(lambda typing, a, b: (a(a, a), emit))


@formula
def larger(a: Lanes, b: Lanes) -> Lanes:
    return a.at_least(b)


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


def _across_lanes(join: Callable[[Lanes, Lanes], Lanes]) -> Any:
    """A function that joins a vector's lanes into one number, by halves."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        e, value = Emitter(context, builder, signature.return_type), args[0]
        for step in reversed(range(e.lanes.bit_length() - 1)):
            partners = ir.Constant(ir.VectorType(I32, e.lanes), [i ^ 1 << step for i in range(e.lanes)])
            (value,) = join(
                Lanes(e, [value]), Lanes(e, [builder.shuffle_vector(value, value, partners)])
            ).vectors
        return builder.extract_element(value, I32(0))

    return intrinsic(lambda typing, a: (a.dtype(a), emit) if isinstance(a, Vector) else None)


lane_sum = _across_lanes(Lanes.__add__)
lane_max = _across_lanes(Lanes.at_least)


@inline
def load_four(array: In, row: int, start: int, stop: int) -> tuple[Any, ...]:
    """Four vectors from `array[row, start:stop]`, padded with zeros where that is shorter."""
    n = lanes(array)
    b, c, d, end = start + n, start + 2 * n, start + 3 * n, start + 4 * n
    if end <= stop:  # each load is then seen to be whole, and needs no test of its own
        return (
            load(array, row, start, b),
            load(array, row, b, c),
            load(array, row, c, d),
            load(array, row, d, end),
        )
    return (
        load(array, row, start, stop),
        load(array, row, b, stop) if b < stop else splat(array, 0),
        load(array, row, c, stop) if c < stop else splat(array, 0),
        load(array, row, d, stop) if d < stop else splat(array, 0),
    )


@inline
def store_four(array: Out, row: int, start: int, stop: int, vectors: tuple[Any, ...]) -> None:
    """The inverse of `load_four`."""
    n = lanes(array)
    if start + 4 * n <= stop:
        for k in range(4):
            store(array, row, start + k * n, start + k * n + n, vectors[k])
    else:
        for k in range(-((start - stop) // n)):
            store(array, row, start + k * n, stop, vectors[k])


@inline
def prefetch_four(array: In, offset: int) -> None:
    for k in range(4):
        prefetch(array, offset + k * lanes(array))


@inline
def splat_four(like: In, value: float) -> tuple[Any, ...]:
    vector = splat(like, value)
    return vector, vector, vector, vector


plus, minus, times = formula(Lanes.__add__), formula(Lanes.__sub__), formula(Lanes.__mul__)
