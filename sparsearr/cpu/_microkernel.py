"""The register tile under every matrix product: `rows` by `vectors` accumulators, updated by outer products.

    c[r][0 : vectors * lanes] += sum over d < depth of a[r][d * a_step] * b[d * b_step :][0 : vectors * lanes]

`rows` is fixed by the target, and `vectors` is 1 up to the target's most. Each sum starts at zero, runs in
order of `d` and is then added to `c`, row after row, so rows of `c` may coincide. There are no edge cases
here: callers pad `b` and `c`.
"""

from typing import Any

from llvmlite import ir
from llvmlite.ir import Value
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ._simd import I64, Emitter
from ._target import target


@intrinsic
def tile_rows(typing: Any) -> Any:
    """The rows of the register tile, as a compile-time constant."""
    return types.int64(), lambda *_: I64(target().rows)


def _emit_tile(
    e: Emitter,
    a: list[Value],
    a_step: Value,
    b: Value,
    b_step: Value,
    c: list[Value],
    depth: Value,
    vectors: int,
) -> None:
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
    for c_row, row in zip(c, sums, strict=True):
        for v, total in enumerate(row):
            e.store(builder.fadd(e.load(c_row, v), builder.load(total)), c_row, v)


def _emit_tiles(
    e: Emitter,
    a: list[Value],
    a_step: Value,
    b: Value,
    b_step: Value,
    c: list[Value],
    depth: Value,
    vectors: Value,
) -> None:
    """One tile for each width, and a branch to the one wanted."""
    for width in range(1, target().vectors + 1):
        with e.builder.if_then(e.builder.icmp_signed("==", vectors, I64(width))):
            _emit_tile(e, a, a_step, b, b_step, c, depth, width)


@intrinsic
def multiply_gathered(
    typing: Any,
    x: Any,
    x_column: Any,
    depth: Any,
    weights: Any,
    tap: Any,
    sums: Any,
    column: Any,
    first_column: Any,
    vectors: Any,
    sources: Any,
    slots: Any,
    start: Any,
    stop: Any,
) -> Any:
    """For up to `tile_rows()` pairs `p` of `start:stop`, with `width = vectors * lanes`:

        sums[slots[p], column - first_column :][:width] += x[sources[p], x_column :][:depth] @ panel

    The panel is `weights[tap, column * depth :]` seen as `(depth, width)`. Spare rows of the tile repeat the
    last pair into the last row of `sums`, which the caller sets aside.
    """

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        e = Emitter(context, builder, x.dtype)
        values = [
            e.array(t, v) if isinstance(t, types.Array) else v
            for t, v in zip(signature.args, args, strict=True)
        ]
        (
            x_,
            x_column,
            depth,
            weights,
            tap,
            sums,
            column,
            first_column,
            vectors,
            sources,
            slots,
            start,
            stop,
        ) = values
        width = builder.mul(vectors, I64(e.lanes))
        spare = builder.sub(builder.extract_value(sums.shape, 0), I64(1))
        a, c = [], []
        for r in range(target().rows):
            pair = builder.add(start, I64(r))
            real = builder.icmp_signed("<", pair, stop)
            pair = builder.select(real, pair, start)
            source = builder.sext(builder.load(builder.gep(sources.data, [pair])), I64)
            slot = builder.zext(builder.load(builder.gep(slots.data, [pair])), I64)
            a.append(e.address(x_, source, x_column, depth))
            c.append(
                e.address(sums, builder.select(real, slot, spare), builder.sub(column, first_column), width)
            )
        panel = e.address(weights, tap, builder.mul(column, depth), builder.mul(width, depth))
        _emit_tiles(e, a, I64(1), panel, width, c, depth, vectors)

    i = types.int64
    return types.void(x, i, i, weights, i, sums, i, i, i, sources, slots, i, i), emit


@intrinsic
def multiply_transposed(
    typing: Any, x: Any, x_column: Any, g: Any, column: Any, vectors: Any, depth: Any, sums: Any, row: Any
) -> Any:
    """With `rows = tile_rows()` and `columns = column : column + vectors * lanes`:

    sums[row : row + rows, columns] += x[:depth, x_column : x_column + rows].T @ g[:depth, columns]
    """

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        e = Emitter(context, builder, x.dtype)
        values = [
            e.array(t, v) if isinstance(t, types.Array) else v
            for t, v in zip(signature.args, args, strict=True)
        ]
        x_, x_column, g, column, vectors, depth, sums, row = values
        width = builder.mul(vectors, I64(e.lanes))
        corner = e.address(x_, I64(0), x_column, I64(target().rows))
        a = [builder.gep(corner, [I64(r)]) for r in range(target().rows)]
        c = [e.address(sums, builder.add(row, I64(r)), column, width) for r in range(target().rows)]
        _emit_tiles(e, a, e.width(x_), e.address(g, I64(0), column, width), e.width(g), c, depth, vectors)

    i = types.int64
    return types.void(x, i, g, i, i, i, sums, i), emit
