"""One box against sixteen at once, as LLVM vector instructions that any target can lower.

A node is a `(5, 16)` float array whose rows are x1, y1, x2, y2 and the group. A result has a bit for each.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .emitter import I64, Emitter

FANOUT = 16


def _operands(context: Any, builder: ir.IRBuilder, node: Any, args: Any, rows: int) -> list[list[ir.Value]]:
    """The first rows of the node in `args[0]`, and each later argument in all lanes."""
    e = Emitter(context, builder, node.dtype, FANOUT)
    data = e.array(node, args[0]).data
    return [[e.load(data, row) for row in range(rows)], [e.splat(value) for value in args[1:]]]


def _bits(builder: ir.IRBuilder, *comparisons: tuple[str, ir.Value, ir.Value]) -> ir.Value:
    """The lanes in which all of the comparisons hold."""
    every, *others = [builder.fcmp_ordered(*comparison) for comparison in comparisons]
    for other in others:
        every = builder.and_(every, other)
    return builder.zext(builder.bitcast(every, ir.IntType(FANOUT)), I64)


@intrinsic
def intersecting(typing: Any, node: Any, x1: Any, y1: Any, x2: Any, y2: Any) -> Any:
    """The boxes that end no earlier than `(x1, y1)` and start no later than `(x2, y2)`."""

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        theirs, ours = _operands(context, b, node, args, 4)
        ends = [(">=", theirs[axis + 2], ours[axis]) for axis in (0, 1)]
        return _bits(b, *ends, *[("<=", theirs[axis], ours[axis + 2]) for axis in (0, 1)])

    return types.int64(node, *[node.dtype] * 4), emit


@intrinsic
def iou_above(typing: Any, node: Any, x1: Any, y1: Any, x2: Any, y2: Any, group: Any, threshold: Any) -> Any:
    """The boxes of this group whose IoU with the given one is above a threshold of at least 0."""

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        theirs, ours = _operands(context, b, node, args, 5)

        def pick(how: str, side: int) -> ir.Value:
            return b.select(b.fcmp_ordered(how, theirs[side], ours[side]), theirs[side], ours[side])

        def area(box: list[ir.Value]) -> ir.Value:
            return b.fmul(b.fsub(box[2], box[0]), b.fsub(box[3], box[1]))

        common = [pick(">", 0), pick(">", 1), pick("<", 2), pick("<", 3)]
        intersection = area(common)
        iou = b.fdiv(intersection, b.fsub(b.fadd(area(ours), area(theirs)), intersection))
        nonempty = [("<", common[axis], common[axis + 2]) for axis in (0, 1)]
        return _bits(b, *nonempty, ("==", theirs[4], ours[4]), (">", iou, ours[5]))

    return types.int64(node, *[node.dtype] * 6), emit
