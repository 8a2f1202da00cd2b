"""The two inner loops under every matrix product, for a convolution's pairs and for its weight gradient.

    c[r][:width] += sum over d < depth of a[r][d] * block[d][:width]

A *tile* holds several rows of sums in registers, and updates them by outer products. A *run* holds one or two
wider rows, and visits only the `d` that are set in a mask of the non-zero `a[r][d]`. In both, a sum starts at
zero, takes its terms in order of `d` and is then added to `c`, row after row, so rows of `c` may coincide. On
finite operands the two give the same bits: a term of zero can change only the sign of a sum of zero, and `c`,
which starts at +0, forgets that.

There are no ragged edges here: callers pad `block` and `c` to the width. A run's `block[MASK_BITS]` is zeros.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numba
from llvmlite import ir
from llvmlite.ir import Value
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..runtime.target import target
from .emitter import I64, Emitter
from .loops import guarded_loop, rolled_loop
from .vectors import CACHE_LINE

MASK_BITS = 64
"""The greatest depth of a run."""
MOST_ROWS = 8
"""No tile or run has more rows."""

# Input rows are fetched this many pairs before they are used.
_TILE_AHEAD, _RUN_AHEAD = 16, 4
SPARE_PAIRS = _TILE_AHEAD + 2 * MOST_ROWS

_FIRST = I64(0)


def run_vectors() -> range:
    """The widths that a run can have. Each multiply-add loads a vector, so a wider run wastes fewer loads."""
    return {"AVX-512": range(2, 9, 2), "NEON": range(8, 17, 4)}.get(target().name, range(4, 13, 2))


def run_rows(vectors: int) -> int:
    """Four sums are too few to hide the latency of a multiply-add, so a narrow run takes two rows in turn."""
    return 2 if vectors <= 4 else 1


def _tiles(b: ir.IRBuilder, vectors: Value) -> Iterator[tuple[int, int]]:
    return _shapes(b, vectors, [(rows, count) for count, rows in enumerate(target().rows, 1)])


def _runs(b: ir.IRBuilder, vectors: Value) -> Iterator[tuple[int, int]]:
    return _shapes(b, vectors, [(run_rows(count), count) for count in run_vectors()])


def _shapes(b: ir.IRBuilder, vectors: Value, shapes: Sequence[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Each `(rows, vectors)`, with the builder inside the branch that is taken for it."""
    for rows, count in shapes:
        with b.if_then(b.icmp_signed("==", vectors, I64(count))):
            yield rows, count


def _following(b: ir.IRBuilder, first: Value, count: int) -> list[Value]:
    return [b.add(first, I64(r)) for r in range(count)]


def _lesser(b: ir.IRBuilder, first: Value, second: Value) -> Value:
    return b.select(b.icmp_signed("<", first, second), first, second)


class _Sums:
    """One row of accumulators, which start at zero."""

    def __init__(self, e: Emitter, vectors: int) -> None:
        self._e, self._b, self.width = e, e.builder, I64(vectors * e.lanes)
        self._sums = [cgutils.alloca_once_value(e.builder, e.zero) for _ in range(vectors)]

    def factors(self, row: Value) -> list[Value]:
        return [self._e.load(row, v) for v in range(len(self._sums))]

    def multiply_add(self, address: Value, factors: list[Value], paired: bool = False) -> None:
        e, b = self._e, self._b
        value = e.splat(b.bitcast(b.load(address), e.type.element))
        for factor, total in zip(factors, self._sums, strict=True):
            b.store((e.dot_bfloat16 if paired else e.fma)(value, factor, b.load(total)), total)

    def load(self, row: Value) -> None:
        for v, total in enumerate(self._sums):
            self._b.store(self._e.load(row, v), total)

    def store(self, row: Value) -> None:
        for v, total in enumerate(self._sums):
            self._e.store(self._b.load(total), row, v)

    def add_to(self, row: Value, addend: Value | None = None) -> None:
        """`row = addend + sums`, where the addend is `row` itself unless it is given."""
        for v, total in enumerate(self._sums):
            self._e.store(self._b.fadd(self._e.load(addend or row, v), self._b.load(total)), row, v)


def _emit_terms(tile: list[_Sums], a: list[Value], block_row: Value, paired: bool = False) -> None:
    """One step of a tile, from the addresses of each `a[r][d]` and of `block[d]`."""
    factors = tile[0].factors(block_row)
    for sums, address in zip(tile, a, strict=True):
        sums.multiply_add(address, factors, paired)


