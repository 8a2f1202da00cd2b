"""The two inner loops under every matrix product, from which `forward_loops` and `gradient_loops` are built.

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

from llvmlite import ir
from llvmlite.ir import Value
from numba.core import cgutils

from ..runtime.jit import inline
from ..runtime.target import target
from .emitter import I64, Emitter
from .loops import keep_rolled, rolled_loop
from .vectors import CACHE_LINE

MASK_BITS = 64
"""The greatest depth of a run."""
MOST_ROWS = 8
"""No tile or run has more rows."""
STEPS = 4
"""A tile's loop takes so many steps a turn. A core that two threads share is short of instructions first."""

FIRST = I64(0)


def run_vectors() -> range:
    """The widths that a run can have. Each multiply-add loads a vector, so a wider run wastes fewer loads."""
    return {"AVX-512": range(2, 9, 2), "NEON": range(8, 17, 4)}.get(target().name, range(4, 13, 2))


def run_rows(vectors: int) -> int:
    """Four sums are too few to hide the latency of a multiply-add, so a narrow run takes two rows in turn."""
    return 2 if vectors <= 4 else 1


def tile_shapes(b: ir.IRBuilder, vectors: Value) -> Iterator[tuple[int, int]]:
    return _shapes(b, vectors, [(rows, count) for count, rows in enumerate(target().rows, 1)])


def run_shapes(b: ir.IRBuilder, vectors: Value) -> Iterator[tuple[int, int]]:
    return _shapes(b, vectors, [(run_rows(count), count) for count in run_vectors()])


def _shapes(b: ir.IRBuilder, vectors: Value, shapes: Sequence[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Each `(rows, vectors)`, with the builder inside the branch that is taken for it."""
    for rows, count in shapes:
        with b.if_then(b.icmp_signed("==", vectors, I64(count))):
            yield rows, count


def following(b: ir.IRBuilder, first: Value, count: int) -> list[Value]:
    return [b.add(first, I64(r)) for r in range(count)]


def lesser(b: ir.IRBuilder, first: Value, second: Value) -> Value:
    return b.select(b.icmp_signed("<", first, second), first, second)


class Sums:
    """One row of accumulators, which start at zero."""

    def __init__(self, e: Emitter, vectors: int) -> None:
        self._e, self._b, self.vectors, self.width = e, e.builder, vectors, I64(vectors * e.lanes)
        self._sums = [cgutils.alloca_once_value(e.builder, e.zero) for _ in range(vectors)]

    def multiply_add(self, v: int, value: Value, factor: Value, paired: bool = False) -> None:
        multiply = self._e.dot_bfloat16 if paired else self._e.fma
        self._b.store(multiply(value, factor, self._b.load(self._sums[v])), self._sums[v])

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


def _broadcast(e: Emitter, address: Value) -> Value:
    return e.splat(e.builder.bitcast(e.builder.load(address), e.type.element))


def emit_step(e: Emitter, tile: list[Sums], a: list[Value], block_row: Value, paired: bool = False) -> None:
    """One step of a tile, from the addresses of each `a[r][d]` and of `block[d]`.

    The shorter side stays in registers, while the longer is loaded one at a time.
    """
    vectors = range(tile[0].vectors)
    if len(tile) < len(vectors):
        values = [_broadcast(e, address) for address in a]
        for v in vectors:
            factor = e.load(block_row, v)
            for sums, value in zip(tile, values, strict=True):
                sums.multiply_add(v, value, factor, paired)
    else:
        factors = [e.load(block_row, v) for v in vectors]
        for sums, address in zip(tile, a, strict=True):
            value = _broadcast(e, address)
            for v in vectors:
                sums.multiply_add(v, value, factors[v], paired)


def emit_run(
    e: Emitter, run: list[Sums], block: Any, start: Value, masks: list[Value], rows: list[Value], step: Value
) -> None:
    """`a[r][d]` is at `rows[r] + d * step`. From `block.flat[start]` on lie rows as wide as the run.

    A row whose mask ends early multiplies by the block's row of zeros.
    """
    b, alone = e.builder, len(run) == 1
    left = [cgutils.alloca_once_value(b, mask) for mask in masks]
    body, end = b.append_basic_block("run"), b.append_basic_block("run.end")

    def go_on() -> ir.Instruction:
        return b.cbranch(b.icmp_unsigned("!=", b.or_(b.load(left[0]), b.load(left[-1])), I64(0)), body, end)

    e.check_bounds((start, b.mul(I64(MASK_BITS + 1), run[0].width), block.nitems))
    corner = b.gep(block.data, [start])
    go_on()
    b.position_at_end(body)
    for sums, mask, row in zip(run, left, rows, strict=True):
        bits = b.load(mask)
        d = b.cttz(bits, ir.IntType(1)(alone))
        place = d if alone else b.and_(d, I64(MASK_BITS - 1))
        value = _broadcast(e, b.gep(row, [b.mul(place, step)]))
        factors = b.gep(corner, [b.mul(d, sums.width)])
        for v in range(sums.vectors):
            sums.multiply_add(v, value, e.load(factors, v))
        b.store(b.and_(bits, b.sub(bits, I64(1))), mask)
    keep_rolled(go_on(), hot=True)
    b.position_at_end(end)


@inline
def run_start(width: int, widest: int) -> int:
    """Where a run's rows start in a block with room for the `widest`, so that all share its row of zeros."""
    return MASK_BITS * (widest - width)


def prefetch_values(e: Emitter, address: Value, count: int) -> None:
    for offset in range(0, count, CACHE_LINE // e.align):
        e.prefetch(e.builder.gep(address, [I64(offset)]))


class Upcoming:
    """From a tuple `(addresses, first, last)`: the cache lines `addresses[0, first:last]`, which come next.

    They are prefetched so thinly that the arithmetic hides the waits.
    """

    def __init__(self, e: Emitter, kind: Any, value: Value) -> None:
        addresses, first, self._last = cgutils.unpack_tuple(e.builder, value)
        self._e, self._addresses = e, e.array(kind[0], addresses)
        self._count, self._cursor = (
            e.builder.sub(self._last, first),
            cgutils.alloca_once_value(e.builder, first),
        )

    def share(self, items: Value, rows: int) -> Value:
        """How many each turn must take, in a loop over so many items that takes `rows` a turn."""
        b = self._e.builder
        return b.udiv(b.add(b.mul(self._count, I64(rows)), b.sub(items, I64(1))), items)

    def take(self, count: Value) -> tuple[Value, Value]:
        """The places of the next so many, or of those that are left."""
        b = self._e.builder
        first = b.load(self._cursor)
        b.store(last := lesser(b, b.add(first, count), self._last), self._cursor)
        return first, last

    def prefetch(self, place: Value) -> None:
        e, b = self._e, self._e.builder
        e.prefetch(b.inttoptr(b.load(e.address(self._addresses, FIRST, place, I64(1))), cgutils.voidptr_t))

    def prefetch_next(self, count: Value) -> None:
        """`count` is at least 1 if any are left."""
        b = self._e.builder
        any_left = b.icmp_signed("<", b.load(self._cursor), self._last)
        with b.if_then(any_left), rolled_loop(b, *self.take(count)) as place:
            self.prefetch(place)
