"""An open-addressing hash table over rows of integers.

Which slot a key gets depends on the order in which threads run. No result does.
"""

import numpy as np

from .._interface.types import Array
from .arrays import empty, full, to_host
from .runtime.launch import INDICES, Kernel

_insert = Kernel("hashing.cu", "insert", Key=INDICES)
_lookup = Kernel("hashing.cu", "lookup", Key=INDICES, Query=INDICES)


def build(keys: Array) -> tuple[Array, int]:
    """Waits for the GPU, to learn of a repeat."""
    tail = full(1, 0, np.uint64)
    return index(keys, tail), first_repeat(len(keys), int(to_host(tail)[0]))


def index(keys: Array, tail: Array | None = None) -> Array:
    """`tail`, a uint64 zero, gets what `first_repeat` needs."""
    table = blank(len(keys))
    _insert.over(len(keys), keys.shape[1], keys, len(table) - 1, table, tail)
    return table


def lookup(table: Array, keys: Array, queries: Array, nonnegative: bool = False) -> Array:
    rows = empty(len(queries), np.int32)
    _lookup.over(len(queries), keys.shape[1], keys, len(table) - 1, table, queries, nonnegative, rows)
    return rows


def blank(rows: int) -> Array:
    """An empty table that so many rows fill by at most a third."""
    return full(1 << (3 * rows).bit_length(), -1, np.int32)


def first_repeat(rows: int, tail: int) -> int:
    """The first row that repeats an earlier one, or -1, from the number of rows from there on."""
    return rows - tail if tail else -1
