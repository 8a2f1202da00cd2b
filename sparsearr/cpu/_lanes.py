"""Formulas on vectors, written as plain Python that emits LLVM instructions, and reductions across lanes."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ._simd import I32, I64, Emitter, Vector


class Lanes:
    """A vector inside a `formula`. It has arithmetic and comparisons, with other vectors or with numbers."""

    def __init__(self, emitter: Emitter, value: ir.Value) -> None:
        self._emitter, self._builder, self.value = emitter, emitter.builder, value
        self.info = np.finfo(f"f{emitter.align}")
        self._integers = ir.VectorType(ir.IntType(self.info.bits), emitter.lanes)

    def _operand(self, other: "Lanes | float") -> ir.Value:
        if isinstance(other, Lanes):
            return other.value
        return ir.Constant(self._emitter.type, [float(other)] * self._emitter.lanes)

    def _new(self, value: ir.Value) -> "Lanes":
        return Lanes(self._emitter, value)

    def __add__(self, other: "Lanes | float") -> "Lanes":
        return self._new(self._builder.fadd(self.value, self._operand(other)))

    def __sub__(self, other: "Lanes | float") -> "Lanes":
        return self._new(self._builder.fsub(self.value, self._operand(other)))

    def __rsub__(self, other: float) -> "Lanes":
        return self._new(self._operand(other)) - self

    def __mul__(self, other: "Lanes | float") -> "Lanes":
        return self._new(self._builder.fmul(self.value, self._operand(other)))

    def __truediv__(self, other: "Lanes | float") -> "Lanes":
        return self._new(self._builder.fdiv(self.value, self._operand(other)))

    def __rtruediv__(self, other: float) -> "Lanes":
        return self._new(self._operand(other)) / self

    def __neg__(self) -> "Lanes":
        return self._new(self._builder.fneg(self.value))

    def __abs__(self) -> "Lanes":
        return self._on_bits(self._builder.and_, 2 ** (self.info.bits - 1) - 1)

    def __lt__(self, other: "Lanes | float") -> "Lanes":
        return self._new(self._builder.fcmp_ordered("<", self.value, self._operand(other)))

    def __gt__(self, other: "Lanes | float") -> "Lanes":
        return self._new(self._builder.fcmp_ordered(">", self.value, self._operand(other)))

    def choose(self, yes: "Lanes | float", no: "Lanes | float") -> "Lanes":
        """`yes` where this comparison holds, else `no`. None holds for NaN."""
        return self._new(self._builder.select(self.value, self._operand(yes), self._operand(no)))

    def at_least(self, bound: "Lanes | float") -> "Lanes":
        """The maximum. NaN in `self` stays."""
        return (self < bound).choose(bound, self)

    def fma(self, factor: "Lanes | float", term: "Lanes | float") -> "Lanes":
        """`self * factor + term`, fused where the hardware can."""
        return self._new(self._emitter.fma(self.value, self._operand(factor), self._operand(term)))

    def polynomial(self, coefficients: Sequence[float]) -> "Lanes":
        """Lowest power first. Even and odd powers make two chains, which halves the wait for results."""
        square, chains = self * self, []
        for part in coefficients[0::2], coefficients[1::2]:
            chains.append(self._new(self._operand(part[-1])))
            for coefficient in reversed(part[:-1]):
                chains[-1] = square.fma(chains[-1], coefficient)
        return self.fma(chains[1], chains[0])

    def leading_half(self) -> "Lanes":
        """The value cut to so few digits that its square is exact."""
        return self._on_bits(self._builder.and_, -(1 << self.info.nmant // 2 + 1))

    def as_exponent(self) -> "Lanes":
        """The power of two whose exponent field is this value's lowest bits."""
        return self._on_bits(self._builder.shl, self.info.nmant)

    def _on_bits(self, instruction: Callable[..., ir.Value], operand: int) -> "Lanes":
        bits = self._builder.bitcast(self.value, self._integers)
        bits = instruction(bits, ir.Constant(self._integers, [operand] * self._emitter.lanes))
        return self._new(self._builder.bitcast(bits, self._emitter.type))


def formula(function: Callable[..., Lanes]) -> Any:
    """Let kernels call a function of one or two `Lanes` on their vectors."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        emitter = Emitter(context, builder, signature.return_type.dtype)
        return function(*[Lanes(emitter, arg) for arg in args]).value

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
        used = builder.select(builder.icmp_signed("<", args[1], I64(e.lanes)), args[1], I64(e.lanes))
        return builder.select(e.mask(used), args[0], e.splat(args[2]))

    return vector(vector, types.int64, vector.dtype), emit


def _across_lanes(join: Callable[[Lanes, Lanes], Lanes]) -> Any:
    """A function that joins a vector's lanes into one number, by halves."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        e, value = Emitter(context, builder, signature.return_type), args[0]
        for step in reversed(range(e.lanes.bit_length() - 1)):
            partners = ir.Constant(ir.VectorType(I32, e.lanes), [i ^ 1 << step for i in range(e.lanes)])
            value = join(Lanes(e, value), Lanes(e, builder.shuffle_vector(value, value, partners))).value
        return builder.extract_element(value, I32(0))

    return intrinsic(lambda typing, a: (a.dtype(a), emit) if isinstance(a, Vector) else None)


lane_sum = _across_lanes(Lanes.__add__)
lane_max = _across_lanes(Lanes.at_least)
