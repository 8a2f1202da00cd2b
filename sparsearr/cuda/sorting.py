"""Stable sorting of each lane of a `(lanes, n)` array: one CuPy sort of all the ranks, lane number first."""

import numpy as np

from .._interface.types import Array, ceil_div
from . import arrays
from .arrays import empty
from .runtime.launch import WARP, Kernel

_WORDS = ("u8", "u16", "u32", "u64")
# Counting costs a key `n` comparisons, but takes one launch and no scratch memory.
_SHORT_LANE = 64

_rank_sort = Kernel("sorting.cu", "rank_sort", Word=_WORDS)
_pack_keys = Kernel(
    "sorting.cu",
    "pack_keys",
    Word=_WORDS,
    Packed=_WORDS[2:],
    where=lambda **t: t != {"Word": "u64", "Packed": "u32"},
)
_block_ranks = Kernel("sorting.cu", "block_ranks", Word=_WORDS)
_open_blocks = Kernel("sorting.cu", "open_blocks", Word=_WORDS)
_gather_or_scatter = Kernel("sorting.cu", "gather_or_scatter", Word=_WORDS)


def argsort(keys: Array, descending: bool, valid_count: Array | None = None) -> Array:
    lanes, n = keys.shape
    if n <= _SHORT_LANE or not lanes:
        order = empty(keys.shape, np.int64)
        _rank_sort.over(keys.size, n, *_bits(keys, descending), valid_count, order)
        return order
    bits = 8 * keys.dtype.itemsize + (lanes - 1).bit_length()
    packed = empty(keys.size, np.uint32 if bits <= 32 else np.uint64)
    _pack_keys.over(keys.size, n, *_bits(keys, descending), valid_count, packed)
    order = arrays.argsort(packed)
    if bits > 64:  # the lanes' numbers did not fit, and take a second sort
        order = arrays.gather_rows(order, arrays.argsort(arrays.apply(np.floor_divide, order, n)))
    return (order if lanes == 1 else arrays.apply(np.remainder, order, n)).reshape(lanes, n)


def sort(keys: Array, descending: bool) -> Array:
    return gather(keys, argsort(keys, descending))


def block_ranks(keys: Array, descending: bool, width: int) -> Array:
    (source, code), (lanes, n), team = _bits(keys, descending), keys.shape, min(width, WARP)
    ranks = empty((lanes, ceil_div(n, width)), source.dtype)
    _block_ranks.over(ranks.size * team, team, n, source, code, width, ranks)
    return ranks


def open_blocks(keys: Array, descending: bool, width: int, blocks: Array) -> tuple[Array, Array]:
    (source, code), (lanes, n), length = _bits(keys, descending), keys.shape, blocks.shape[1] * width
    ranks, positions = empty((lanes, length), source.dtype), empty((lanes, length), np.int64)
    _open_blocks.over(ranks.size, length, n, source, code, width, blocks, ranks, positions)
    return ranks, positions


def gather(values: Array, index: Array) -> Array:
    result = empty(index.shape, values.dtype)
    _gather_or_scatter.over(
        index.size, index.shape[1], values.shape[1], _words(values), index, False, _words(result)
    )
    return result


def scatter(values: Array, index: Array, n: int) -> Array:
    result = arrays.full((len(index), n), 0, values.dtype)
    _gather_or_scatter.over(index.size, index.shape[1], n, _words(values), index, True, _words(result))
    return result


def _words(values: Array) -> Array:
    return values.view(f"u{values.dtype.itemsize}")


def _bits(keys: Array, descending: bool) -> tuple[Array, tuple[int, int, int]]:
    """The keys as bits, and the code that `rank_of` takes, in signed numbers."""
    kind, size = keys.dtype.kind, keys.dtype.itemsize
    infinity = 0 if kind in "biu" else np.array(np.inf, keys.dtype).view(f"i{size}").item()
    return _words(keys), (0 if kind in "bu" else -(1 << 8 * size - 1), infinity, -int(descending))
