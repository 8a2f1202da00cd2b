"""One box against sixteen at once, as LLVM vector instructions that any target can lower.

A node is a `(5, 16)` float array whose rows are x1, y1, x2, y2 and the group. A result has a bit for each.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

FAN = 16


def _rows(context: Any, builder: ir.IRBuilder, kind: Any, node: ir.Value, count: int) -> list[ir.Value]:
    vector = ir.VectorType(context.get_value_type(kind.dtype), FAN)
    data = builder.bitcast(context.make_array(kind)(context, builder, node).data, vector.as_pointer())
    return [builder.load(builder.gep(data, [ir.IntType(32)(row)]), align=4) for row in range(count)]


def _splat(builder: ir.IRBuilder, scalar: ir.Value) -> ir.Value:
    blank = ir.VectorType(scalar.type, FAN)(ir.Undefined)
    first = builder.insert_element(blank, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, blank, ir.VectorType(ir.IntType(32), FAN)(None))


def _bits(builder: ir.IRBuilder, *comparisons: tuple[str, ir.Value, ir.Value]) -> ir.Value:
    """The lanes in which all of the comparisons hold."""
    every, *others = [builder.fcmp_ordered(*comparison) for comparison in comparisons]
    for other in others:
        every = builder.and_(every, other)
    return builder.zext(builder.bitcast(every, ir.IntType(FAN)), ir.IntType(64))


@intrinsic
def meeting(typing: Any, node: Any, x1: Any, y1: Any, x2: Any, y2: Any) -> Any:
    """The boxes that reach `(x1, y1)` and start no later than `(x2, y2)`."""

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        theirs, ours = _rows(context, b, node, args[0], 4), [_splat(b, value) for value in args[1:]]
        reach = [(">=", theirs[axis + 2], ours[axis]) for axis in (0, 1)]
        return _bits(b, *reach, *[("<=", theirs[axis], ours[axis + 2]) for axis in (0, 1)])

    return types.int64(node, *[node.dtype] * 4), emit


@intrinsic
def exceeding(typing: Any, node: Any, x1: Any, y1: Any, x2: Any, y2: Any, group: Any, threshold: Any) -> Any:
    """The boxes of this group whose IoU with the given one is above a threshold of at least 0."""

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        theirs, ours = _rows(context, b, node, args[0], 5), [_splat(b, value) for value in args[1:]]

        def pick(how: str, side: int) -> ir.Value:
            return b.select(b.fcmp_ordered(how, theirs[side], ours[side]), theirs[side], ours[side])

        def area(box: list[ir.Value]) -> ir.Value:
            return b.fmul(b.fsub(box[2], box[0]), b.fsub(box[3], box[1]))

        common = [pick(">", 0), pick(">", 1), pick("<", 2), pick("<", 3)]
        shared = area(common)
        iou = b.fdiv(shared, b.fsub(b.fadd(area(ours), area(theirs)), shared))
        solid = [("<", common[axis], common[axis + 2]) for axis in (0, 1)]
        return _bits(b, *solid, ("==", theirs[4], ours[4]), (">", iou, ours[5]))

    return types.int64(node, *[node.dtype] * 6), emit
