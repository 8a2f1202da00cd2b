"""The two inner loops under every matrix product, for a convolution's pairs and for its weight gradient.

    c[r][:width] += sum over d < depth of a[r][d] * block[d][:width]

A *tile* holds several rows of sums in registers, and updates them by outer products. A *run* holds one or two
wider rows, and visits only the `d` that are set in a mask of the non-zero `a[r][d]`. In both, a sum starts at
zero, takes its terms in order of `d` and is then added to `c`, row after row, so rows of `c` may coincide. On
finite operands the two give the same bits: a term of zero can change only the sign of a sum of zero, and `c`,
which starts at +0, forgets that.

There are no ragged edges here: callers pad `block` and `c` to the width. A run's `block[MASK_BITS]` is zeros.
"""

from collections.abc import Callable, Iterator, Sequence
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

_Rows = Callable[[Value], list[Value]]
_FIRST = I64(0)


def run_vectors() -> range:
    """The widths that a run can have. Each multiply-add loads a vector, so a wider run wastes fewer loads."""
    return {"AVX-512": range(2, 9, 2), "NEON": range(8, 17, 4)}.get(target().name, range(4, 13, 2))


def run_rows(vectors: int) -> int:
    """Four sums are too few to hide the latency of a multiply-add, so a narrow run takes two rows in turn."""
    return 2 if vectors <= 4 else 1


def _integers(count: int) -> Any:
    return types.UniTuple(types.int64, count)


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

    def factors(self, block: Any, d: Value, column: Value) -> list[Value]:
        row = self._e.address(block, d, column, self.width)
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


def _emit_tile(
    e: Emitter,
    tile: list[_Sums],
    block: Any,
    column: Value,
    steps: tuple[Value, Value],
    a: _Rows,
    paired: bool = False,
) -> None:
    """Take the terms of `range(*steps)`, which is not empty. `a(d)` gives the address of each `a[r][d]`."""
    with rolled_loop(e.builder, *steps) as d:
        addresses, factors = a(d), tile[0].factors(block, d, column)
        for sums, address in zip(tile, addresses, strict=True):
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
        sums.multiply_add(b.gep(row, [b.mul(place, step)]), sums.factors(block, d, _FIRST))
        b.store(b.and_(bits, b.sub(bits, I64(1))), mask)
    go_on()
    b.position_at_end(end)


