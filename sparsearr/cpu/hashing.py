"""An open-addressing hash table over rows of integers.

The table is an int32 array of row numbers, -1 where empty, a power of two long and at most a third full.
Probing is linear, and a match compares the whole key.
"""

import numpy as np

from ._jit import In, Out, inline, kernel
from ._simd import prefetch
from .arrays import empty, full
from .threads import parallel

# Keys are handled this many at a time, so that their cache misses overlap.
_BLOCK = 64


def build(keys: np.ndarray) -> tuple[np.ndarray, int]:
    """The table for `(N, D)` int32 or int64 keys, and the first row that repeats an earlier one, or -1."""
    table = full(1 << (3 * len(keys)).bit_length(), -1, np.int32)
    return table, _insert(keys, table, empty(_BLOCK, np.int64))


def index(keys: np.ndarray) -> np.ndarray:
    """The table for keys that are known to be distinct."""
    return build(keys)[0]


def lookup(table: np.ndarray, keys: np.ndarray, queries: np.ndarray, nonnegative: bool = False) -> np.ndarray:
    """Each query's row in `keys`, or -1. With `nonnegative`, a query that holds a negative number misses."""
    rows = empty(len(queries), np.int32)

    def work(start: int, stop: int) -> None:
        _lookup(start, stop, table, keys, queries, nonnegative, empty(_BLOCK, np.int64), rows)

    parallel(work, len(queries), ns=10 * len(queries))
    return rows


@inline
def home_slot(table: In, key: In) -> int:
    """Mix every bit of the key into the low ones, so that lines, blocks and strides spread evenly."""
    state = np.uint64(0)
    for d in range(len(key)):
        state = (state ^ np.uint64(np.int64(key[d]))) * np.uint64(0x9E3779B97F4A7C15)
        state ^= state >> np.uint64(32)
    state *= np.uint64(0xD6E8FEB86659FD93)
    state ^= state >> np.uint64(32)
    return int(np.int64(state)) & (len(table) - 1)


@inline
def find_slot(table: In, keys: In, key: In, slot: int) -> int:
    """From `slot` on, the one that holds `key`, or the empty one where it would go."""
    while table[slot] >= 0:
        other, same = keys[table[slot]], True
        for d in range(len(key)):
            same &= other[d] == key[d]
        if same:
            break
        slot = (slot + 1) & (len(table) - 1)
    return slot


@inline
def _locate(table: In, keys: In, queries: In, homes: Out) -> None:
    """Fill `homes` for a block of queries, and fetch their slots and the keys that those name."""
    for i in range(len(queries)):
        homes[i] = home_slot(table, queries[i])
        prefetch(table, homes[i])
    for i in range(len(queries)):
        prefetch(keys, table[homes[i]] * keys.shape[1])


@kernel
def _insert(keys: In, table: Out, homes: Out) -> int:
    for first in range(0, len(keys), _BLOCK):
        block = keys[first : first + _BLOCK]
        _locate(table, keys, block, homes)
        for i in range(len(block)):
            slot = find_slot(table, keys, block[i], homes[i])
            if table[slot] >= 0:
                return first + i
            table[slot] = first + i
    return -1


@kernel
def _lookup(
    start: int, stop: int, table: In, keys: In, queries: In, nonnegative: bool, homes: Out, rows: Out
) -> None:
    for first in range(start, stop, _BLOCK):
        block = queries[first : min(first + _BLOCK, stop)]
        _locate(table, keys, block, homes)
        for i in range(len(block)):
            row = table[find_slot(table, keys, block[i], homes[i])]
            if nonnegative:
                for d in range(block.shape[1]):
                    row = -1 if block[i, d] < 0 else row
            rows[first + i] = row
