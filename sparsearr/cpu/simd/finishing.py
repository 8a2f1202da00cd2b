"""A convolution's sums on their way to memory, where they meet the bias and the `Epilogue`."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from llvmlite.ir import Value
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..._interface.conv import ACTIVATIONS
from .emitter import I64, Emitter
from .formulas import Lanes
from .loops import opaque, outlined, rolled_loop
from .microkernel import FIRST, lesser
from .vectors import CACHE_LINE

_AHEAD_BYTES = 4096


class _Ending:
    """From the tuple `(terms, residual, activation, slope)` that `conv.epilogue.finishing` makes."""

    def __init__(self, e: Emitter, kind: Any, value: Value) -> None:
        terms, residual, self._activation, slope = cgutils.unpack_tuple(e.builder, value)
        self._e, self._terms, self.residual = e, e.array(kind[0], terms), e.array(kind[1], residual)
        self._slope = e.splat(e.context.cast(e.builder, slope, kind[3], kind[0].dtype))
        self.has_residual = e.builder.icmp_signed(">", e.height(self.residual), FIRST)

    def apply(self, sums: list[Value], row: Value, load: Callable[[Any, Value], list[Value]]) -> list[Value]:
        """The vectors to store in a row. `load(array, row)` gives those of the same columns."""
        e, b = self._e, self._e.builder
        values = [cgutils.alloca_once_value(b, total) for total in sums]

        def update(step: Callable[..., Lanes], *operands: list[Value]) -> None:
            result = step(*(Lanes(e, vectors) for vectors in ([b.load(v) for v in values], *operands)))
            for vector, value in zip(result.vectors, values, strict=True):
                b.store(vector, value)

        update(Lanes.__add__, load(self._terms, FIRST))
        with b.if_then(b.icmp_signed(">", e.height(self._terms), I64(1))):
            update(Lanes.__sub__, load(self._terms, I64(1)))
            update(Lanes.fma, load(self._terms, I64(2)), load(self._terms, I64(3)))
        with b.if_then(self.has_residual):
            update(Lanes.__add__, load(self.residual, row))
        with b.if_then(b.icmp_signed("==", self._activation, I64(ACTIVATIONS.index("relu")))):
            update(Lanes.relu)
        with b.if_then(b.icmp_signed("==", self._activation, I64(ACTIVATIONS.index("leaky_relu"))), False):
            update(Lanes.leaky_relu, [self._slope] * len(sums))
        return [b.load(value) for value in values]

    def apply_to_one(self, total: Value, row: Value, column: Value, stop: Value) -> Value:
        return self.apply([total], row, lambda array, i: [self._e.load_padded(array, i, column, stop)])[0]


@intrinsic
def finish(typing: Any, total: Any, ending: Any, row: Any, column: Any, stop: Any) -> Any:
    """The vector to store at `y[row, column:stop]`, from its sums."""

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> Value:
        return _Ending(Emitter(context, b, total.dtype), ending, args[1]).apply_to_one(args[0], *args[2:])

    return total(total, ending, *[types.int64] * 3), emit


@intrinsic
def finish_rows(
    typing: Any, sums: Any, padded: Any, ending: Any, y: Any, rows: Any, left: Any, width: Any, streamed: Any
) -> Any:
    """Finish `sums[i]` into `y[rows[i], left:][:width]`, and leave zeros in its `padded` columns.

    Whole cache lines are `streamed`, if they start on a vector.
    """

    @outlined
    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> None:
        e, padded, (left, width, streamed) = Emitter(context, b, y.dtype), args[1], args[5:]
        totals, result, numbers = e.array(sums, args[0]), e.array(y, args[3]), e.array(rows, args[4])
        steps, line = _Ending(e, ending, args[2]), CACHE_LINE // e.align
        whole, stop, last = b.and_(width, I64(-line)), b.add(left, width), b.sub(numbers.nitems, I64(1))
        ahead = b.add(b.udiv(I64(_AHEAD_BYTES // e.align), width), I64(4))
        streamed = b.and_(streamed, b.icmp_signed("==", b.urem(left, I64(e.lanes)), FIRST))

        def take(slot: Value, c: Value, vectors: int) -> list[Value]:
            address = e.address(totals, slot, c, I64(vectors * e.lanes))
            taken = [e.load(address, v) for v in range(vectors)]
            for v in range(vectors):
                e.store(e.zero, address, v)
            return taken

        def line_of(array: Any, row: Value) -> list[Value]:
            address = e.address(array, row, column, I64(line))
            return [e.load(address, v) for v in range(line // e.lanes)]

        def number(slot: Value) -> Value:
            return b.zext(b.load(b.gep(numbers.data, [slot])), I64)

        def prefetch(array: Any) -> None:
            e.prefetch(
                e.address(array, number(lesser(b, b.add(opaque(b, slot), ahead), last)), column, I64(1))
            )

        with rolled_loop(b, FIRST, numbers.nitems) as slot:
            row = number(slot)
            with b.if_then(b.icmp_signed(">", whole, FIRST), True), rolled_loop(b, FIRST, whole, line) as c:
                column = b.add(left, c)
                with b.if_then(steps.has_residual):
                    prefetch(steps.residual)
                vectors = steps.apply(take(slot, c, line // e.lanes), row, line_of)
                address = e.address(result, row, column, I64(line))
                with b.if_else(streamed, True) as (past_the_caches, into_them):
                    with past_the_caches:
                        for v, vector in enumerate(vectors):
                            e.stream(vector, address, v)
                    with into_them:
                        prefetch(result)
                        for v, vector in enumerate(vectors):
                            e.store(vector, address, v)
            with (
                b.if_then(b.icmp_signed("<", whole, padded), False),
                rolled_loop(b, whole, padded, e.lanes) as c,
            ):
                column, (total,) = b.add(left, c), take(slot, c, 1)
                with b.if_then(b.icmp_signed("<", c, width)):
                    with b.if_then(steps.has_residual):
                        prefetch(steps.residual)
                    prefetch(result)
                    e.store_part(steps.apply_to_one(total, row, column, stop), result, row, column, stop)

    return types.void(sums, types.int64, ending, y, rows, types.int64, types.int64, types.boolean), emit
