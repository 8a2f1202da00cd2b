"""A chunk of pairs added into a tap's weight gradient, by the tiles or the runs of `microkernel`."""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from llvmlite.ir import Value
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .emitter import I64, Emitter
from .loops import guarded_loop, rolled_loop, unrolled_loop
from .microkernel import (
    FIRST,
    MASK_BITS,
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

# For each height of tile, the channels that are left to tiles of two thirds of it, by the division's rest.
_TAILS = {6: [0, 7, 8, 3, 4, 0], 3: [0, 4, 2]}


class _Rows:
    """From a tuple `(array, offsets, left)`: rows that start at `array.flat[offsets[i] + left]`."""

    def __init__(self, e: Emitter, kind: Any, value: Value) -> None:
        *arrays, self._left = cgutils.unpack_tuple(e.builder, value)
        self._e, (self._array, self._offsets) = e, map(e.array, kind, arrays)

    def address(self, i: Value, column: Value, count: Value) -> Value:
        """That of a column in row `i`, from which `count` values will be used."""
        e, b = self._e, self._e.builder
        offset, column = b.load(b.gep(self._offsets.data, [i])), b.add(self._left, column)
        e.check_bounds((i, I64(1), self._offsets.nitems), (b.add(offset, column), count, self._array.nitems))
        return b.gep(b.gep(self._array.data, [column]), [offset])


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
        corner = self._sums_of(FIRST, column, I64(1))
        for channel in channels:
            prefetch_values(e, b.gep(corner, [b.mul(channel, e.width(self._sums))]), vectors * e.lanes)

    def add(self, rows: list[Sums], first: Value, column: Value) -> None:
        """Add those of the rows that are channels to their sums."""
        e, b, width = self.e, self.e.builder, rows[0].width
        zeros = e.address(self._zeros, I64(MASK_BITS), FIRST, width)
        for channel, sums in zip(following(b, first, len(rows)), rows, strict=True):
            with b.if_then(b.icmp_signed("<", channel, self.channels), True):
                row = self._sums_of(channel, column, width)
                sums.add_to(row, b.select(self._fresh, zeros, row))

    def _sums_of(self, channel: Value, column: Value, width: Value) -> Value:
        b = self.e.builder
        return self.e.address(self._sums, b.add(self._row, channel), b.add(self._column, column), width)


def _heights(b: ir.IRBuilder, channels: Value, rows: int) -> list[tuple[int, Value, Value]]:
    """Each height of tile, and the range that it takes. Lower tiles come last, where those fit better."""
    if rows not in _TAILS:
        return [(rows, FIRST, channels)]
    tail = b.extract_element(ir.Constant(ir.VectorType(I64, rows), _TAILS[rows]), b.urem(channels, I64(rows)))
    middle = b.sub(channels, lesser(b, tail, channels))
    return [(rows, FIRST, middle), (rows * 2 // 3, middle, channels)]


def _tiles(
    outputs: _Channels, lines: Upcoming, vectors: Value, across: Value
) -> Iterator[tuple[list[Sums], Value, Value, Value]]:
    """Inside the loops over them: each tile, its first channel, its column, and its share of the lines."""
    e, b = outputs.e, outputs.e.builder
    for height, size in tile_shapes(b, vectors):
        share = lines.share(b.mul(outputs.channels, across), height)
        for rows, start, stop in _heights(b, outputs.channels, height):
            with (
                guarded_loop(b, start, stop, rows) as first,
                rolled_loop(b, FIRST, b.mul(across, I64(size * e.lanes)), size * e.lanes) as column,
            ):
                tile = [Sums(e, size) for _ in range(rows)]
                outputs.prefetch_sums(following(b, first, rows), column, size)
                yield tile, first, column, share
                outputs.add(tile, first, column)


def _emit_pair(e: Emitter, tile: list[Sums], x: Value, grad: Value) -> None:
    emit_step(e, tile, [e.builder.gep(x, [I64(r)]) for r in range(len(tile))], grad)


@intrinsic
def channels_by_tiles(
    typing: Any, x: Any, grad: Any, sums: Any, count: Any, upcoming: Any, vectors: Any, across: Any
) -> Any:
    """`sums[k][:width] += x[p][k] * grad[p][:width]` over `p < count`, for `across` tiles of `vectors`.

    `x` and `grad` are `_Rows` and `sums` is `_Channels`. `x[p]` is read up to a multiple of `MOST_ROWS`, and
    the `Upcoming` addresses have `count` spare ones.
    """

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> None:
        e, count = Emitter(context, b, sums[0].dtype), args[3]
        inputs, grads = _Rows(e, x, args[0]), _Rows(e, grad, args[1])
        lines, half = Upcoming(e, upcoming, args[4]), b.lshr(count, I64(1))
        for tile, first, column, share in _tiles(_Channels(e, sums, args[2]), lines, args[5], args[6]):
            # Every other step fetches a line. More would fill the queue of misses, and stall the loads.
            with b.if_then(b.icmp_signed(">", share, half)):
                lines.prefetch_next(b.sub(share, half))
            place, _ = lines.take(half)
            for turn in unrolled_loop(b, count, STEPS):
                for step, p in enumerate(turn):
                    if step % 2 == 0:
                        lines.prefetch(b.add(b.add(place, b.lshr(turn[0], I64(1))), I64(step // 2)))
                    row = inputs.address(p, first, I64(len(tile)))
                    _emit_pair(e, tile, row, grads.address(p, column, tile[0].width))

    return types.void(x, grad, sums, types.int64, upcoming, types.int64, types.int64), emit


@intrinsic
def packed_channels_by_tiles(
    typing: Any, x: Any, block: Any, sums: Any, count: Any, upcoming: Any, vectors: Any, across: Any
) -> Any:
    """The same from packed `x` and gradients, whose steps load no offsets and fetch no lines."""

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> None:
        e = Emitter(context, b, block.dtype)
        inputs, grads, lines = e.array(x, args[0]), e.array(block, args[1]), Upcoming(e, upcoming, args[4])
        for tile, first, column, share in _tiles(_Channels(e, sums, args[2]), lines, args[5], args[6]):
            lines.prefetch_next(share)
            with rolled_loop(b, FIRST, args[3], hot=True) as p:
                row = e.address(inputs, p, first, I64(len(tile)))
                _emit_pair(e, tile, row, e.address(grads, p, column, tile[0].width))

    return types.void(x, block, sums, types.int64, upcoming, types.int64, types.int64), emit


@intrinsic
def channels_by_runs(
    typing: Any, x: Any, block: Any, sums: Any, masks: Any, upcoming: Any, vectors: Any, start: Any
) -> Any:
    """The same by runs, where `masks[0, k]` marks the non-zeros of `x[:, k]`. `start` is a `run_start`."""

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> None:
        e = Emitter(context, b, block.dtype)
        inputs, grads, words = e.array(x, args[0]), e.array(block, args[1]), e.array(masks, args[3])
        outputs, lines = _Channels(e, sums, args[2]), Upcoming(e, upcoming, args[4])
        for rows, size in run_shapes(b, args[5]):
            share = lines.share(outputs.channels, rows)
            with rolled_loop(b, FIRST, outputs.channels, rows) as first:
                channels, run = following(b, first, rows), [Sums(e, size) for _ in range(rows)]
                lines.prefetch_next(share)
                outputs.prefetch_sums(following(b, b.add(first, I64(2)), rows), FIRST, size)
                bits = [b.load(e.address(words, FIRST, k, I64(1))) for k in channels]
                columns = [e.address(inputs, FIRST, k, I64(1)) for k in channels]
                emit_run(e, run, grads, args[6], bits, columns, e.width(inputs))
                outputs.add(run, first, FIRST)

    return types.void(x, block, sums, masks, upcoming, types.int64, types.int64), emit
