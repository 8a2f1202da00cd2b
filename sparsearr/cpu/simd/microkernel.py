"""The register tile under every matrix product: `rows` by `vectors` accumulators, updated by outer products.

    c[r][0 : vectors * lanes] += sum over d < depth of a[r][d] * b[d][0 : vectors * lanes]

`vectors` is 1 up to the target's most, and the target gives `rows` for each. Each sum starts at zero, runs in
order of `d` and is then added to `c`, row after row, so rows of `c` may coincide. There are no edge cases
here: callers pad `b` and `c`.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from llvmlite.ir import Value
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..runtime.target import target
from .emitter import I64, Emitter
from .vectors import CACHE_LINE

# Input rows are fetched this many pairs before they are used.
_AHEAD = 16

_Operands = Callable[[Value], tuple[list[Value], Value]]
"""From `d` to the address of each `a[r][d]`, and that of `b[d]`."""


def _emit_tile(
    e: Emitter, operands: _Operands, depth: Value, rows: int, vectors: int, paired: bool = False
) -> list[list[Value]]:
    builder, multiply_add = e.builder, e.dot_bfloat16 if paired else e.fma
    sums = [[cgutils.alloca_once_value(builder, e.zero) for _ in range(vectors)] for _ in range(rows)]
    with cgutils.for_range(builder, depth) as loop:
        a, b_row = operands(loop.index)
        weights = [e.load(b_row, v) for v in range(vectors)]
        for address, row in zip(a, sums, strict=True):
            value = e.splat(builder.bitcast(builder.load(address), e.type.element))
            for weight, total in zip(weights, row, strict=True):
                builder.store(multiply_add(value, weight, builder.load(total)), total)
    return sums


def _emit_add(e: Emitter, c_row: Value, sums: list[Value]) -> None:
    for v, total in enumerate(sums):
        e.store(e.builder.fadd(e.load(c_row, v), e.builder.load(total)), c_row, v)


def _shapes(builder: ir.IRBuilder, vectors: Value) -> Iterator[tuple[int, int]]:
    """Each tile's rows and vectors, with the builder inside the branch that is taken for it."""
    for count, rows in enumerate(target().rows, 1):
        with builder.if_then(builder.icmp_signed("==", vectors, I64(count))):
            yield rows, count


