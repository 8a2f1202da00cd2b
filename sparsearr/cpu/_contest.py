"""Choosing between vectors lane by lane, for maxima, minima and their gradients."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ._simd import Emitter, Vector


@intrinsic
def if_beats(typing: Any, value: Any, best: Any, largest: Any, then: Any, otherwise: Any) -> Any:
    """`then` where `value` replaces `best`, else `otherwise`. A tie stands, and the first NaN beats all."""

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        value, best, largest, then, otherwise = args
        beyond = b.select(largest, b.fcmp_unordered(">", value, best), b.fcmp_unordered("<", value, best))
        return b.select(b.and_(b.fcmp_ordered("==", best, best), beyond), then, otherwise)

    return best(best, best, types.boolean, best, best), emit


@intrinsic
def tag(typing: Any, like: Any, row: Any) -> Any:
    """A vector of `like`'s float type whose lanes hold the bits of a row number."""

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        e, bits = Emitter(context, b, like.dtype), ir.IntType(like.dtype.bitwidth)
        return b.bitcast(e.splat(b.trunc(args[1], bits)), e.type)

    return Vector(like.dtype)(like, types.int64), emit


@intrinsic
def if_tagged(typing: Any, tags: Any, wanted: Any, value: Any) -> Any:
    """`value` in the lanes where two vectors of tags are equal, and 0 in the others."""

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        bits = ir.VectorType(ir.IntType(value.dtype.bitwidth), value.lanes)
        equal = b.icmp_signed("==", b.bitcast(args[0], bits), b.bitcast(args[1], bits))
        return b.select(equal, args[2], ir.Constant(value.lowered(), None))

    return value(value, value, value), emit
