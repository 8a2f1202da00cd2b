"""Sorting, merging and deriving sets of sites."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from .._interface.sites import OrderedSites
from .._interface.types import Box, ceil_div
from .arrays import arange, astype, empty, gather_rows
from .runtime.jit import In, Out, inline, kernel
from .runtime.threads import parallel
from .simd.vectors import prefetch

# Scattered reads and writes are prefetched this many rows early.
_AHEAD = 64
_EVERY_ROW = np.empty(0, bool)
# This many rows stay in cache for all their columns.
_BLOCK = 1024


def bounds(rows: np.ndarray, keep: np.ndarray | None = None) -> Box:
    box = _inverted_box(rows.dtype, rows.shape[1]).copy()
    _bounds(rows, _EVERY_ROW if keep is None else keep, box[0], box[1])
    columns = [(low, high) if low <= high else (0, 0) for low, high in box.T.tolist()]
    return tuple([low for low, _ in columns]), tuple([high for _, high in columns])


@functools.cache
def _inverted_box(dtype: np.dtype, columns: int) -> np.ndarray:
    """Where the search for bounds starts: any value lowers its first row and raises its second."""
    return np.array([[np.iinfo(dtype).max] * columns, [np.iinfo(dtype).min] * columns], dtype)


def find_duplicate(rows: np.ndarray) -> tuple[Box, int, np.ndarray | None]:
    box = bounds(rows)
    order, is_first = _sort(rows, box, arange(len(rows)))
    return box, -1 if np.count_nonzero(is_first) == len(rows) else int(order[~is_first].min()), order


def sort_order(rows: np.ndarray, box: Box) -> np.ndarray:
    return _sort(rows, box, arange(len(rows)))[0]


def unique(rows: np.ndarray, keep: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray, Box]:
    box = bounds(rows, keep)
    order = arange(len(rows))
    order, is_first = _sort(
        rows, box, order if keep is None or np.count_nonzero(keep) == len(keep) else order[keep]
    )
    first, inverse = empty(int(np.count_nonzero(is_first)), np.int32), empty(len(rows), np.int32)
    if len(order) < len(rows):
        inverse.fill(-1)
    _number_runs(order, is_first, first, inverse)
    return first, inverse, box


def _sort(rows: np.ndarray, box: Box, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort the row numbers in `order`, and flag those whose row differs from the one before.

    A row's columns, less the box's corner, are laid end to end as one long number. Each pass sorts by as many
    of its bits as fit in a word beside the position, lowest first. That makes NumPy's vectorised sort stable,
    and real clouds take one pass.
    """
    position_bits = len(order).bit_length()
    passes = _radix_passes(_column_bits(*box), 64 - position_bits)
    corner = np.array(box[0], rows.dtype)
    words, is_first = empty(len(order), np.uint64), empty(len(order), bool)
    for fields in passes:
        parallel(_pack, len(order), rows, order, corner, fields, position_bits, words, ns=4 * len(order))
        if not _ascending(words):  # as are the sites that the library makes
            words.sort()
        previous, order = order, empty(len(order), np.int32)
        _unpack(words, position_bits, previous, order, is_first)
    if len(passes) > 1:
        ordered = gather_rows(rows, order)
        is_first[1:] = (ordered[1:] != ordered[:-1]).any(axis=1)
    return order, is_first


def _column_bits(low: Sequence[int], high: Sequence[int]) -> tuple[int, ...]:
    return tuple([(last - first).bit_length() for first, last in zip(low, high, strict=True)])


@functools.lru_cache(maxsize=256)
def _radix_passes(column_bits: tuple[int, ...], key_bits: int) -> list[np.ndarray]:
    """For each pass, its fields: rows of (column, shift down, mask, shift up)."""
    passes: list[list[tuple[int, int, int, int]]] = [[]]
    used = 0
    for column in reversed(range(len(column_bits))):
        bits, done = column_bits[column], 0
        while done < bits:
            if used == key_bits:
                passes.append([])
                used = 0
            step = min(bits - done, key_bits - used)
            passes[-1].append((column, done, (1 << step) - 1, used))
            done, used = done + step, used + step
    return [np.array(fields, np.uint64).reshape(-1, 4) for fields in passes]


