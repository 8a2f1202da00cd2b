"""A list of a convolution's pairs times a block of weights, by the tiles or the runs of `microkernel`."""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from llvmlite.ir import Value
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..runtime.target import target
from .emitter import I64, Emitter
from .loops import opaque, outlined, rolled_loop, unrolled_loop
from .microkernel import (
    FIRST,
    MASK_BITS,
    MOST_ROWS,
    STEPS,
    Sums,
    Upcoming,
    emit_run,
    emit_step,
    following,
    lesser,
    prefetch_values,
    run_shapes,
    tile_shapes,
)
from .vectors import CACHE_LINE

# Input rows are fetched early: by so many cache lines beyond the next tile, or by so many pairs.
_TILE_AHEAD, _RUN_AHEAD = 16, 4
# A tile this low has the registers to prefetch as it goes. That overlaps better than a burst before it.
_FEW_ROWS = 4


class _Listed:
    """From a tuple `(array, numbers, left)`: the rows `array[numbers[i], left:]`."""

    def __init__(self, e: Emitter, kind: Any, value: Value) -> None:
        *arrays, self._left = cgutils.unpack_tuple(e.builder, value)
        self._e, (self._array, numbers) = e, map(e.array, kind, arrays)
        self._numbers, self.count = numbers.data, numbers.nitems

    def place(self, i: Value) -> Value:
        """The address of `numbers[i]`."""
        return self._e.builder.gep(self._numbers, [i])

    def rows(self, place: Value, rows: int, column: Value, count: Value) -> Iterator[Value]:
        """The address of a column in so many rows, from which `count` values will be used.

        Each is found only when it is asked for, which spares registers.
        """
        e, b = self._e, self._e.builder
        column = b.add(self._left, column)
        corner = b.gep(self._array.data, [column])
        for r in range(rows):
            row = b.zext(b.load(b.gep(place, [I64(r)])), I64)
            e.check_bounds((row, I64(1), e.height(self._array)), (column, count, e.width(self._array)))
            yield b.gep(corner, [b.mul(row, e.width(self._array))])

    def row(self, i: Value, count: Value) -> Value:
        """The same for the start of one row."""
        self._e.check_bounds((i, I64(1), self.count))
        return next(self.rows(self.place(i), 1, FIRST, count))

    def last_tile(self, first: Value, rows: int, count: Value, spare: bool) -> Value:
        """A copy of the last tile's numbers, filled up with the `spare` last row, or else row 0."""
        e, b, kind = self._e, self._e.builder, self._numbers.type.pointee
        copy = b.bitcast(cgutils.alloca_once(b, ir.ArrayType(kind, rows)), kind.as_pointer())
        last = b.sub(count, I64(1))
        filler = b.trunc(b.sub(e.height(self._array), I64(1)), kind) if spare else kind(0)
        e.check_bounds((FIRST, count, self.count))
        for r, i in enumerate(following(b, first, rows)):
            number = b.load(self.place(lesser(b, i, last)))
            b.store(b.select(b.icmp_signed("<", i, count), number, filler), b.gep(copy, [I64(r)]))
        return copy


def _tiles(
    b: ir.IRBuilder, inputs: _Listed, outputs: _Listed, count: Value, rows: int, ahead: Value, lines: Upcoming
) -> Iterator[tuple[Value, Value, Value]]:
    """Inside a loop over tiles: where the numbers of its inputs and outputs are, and those to prefetch.

    Anything more in that loop would cost a narrow layer several percent. So an outer loop takes the ragged
    last tile apart from the rest, or takes each alone if there are `lines` to fetch between them.
    """
    last = b.sub(b.sub(count, I64(1)), b.urem(b.sub(count, I64(1)), I64(rows)))
    copies = inputs.last_tile(last, rows, count, False), outputs.last_tile(last, rows, count, True)
    foreseen = b.icmp_signed("<=", b.add(b.add(last, ahead), I64(rows)), inputs.count)
    share = lines.share(count, rows)
    stretch = b.select(
        b.or_(b.icmp_signed(">", share, FIRST), b.icmp_signed("==", last, FIRST)), I64(rows), last
    )
    with rolled_loop(b, FIRST, b.add(last, I64(1)), stretch) as start:
        lines.prefetch_next(share)
        final = b.icmp_signed("==", start, last)
        sources, slots = (
            b.select(final, copy, own.place(start))
            for copy, own in zip(copies, (inputs, outputs), strict=True)
        )
        later = b.select(foreseen, inputs.place(b.add(start, ahead)), sources)
        with rolled_loop(b, FIRST, b.select(final, I64(rows), stretch), rows) as first:
            yield b.gep(sources, [first]), b.gep(slots, [first]), b.gep(later, [first])


