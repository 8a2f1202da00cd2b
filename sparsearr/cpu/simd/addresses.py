"""Arrays passed by address, so that one compiled kernel can take any number of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from .emitter import I64


def addresses(matrices: Sequence[np.ndarray]) -> np.ndarray:
    """The address and shape of each C-contiguous 2-D array. The caller must keep the arrays alive."""
    return np.array([(matrix.ctypes.data, *matrix.shape) for matrix in matrices], np.intp)


@intrinsic
def matrix_at(typing: Any, like: Any, address: Any, rows: Any, columns: Any) -> Any:
    """The array that a row of `addresses` describes, with `like`'s element type. Its bounds are checked."""
    kind = types.Array(like.dtype, 2, "C")

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        array, size = context.make_array(kind)(context, builder), I64(like.dtype.bitwidth // 8)
        data, strides = builder.inttoptr(args[1], array.data.type), [builder.mul(args[3], size), size]
        return populate_array(array, data, args[2:], strides, size, None)._getvalue()

    return kind(like, types.int64, types.int64, types.int64), emit
