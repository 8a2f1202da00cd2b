"""Looking at several sorted keys at once."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .emitter import I64, Emitter

WINDOW = 8


@intrinsic
def count_below(typing: Any, keys: Any, first: Any, wanted: Any) -> Any:
    """How many of the int64 `keys[first:][:WINDOW]` are below `wanted`."""

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        e = Emitter(context, b, types.float64, WINDOW)
        array = e.array(keys, args[0])
        e.check_bounds((args[1], I64(WINDOW), array.nitems))
        window = b.bitcast(e.load(b.gep(array.data, [args[1]])), e.bits)
        below = b.bitcast(b.icmp_signed("<", window, e.splat(args[2])), ir.IntType(WINDOW))
        return b.ctpop(b.zext(below, I64))

    return types.int64(keys, types.int64, types.int64), emit
