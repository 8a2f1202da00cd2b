"""Sorting, merging and deriving sets of sites."""

import numpy as np

from .._interface.sites import OrderedSites
from .._interface.types import Box
from .arrays import arange, astype, empty, gather_rows
from .runtime.jit import In, Out, kernel
from .runtime.threads import parallel
from .simd.vectors import prefetch

# Scattered reads and writes are prefetched this many rows early.
_AHEAD = 64
_EVERY_ROW = np.empty(0, bool)
# This many rows stay in cache for all their columns.
_BLOCK = 1024


def bounds(rows: np.ndarray, keep: np.ndarray | None = None) -> Box:
    limits = np.iinfo(rows.dtype)
    low, high = np.full(rows.shape[1], limits.max, rows.dtype), np.full(rows.shape[1], limits.min, rows.dtype)
    _bounds(rows, _EVERY_ROW if keep is None else keep, low, high)
    unseen = low > high
    low[unseen] = high[unseen] = 0
    return tuple(low.tolist()), tuple(high.tolist())


def find_duplicate(rows: np.ndarray) -> tuple[Box, int, np.ndarray | None]:
    box = bounds(rows)
    order, fresh = _sort(rows, box, arange(len(rows)))
    return box, -1 if fresh.all() else int(order[~fresh].min()), order


def sort_order(rows: np.ndarray, box: Box) -> np.ndarray:
    return _sort(rows, box, arange(len(rows)))[0]


def unique(rows: np.ndarray, keep: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray, Box]:
    box = bounds(rows, keep)
    order = arange(len(rows))
    order, fresh = _sort(rows, box, order if keep is None or keep.all() else order[keep])
    first, inverse = empty(int(np.count_nonzero(fresh)), np.int32), empty(len(rows), np.int32)
    if len(order) < len(rows):
        inverse.fill(-1)
    _number(order, fresh, first, inverse)
    return first, inverse, box


def _sort(rows: np.ndarray, box: Box, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort the row numbers in `order`, and flag those whose row differs from the one before.

    A row's columns, less the box's corner, are laid end to end as one long number. Each pass sorts by as many
    of its bits as fit in a word beside the position, lowest first. That makes NumPy's vectorised sort stable,
    and real clouds take one pass.
    """
    position_bits = len(order).bit_length()
    passes = _digits(box, 64 - position_bits)
    corner = np.array(box[0], rows.dtype)
    words, fresh = empty(len(order), np.uint64), empty(len(order), bool)
    for fields in passes:
        parallel(_pack, len(order), rows, order, corner, fields, position_bits, words, ns=4 * len(order))
        if not _ascending(words):  # as are the sites that the library makes
            words.sort()
        previous, order = order, empty(len(order), np.int32)
        _unpack(words, position_bits, previous, order, fresh)
    if len(passes) > 1:
        ordered = gather_rows(rows, order)
        fresh[1:] = (ordered[1:] != ordered[:-1]).any(axis=1)
    return order, fresh


def _digits(box: Box, room: int) -> list[np.ndarray]:
    """For each pass, its fields: rows of (column, shift down, mask, shift up)."""
    passes: list[list[tuple[int, int, int, int]]] = [[]]
    used = 0
    for column in reversed(range(len(box[0]))):
        bits, done = (box[1][column] - box[0][column]).bit_length(), 0
        while done < bits:
            if used == room:
                passes.append([])
                used = 0
            step = min(bits - done, room - used)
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
def _unpack(words: In, bits: int, previous: In, order: Out, fresh: Out) -> None:
    """From sorted words: the new `order`, and whether each word's fields differ from those before."""
    for i in range(len(words)):
        prefetch(previous, np.int64(words[np.uint64(min(i + _AHEAD, len(words) - 1))]) & (1 << bits) - 1)
        order[i] = previous[words[i] & np.uint64((1 << bits) - 1)]
        fresh[i] = i == 0 or (words[i] ^ words[i - 1]) >> np.uint64(bits) != 0


@kernel
def _number(order: In, fresh: In, first: Out, inverse: Out) -> None:
    """Number the runs that `fresh` starts: each run's `first` row, and each row's run in `inverse`."""
    group = len(first) - 1
    for i in range(len(order) - 1, -1, -1):  # backwards, so that the first occurrence is written last
        prefetch(inverse, order[np.uint64(max(i - _AHEAD, 0))])
        first[np.uint64(group)] = order[i]
        inverse[np.uint64(order[i])] = group
        group -= fresh[i]


def downsample(sites: np.ndarray, box: Box, stride: np.ndarray, limit: Box) -> OrderedSites:
    rows, keep = empty(sites.shape, np.int32), empty(len(sites), bool)
    parallel(_downsample, len(sites), sites, stride, np.array(limit), rows, keep, ns=8 * len(sites))
    first, _, (low, high) = unique(rows, keep)
    box = (box[0][0], *low[1:]), (box[1][0], *high[1:])
    return OrderedSites(gather_rows(rows, first), arange(len(first)), box)


def output_coords(
    sites: np.ndarray, stride: np.ndarray, taps: np.ndarray, limit: Box, transposed: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    if transposed:
        arguments = sites, stride, np.ones_like(stride), taps, np.zeros_like(taps)
    else:
        arguments = sites, np.ones_like(stride), stride, -(taps // stride), taps % stride
    scratch = np.array(limit), empty((2, sites.shape[1]), np.int64)
    count = _output_coords(*arguments, *scratch, empty((0, sites.shape[1]), np.int32))
    if count >= 2**31:
        raise ValueError(f"the kernel reaches {count:,} sites, counting repeats, and the limit is 2**31 - 1")
    rows = empty((count, sites.shape[1]), np.int32)
    _output_coords(*arguments, *scratch, rows)
    return rows, None


@kernel
def _downsample(start: int, stop: int, sites: In, stride: In, limit: In, rows: Out, keep: Out) -> None:
    """Fill these sites' `rows` and `keep`. Strides of 1 and 2 are shifts, as division is slow."""
    for i in range(start, stop):
        inside = True
        for d in range(sites.shape[1]):
            step = stride[d]
            cell = sites[i, d] >> (step - 1) if step <= 2 else sites[i, d] // step
            rows[i, d] = cell
            inside &= limit[0, d] <= cell <= limit[1, d]
        keep[i] = inside


@kernel
def _output_coords(
    sites: In, up: In, down: In, shifts: In, residues: In, limit: In, split: Out, rows: Out
) -> int:
    """List `site * up // down + shift` for the taps whose residue is `site % down`; with no room, count."""
    count, columns = 0, sites.shape[1]
    for i in range(len(sites)):
        for d in range(columns):
            split[0, d], split[1, d] = divmod(sites[i, d] * up[d], down[d])
        for k in range(len(shifts)):
            hit = True
            for d in range(columns):
                value = split[0, d] + shifts[k, d]
                hit &= (split[1, d] == residues[k, d]) & (limit[0, d] <= value) & (value <= limit[1, d])
            if hit and len(rows):
                for d in range(columns):
                    rows[count, d] = split[0, d] + shifts[k, d]
            count += hit
    return count


def ravel(sites: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return np.ravel_multi_index(tuple(sites.T), shape) if len(sites) else empty(0, np.int64)


def unravel(positions: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if not len(positions):
        return empty((0, len(shape)), np.int32)
    return astype(np.stack(np.unravel_index(positions, shape), axis=1), np.int32)