def _emit_run(
    e: Emitter, run: list[_Sums], block: Any, masks: list[Value], rows: list[Value], step: Value
) -> None:
    """`a[r][d]` is at `rows[r] + d * step`. A row whose mask ends early multiplies by the row of zeros."""
    b, alone = e.builder, len(run) == 1
    left = [cgutils.alloca_once_value(b, mask) for mask in masks]
    body, end = b.append_basic_block("run"), b.append_basic_block("run.end")

    def go_on() -> None:
        b.cbranch(b.icmp_unsigned("!=", b.or_(b.load(left[0]), b.load(left[-1])), I64(0)), body, end)

    go_on()
    b.position_at_end(body)
    for sums, mask, row in zip(run, left, rows, strict=True):
        bits = b.load(mask)
        d = b.cttz(bits, ir.IntType(1)(alone))
        place = d if alone else b.and_(d, I64(MASK_BITS - 1))
        sums.multiply_add(
            b.gep(row, [b.mul(place, step)]), sums.factors(e.address(block, d, _FIRST, sums.width))
        )
        b.store(b.and_(bits, b.sub(bits, I64(1))), mask)
    go_on()
    b.position_at_end(end)


def _prefetch(e: Emitter, address: Value, count: int) -> None:
    for offset in range(0, count, CACHE_LINE // e.align):
        e.prefetch(e.builder.gep(address, [I64(offset)]))


class _Rows:
    """From a tuple `(array, offsets, left)`: rows that start at `array.flat[offsets[i] + left]`."""

    def __init__(self, e: Emitter, kind: Any, value: Value) -> None:
        *arrays, self._left = cgutils.unpack_tuple(e.builder, value)
        self._e, (self._array, self._offsets) = e, map(e.array, kind, arrays)

    def address(self, i: Value, column: Value, count: Value) -> Value:
        """That of a column in row `i`, from which `count` values will be used."""
        e, b = self._e, self._e.builder
        offset, column = b.load(b.gep(self._offsets.data, [i])), b.add(self._left, column)
        if numba.config.BOUNDSCHECK:
            cgutils.do_boundscheck(e.context, b, i, self._offsets.nitems)
            for edge in column, b.add(column, b.sub(count, I64(1))):
                cgutils.do_boundscheck(e.context, b, b.add(offset, edge), self._array.nitems)
        return b.gep(b.gep(self._array.data, [column]), [offset])


class _Upcoming:
    """From a tuple `(addresses, first, last)`: the cache lines `addresses[0, first:last]`, which come next.

    They are prefetched so thinly that the arithmetic hides the waits.
    """

    def __init__(self, e: Emitter, kind: Any, value: Value) -> None:
        addresses, first, self._last = cgutils.unpack_tuple(e.builder, value)
        self._e, self._addresses, self._cursor = (
            e,
            e.array(kind[0], addresses),
            cgutils.alloca_once_value(e.builder, first),
        )

    def share(self, items: Value, rows: int) -> Value:
        """How many each turn must take, in a loop over so many items that takes `rows` a turn."""
        b = self._e.builder
        left = b.mul(b.sub(self._last, b.load(self._cursor)), I64(rows))
        return b.udiv(b.add(left, b.sub(items, I64(1))), items)

    def take(self, count: Value) -> tuple[Value, Value]:
        """The places of the next so many, or of those that are left."""
        b = self._e.builder
        first = b.load(self._cursor)
        b.store(last := _lesser(b, b.add(first, count), self._last), self._cursor)
        return first, last

    def prefetch(self, place: Value) -> None:
        e, b = self._e, self._e.builder
        e.prefetch(b.inttoptr(b.load(e.address(self._addresses, _FIRST, place, I64(1))), cgutils.voidptr_t))

    def prefetch_next(self, count: Value) -> None:
        b, (first, last) = self._e.builder, self.take(count)
        with guarded_loop(b, first, last) as place:
            self.prefetch(place)


@intrinsic
def pairs_by_tiles(
    typing: Any,
    x: Any,
    block: Any,
    sums: Any,
    count: Any,
    depth: Any,
    column: Any,
    vectors: Any,
    upcoming: Any,
) -> Any:
    """`sums[p][columns] += x[p][:depth] @ block[:depth, columns]` for `p < count`: `vectors` from `column`.

    `x` and `sums` are `_Rows` that go on for `SPARE_PAIRS`: rows of `x` to prefetch, and of `sums` to spoil.
    If `x` is uint32, each value of it and of `block` is two bfloat16, multiplied as a dot product.
    """

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> None:
        e, (count, depth, column, vectors) = Emitter(context, b, block.dtype), args[3:7]
        lines = _Upcoming(e, upcoming, args[7])
        inputs, weights, outputs = _Rows(e, x, args[0]), e.array(block, args[1]), _Rows(e, sums, args[2])
        line, paired = CACHE_LINE // e.align, x[0].dtype == types.uint32
        for rows, size in _tiles(b, vectors):
            share = lines.share(count, rows)
            with rolled_loop(b, _FIRST, count, rows) as first:
                lines.prefetch_next(share)
                pairs, width = _following(b, first, rows), I64(size * e.lanes)
                tile, a = [_Sums(e, size) for _ in pairs], [inputs.address(p, _FIRST, depth) for p in pairs]
                for p in pairs:
                    _prefetch(e, outputs.address(p, column, width), size * e.lanes)
                with rolled_loop(b, _FIRST, depth, line) as left:
                    for p in pairs:
                        e.prefetch(b.gep(inputs.address(b.add(p, I64(_TILE_AHEAD)), _FIRST, depth), [left]))
                    with rolled_loop(b, left, _lesser(b, b.add(left, I64(line)), depth)) as d:
                        values = [b.gep(row, [d]) for row in a]
                        _emit_terms(tile, values, e.address(weights, d, column, width), paired)
                for p, row in zip(pairs, tile, strict=True):
                    row.add_to(outputs.address(p, column, width))

    return types.void(x, block, sums, *[types.int64] * 4, upcoming), emit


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
    """The same from column 0. `masks[p]` marks the non-zeros of `x[p][:depth]`, and has a spare one.

    A deeper product takes several calls, and one sum runs through them all. With `waiting, resume, final =
    carry`, it is left in `waiting[p]` unless the call is `final`, for the next to `resume`.
    """

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> None:
        e, (count, depth), half = Emitter(context, b, block.dtype), args[3:5], MASK_BITS // 2
        inputs, weights, outputs = _Rows(e, x, args[0]), e.array(block, args[1]), _Rows(e, sums, args[2])
        lines = _Upcoming(e, upcoming, args[8])
        waiting, resume, final = cgutils.unpack_tuple(b, args[7])
        words, waiting = e.array(masks, args[5]), e.array(carry[0], waiting)
        for rows, size in _runs(b, args[6]) if x[0].dtype == block.dtype else ():
            share = lines.share(count, rows)
            with rolled_loop(b, _FIRST, count, rows) as first:
                lines.prefetch_next(share)
                pairs, width = _following(b, first, rows), I64(size * e.lanes)
                run = [_Sums(e, size) for _ in pairs]
                for p, row in zip(pairs, run, strict=True):
                    _prefetch(e, later := inputs.address(b.add(p, I64(_RUN_AHEAD)), _FIRST, depth), half)
                    with b.if_then(b.icmp_signed(">", depth, I64(half))):
                        _prefetch(e, b.gep(later, [I64(half)]), half)
                    with b.if_then(final):
                        _prefetch(e, outputs.address(b.add(p, I64(rows)), _FIRST, width), size * e.lanes)
                    with b.if_then(resume):
                        row.load(e.address(waiting, p, _FIRST, width))
                bits = [b.load(b.gep(words.data, [p])) for p in pairs]
                _emit_run(e, run, weights, bits, [inputs.address(p, _FIRST, depth) for p in pairs], I64(1))
                for p, row in zip(pairs, run, strict=True):
                    with b.if_else(final) as (finished, unfinished):
                        with finished:
                            row.add_to(outputs.address(p, _FIRST, width))
                        with unfinished:
                            row.store(e.address(waiting, p, _FIRST, width))

    return types.void(x, block, sums, types.int64, types.int64, masks, types.int64, carry, upcoming), emit


class _Channels:
    """The rows of a weight's gradient, from a tuple `(sums, top, left, channels, fresh, zeros)`.

    They are `sums[top:, left:][:channels]`. If they are `fresh`, they count as `zeros[MASK_BITS]`.
    """

    def __init__(self, e: Emitter, kind: Any, value: Value) -> None:
        sums, self._row, self._column, self.channels, self._fresh, zeros = cgutils.unpack_tuple(
            e.builder, value
        )
        self.e, self._sums, self._zeros = e, e.array(kind[0], sums), e.array(kind[5], zeros)

    def prefetch_sums(self, channels: list[Value], column: Value, vectors: int) -> None:
        e, b = self.e, self.e.builder
        corner = self._sums_of(_FIRST, column, I64(1))
        for channel in channels:
            _prefetch(e, b.gep(corner, [b.mul(channel, e.width(self._sums))]), vectors * e.lanes)

    def add(self, rows: list[_Sums], first: Value, column: Value) -> None:
        """Add those of the rows that are channels to their sums."""
        e, b, width = self.e, self.e.builder, rows[0].width
        zeros = e.address(self._zeros, I64(MASK_BITS), _FIRST, width)
        for channel, sums in zip(_following(b, first, len(rows)), rows, strict=True):
            with b.if_then(b.icmp_signed("<", channel, self.channels), True):
                row = self._sums_of(channel, column, width)
                sums.add_to(row, b.select(self._fresh, zeros, row))

    def _sums_of(self, channel: Value, column: Value, width: Value) -> Value:
        b = self.e.builder
        return self.e.address(self._sums, b.add(self._row, channel), b.add(self._column, column), width)


def _tiled(b: ir.IRBuilder, channels: Value, rows: int) -> list[tuple[int, Value, Value]]:
    """Each height of tile, and the range that it takes. Sixes end with fours where those fit better."""
    if rows != 6:
        return [(rows, _FIRST, channels)]
    by_rest = ir.Constant(ir.VectorType(I64, 6), [0, 7, 8, 3, 4, 0])
    middle = b.sub(channels, _lesser(b, b.extract_element(by_rest, b.urem(channels, I64(6))), channels))
    return [(6, _FIRST, middle), (4, middle, channels)]


@intrinsic
def channels_by_tiles(
    typing: Any, x: Any, grad: Any, sums: Any, count: Any, upcoming: Any, vectors: Any, across: Any
) -> Any:
    """`sums[k][:width] += x[p][k] * grad[p][:width]` over `p < count`, for `across` tiles of `vectors`.

    `x` and `grad` are `_Rows` and `sums` is `_Channels`. `x[p]` is read up to a multiple of `MOST_ROWS`, and
    the `_Upcoming` addresses have `count` spare ones.
    """

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> None:
        e, count = Emitter(context, b, sums[0].dtype), args[3]
        inputs, grads = _Rows(e, x, args[0]), _Rows(e, grad, args[1])
        outputs, lines = _Channels(e, sums, args[2]), _Upcoming(e, upcoming, args[4])
        for height, size in _tiles(b, args[5]):
            for rows, start, stop in _tiled(b, outputs.channels, height):
                with (
                    guarded_loop(b, start, stop, rows) as first,
                    rolled_loop(b, _FIRST, b.mul(args[6], I64(size * e.lanes)), size * e.lanes) as column,
                ):
                    tile, (place, _) = [_Sums(e, size) for _ in range(rows)], lines.take(count)
                    outputs.prefetch_sums(_following(b, first, rows), column, size)
                    with rolled_loop(b, _FIRST, count) as p:
                        lines.prefetch(b.add(place, p))
                        corner = inputs.address(p, first, I64(rows))
                        values = [b.gep(corner, [I64(r)]) for r in range(rows)]
                        _emit_terms(tile, values, grads.address(p, column, tile[0].width))
                    outputs.add(tile, first, column)

    return types.void(x, grad, sums, types.int64, upcoming, types.int64, types.int64), emit


@intrinsic
def channels_by_runs(
    typing: Any, x: Any, block: Any, sums: Any, masks: Any, upcoming: Any, vectors: Any
) -> Any:
    """The same from packed `x` and gradients, where `masks[0, k]` marks the non-zeros of `x[:, k]`."""

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> None:
        e = Emitter(context, b, block.dtype)
        inputs, grads, words = e.array(x, args[0]), e.array(block, args[1]), e.array(masks, args[3])
        outputs, lines = _Channels(e, sums, args[2]), _Upcoming(e, upcoming, args[4])
        for rows, size in _runs(b, args[5]):
            share = lines.share(outputs.channels, rows)
            with rolled_loop(b, _FIRST, outputs.channels, rows) as first:
                channels, run = _following(b, first, rows), [_Sums(e, size) for _ in range(rows)]
                lines.prefetch_next(share)
                outputs.prefetch_sums(_following(b, b.add(first, I64(2)), rows), _FIRST, size)
                bits = [b.load(e.address(words, _FIRST, k, I64(1))) for k in channels]
                columns = [e.address(inputs, _FIRST, k, I64(1)) for k in channels]
                _emit_run(e, run, grads, bits, columns, e.width(inputs))
                outputs.add(run, first, _FIRST)

    return types.void(x, block, sums, masks, upcoming, types.int64), emit