@kernel
def _bounds(rows: In, keep: In, low: Out, high: Out) -> None:
    """Stretch `low` and `high` over the rows. An empty `keep` keeps all."""
    for first in range(0, len(rows), _BLOCK):
        block, kept = rows[first : first + _BLOCK], keep[first : first + _BLOCK]
        for d in range(rows.shape[1]):
            least, most, every = low[d], high[d], d == 0 or len(keep) == 0
            for i in range(len(block)):
                if every or kept[i]:
                    least, most = min(least, block[i, d]), max(most, block[i, d])
            low[d], high[d] = least, most


@kernel
def _pack(start: int, stop: int, rows: In, order: In, corner: In, fields: In, bits: int, words: Out) -> None:
    """`words[i]` gets the `fields` of `rows[order[i]] - corner`, above `i` in its lowest `bits`."""
    u = np.uint64
    for first in range(start, stop, _BLOCK):
        last = min(first + _BLOCK, stop)
        chosen, block = order[first:last], words[first:last]
        for i in range(len(block)):
            block[i] = first + i
        for f in range(len(fields)):
            column, down, mask, up = fields[f, 0], fields[f, 1], fields[f, 2], fields[f, 3] + u(bits)
            least = u(np.int64(corner[column]))
            for i in range(len(block)):
                block[i] |= ((u(np.int64(rows[u(chosen[i]), column])) - least) >> down & mask) << up


@kernel
def _ascending(words: In) -> bool:
    for first in range(0, len(words), _BLOCK):
        block, falls = words[first : first + _BLOCK + 1], False
        for i in range(len(block) - 1):
            falls |= block[i] > block[i + 1]
        if falls:
            return False
    return True


@kernel
def _unpack(words: In, bits: int, previous: In, order: Out, is_first: Out) -> None:
    """From sorted words: the new `order`, and whether each word's fields differ from those before."""
    for i in range(len(words)):
        prefetch(previous, np.int64(words[np.uint64(min(i + _AHEAD, len(words) - 1))]) & (1 << bits) - 1)
        order[i] = previous[words[i] & np.uint64((1 << bits) - 1)]
        is_first[i] = i == 0 or (words[i] ^ words[i - 1]) >> np.uint64(bits) != 0


@kernel
def _number_runs(order: In, is_first: In, first: Out, inverse: Out) -> None:
    """Number the runs that `is_first` starts: each run's `first` row, and each row's run in `inverse`."""
    group = len(first) - 1
    for i in range(len(order) - 1, -1, -1):  # backwards, so that the first occurrence is written last
        prefetch(inverse, order[np.uint64(max(i - _AHEAD, 0))])
        first[np.uint64(group)] = order[i]
        inverse[np.uint64(order[i])] = group
        group -= is_first[i]