def _prefetch(e: Emitter, address: Value, count: int) -> None:
    for offset in range(0, count, CACHE_LINE // e.align):
        e.prefetch(e.builder.gep(address, [I64(offset)]))


class _Upcoming:
    """Addresses that later work will read. They are prefetched so thinly that arithmetic hides the waits."""

    def __init__(self, e: Emitter, addresses: Any, span: Value) -> None:
        first, self._last = cgutils.unpack_tuple(e.builder, span)
        self._e, self._addresses, self._cursor = e, addresses, cgutils.alloca_once_value(e.builder, first)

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


class _Pairs:
    """The arguments that `pairs_by_tiles` and `pairs_by_runs` share."""

    def __init__(self, context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> None:
        self.e = e = Emitter(context, b, signature.args[0][1].dtype)
        arrays = map(e.array, signature.args[0], cgutils.unpack_tuple(b, args[0]))
        self._x, self.block, self._sums, self._inputs, self._outputs = arrays
        self.count, self._left, self.depth, self.column = cgutils.unpack_tuple(b, args[1])

    def inputs(self, pair: Value) -> Value:
        return self._listed(self._x, self._inputs, pair, self._left, self.depth)

    def sums(self, pair: Value, width: Value) -> Value:
        return self._listed(self._sums, self._outputs, pair, self.column, width)

    def _listed(self, array: Any, offsets: Any, pair: Value, column: Value, count: Value) -> Value:
        e, b = self.e, self.e.builder
        offset = b.load(b.gep(offsets.data, [pair]))
        if numba.config.BOUNDSCHECK:
            cgutils.do_boundscheck(e.context, b, pair, offsets.nitems)
            e.address(array, b.sdiv(offset, e.width(array)), column, count)
        return b.gep(b.gep(array.data, [column]), [offset])


@intrinsic
def pairs_by_tiles(typing: Any, arrays: Any, span: Any, vectors: Any) -> Any:
    """With `x, block, sums, inputs, outputs = arrays` and `count, left, depth, column = span`, for each `p`:

        sums.flat[outputs[p] :][columns] += x.flat[inputs[p] + left :][:depth] @ block[:depth, columns]

    where the columns are `vectors` from `column` on. After `count` pairs the lists go on for `SPARE_PAIRS`,
    with rows of `x` to prefetch and one of `sums` to spoil. If `x` is uint32, each value of it and of `block`
    is two bfloat16, multiplied as a dot product.
    """

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> None:
        pairs, paired = _Pairs(context, b, signature, args), arrays[0].dtype == types.uint32
        e, line = pairs.e, CACHE_LINE // pairs.e.align

        def multiply(first: Value, rows: int, count: int) -> None:
            numbers, later = _following(b, first, rows), b.add(first, I64(_TILE_AHEAD))
            inputs, tile = [pairs.inputs(pair) for pair in numbers], [_Sums(e, count) for _ in numbers]
            for pair, sums in zip(numbers, tile, strict=True):
                _prefetch(e, pairs.sums(pair, sums.width), count * e.lanes)
            with rolled_loop(b, _FIRST, pairs.depth, line) as left:
                for pair in _following(b, later, rows):
                    e.prefetch(b.gep(pairs.inputs(pair), [left]))
                steps = left, _lesser(b, b.add(left, I64(line)), pairs.depth)
                _emit_tile(
                    e,
                    tile,
                    pairs.block,
                    pairs.column,
                    steps,
                    lambda d: [b.gep(a, [d]) for a in inputs],
                    paired,
                )
            for pair, sums in zip(numbers, tile, strict=True):
                sums.add_to(pairs.sums(pair, sums.width))

        for rows, count in _tiles(b, args[2]):
            with rolled_loop(b, _FIRST, pairs.count, rows) as first:
                multiply(first, rows, count)

    return types.void(arrays, _integers(4), types.int64), emit


@intrinsic
def pairs_by_runs(
    typing: Any, arrays: Any, span: Any, vectors: Any, masks: Any, carried: Any, resume: Any, final: Any
) -> Any:
    """The same from column 0. `masks[p]` marks the non-zeros of pair `p`, and has a spare one.

    A deeper product takes several calls, and one sum runs through them all: it waits in `carried[p]` unless
    the call is `final`, for the next to `resume`.
    """

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> None:
        pairs, (resume, final) = _Pairs(context, b, signature, args), args[5:]
        e, words, waiting = pairs.e, pairs.e.array(masks, args[3]), pairs.e.array(carried, args[4])

        def multiply(first: Value, rows: int, count: int) -> None:
            numbers, run = _following(b, first, rows), [_Sums(e, count) for _ in range(rows)]
            for pair in numbers:
                _prefetch(e, later := pairs.inputs(b.add(pair, I64(_RUN_AHEAD))), MASK_BITS // 2)
                with b.if_then(b.icmp_signed(">", pairs.depth, I64(MASK_BITS // 2))):
                    _prefetch(e, b.gep(later, [I64(MASK_BITS // 2)]), MASK_BITS // 2)
            with b.if_then(final):
                for pair in numbers:
                    _prefetch(e, pairs.sums(b.add(pair, I64(rows)), run[0].width), count * e.lanes)
            with b.if_then(resume):
                for pair, sums in zip(numbers, run, strict=True):
                    sums.load(e.address(waiting, pair, _FIRST, sums.width))
            bits = [b.load(b.gep(words.data, [pair])) for pair in numbers]
            _emit_run(e, run, pairs.block, bits, [pairs.inputs(pair) for pair in numbers], I64(1))
            with b.if_else(final) as (finished, unfinished):
                with finished:
                    for pair, sums in zip(numbers, run, strict=True):
                        sums.add_to(pairs.sums(pair, sums.width))
                with unfinished:
                    for pair, sums in zip(numbers, run, strict=True):
                        sums.store(e.address(waiting, pair, _FIRST, sums.width))

        for rows, count in _runs(b, args[2]) if arrays[0].dtype != types.uint32 else ():
            with rolled_loop(b, _FIRST, pairs.count, rows) as first:
                multiply(first, rows, count)

    return types.void(arrays, _integers(4), types.int64, masks, carried, types.boolean, types.boolean), emit


class _Channels:
    """The arguments that `channels_by_tiles` and `channels_by_runs` share."""

    def __init__(self, context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> None:
        self.e = e = Emitter(context, b, signature.args[0][1].dtype)
        arrays = map(e.array, signature.args[0], cgutils.unpack_tuple(b, args[0]))
        self.x, self.block, self._sums, addresses = arrays
        self.pairs, self.channels, self._row, self._column, fresh = cgutils.unpack_tuple(b, args[1])
        self._fresh, self.upcoming = b.icmp_signed("!=", fresh, I64(0)), _Upcoming(e, addresses, args[2])

    def prefetch_sums(self, channels: list[Value], column: Value, vectors: int) -> None:
        e, b = self.e, self.e.builder
        corner = self._sums_of(_FIRST, column, I64(1))
        for channel in channels:
            _prefetch(e, b.gep(corner, [b.mul(channel, e.width(self._sums))]), vectors * e.lanes)

    def add(self, rows: list[_Sums], first: Value, column: Value) -> None:
        """Add those of the rows that are channels to their sums."""
        e, b, width = self.e, self.e.builder, rows[0].width
        zeros = e.address(self.block, I64(MASK_BITS), _FIRST, width)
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
def channels_by_tiles(typing: Any, arrays: Any, span: Any, fetch: Any, vectors: Any, across: Any) -> Any:
    """With `x, block, sums, upcoming = arrays` and `pairs, channels, row, column, fresh = span`:

        sums[row:, column:][:channels, :width] += x[:pairs, :channels].T @ block[:pairs, :width]

    The width is `across` tiles of `vectors`. If `fresh`, the sums are taken to be the zeros of
    `block[MASK_BITS]`. Meanwhile the addresses in `upcoming[0, slice(*fetch)]` are prefetched. `x` has
    `MOST_ROWS` spare columns, and `upcoming` has `pairs`.
    """

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> None:
        c = _Channels(context, b, signature, args)
        e = c.e

        def multiply(first: Value, column: Value, rows: int, count: int) -> None:
            tile, (place, _) = [_Sums(e, count) for _ in range(rows)], c.upcoming.take(c.pairs)

            def values(pair: Value) -> list[Value]:
                c.upcoming.prefetch(b.add(place, pair))
                corner = e.address(c.x, pair, first, I64(rows))
                return [b.gep(corner, [I64(r)]) for r in range(rows)]

            c.prefetch_sums(_following(b, first, rows), column, count)
            _emit_tile(e, tile, c.block, column, (_FIRST, c.pairs), values)
            c.add(tile, first, column)

        for rows, count in _tiles(b, args[3]):
            for size, start, stop in _tiled(b, c.channels, rows):
                with (
                    guarded_loop(b, start, stop, size) as first,
                    rolled_loop(b, _FIRST, b.mul(args[4], I64(count * e.lanes)), count * e.lanes) as column,
                ):
                    multiply(first, column, size, count)

    return types.void(arrays, _integers(5), _integers(2), types.int64, types.int64), emit


@intrinsic
def channels_by_runs(typing: Any, arrays: Any, span: Any, fetch: Any, vectors: Any, masks: Any) -> Any:
    """The same for a width of `vectors`. `masks[0, k]` marks the non-zeros of `x[:pairs, k]`."""

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> None:
        c = _Channels(context, b, signature, args)
        e, words = c.e, c.e.array(masks, args[4])

        def multiply(first: Value, rows: int, count: int) -> None:
            channels, run = _following(b, first, rows), [_Sums(e, count) for _ in range(rows)]
            c.prefetch_sums(_following(b, b.add(first, I64(2)), rows), _FIRST, count)
            bits = [b.load(e.address(words, _FIRST, k, I64(1))) for k in channels]
            columns = [e.address(c.x, _FIRST, k, I64(1)) for k in channels]
            _emit_run(e, run, c.block, bits, columns, e.width(c.x))
            c.add(run, first, _FIRST)

        for rows, count in _runs(b, args[3]):
            share = c.upcoming.share(c.channels, rows)
            with rolled_loop(b, _FIRST, c.channels, rows) as first:
                c.upcoming.prefetch_next(share)
                multiply(first, rows, count)

    return types.void(arrays, _integers(5), _integers(2), types.int64, masks), emit