@intrinsic
def pairs_by_tiles(
    typing: Any, x: Any, strip: Any, sums: Any, count: Any, depth: Any, vectors: Any, upcoming: Any
) -> Any:
    """`sums[p][:width] += x[p][:depth] @ strip` for `p < count`, where the width is so many `vectors`.

    `x` and `sums` are `_Listed`. Further rows of `x` are prefetched, and the last row of `sums` is spoilt.
    `strip` is flat. If `x` is uint32, each value of it and of `strip` is two bfloat16, for a dot product.
    """

    @outlined
    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> None:
        e, (count, depth, vectors) = Emitter(context, b, strip.dtype), args[3:6]
        lines, weights = Upcoming(e, upcoming, args[6]), e.array(strip, args[1])
        inputs, outputs = _Listed(e, x, args[0]), _Listed(e, sums, args[2])
        line, paired = CACHE_LINE // e.align, x[0].dtype == types.uint32
        ahead = b.add(lesser(b, b.udiv(I64(_TILE_AHEAD * line), depth), I64(_TILE_AHEAD)), I64(MOST_ROWS))
        for rows, size in tile_shapes(b, vectors):
            width = I64(size * e.lanes)
            e.check_bounds((FIRST, b.mul(depth, width), weights.nitems))
            for sources, slots, later in _tiles(b, inputs, outputs, count, rows, ahead, lines):
                coming = []
                if rows <= _FEW_ROWS:
                    coming = [opaque(b, row) for row in inputs.rows(later, rows, FIRST, depth)]
                else:
                    with rolled_loop(b, FIRST, depth, line, short=True) as d:
                        for row in inputs.rows(later, rows, opaque(b, d), I64(1)):
                            e.prefetch(row)
                if size == len(target().rows) or size * e.lanes > line:  # narrow layers lose by it
                    for row in outputs.rows(opaque(b, slots), rows, FIRST, width):
                        prefetch_values(e, row, size * e.lanes)
                tile = [Sums(e, size) for _ in range(rows)]
                a = [opaque(b, row) for row in inputs.rows(sources, rows, FIRST, depth)]
                for turn in unrolled_loop(b, depth, STEPS):
                    for step, d in enumerate(turn):
                        for row in coming[step :: len(turn)]:
                            e.prefetch(b.gep(row, [turn[0]]))
                        values = [b.gep(row, [d]) for row in a]
                        emit_step(e, tile, values, b.gep(weights.data, [b.mul(d, width)]), paired)
                for total, row in zip(tile, outputs.rows(slots, rows, FIRST, width), strict=True):
                    total.add_to(row)

    return types.void(x, strip, sums, *[types.int64] * 3, upcoming), emit


@intrinsic
def pairs_by_runs(
    typing: Any,
    x: Any,
    block: Any,
    sums: Any,
    count: Any,
    depth: Any,
    masks: Any,
    vectors: Any,
    carry: Any,
    upcoming: Any,
) -> Any:
    """The same by runs. `masks[p]` marks the non-zeros of `x[p][:depth]`, and a spare mask follows the last.

    A deeper product takes several calls, and one sum runs through them all. With `waiting, resume, final =
    carry`, it is left in `waiting[p]` unless the call is `final`, for the next to `resume`.
    """

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> None:
        e, (count, depth), half = Emitter(context, b, block.dtype), args[3:5], MASK_BITS // 2
        inputs, outputs = _Listed(e, x, args[0]), _Listed(e, sums, args[2])
        lines, weights = Upcoming(e, upcoming, args[8]), e.array(block, args[1])
        last = b.sub(inputs.count, I64(1))
        waiting, resume, final = cgutils.unpack_tuple(b, args[7])
        words, waiting = e.array(masks, args[5]), e.array(carry[0], waiting)
        for rows, size in run_shapes(b, args[6]) if x[0].dtype == block.dtype else ():
            share = lines.share(count, rows)
            with rolled_loop(b, FIRST, count, rows) as first:
                lines.prefetch_next(share)
                pairs, width = following(b, first, rows), I64(size * e.lanes)
                run = [Sums(e, size) for _ in pairs]
                for p, row in zip(pairs, run, strict=True):
                    later = inputs.row(lesser(b, b.add(p, I64(_RUN_AHEAD)), last), depth)
                    prefetch_values(e, later, half)
                    with b.if_then(b.icmp_signed(">", depth, I64(half))):
                        prefetch_values(e, b.gep(later, [I64(half)]), half)
                    with b.if_then(final):
                        next_sums = outputs.row(lesser(b, b.add(p, I64(rows)), last), width)
                        prefetch_values(e, next_sums, size * e.lanes)
                    with b.if_then(resume):
                        row.load(e.address(waiting, p, FIRST, width))
                bits = [b.load(b.gep(words.data, [p])) for p in pairs]
                listed = [first, *(lesser(b, p, last) for p in pairs[1:])]  # a spare pair adds zeros
                emit_run(e, run, weights, FIRST, bits, [inputs.row(p, depth) for p in listed], I64(1))
                for p, i, row in zip(pairs, listed, run, strict=True):
                    with b.if_else(final) as (finished, unfinished):
                        with finished:
                            row.add_to(outputs.row(i, width))
                        with unfinished:
                            row.store(e.address(waiting, p, FIRST, width))

    return types.void(x, block, sums, types.int64, types.int64, masks, types.int64, carry, upcoming), emit
