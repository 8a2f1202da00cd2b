"""Preparing operands for the loops in `microkernel`: copying them into blocks, and marking their non-zeros.

A `source` has all its values in one row, and its own rows start at `start + offsets[r]`, so they may lie
anywhere. Counts are at least 1. What reads values tells if all were finite, as skipping zeros requires.
"""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from llvmlite.ir import Value
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .emitter import I64, Emitter
from .loops import guarded_loop, rolled_loop
from .vectors import CACHE_LINE

_FIRST = I64(0)


class _Reader:
    """Loads vectors from a 2-D array, and watches for values that are not finite."""

    def __init__(self, e: Emitter, array: Any) -> None:
        self._e, self._array = e, array
        self._seen = cgutils.alloca_once_value(e.builder, e.bits(None))

    def load(self, row: Value, column: Value, count: Value | None = None) -> Value:
        """A whole vector, or the first `count` of its lanes and then zeros."""
        e, b = self._e, self._e.builder
        if count is None:
            vector = e.load(e.address(self._array, row, column, I64(e.lanes)))
        else:
            vector = e.load_masked(e.address(self._array, row, column, count), count)
        b.store(b.or_(b.load(self._seen), b.bitcast(b.fsub(vector, vector), e.bits)), self._seen)
        return vector

    def all_finite(self) -> Value:
        e, b = self._e, self._e.builder
        flags = b.fcmp_unordered("!=", b.bitcast(b.load(self._seen), e.type), e.zero)
        return b.icmp_unsigned("==", _as_word(e, flags), I64(0))


class _Block:
    """From a tuple `(array, start, width)`: a matrix whose row `r` is at `array.flat[start + r * width]`."""

    def __init__(self, e: Emitter, kind: Any, value: Value) -> None:
        array, self._start, self._width = cgutils.unpack_tuple(e.builder, value)
        self._e, self._array = e, e.array(kind[0], array)

    def store(self, vector: Value, row: Value, column: Value) -> None:
        e, b = self._e, self._e.builder
        place = b.add(b.add(self._start, b.mul(row, self._width)), column)
        e.check_bounds((column, I64(e.lanes), self._width), (place, I64(e.lanes), self._array.nitems))
        e.store(vector, b.gep(self._array.data, [place]))


def _as_word(e: Emitter, flags: Value) -> Value:
    return e.builder.zext(e.builder.bitcast(flags, ir.IntType(e.lanes)), I64)


def _vectors(e: Emitter, start: Value, stop: Value) -> Iterator[tuple[Value, Value | None]]:
    """A column and a count for `_Reader.load`: inside a loop over whole vectors, and then for the rest."""
    b = e.builder
    whole = b.and_(stop, I64(-e.lanes))
    with guarded_loop(b, start, whole, e.lanes) as column:
        yield column, None
    with b.if_then(b.icmp_signed("<", whole, stop)):
        yield whole, b.sub(stop, whole)


def _transposed(e: Emitter, rows: list[Value]) -> list[Value]:
    """Swap each bit of the row's number with that of the lane's. Only the highest ones cross 16 bytes."""
    for bit in (1 << n for n in range(e.lanes.bit_length() - 1)):
        lower = [(lane & ~bit) + (e.lanes if lane & bit else 0) for lane in range(e.lanes)]
        upper = [pick + bit for pick in lower]
        rows = [e.shuffle(rows[r & ~bit], rows[r | bit], upper if r & bit else lower) for r in range(e.lanes)]
    return rows


