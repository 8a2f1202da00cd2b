"""Sixteen float64 at once, in as many registers as that takes. A comparison gives a bit for each."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from ..._interface.spatial import FANOUT
from .emitter import I32, I64, Emitter, Vector


class Block(Vector):
    """Like any vector, it has `+`, `-` and `*`, which are never fused."""

    def __init__(self) -> None:
        self.dtype, self.lanes = types.float64, FANOUT
        types.Type.__init__(self, "Block")


@register_model(Block)
class _BlockModel(models.PrimitiveModel):
    def __init__(self, manager: Any, block: Block) -> None:
        super().__init__(manager, block, block.lowered())


_BLOCK = Block()


def _emitter(context: Any, builder: ir.IRBuilder) -> Emitter:
    return Emitter(context, builder, types.float64, FANOUT)


def _halves(e: Emitter, value: ir.Value, combine: Any) -> ir.Value:
    """Combine all lanes into one number, in a fixed order."""
    for step in (8, 4, 2, 1):
        value = combine(value, e.shuffle(value, value, [lane ^ step for lane in range(FANOUT)]))
    return e.builder.extract_element(value, I32(0))


def _pick(builder: ir.IRBuilder, how: str, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(how, a, b), a, b)


@intrinsic
def get(typing: Any, array: Any, row: Any) -> Any:
    """A row of a float64 array of 16 columns."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        e = _emitter(context, builder)
        return e.load(_row(e, array, *args))

    return _BLOCK(array, types.int64), emit


@intrinsic
def put(typing: Any, array: Any, row: Any, value: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        e = _emitter(context, builder)
        e.store(args[2], _row(e, array, *args[:2]))

    return types.void(array, types.int64, _BLOCK), emit


def _row(e: Emitter, kind: Any, array: ir.Value, row: ir.Value) -> ir.Value:
    return e.address(e.array(kind, array), row, I64(0), I64(FANOUT))


@intrinsic
def spread(typing: Any, value: Any) -> Any:
    """One number in every lane."""
    return _BLOCK(types.float64), lambda context, builder, _, args: _emitter(context, builder).splat(args[0])


@intrinsic
def maximum(typing: Any, a: Any, b: Any) -> Any:
    """It gives `b` where either is NaN, as `minimum` does."""
    return _BLOCK(_BLOCK, _BLOCK), lambda context, builder, _, args: _pick(builder, ">", *args)


@intrinsic
def minimum(typing: Any, a: Any, b: Any) -> Any:
    return _BLOCK(_BLOCK, _BLOCK), lambda context, builder, _, args: _pick(builder, "<", *args)


@intrinsic
def at_most(typing: Any, a: Any, b: Any) -> Any:
    """The lanes where `a <= b`."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return builder.zext(builder.bitcast(builder.fcmp_ordered("<=", *args), ir.IntType(FANOUT)), I64)

    return types.int64(_BLOCK, _BLOCK), emit


@intrinsic
def keep(typing: Any, lanes: Any, value: Any) -> Any:
    """`value` in the lanes whose bits are set, and 0 in the others."""

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        e = _emitter(context, b)
        bits = b.and_(e.splat(args[0]), ir.Constant(e.bits, [1 << lane for lane in range(FANOUT)]))
        return b.select(b.icmp_signed("!=", bits, ir.Constant(e.bits, None)), args[1], e.zero)

    return _BLOCK(types.int64, _BLOCK), emit


@intrinsic
def greatest(typing: Any, value: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return _halves(_emitter(context, builder), args[0], lambda a, b: _pick(builder, ">", a, b))

    return types.float64(_BLOCK), emit


@intrinsic
def total(typing: Any, value: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return _halves(_emitter(context, builder), args[0], builder.fadd)

    return types.float64(_BLOCK), emit


@intrinsic
def count_bits(typing: Any, lanes: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, args: builder.ctpop(args[0])


@intrinsic
def first_bit(typing: Any, lanes: Any) -> Any:
    """The lowest lane whose bit is set. There must be one."""
    return types.int64(types.int64), lambda context, builder, _, args: builder.cttz(args[0], cgutils.true_bit)


@intrinsic
def last_bit(typing: Any, lanes: Any) -> Any:
    """Likewise the highest."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return builder.sub(I64(63), builder.ctlz(args[0], cgutils.true_bit))

    return types.int64(types.int64), emit


@intrinsic
def rank_sixteen(typing: Any, keys: Any, first: Any, count: Any) -> Any:
    """For 16 int32 from `keys[0, first]`, put in the row below how many of `keys[0, :count]` are less."""

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> None:
        e = Emitter(context, b, types.float32, FANOUT)
        array, (_, first, count) = e.array(keys, args[0]), args
        ours = b.bitcast(e.load(e.address(array, I64(0), first, I64(FANOUT))), e.bits)
        ranks = cgutils.alloca_once_value(b, ir.Constant(e.bits, None))
        with cgutils.for_range(b, count) as loop:
            other = e.splat(b.load(e.address(array, I64(0), loop.index, I64(1))))
            b.store(b.sub(b.load(ranks), b.sext(b.icmp_signed("<", other, ours), e.bits)), ranks)
        e.store(b.bitcast(b.load(ranks), e.type), e.address(array, I64(1), first, I64(FANOUT)))

    return types.void(keys, types.int64, types.int64), emit
