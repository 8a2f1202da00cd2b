"""Sets of sites: rows of integers, the batch id first. Sorting them, merging them and deriving new ones.

Repeats are found by hashing, which needs no box. So one wait fetches the box and the count together, and only
the distinct rows are then sorted, by keys no wider than the box.
"""

import collections
import functools
import itertools
from collections.abc import Iterator

import numpy as np

from .._interface.sites import OrderedSites
from .._interface.types import Array, Box, ceil_div
from . import hashing
from .arrays import arange, argsort, astype, constant, empty, full, gather_rows, sort, to_host
from .runtime.launch import BLOCK, INDICES, WARP, Kernel

_MAX_FIELDS = 17  # what `Axes` holds
_BOUND_ROWS, _BOUND_BLOCKS = 8 * BLOCK, 256  # a block's least share of a column, and a column's most blocks
# So few keys are put in order by counting the lesser ones, which needs no launch of its own.
_MAX_RANK_SORT = 4096

_bounds = Kernel("sites.cu", "bounds", Key=INDICES)
_insert_distinct = Kernel("sites.cu", "insert_distinct", Key=INDICES)
_rank_keys = Kernel("sites.cu", "rank_keys")
_read_ranks = Kernel("sites.cu", "read_ranks")
_pack_columns = Kernel("sites.cu", "pack_columns", Key=INDICES, Word=("u32", "u64"))
_insert_cells = Kernel("sites.cu", "insert_cells", Key=("u32", "u64"))
_unpack_cells = Kernel("sites.cu", "unpack_cells", Key=("u32", "u64"))
_floor_divide = Kernel("sites.cu", "floor_divide")
_output_coords = Kernel("sites.cu", "output_coords")
_ravel = Kernel("sites.cu", "ravel")
_unravel = Kernel("sites.cu", "unravel")


def bounds(rows: Array, keep: Array | None = None) -> Box:
    """Waits for the GPU."""
    return _fetch(_summary(rows, keep))[0]


def find_duplicate(rows: Array) -> tuple[Box, int, Array | None]:
    """Waits for the GPU, once."""
    summary = _summary(rows, None)
    hashing.index(rows, summary[-1:])
    box, tail = _fetch(summary)
    return box, hashing.first_repeat(len(rows), tail), None


def sort_order(rows: Array, box: Box) -> Array:
    order = _sort(rows, box, None)
    return arange(len(rows)) if order is None else order


def unique(rows: Array, keep: Array | None = None) -> tuple[Array, Array, Box]:
    """Waits for the GPU, once."""
    summary, table = _summary(rows, keep), hashing.blank(len(rows))
    slots, distinct = empty(len(rows), np.int64), empty(len(rows), np.int32)
    _insert_distinct.over(
        len(rows), rows.shape[1], rows, keep, len(table) - 1, table, slots, distinct, summary[-1:]
    )
    box, count = _fetch(summary)
    first, inverse = empty(count, np.int32), empty(len(rows), np.int32)
    _rank_keys.over(count, _sort(rows, box, distinct[:count]), slots, table, first)
    _read_ranks.over(len(rows), slots, table, inverse)
    return first, inverse, box


def _summary(rows: Array, keep: Array | None) -> Array:
    """Two words for each column's bounds, and a last one, zero, for another kernel to count in."""
    columns = rows.shape[1]
    summary = full(2 * columns + 1, 0, np.uint64)
    threads = BLOCK * min(ceil_div(len(rows), _BOUND_ROWS), _BOUND_BLOCKS)
    _bounds.over(columns * threads, threads, len(rows), columns, rows, keep, summary)
    return summary


def _fetch(summary: Array) -> tuple[Box, int]:
    """A summary's box and its last word."""
    *marks, last = to_host(summary).tolist()
    ranges = [(2**63 - 1 - low, high - 2**63) for low, high in zip(marks[::2], marks[1::2], strict=True)]
    low, high = zip(*[(a, b) if a <= b else (0, 0) for a, b in ranges], strict=True)
    return (low, high), last


def _sort(rows: Array, box: Box, order: Array | None) -> Array | None:
    """Sort the row numbers in `order` stably, last columns first. `None` is all rows as they stand."""
    count = len(rows if order is None else order)
    if count < 2:
        return order
    bits = [(high - low).bit_length() for low, high in zip(*box, strict=True)]
    for start, stop in _passes(bits):
        *shifts, width = itertools.accumulate(reversed(bits[start:stop]), initial=0)
        words = empty(count, np.uint32 if width <= 32 else np.uint64)
        fields = start, stop, box[0][start:stop], [shift % 64 for shift in reversed(shifts)]
        _pack_columns.over(count, rows.shape[1], rows, order, *fields, words)
        order = astype(argsort(words), np.int32) if order is None else gather_rows(order, argsort(words))
    return order


