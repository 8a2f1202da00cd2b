"""An open-addressing hash table over rows of integers."""

import numpy as np

from .arrays import empty, full
from .runtime.jit import In, Out, inline, kernel
from .runtime.threads import parallel
from .simd.vectors import prefetch

# Keys are handled this many at a time, so that their cache misses overlap.
_BLOCK = 256
_U = np.uint64


def build(keys: np.ndarray) -> tuple[np.ndarray, int]:
    table = full(1 << (3 * len(keys)).bit_length(), -1, np.int32)
    return table, _insert(keys, table, empty(_BLOCK, _U))


def index(keys: np.ndarray) -> np.ndarray:
    return build(keys)[0]


def lookup(table: np.ndarray, keys: np.ndarray, queries: np.ndarray, nonnegative: bool = False) -> np.ndarray:
    if not len(keys):
        return full(len(queries), -1, np.int32)
    rows = empty(len(queries), np.int32)

    def work(start: int, stop: int) -> None:
        _lookup(start, stop, table, keys, queries, nonnegative, empty((4, _BLOCK), _U), rows)

    parallel(work, len(queries), ns=10 * len(queries))
    return rows


@inline
def _mix_in(state: np.uint64, value: int) -> np.uint64:
    state = (state ^ _U(np.int64(value))) * _U(0x9E3779B97F4A7C15)
    return state ^ state >> _U(32)


@inline
def _slot(table: In, state: np.uint64) -> np.uint64:
    state *= _U(0xD6E8FEB86659FD93)
    return (state ^ state >> _U(32)) & _U(len(table) - 1)


@inline
def home_slot(table: In, key: In) -> int:
    """Mix every bit of the key into the low ones, so that lines, blocks and strides spread evenly."""
    state = _U(0)
    for d in range(len(key)):
        state = _mix_in(state, key[d])
    return int(np.int64(_slot(table, state)))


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
def _home_slots(table: In, block: In, slots: Out) -> None:
    """`home_slot` of each key, a column at a time so that it vectorises, and start to fetch those slots."""
    for i in range(len(block)):
        slots[i] = 0
    for d in range(block.shape[1]):
        for i in range(len(block)):
            slots[i] = _mix_in(slots[i], block[i, d])
    for i in range(len(block)):
        slots[i] = _slot(table, slots[i])
        prefetch(table, np.int64(slots[i]))


@kernel
def _insert(keys: In, table: Out, slots: Out) -> int:
    """Enter the keys in order into an empty table. Stop at the first repeat and give its row, or else -1."""
    for first in range(0, len(keys), _BLOCK):
        block = keys[first : first + _BLOCK]
        _home_slots(table, block, slots)
        for i in range(len(block)):
            prefetch(keys, max(table[slots[i]], 0) * keys.shape[1])
        for i in range(len(block)):
            slot = find_slot(table, keys, block[i], np.int64(slots[i]))
            if table[slot] >= 0:
                return first + i
            table[slot] = first + i
    return -1


@kernel
def _lookup(
    start: int, stop: int, table: In, keys: In, queries: In, nonnegative: bool, scratch: Out, rows: Out
) -> None:
    """Fill `rows[start:stop]` with each query's row in `keys`, or -1.

    A round tries one slot for each waiting query. No branch hangs on a load, so the misses overlap.
    """
    slots, waiting, tried, differs = scratch[0], scratch[1], scratch[2], scratch[3]
    for first in range(start, stop, _BLOCK):
        block, found = queries[first : min(first + _BLOCK, stop)], rows[first:stop]
        _home_slots(table, block, slots)
        count = len(block)
        for i in range(count):
            waiting[i] = i
        while count:
            for i in range(count):
                row = found[waiting[i]] = table[slots[i]]
                tried[i], differs[i] = max(row, 0), 0
                prefetch(keys, max(row, 0) * keys.shape[1])
            for d in range(block.shape[1]):
                for i in range(count):
                    differs[i] |= _U(keys[tried[i], d] != block[waiting[i], d])
            left = _U(0)
            for i in range(count):
                query = waiting[i]
                waiting[left], slots[left] = query, slots[i] + _U(1) & _U(len(table) - 1)
                left += differs[i] & _U(found[query] >= 0)
            count = int(np.int64(left))
        for d in range(block.shape[1] if nonnegative else 0):
            for i in range(len(block)):
                found[i] = -1 if block[i, d] < 0 else found[i]