@intrinsic
def multiply_gathered(
    typing: Any, x: Any, weights: Any, sums: Any, sources: Any, slots: Any, span: Any, panel: Any
) -> Any:
    """With `start, stop, tap = span` and `x_column, depth, column, left, vectors = panel`, for each
    pair `p` of `start:stop`:

        sums[slots[p], column - left :][:width] += x[sources[p], x_column :][:depth] @ matrix

    `matrix` is `weights[tap, column * depth :]` seen as `(depth, width)`, and `width` is `vectors * lanes`.
    If `x` is uint32, each value of it and of `weights` is two bfloat16, multiplied as a dot product.
    """

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> None:
        e = Emitter(context, b, signature.args[2].dtype)
        inputs, weights, sums, sources, slots = map(e.array, signature.args[:5], args)
        start, stop, tap = cgutils.unpack_tuple(b, args[5])
        x_column, depth, column, left, vectors = cgutils.unpack_tuple(b, args[6])

        def source(pair: Value) -> Value:
            return e.address(inputs, b.sext(b.load(b.gep(sources.data, [pair])), I64), x_column, depth)

        ahead = cgutils.alloca_once(b, inputs.data.type, 8)
        for r in range(8):
            b.store(inputs.data, b.gep(ahead, [I64(r)]))

        def prefetcher(first: Value, rows: int, count: int) -> Callable[[Value], None]:
            """What step `d` does to fetch later rows. The narrowest tile has no time for it in its loop."""
            with b.if_then(b.icmp_signed("<=", b.add(first, I64(_AHEAD + rows)), sources.nitems), True):
                later = [source(b.add(first, I64(_AHEAD + r))) for r in range(rows)]
                if count == 1:
                    with cgutils.for_range_slice(b, I64(0), depth, I64(CACHE_LINE // e.align)) as (line, _):
                        for row in later:
                            e.prefetch(b.gep(row, [line]))
                else:
                    for r in range(8):
                        b.store(later[r % rows], b.gep(ahead, [I64(r)]))
            if count == 1:
                return lambda d: None
            return lambda d: e.prefetch(b.gep(b.load(b.gep(ahead, [b.and_(d, I64(7))])), [d]))

        def operands(fetch: Any, rows: list[Value], matrix: Value, width: Value, d: Value) -> Any:
            fetch(d)
            return [b.gep(row, [d]) for row in rows], b.gep(matrix, [b.mul(d, width)])

        for rows, count in _shapes(b, vectors):
            width = I64(count * e.lanes)
            matrix = e.address(weights, tap, b.mul(column, depth), b.mul(width, depth))
            with cgutils.for_range_slice(b, start, stop, I64(rows)) as (first, _):
                real = [b.icmp_signed("<", I64(r), b.sub(stop, first)) for r in range(rows)]
                now = [source(b.select(real[r], b.add(first, I64(r)), first)) for r in range(rows)]
                step = functools.partial(operands, prefetcher(first, rows, count), now, matrix, width)
                tile = _emit_tile(e, step, depth, rows, count, x.dtype == types.uint32)
                for r, row_sums in enumerate(tile):
                    with b.if_then(b.icmp_signed("<", b.add(first, I64(r)), stop), True):
                        slot = b.zext(b.load(b.gep(slots.data, [b.add(first, I64(r))])), I64)
                        _emit_add(e, e.address(sums, slot, b.sub(column, left), width), row_sums)

    return types.void(
        x, weights, sums, sources, slots, *(types.UniTuple(types.int64, n) for n in (3, 5))
    ), emit


@intrinsic
def multiply_transposed(typing: Any, x: Any, g: Any, offsets: Any, sums: Any, span: Any, panel: Any) -> Any:
    """With `count, x_fetch, g_fetch = span` and `x_column, g_column, row, column, vectors = panel`, for each
    `i, o` in `offsets.T[:count]`:

        sums[row:, column:][:rows, :width] += outer(x[0, i + x_column :][:rows], g[0, o + g_column :][:width])

    `x` and `g` have all their rows in one. Each step prefetches for the pair `count` further on, a line of
    each at `x_fetch` and `g_fetch`: spread so thinly, the waits for memory hide behind the arithmetic.
    """

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> None:
        e = Emitter(context, b, x.dtype)
        left, right, offsets, sums = map(e.array, signature.args[:4], args)
        count, *fetch = cgutils.unpack_tuple(b, args[4])
        x_column, g_column, row, column, vectors = cgutils.unpack_tuple(b, args[5])

        def address(side: int, pair: Value, start: Value, size: int) -> Value:
            offset = b.load(e.address(offsets, I64(side), pair, I64(1)))
            e.address((left, right)[side], I64(0), b.add(offset, start), I64(size))  # for bounds checking
            return b.gep(b.gep((left, right)[side].data, [start]), [offset])

        def operands(rows: int, width: int, pair: Value) -> tuple[list[Value], Value]:
            for side, start in enumerate(fetch):
                e.prefetch(address(side, b.add(pair, count), start, 1))
            corner = address(0, pair, x_column, rows)
            return [b.gep(corner, [I64(r)]) for r in range(rows)], address(1, pair, g_column, width)

        for rows, size in _shapes(b, vectors):
            tile = _emit_tile(e, functools.partial(operands, rows, size * e.lanes), count, rows, size)
            for r, row_sums in enumerate(tile):
                _emit_add(e, e.address(sums, b.add(row, I64(r)), column, I64(size * e.lanes)), row_sums)

    return types.void(x, g, offsets, sums, *(types.UniTuple(types.int64, n) for n in (3, 5))), emit