@intrinsic
def pack(typing: Any, source: Any, offsets: Any, start: Any, rows: Any, columns: Any, block: Any) -> Any:
    """Copy the source's first `rows` by `columns` to a `_Block`, padding each row with zeros to a vector."""

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> Value:
        e, (start, rows, columns) = Emitter(context, b, source.dtype), args[2:5]
        reader = _Reader(e, e.array(source, args[0]))
        places, result = e.array(offsets, args[1]), _Block(e, block, args[5])

        def copy(left: Value, count: Value | None, vectors: int) -> None:
            with rolled_loop(b, _FIRST, rows) as row:
                corner = b.add(start, b.load(b.gep(places.data, [row])))
                for column in (b.add(left, I64(v * e.lanes)) for v in range(vectors)):
                    vector = reader.load(_FIRST, b.add(corner, column), count)
                    result.store(vector, row, column)

        # Wide strips read memory in order, and narrow ones keep the inner loop long.
        done = _FIRST
        for strip in 4 * CACHE_LINE // e.align, CACHE_LINE // e.align:
            first, done = done, b.and_(columns, I64(-strip))
            with guarded_loop(b, first, done, strip) as left:
                copy(left, None, strip // e.lanes)
        for left, count in _vectors(e, done, columns):
            copy(left, count, 1)
        return reader.all_finite()

    return types.boolean(source, offsets, *[types.int64] * 3, block), emit


@intrinsic
def pack_transposed(
    typing: Any, source: Any, offsets: Any, start: Any, rows: Any, columns: Any, block: Any
) -> Any:
    """Likewise to `block.T`, padding both ways to whole vectors: with zeros, and with the last row again."""

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> Value:
        e, (start, rows, columns) = Emitter(context, b, source.dtype), args[2:5]
        reader, last = _Reader(e, e.array(source, args[0])), b.sub(rows, I64(1))
        places, result = e.array(offsets, args[1]), _Block(e, block, args[5])
        with rolled_loop(b, _FIRST, rows, e.lanes) as top:
            numbers = [b.add(top, I64(r)) for r in range(e.lanes)]
            numbers = [b.select(b.icmp_signed("<", row, last), row, last) for row in numbers]
            corners = [b.add(start, b.load(b.gep(places.data, [row]))) for row in numbers]
            for left, count in _vectors(e, _FIRST, columns):
                square = [reader.load(_FIRST, b.add(corner, left), count) for corner in corners]
                for c, vector in enumerate(_transposed(e, square)):
                    result.store(vector, b.add(left, I64(c)), top)
        return reader.all_finite()

    return types.boolean(source, offsets, *[types.int64] * 3, block), emit


@intrinsic
def list_lines(
    typing: Any, source: Any, offsets: Any, start: Any, rows: Any, columns: Any, upcoming: Any, at: Any
) -> Any:
    """Put the address of each cache line of the source's rows in `upcoming[0, at:]`. Gives where they end.

    `rows` may be 0. Whole vectors are moved, so `offsets` and `upcoming` need room for them.
    """

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> Value:
        e, (start, rows, columns) = Emitter(context, b, types.float64), args[2:5]
        values, places, result = (
            e.array(source, args[0]),
            e.array(offsets, args[1]),
            e.array(upcoming, args[5]),
        )
        size, cursor = source.dtype.bitwidth // 8, cgutils.alloca_once_value(b, args[6])
        with rolled_loop(b, _FIRST, columns, CACHE_LINE // size) as left:
            base, first = e.splat(b.ptrtoint(b.gep(values.data, [b.add(start, left)]), I64)), b.load(cursor)
            with guarded_loop(b, _FIRST, rows, e.lanes) as row:
                apart = b.mul(b.bitcast(e.load(b.gep(places.data, [row])), e.bits), e.splat(I64(size)))
                target = e.address(result, _FIRST, b.add(first, row), I64(e.lanes))
                e.store(b.bitcast(b.add(base, apart), e.type), target)
            b.store(b.add(first, rows), cursor)
        return b.load(cursor)

    return types.int64(source, offsets, *[types.int64] * 3, upcoming, types.int64), emit


@intrinsic
def mark_row(typing: Any, x: Any, row: Any, column: Any, count: Any) -> Any:
    """A bit for each non-zero of `x[row, column:][:count]`, at most 64 values; and whether all are finite."""

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> Value:
        e = Emitter(context, b, x.dtype)
        reader, mask = _Reader(e, e.array(x, args[0])), cgutils.alloca_once_value(b, I64(0))
        for left, count in _vectors(e, _FIRST, args[3]):
            flags = b.fcmp_unordered("!=", reader.load(args[1], b.add(args[2], left), count), e.zero)
            b.store(b.or_(b.load(mask), b.shl(_as_word(e, flags), left)), mask)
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
        wide, present = ir.VectorType(I64, e.lanes), e.splat(b.lshr(I64(-1), b.sub(I64(64), args[1])))
        with rolled_loop(b, _FIRST, args[2], e.lanes) as column:
            parts = {top: cgutils.alloca_once_value(b, e.bits(None)) for top in range(0, 64, bits)}
            with rolled_loop(b, _FIRST, I64(bits)) as done:
                for top, part in parts.items():
                    vector = e.load(e.address(values, b.sub(I64(top + bits - 1), done), column, I64(e.lanes)))
                    flags = b.sext(b.fcmp_unordered("!=", vector, e.zero), e.bits)
                    b.store(b.sub(b.add(b.load(part), b.load(part)), flags), part)
            mask = wide(None)
            for top, part in parts.items():
                mask = b.or_(mask, b.shl(b.zext(b.load(part), wide), e.splat(I64(top))))
            target = e.address(words, _FIRST, column, I64(e.lanes))
            b.store(b.and_(mask, present), b.bitcast(target, wide.as_pointer()), align=8)

    return types.void(block, types.int64, types.int64, masks), emit
