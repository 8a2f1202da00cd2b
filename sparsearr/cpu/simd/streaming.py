"""Writing a large result past the caches, which saves reading each line of it first."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ..runtime.jit import Out, inline
from .emitter import I64, Emitter, Vector
from .vectors import CACHE_LINE, prefetch, store

# A smaller result may still be in a core's share of the last cache when the next layer reads it.
STREAMED_BYTES = 4 << 20
_AHEAD_BYTES = 16 << 10


@inline
def rows_ahead(rows: Out) -> int:
    """How many rows early to fetch, to keep memory busy."""
    return 1 + _AHEAD_BYTES // (rows.shape[1] * rows.itemsize)


@inline
def is_streamed(y: Out) -> bool:
    return y.size * y.itemsize >= STREAMED_BYTES and y.shape[1] * y.itemsize % CACHE_LINE == 0


@inline
def write(y: Out, row: int, column: int, vector: Any, ahead: int) -> None:
    """`store` into a result from `arrays.empty`, whose row `ahead` comes soon. End with `flush`."""
    if is_streamed(y):
        _stream(y, row, column, vector)
    else:
        prefetch(y, ahead * y.shape[1] + column)
        store(y, row, column, y.shape[1], vector)


@intrinsic
def _stream(typing: Any, array: Any, row: Any, column: Any, vector: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        e = Emitter(context, builder, array.dtype)
        e.stream(args[3], e.address(e.array(array, args[0]), args[1], args[2], I64(e.lanes)))

    return types.void(array, types.int64, types.int64, Vector(array.dtype)), emit


@intrinsic
def flush(typing: Any) -> Any:
    """Make what this thread streamed visible to the others."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), emit
