"""The register tile under every matrix product: `rows` by `vectors` accumulators, updated by outer products.

    c[r][0 : vectors * lanes] += sum over d < depth of a[r][d * a_step] * b[d * b_step :][0 : vectors * lanes]

`vectors` is 1 up to the target's most, and the target gives `rows` for each. Each sum starts at zero, runs in
order of `d` and is then added to `c`, row after row, so rows of `c` may coincide. There are no edge cases
here: callers pad `b` and `c`.
"""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from llvmlite.ir import Value
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ._simd import CACHE_LINE, I64, Emitter
from ._target import target

# Input rows are fetched this many pairs before they are used.
_AHEAD = 16


def _emit_tile(
    e: Emitter, a: list[Value], a_step: Value, b: Value, b_step: Value, depth: Value, vectors: int
) -> list[list[Value]]:
    builder = e.builder
    sums = [[cgutils.alloca_once_value(builder, e.zero) for _ in range(vectors)] for _ in a]
    with cgutils.for_range(builder, depth) as loop:
        b_row = builder.gep(b, [builder.mul(loop.index, b_step)])
        weights = [e.load(b_row, v) for v in range(vectors)]
        offset = builder.mul(loop.index, a_step)
        for a_row, row in zip(a, sums, strict=True):
            value = e.splat(builder.load(builder.gep(a_row, [offset])))
            for weight, total in zip(weights, row, strict=True):
                builder.store(e.fma(value, weight, builder.load(total)), total)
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
    """With `start, stop, tap, fetch = span` and `x_column, depth, column, left, vectors = panel`, for each
    pair `p` of `start:stop`:

        sums[slots[p], column - left :][:width] += x[sources[p], x_column :][:depth] @ matrix

    `matrix` is `weights[tap, column * depth :]` seen as `(depth, width)`, and `width` is `vectors * lanes`.
    The first `fetch` of those values of later rows are prefetched.
    """

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> None:
        e = Emitter(context, b, x.dtype)
        inputs, weights, sums, sources, slots = map(e.array, signature.args[:5], args)
        start, stop, tap, fetch = cgutils.unpack_tuple(b, args[5])
        x_column, depth, column, left, vectors = cgutils.unpack_tuple(b, args[6])

        def source(pair: Value) -> Value:
            return e.address(inputs, b.sext(b.load(b.gep(sources.data, [pair])), I64), x_column, depth)

        for rows, count in _shapes(b, vectors):
            width = I64(count * e.lanes)
            matrix = e.address(weights, tap, b.mul(column, depth), b.mul(width, depth))
            with cgutils.for_range_slice(b, start, stop, I64(rows)) as (first, _):
                with b.if_then(b.icmp_signed("<=", b.add(first, I64(_AHEAD + rows)), sources.nitems), True):
                    later = [source(b.add(first, I64(_AHEAD + r))) for r in range(rows)]
                    with cgutils.for_range_slice(b, I64(0), fetch, I64(CACHE_LINE // e.align)) as (line, _):
                        for row in later:
                            e.prefetch(b.gep(row, [line]))
                real = [b.icmp_signed("<", I64(r), b.sub(stop, first)) for r in range(rows)]
                pairs = [b.select(real[r], b.add(first, I64(r)), first) for r in range(rows)]
                tile = _emit_tile(e, [source(pair) for pair in pairs], I64(1), matrix, width, depth, count)
                for r, row_sums in enumerate(tile):
                    with b.if_then(b.icmp_signed("<", b.add(first, I64(r)), stop), True):
                        slot = b.zext(b.load(b.gep(slots.data, [b.add(first, I64(r))])), I64)
                        _emit_add(e, e.address(sums, slot, b.sub(column, left), width), row_sums)

    return types.void(
        x, weights, sums, sources, slots, *(types.UniTuple(types.int64, n) for n in (4, 5))
    ), emit


@intrinsic
def multiply_transposed(
    typing: Any, x: Any, x_column: Any, g: Any, column: Any, vectors: Any, depth: Any, sums: Any, row: Any
) -> Any:
    """With the tile's `rows` for these `vectors`, and `columns = column : column + vectors * lanes`:

    sums[row : row + rows, columns] += x[:depth, x_column : x_column + rows].T @ g[:depth, columns]
    """

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> None:
        e = Emitter(context, b, x.dtype)
        _, x_column, _, column, vectors, depth, _, row = args
        left, right, sums = (e.array(signature.args[i], args[i]) for i in (0, 2, 6))
        for rows, count in _shapes(b, vectors):
            width, corner = I64(count * e.lanes), e.address(left, I64(0), x_column, I64(rows))
            a, matrix = (
                [b.gep(corner, [I64(r)]) for r in range(rows)],
                e.address(right, I64(0), column, width),
            )
            for r, row_sums in enumerate(
                _emit_tile(e, a, e.width(left), matrix, e.width(right), depth, count)
            ):
                _emit_add(e, e.address(sums, b.add(row, I64(r)), column, width), row_sums)

    i = types.int64
    return types.void(x, i, g, i, i, i, sums, i), emit
