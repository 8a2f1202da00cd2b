"""A list of a convolution's pairs times a block of weights, by the tiles or the runs of `microkernel`."""

from typing import Any

from llvmlite import ir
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
    Rows,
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
SPARE_PAIRS = _TILE_AHEAD + 2 * MOST_ROWS


@intrinsic
def pairs_by_tiles(
    typing: Any,
    x: Any,
    block: Any,
    sums: Any,
    count: Any,
    depth: Any,
    parts: Any,
    vectors: Any,
    upcoming: Any,
) -> Any:
    """`sums[p] += x[p][:depth] @ block[:depth]` for `p < count`, in the tiles `range(*parts)` of `vectors`.

    `x` and `sums` are `Rows` that go on for `SPARE_PAIRS`: rows of `x` to prefetch, and of `sums` to spoil.
    If `x` is uint32, each value of it and of `block` is two bfloat16, multiplied as a dot product.
    """

    @outlined
    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> None:
        e, (count, depth, parts, vectors) = Emitter(context, b, block.dtype), args[3:7]
        lines = Upcoming(e, upcoming, args[7])
        inputs, weights, outputs = Rows(e, x, args[0]), e.array(block, args[1]), Rows(e, sums, args[2])
        line, paired = CACHE_LINE // e.align, x[0].dtype == types.uint32
        ahead = b.add(lesser(b, b.udiv(I64(_TILE_AHEAD * line), depth), I64(_TILE_AHEAD)), I64(MOST_ROWS))
        for rows, size in tile_shapes(b, vectors):
            share, width = lines.share(count, rows), I64(size * e.lanes)
            start, stop = (b.mul(part, width) for part in cgutils.unpack_tuple(b, parts))
            with rolled_loop(b, FIRST, count, rows) as first:
                lines.prefetch_next(share)
                with rolled_loop(b, FIRST, depth, line) as d:
                    for row in inputs.addresses(b.add(first, ahead), rows, opaque(b, d), I64(1)):
                        e.prefetch(row)
                with rolled_loop(b, start, stop, size * e.lanes) as left:
                    pair, column = opaque(b, first), opaque(b, left)
                    tile = [Sums(e, size) for _ in range(rows)]
                    if size == len(target().rows) or size * e.lanes > line:  # narrow layers lose by it
                        for row in outputs.addresses(pair, rows, column, width):
                            prefetch_values(e, row, size * e.lanes)
                    a = [opaque(b, row) for row in inputs.addresses(pair, rows, FIRST, depth)]
                    for turn in unrolled_loop(b, depth, STEPS):
                        for d in turn:
                            values = [b.gep(row, [d]) for row in a]
                            emit_step(e, tile, values, e.address(weights, d, column, width), paired)
                    places = outputs.addresses(opaque(b, pair), rows, column, width)
                    for total, row in zip(tile, places, strict=True):
                        total.add_to(row)

    return types.void(x, block, sums, types.int64, types.int64, parts, types.int64, upcoming), emit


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
    """The same by runs, from column 0. `masks[p]` marks the non-zeros of `x[p][:depth]`, and has a spare one.

    A deeper product takes several calls, and one sum runs through them all. With `waiting, resume, final =
    carry`, it is left in `waiting[p]` unless the call is `final`, for the next to `resume`.
    """

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> None:
        e, (count, depth), half = Emitter(context, b, block.dtype), args[3:5], MASK_BITS // 2
        inputs, weights, outputs = Rows(e, x, args[0]), e.array(block, args[1]), Rows(e, sums, args[2])
        lines = Upcoming(e, upcoming, args[8])
        waiting, resume, final = cgutils.unpack_tuple(b, args[7])
        words, waiting = e.array(masks, args[5]), e.array(carry[0], waiting)
        for rows, size in run_shapes(b, args[6]) if x[0].dtype == block.dtype else ():
            share = lines.share(count, rows)
            with rolled_loop(b, FIRST, count, rows) as first:
                lines.prefetch_next(share)
                pairs, width = following(b, first, rows), I64(size * e.lanes)
                run = [Sums(e, size) for _ in pairs]
                for p, row in zip(pairs, run, strict=True):
                    prefetch_values(e, later := inputs.address(b.add(p, I64(_RUN_AHEAD)), FIRST, depth), half)
                    with b.if_then(b.icmp_signed(">", depth, I64(half))):
                        prefetch_values(e, b.gep(later, [I64(half)]), half)
                    with b.if_then(final):
                        prefetch_values(e, outputs.address(b.add(p, I64(rows)), FIRST, width), size * e.lanes)
                    with b.if_then(resume):
                        row.load(e.address(waiting, p, FIRST, width))
                bits = [b.load(b.gep(words.data, [p])) for p in pairs]
                emit_run(e, run, weights, bits, [inputs.address(p, FIRST, depth) for p in pairs], I64(1))
                for p, row in zip(pairs, run, strict=True):
                    with b.if_else(final) as (finished, unfinished):
                        with finished:
                            row.add_to(outputs.address(p, FIRST, width))
                        with unfinished:
                            row.store(e.address(waiting, p, FIRST, width))

    return types.void(x, block, sums, types.int64, types.int64, masks, types.int64, carry, upcoming), emit