def _passes(bits: list[int]) -> Iterator[tuple[int, int]]:
    """Runs of columns that fit in a word, from the last to the first. Real clouds take one."""
    stop = len(bits)
    while any(bits[:stop]):
        start = max(0, stop - _MAX_FIELDS)
        while sum(bits[start:stop]) > 64:
            start += 1
        yield start, stop
        stop = start


def downsample(sites: Array, box: Box, stride: np.ndarray, limit: Box) -> OrderedSites:
    """Waits for the GPU, once. A cell is packed into one key, so sorting carries no payload."""
    (rows, columns), steps = sites.shape, stride.tolist()
    low = [max(least // step, edge) for least, step, edge in zip(box[0], steps, limit[0], strict=True)]
    high = [min(most // step, edge) for most, step, edge in zip(box[1], steps, limit[1], strict=True)]
    bits = [(most - least).bit_length() for least, most in zip(low, high, strict=True)]
    if sum(bits) >= 64:
        return _downsample_unpacked(sites, box, stride, limit)
    table, summary = full(1 << (2 * rows).bit_length(), 0, np.uint64), full(2 * columns + 1, 0, np.uint64)
    keys = empty(rows, np.uint32 if sum(bits) <= 32 else np.uint64)
    _insert_cells.over(rows, columns, sites, steps, low, high, bits, len(table) - 1, table, keys, summary)
    *marks, count = to_host(summary).tolist()
    if in_order := count > _MAX_RANK_SORT:
        sort(keys[:count])
    cells, order = empty((count, columns), np.int32), empty(count, np.int32)
    _unpack_cells.over(count if in_order else count * WARP, in_order, columns, keys, low, bits, cells, order)
    least = [high[d] - marks[2 * d] if count else 0 for d in range(1, columns)]
    most = [low[d] + marks[2 * d + 1] if count else 0 for d in range(1, columns)]
    return OrderedSites(cells, order, ((box[0][0], *least), (box[1][0], *most)))


def _downsample_unpacked(sites: Array, box: Box, stride: np.ndarray, limit: Box) -> OrderedSites:
    rows, keep = empty(sites.shape, np.int32), empty(len(sites), bool)
    _floor_divide.over(len(sites), sites.shape[1], sites, stride, *limit, rows, keep)
    first, _, (low, high) = unique(rows, keep)
    box = (box[0][0], *low[1:]), (box[1][0], *high[1:])
    return OrderedSites(gather_rows(rows, first), arange(len(first)), box)


def output_coords(
    sites: Array, stride: np.ndarray, taps: np.ndarray, limit: Box, transposed: bool
) -> tuple[Array, Array | None]:
    """Each site gets as many rows as any site can need, so nothing has to be counted first."""
    steps, ones, data = tuple(stride.tolist()), (1,) * len(stride), taps.tobytes()
    up, down = (steps, ones) if transposed else (ones, steps)
    width = _most_taps_per_residue(data, down)
    if (count := len(sites) * width) >= 2**31:
        raise ValueError(
            f"the kernel reaches up to {count:,} sites, counting repeats, and the limit is 2**31 - 1"
        )
    table = constant(_residues_and_shifts, data, down, transposed)
    rows, keep = empty((count, sites.shape[1]), np.int32), empty(count, bool)
    _output_coords.over(count, sites.shape[1], width, sites, up, down, len(taps), table, *limit, rows, keep)
    return rows, keep


@functools.lru_cache(128)
def _most_taps_per_residue(data: bytes, down: tuple[int, ...]) -> int:
    taps = np.frombuffer(data, np.int64).reshape(-1, len(down))
    return max(collections.Counter(map(bytes, taps % down)).values())


def _residues_and_shifts(data: bytes, down: tuple[int, ...], transposed: bool) -> np.ndarray:
    """The taps as the kernel `output_coords` takes them."""
    taps = np.frombuffer(data, np.int64).reshape(-1, len(down))
    residues, shifts = taps % down, taps if transposed else -(taps // down)
    return np.stack([residues, shifts], 1)[np.lexsort(residues.T[::-1])]


def ravel(sites: Array, shape: tuple[int, ...]) -> Array:
    positions = empty(len(sites), np.int64)
    _ravel.over(len(sites), len(shape), sites, shape, positions)
    return positions


def unravel(positions: Array, shape: tuple[int, ...]) -> Array:
    sites = empty((len(positions), len(shape)), np.int32)
    _unravel.over(len(positions), len(shape), positions, shape, sites)
    return sites
