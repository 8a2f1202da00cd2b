"""Loops that LLVM leaves as they are written."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numba
from llvmlite import ir

from .emitter import I32, I64

_Emit = Callable[[Any, ir.IRBuilder, Any, Any], None]


@contextlib.contextmanager
def rolled_loop(
    b: ir.IRBuilder,
    start: ir.Value,
    stop: ir.Value,
    step: int | ir.Value = 1,
    hot: bool = False,
    short: bool = False,
) -> Iterator[ir.Value]:
    """Over `range(start, stop, step)`, which must not be empty.

    Unrolling it would take long to compile, and add a prologue that short loops never earn back. A `short`
    loop often has one turn, so the code is laid out to run straight through it.
    """
    before, body, end = b.block, b.append_basic_block("loop"), b.append_basic_block("loop.end")
    b.branch(body)
    b.position_at_end(body)
    index = b.phi(I64)
    index.add_incoming(start, before)
    yield index
    following = b.add(index, I64(step) if isinstance(step, int) else step, flags=["nsw"])
    index.add_incoming(following, b.block)
    keep_rolled(branch := b.cbranch(b.icmp_signed("<", following, stop), body, end), hot)
    if short:
        branch.set_weights([1, 3])
    b.position_at_end(end)


def keep_rolled(branch: ir.Instruction, hot: bool) -> None:
    """Mark the branch that closes a loop. A `hot` one starts on a cache line, which can save a tenth."""
    module = branch.module
    hints = [module.add_metadata(["llvm.loop.unroll.disable"])]
    if hot:
        hints.append(module.add_metadata(["llvm.loop.align", I32(64)]))
    node = ir.MDValue(module, hints, str(len(module.metadata)))
    node.operands = (node, *node.operands)  # it names itself first, which llvmlite has no call for
    branch.set_metadata("llvm.loop", node)


@contextlib.contextmanager
def guarded_loop(b: ir.IRBuilder, start: ir.Value, stop: ir.Value, step: int = 1) -> Iterator[ir.Value]:
    """The same over a range that may be empty."""
    with b.if_then(b.icmp_signed("<", start, stop)), rolled_loop(b, start, stop, step) as index:
        yield index


def unrolled_loop(b: ir.IRBuilder, stop: ir.Value, times: int) -> Iterator[list[ir.Value]]:
    """Over `range(stop)`, the indices of a turn: inside a loop that takes `times`, then one for the rest."""
    whole = b.sub(stop, b.urem(stop, I64(times)))
    with (
        b.if_then(b.icmp_signed(">", whole, I64(0)), True),
        rolled_loop(b, I64(0), whole, times, hot=True) as index,
    ):
        yield [b.add(index, I64(step), flags=["nsw"]) for step in range(times)]
    with b.if_then(b.icmp_signed("<", whole, stop), False), rolled_loop(b, whole, stop) as index:
        yield [index]


def opaque(b: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """The same integer or pointer, of which LLVM knows nothing.

    LLVM would make each address that follows from it a variable of the outer loops, and run out of registers.
    """
    return b.asm(ir.FunctionType(value.type, [value.type]), "", "=r,0", [value], side_effect=True)


def outlined(emit: _Emit) -> _Emit:
    """Make an intrinsic without a result a function of its own, which has all the registers to itself.

    Arrays and tuples are passed field by field, so that LLVM drops those that are not used.
    """

    def emit_call(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> None:
        fields = [field for arg in args for field in _fields(b, arg)]
        kind = ir.FunctionType(ir.VoidType(), [field.type for field in fields])
        function = ir.Function(b.module, kind, b.module.get_unique_name("outlined"))
        function.linkage = "internal"
        function.attributes.add("noinline")
        inner, passed = ir.IRBuilder(function.append_basic_block()), iter(function.args)
        emit(context, inner, signature, [_joined(inner, arg.type, passed) for arg in args])
        inner.ret_void()
        b.call(function, fields)

    return emit if numba.config.BOUNDSCHECK else emit_call  # only Numba's own functions can raise


def _fields(b: ir.IRBuilder, value: ir.Value) -> list[ir.Value]:
    if not isinstance(value.type, ir.Aggregate):
        return [value]
    return [field for i in range(len(value.type)) for field in _fields(b, b.extract_value(value, i))]


def _joined(b: ir.IRBuilder, kind: ir.Type, fields: Iterator[ir.Value]) -> ir.Value:
    if not isinstance(kind, ir.Aggregate):
        return next(fields)
    value = ir.Constant(kind, ir.Undefined)
    for i, element in enumerate(kind.elements):
        value = b.insert_value(value, _joined(b, element, fields), i)
    return value
