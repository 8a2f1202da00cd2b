"""Preparing operands for the loops in `microkernel`: copying them into blocks, and marking their non-zeros.

A `source` has all its values in one row, so that its own rows may lie anywhere. Whatever reads values also
tells whether all were finite, since only then may zeros be skipped.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from llvmlite.ir import Value
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .emitter import I32, I64, Emitter
from .vectors import CACHE_LINE


class _Reader:
    """Loads vectors, and watches for values that are not finite."""

    def __init__(self, e: Emitter, array: Any) -> None:
        self._e, self._array = e, array
        self._seen = cgutils.alloca_once_value(e.builder, ir.Constant(e.bits, None))

    def load(self, row: Value, column: Value, count: Value | None = None) -> Value:
        """A whole vector, or the first `count` of its lanes and then zeros."""
        e, b = self._e, self._e.builder
        if count is None:
            vector = e.load(e.address(self._array, row, column, I64(e.lanes)))
        else:
            operands = e.pointer(e.address(self._array, row, column, count)), I32(e.align), e.mask(count)
            vector = e.call(f"llvm.masked.load.{e.suffix}.p0", e.type, *operands, e.zero)
        b.store(b.or_(b.load(self._seen), b.bitcast(b.fsub(vector, vector), e.bits)), self._seen)
        return vector

    def across(self, count: Value, body: Callable[[Value, Value | None], None], start: Value) -> None:
        """Emit `body(column, None)` for each whole vector of `count` values, and `body(column, rest)`."""
        b, lanes = self._e.builder, self._e.lanes
        whole, rest = b.and_(count, I64(-lanes)), b.and_(count, I64(lanes - 1))
        with cgutils.for_range_slice(b, start, whole, I64(lanes)) as (column, _):
            body(column, None)
        with b.if_then(b.icmp_signed("!=", rest, I64(0))):
            body(whole, rest)

    def all_finite(self) -> Value:
        seen = self._e.builder.load(self._seen)
        return self._e.builder.not_(_any(self._e, self._e.builder.icmp_unsigned("!=", seen, seen.type(None))))


def _any(e: Emitter, flags: Value) -> Value:
    word = ir.IntType(e.lanes)
    return e.builder.icmp_unsigned("!=", e.builder.bitcast(flags, word), word(0))


def _nonzero(e: Emitter, vector: Value) -> Value:
    return e.builder.fcmp_unordered("!=", vector, e.zero)


def _transposed(e: Emitter, rows: list[Value]) -> list[Value]:
    """Swap each bit of the row's number with that of the lane's. Only the highest ones cross 16 bytes."""
    for bit in (1 << n for n in range(e.lanes.bit_length() - 1)):
        picks = [
            [lane & ~bit | side | (e.lanes if lane & bit else 0) for lane in range(e.lanes)]
            for side in (0, bit)
        ]
        rows = [e.shuffle(rows[r & ~bit], rows[r | bit], picks[r & bit > 0]) for r in range(e.lanes)]
    return rows


@intrinsic
def pack(typing: Any, source: Any, offsets: Any, start: Any, rows: Any, columns: Any, block: Any) -> Any:
    """`block[r, :columns] = source[0, start + offsets[r] :][:columns]` for `r < rows`. Gives "all finite".

    Each row is padded with zeros to a whole vector.
    """

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> Value:
        e = Emitter(context, b, block.dtype)
        reader, places, result = (
            _Reader(e, e.array(source, args[0])),
            e.array(offsets, args[1]),
            e.array(block, args[5]),
        )

        def copy(left: Value, count: Value | None, vectors: int = 1) -> None:
            with cgutils.for_range(b, args[3]) as loop:
                corner = b.add(args[2], b.load(b.gep(places.data, [loop.index])))
                for column in (b.add(left, I64(v * e.lanes)) for v in range(vectors)):
                    vector = reader.load(I64(0), b.add(corner, column), count)
                    e.store(vector, e.address(result, loop.index, column, I64(e.lanes)))

        line = CACHE_LINE // e.align
        lines = b.and_(args[4], I64(-line))
        with cgutils.for_range_slice(b, I64(0), lines, I64(line)) as (left, _):
            copy(left, None, line // e.lanes)
        reader.across(args[4], copy, lines)
        return reader.all_finite()

    return types.boolean(source, offsets, *[types.int64] * 3, block), emit


@intrinsic
def pack_transposed(
    typing: Any, source: Any, step: Any, start: Any, rows: Any, columns: Any, block: Any
) -> Any:
    """`block[:rows, c] = source[0, start + c * step :][:rows]` for `c < columns`. Gives "all finite".

    The block is padded to whole vectors both ways: with rows of zeros, and with copies of its last column.
    """

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> Value:
        e = Emitter(context, b, block.dtype)
        reader, result, last = (
            _Reader(e, e.array(source, args[0])),
            e.array(block, args[5]),
            b.sub(args[4], I64(1)),
        )
        with cgutils.for_range_slice(b, I64(0), args[4], I64(e.lanes)) as (column, _):
            numbers = [b.add(column, I64(c)) for c in range(e.lanes)]
            numbers = [b.select(b.icmp_signed("<", c, last), c, last) for c in numbers]
            corners = [b.add(args[2], b.mul(c, args[1])) for c in numbers]

            def transpose(row: Value, count: Value | None) -> None:
                square = [reader.load(I64(0), b.add(corner, row), count) for corner in corners]
                for r, vector in enumerate(_transposed(e, square)):
                    e.store(vector, e.address(result, b.add(row, I64(r)), column, I64(e.lanes)))

            reader.across(args[3], transpose, I64(0))
        return reader.all_finite()

    return types.boolean(source, *[types.int64] * 4, block), emit


@intrinsic
def mark_row(typing: Any, x: Any, row: Any, column: Any, count: Any) -> Any:
    """A bit for each non-zero of `x[row, column:][:count]`, at most 64 values; and whether all are finite."""

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> Value:
        e = Emitter(context, b, x.dtype)
        reader, mask = _Reader(e, e.array(x, args[0])), cgutils.alloca_once_value(b, I64(0))

        def mark(column: Value, count: Value | None) -> None:
            flags = _nonzero(e, reader.load(args[1], b.add(args[2], column), count))
            b.store(
                b.or_(b.load(mask), b.shl(b.zext(b.bitcast(flags, ir.IntType(e.lanes)), I64), column)), mask
            )

        reader.across(args[3], mark, I64(0))
        return context.make_tuple(b, signature.return_type, [b.load(mask), reader.all_finite()])

    return types.Tuple([types.int64, types.boolean])(x, *[types.int64] * 3), emit


@intrinsic
def mark_columns(typing: Any, block: Any, rows: Any, columns: Any, masks: Any) -> Any:
    """`masks[0, c]` gets a bit for each non-zero of `block[:rows, c]`, for whole vectors of `columns`.

    The block has 64 rows. A lane holds as many bits as its type has, so float32 marks two halves at once.
    """

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> None:
        e = Emitter(context, b, block.dtype)
        values, words, bits = e.array(block, args[0]), e.array(masks, args[3]), block.dtype.bitwidth
        wide = ir.VectorType(I64, e.lanes)
        present = e.splat(b.lshr(I64(-1), b.sub(I64(64), args[1])))
        with cgutils.for_range_slice(b, I64(0), args[2], I64(e.lanes)) as (column, _):
            parts = {top: cgutils.alloca_once_value(b, e.bits(None)) for top in range(0, 64, bits)}
            with cgutils.for_range(b, I64(bits)) as loop:
                for top, part in parts.items():
                    row = b.sub(I64(top + bits - 1), loop.index)
                    flags = _nonzero(e, e.load(e.address(values, row, column, I64(e.lanes))))
                    b.store(b.sub(b.add(b.load(part), b.load(part)), b.sext(flags, e.bits)), part)
            mask = wide(None)
            for top, part in parts.items():
                mask = b.or_(mask, b.shl(b.zext(b.load(part), wide), e.splat(I64(top))))
            target = e.address(words, I64(0), column, I64(e.lanes))
            b.store(b.and_(mask, present), b.bitcast(target, wide.as_pointer()), align=8)

    return types.void(block, types.int64, types.int64, masks), emit
