"""Maximum, minimum and argmax lane by lane. Row numbers travel as the bits of a float vector."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .emitter import Emitter, Vector


@intrinsic
def select_better(typing: Any, value: Any, best: Any, largest: Any, then: Any, otherwise: Any) -> Any:
    """`then` where `value` replaces `best`, else `otherwise`. A tie stands, and the first NaN beats all."""

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        value, best, largest, then, otherwise = args
        beyond = b.select(largest, b.fcmp_unordered(">", value, best), b.fcmp_unordered("<", value, best))
        return b.select(b.and_(b.fcmp_ordered("==", best, best), beyond), then, otherwise)

    return best(best, best, types.boolean, best, best), emit


@intrinsic
def splat_row(typing: Any, like: Any, row: Any) -> Any:
    """A vector of `like`'s float type whose lanes hold the bits of a row number."""

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        e = Emitter(context, b, like.dtype)
        return b.bitcast(e.splat(b.trunc(args[1], e.bits.element)), e.type)

    return Vector(like.dtype)(like, types.int64), emit


@intrinsic
def select_row(typing: Any, rows: Any, wanted: Any, value: Any) -> Any:
    """`value` in the lanes where two vectors of row numbers are equal, and 0 in the others."""

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        e = Emitter(context, b, value.dtype)
        equal = b.icmp_signed("==", b.bitcast(args[0], e.bits), b.bitcast(args[1], e.bits))
        return b.select(equal, args[2], e.zero)

    return value(value, value, value), emit
