"""Formulas on vectors, written as plain Python that emits LLVM instructions, and reductions across lanes."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from .emitter import I32, Emitter, Vector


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

    def relu(self) -> "Lanes":
        """NaN stays, and -0 does not."""
        return self._each(functools.partial(self._builder.fcmp_ordered, "<="), self, 0).choose(0, self)

    def leaky_relu(self, slope: "Lanes | float") -> "Lanes":
        return (self > 0).choose(self, self * slope)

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
        bits = ir.Constant(e.bits, [operand] * e.lanes)
        return self._each(lambda vector: cast(instruction(cast(vector, e.bits), bits), e.type), self)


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
def maximum(a: Lanes, b: Lanes) -> Lanes:
    return a.at_least(b)


def _across_lanes(join: Callable[[Lanes, Lanes], Lanes]) -> Any:
    """A function that joins a vector's lanes into one number, by halves."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        e, value = Emitter(context, builder, signature.return_type), args[0]
        for step in reversed(range(e.lanes.bit_length() - 1)):
            partners = e.shuffle(value, value, [i ^ 1 << step for i in range(e.lanes)])
            (value,) = join(Lanes(e, [value]), Lanes(e, [partners])).vectors
        return builder.extract_element(value, I32(0))

    return intrinsic(lambda typing, a: (a.dtype(a), emit) if isinstance(a, Vector) else None)


lane_sum = _across_lanes(Lanes.__add__)
lane_max = _across_lanes(Lanes.at_least)
