"""Loops that LLVM leaves as they are written."""

import contextlib
from collections.abc import Iterator

from llvmlite import ir

from .emitter import I64


@contextlib.contextmanager
def rolled_loop(b: ir.IRBuilder, start: ir.Value, stop: ir.Value, step: int = 1) -> Iterator[ir.Value]:
    """Over `range(start, stop, step)`, which must not be empty.

    Unrolling it would take long to compile, and add a prologue that short loops never earn back.
    """
    before, body, end = b.block, b.append_basic_block("loop"), b.append_basic_block("loop.end")
    b.branch(body)
    b.position_at_end(body)
    index = b.phi(I64)
    index.add_incoming(start, before)
    yield index
    following = b.add(index, I64(step), flags=["nsw"])
    index.add_incoming(following, b.block)
    # A loop's metadata names itself first, which llvmlite has no call for.
    node = ir.MDValue(
        b.module, [b.module.add_metadata(["llvm.loop.unroll.disable"])], str(len(b.module.metadata))
    )
    node.operands = (node, *node.operands)
    b.cbranch(b.icmp_signed("<", following, stop), body, end).set_metadata("llvm.loop", node)
    b.position_at_end(end)


@contextlib.contextmanager
def guarded_loop(b: ir.IRBuilder, start: ir.Value, stop: ir.Value, step: int = 1) -> Iterator[ir.Value]:
    """The same over a range that may be empty."""
    with b.if_then(b.icmp_signed("<", start, stop)), rolled_loop(b, start, stop, step) as index:
        yield index