def downsample(sites: np.ndarray, box: Box, stride: np.ndarray, limit: Box) -> OrderedSites:
    """Which site went where is not wanted, so bare keys are sorted, if a cell fits in one."""
    steps = stride.tolist()
    low = [max(first // step, least) for first, step, least in zip(box[0], steps, limit[0], strict=True)]
    high = [min(last // step, most) for last, step, most in zip(box[1], steps, limit[1], strict=True)]
    bits = _column_bits(low, high)
    if sum(bits) < 63:
        shifts = list(itertools.accumulate(bits[:0:-1], initial=0))[::-1]
        layout, keys = np.array([steps, low, high, shifts], np.int64), empty(len(sites), np.int64)
        keys = keys[: _cell_keys(sites, layout, keys)]
        keys.sort()
        cells = empty((len(keys) and 1 + int(np.count_nonzero(keys[1:] != keys[:-1])), len(steps)), np.int32)
        _cells_of_keys(keys, layout, cells)
    else:
        rows = astype(sites // stride, np.int32)
        keep = np.logical_and.reduce((rows >= limit[0]) & (rows <= limit[1]), axis=1)
        cells = gather_rows(rows, unique(rows, keep)[0])
    least, most = bounds(cells)
    return OrderedSites(cells, arange(len(cells)), ((box[0][0], *least[1:]), (box[1][0], *most[1:])))


@inline
def _floor_divide(value: int, step: int) -> int:
    """Steps of 1 and 2 are shifts, as division is slow."""
    return value >> (step - 1) if step <= 2 else value // step


@kernel
def _cell_keys(sites: In, layout: In, keys: Out) -> int:
    """List the keys of the sites' cells, without any that repeats the one before. Gives their number.

    `layout` has each column's stride, its least and greatest cell to keep, and its shift within a key.
    """
    count, previous = 0, -1
    for first in range(0, len(sites), _BLOCK):
        block, found = sites[first : first + _BLOCK], keys[first : first + _BLOCK]
        for i in range(len(block)):
            found[i] = 0
        for d in range(sites.shape[1]):
            step, low, high, shift = layout[0, d], layout[1, d], layout[2, d], layout[3, d]
            for i in range(len(block)):
                cell = _floor_divide(block[i, d], step)
                found[i] |= (cell - low) << shift if low <= cell <= high else -1
        for i in range(len(block)):
            key = keys[np.uint64(count)] = found[i]
            count += (key >= 0) & (key != previous)
            previous = key
    return count


@kernel
def _cells_of_keys(keys: In, layout: In, cells: Out) -> None:
    """Fill `cells` from the distinct ones of the sorted `keys`."""
    row = -1
    for i in range(len(keys)):
        key = keys[i]
        row += i == 0 or key != keys[np.uint64(i - 1)]
        for d in range(cells.shape[1]):
            field = key >> layout[3, d]
            cells[np.uint64(row), d] = field + layout[1, d]
            key -= field << layout[3, d]


def output_coords(
    sites: np.ndarray, stride: np.ndarray, taps: np.ndarray, limit: Box, transposed: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    """A site meets only the taps that have its residue modulo the stride, so they are bucketed by that."""
    ones = np.ones_like(stride)
    up, down = (stride, ones) if transposed else (ones, stride)
    shifts, residues = (taps, np.zeros_like(taps)) if transposed else (-(taps // stride), taps % stride)
    radix, buckets = np.cumprod(down) // down, 1 << len(taps).bit_length()  # overflow only mixes buckets
    bucket_of_tap = (residues @ radix) & buckets - 1
    order = np.argsort(bucket_of_tap, kind="stable")
    starts = np.searchsorted(bucket_of_tap[order], np.arange(buckets + 1))
    arguments = sites, np.array([up, down, radix, *limit], np.int64), starts, shifts[order], residues[order]
    ends = np.zeros(ceil_div(len(sites), _BLOCK) + 1, np.int64)

    def work(start: int, stop: int, rows: np.ndarray) -> None:
        _output_coords(start, stop, *arguments, np.empty((2, len(stride)), np.int64), ends, rows)

    ns = len(sites) * (20 + 5 * int(np.diff(starts).max()))
    parallel(work, len(ends) - 1, empty((0, len(stride)), np.int32), ns=ns)
    if (count := int(np.cumsum(ends, out=ends)[-1])) >= 2**31:
        raise ValueError(f"the kernel reaches {count:,} sites, counting repeats, and the limit is 2**31 - 1")
    rows = empty((count, len(stride)), np.int32)
    if count:
        parallel(work, len(ends) - 1, rows, ns=ns)
    return rows, None


@kernel
def _output_coords(
    start: int,
    stop: int,
    sites: In,
    axes: In,
    starts: In,
    shifts: In,
    residues: In,
    split: Out,
    ends: Out,
    rows: Out,
) -> None:
    """List `site * up // down + shift` for these blocks of sites and the taps whose residue is `site % down`.

    `axes` has `up`, `down`, the residues' radix and the limit. Block `b` writes from `rows[ends[b]]` on, or
    if there are no `rows`, puts its count in `ends[b + 1]`.
    """
    u, columns = np.uint64, sites.shape[1]
    for block in range(start, stop):
        count = ends[block] if len(rows) else 0
        for i in range(u(block * _BLOCK), u(min(len(sites), (block + 1) * _BLOCK))):
            bucket = 0
            for d in range(columns):
                value = sites[i, d] * axes[0, d]
                split[0, d] = _floor_divide(value, axes[1, d])
                split[1, d] = value - split[0, d] * axes[1, d]
                bucket += split[1, d] * axes[2, d]
            bucket &= len(starts) - 2
            for k in range(u(starts[u(bucket)]), u(starts[u(bucket + 1)])):
                hit = True
                for d in range(columns):
                    value = split[0, d] + shifts[k, d]
                    hit &= (split[1, d] == residues[k, d]) & (axes[3, d] <= value) & (value <= axes[4, d])
                if hit and len(rows):
                    for d in range(columns):
                        rows[u(count), d] = split[0, d] + shifts[k, d]
                count += hit
        if not len(rows):
            ends[block + 1] = count


def ravel(sites: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return np.ravel_multi_index(tuple(sites.T), shape) if len(sites) else empty(0, np.int64)


def unravel(positions: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if not len(positions):
        return empty((0, len(shape)), np.int32)
    return astype(np.stack(np.unravel_index(positions, shape), axis=1), np.int32)
