"""Kernel maps: which input row each tap brings to each output row. Building and converting them."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from ..._interface.sites import OrderedSites
from ..._interface.types import Segments, ceil_div
from ..arrays import arange, concatenate, empty, full, gather_rows
from ..hashing import find_slot, home_slot, index
from ..runtime.jit import In, Out, kernel
from ..runtime.threads import parallel
from ..simd.searching import WINDOW
from .pairs import TILE, Pairs
from .sweep import mirror_half, pack_keys, sweep

# Tiles are searched in batches of about this many (row, tap) candidates, which bounds the scratch memory.
_BATCH = 1 << 17
_SLOTS = np.arange(TILE, dtype=np.uint16)


def search(inputs: OrderedSites, outputs: OrderedSites, stride: np.ndarray, taps: np.ndarray) -> Pairs:
    """Search sorted packed keys if every site that can be asked for has one, else a hash table."""
    (sites, order, box), (out_sites, out_order, (first, last)) = inputs, outputs
    steps, nearest, furthest = stride.tolist(), taps.min(axis=0).tolist(), taps.max(axis=0).tolist()
    low = [min(f, s * c + t) for f, s, c, t in zip(box[0], steps, first, nearest, strict=True)]
    high = [max(f, s * c + t) for f, s, c, t in zip(box[1], steps, last, furthest, strict=True)]
    extents = [b - a + 1 for a, b in zip(low, high, strict=True)]
    if math.prod(extents) >= 2**62:
        return search_hashed(index(sites), sites, out_sites, out_order, stride, taps)

    # A key is a site's position in that box, so a neighbour's key is the key plus a constant.
    scale = np.array([math.prod(extents[d + 1 :]) for d in range(len(extents))], np.int64)
    keys = pack(sites, order, np.array(low, np.int64), scale)
    if inputs is outputs and max(steps) == 1:
        return search_sorted(keys, order, keys, order, taps @ scale)
    corner = np.array(first, np.int64)
    out_keys = pack(out_sites, out_order, corner, scale * np.where(corner < last, stride, 0))
    return search_sorted(keys, order, out_keys, out_order, (corner * stride + taps - low) @ scale)


def pack(sites: np.ndarray, order: np.ndarray, corner: np.ndarray, scale: np.ndarray) -> np.ndarray:
    keys = empty(len(sites) + WINDOW, np.int64)
    keys[len(sites) :] = 2**63 - 1
    parallel(pack_keys, len(sites), sites, order, corner, scale, keys, ns=3 * len(sites))
    return keys


def search_sorted(
    keys: np.ndarray, order: np.ndarray, out_keys: np.ndarray, out_order: np.ndarray, offsets: np.ndarray
) -> Pairs:
    if keys is out_keys and len(offsets) % 2 and len(offsets) > 1 and (offsets == -offsets[::-1]).all():
        positions = arange(len(order))
        return _from_half(_search(keys, positions, keys, positions, offsets[: len(offsets) // 2]), order)
    return _search(keys, order, out_keys, out_order, offsets)


def _search(
    keys: np.ndarray, order: np.ndarray, out_keys: np.ndarray, out_order: np.ndarray, offsets: np.ndarray
) -> Pairs:
    # Taps with consecutive offsets, such as a row of a box, share one search.
    steps = enumerate(itertools.pairwise(offsets.tolist()), 1)
    runs = np.array([0, *[tap for tap, (a, b) in steps if b - a != 1], len(offsets)], np.int64)

    def search(start: int, stop: int, *lists: np.ndarray) -> int:
        scratch = np.empty((2, TILE), np.int32)
        return sweep(keys, order, out_keys[start:stop], offsets, runs, scratch, *lists)

    return _collect(search, out_order, len(offsets), ns=2)


def _from_half(half: Pairs, order: np.ndarray) -> Pairs:
    """A symmetric kernel's map, from that of the taps before its centre, between sorted positions."""
    taps, count = 2 * len(half.taps) + 1, 2 * len(half.sources) + len(order)
    starts = np.zeros(half.tiles * taps + 1, np.int64)
    lists = empty(count, np.int32), empty(count, np.uint16)
    arguments = half.starts, half.sources, half.slots, order, taps
    parallel(mirror_half, taps // 2 + 1, *arguments, False, starts, *lists, ns=count / 4)
    starts.cumsum(out=starts)
    parallel(mirror_half, taps // 2 + 1, *arguments, True, starts, *lists, ns=count)
    return Pairs(starts, arange(taps, np.int64), *lists, order)


def search_hashed(
    table: np.ndarray,
    sites: np.ndarray,
    out_sites: np.ndarray,
    out_order: np.ndarray,
    stride: np.ndarray,
    taps: np.ndarray,
) -> Pairs:

    def search(start: int, stop: int, *lists: np.ndarray) -> int:
        key = empty(sites.shape[1], np.int64)
        return _probe(table, sites, out_sites, out_order[start:stop], stride, taps, key, *lists)

    return _collect(search, out_order, len(taps), ns=20)


def from_table(table: np.ndarray) -> Pairs:

    def search(start: int, stop: int, *lists: np.ndarray) -> int:
        return _list_table(table[start:stop], *lists)

    return _collect(search, arange(len(table)), table.shape[1], ns=1)


def identity(order: np.ndarray) -> Pairs:
    tiles = ceil_div(len(order), TILE)
    starts, slots = np.arange(0, (tiles + 1) * TILE, TILE, dtype=np.int64), np.empty((tiles, TILE), np.uint16)
    starts[-1], slots[:] = len(order), _SLOTS
    return Pairs(starts, np.zeros(1, np.int64), order, slots.ravel()[: len(order)], order)


def _collect(search: Callable[..., int], order: np.ndarray, taps: int, ns: float) -> Pairs:
    """Call `search(start, stop, counts, sources, slots)` on batches of whole tiles, and join their lists."""
    step = max(1, _BATCH // (TILE * taps)) * TILE
    batches = ceil_div(len(order), step)
    starts = np.zeros(ceil_div(len(order), TILE) * taps + 1, np.int64)
    sources, slots = [np.empty(0, np.int32)] * max(batches, 1), [np.empty(0, np.uint16)] * max(batches, 1)

    def work(first: int, last: int) -> None:
        capacity = min(step, len(order)) * taps + 1
        lists = empty(capacity, np.int32), empty(capacity, np.uint16)
        for batch in range(first, last):
            start = batch * step
            found = search(start, min(start + step, len(order)), starts[start // TILE * taps + 1 :], *lists)
            sources[batch], slots[batch] = lists[0][:found].copy(), lists[1][:found].copy()

    parallel(work, batches, ns=ns * len(order) * taps)
    starts.cumsum(out=starts)
    if batches > 1:
        sources, slots = [concatenate(sources, 0, np.int32)], [concatenate(slots, 0, np.uint16)]
    return Pairs(starts, arange(taps, np.int64), sources[0], slots[0], order)


@kernel
def _probe(
    table: In,
    sites: In,
    out_sites: In,
    rows: In,
    stride: In,
    taps: In,
    key: Out,
    counts: Out,
    sources: Out,
    slots: Out,
) -> int:
    """List the pairs of whole tiles of output `rows`, tap by tap, and give their number.

    `counts` gets each list's length. Misses are written too, so the lists need one spare place.
    """
    found = 0
    for first in range(0, len(rows), TILE):
        for tap in range(len(taps)):
            before = found
            for slot in range(min(TILE, len(rows) - first)):
                for d in range(len(key)):
                    key[d] = out_sites[rows[first + slot], d] * stride[d] + taps[tap, d]
                sources[found], slots[found] = (
                    table[find_slot(table, sites, key, home_slot(table, key))],
                    slot,
                )
                found += sources[found] >= 0
            counts[first // TILE * len(taps) + tap] = found - before
    return found


@kernel
def _list_table(table: In, counts: Out, sources: Out, slots: Out) -> int:
    """Like `_probe`, from whole tiles of an `(N_out, K)` table of input rows."""
    found, taps = 0, table.shape[1]
    for first in range(0, len(table), TILE):
        tile = table[first : first + TILE]
        for tap in range(taps):
            before = found
            for slot in range(len(tile)):
                sources[np.uint64(found)], slots[np.uint64(found)] = tile[slot, tap], slot
                found += tile[slot, tap] >= 0
            counts[first // TILE * taps + tap] = found - before
    return found


def mirror(pairs: Pairs) -> Pairs:
    return pairs._replace(taps=pairs.taps[::-1].copy())


def reverse(pairs: Pairs, order: np.ndarray) -> Pairs:
    taps, count = len(pairs.taps), len(pairs.sources)
    rank = empty(len(order), np.int32)
    starts = np.zeros(ceil_div(len(order), TILE) * taps + 1, np.int64)
    result = Pairs(starts, pairs.taps, empty(count, np.int32), empty(count, np.uint16), order)
    arguments = pairs.starts, pairs.sources, pairs.slots, pairs.order, order, rank, taps
    _sort_by_input(*arguments, False, starts[1:], result.sources, result.slots)
    starts.cumsum(out=starts)
    _sort_by_input(*arguments, True, starts.copy(), result.sources, result.slots)
    return result


@kernel
def _sort_by_input(
    starts: In,
    sources: In,
    slots: In,
    order: In,
    new_order: In,
    rank: Out,
    taps: int,
    fill: bool,
    cursors: Out,
    new_sources: Out,
    new_slots: Out,
) -> None:
    """One of the two passes of a counting sort of the pairs by (tile of the input row, list).

    The first also fills `rank` with the inverse of `new_order`.
    """
    u = np.uint64
    for i in range(0 if fill else len(new_order)):
        rank[u(new_order[i])] = i
    for segment in range(len(starts) - 1):
        tile, j = divmod(segment, taps)
        for p in range(u(starts[segment]), u(starts[segment + 1])):
            position = u(rank[u(sources[p])])
            cursor = position // u(TILE) * u(taps) + u(j)
            place = u(cursors[cursor])
            cursors[cursor] += 1
            if fill:
                new_sources[place], new_slots[place] = order[u(tile * TILE + slots[p])], position % u(TILE)


def count(pairs: Pairs) -> int:
    return len(pairs.sources)


def of_tap(pairs: Pairs, tap: int) -> tuple[np.ndarray, np.ndarray]:
    lists = np.arange(pairs.tiles) * len(pairs.taps) + np.flatnonzero(pairs.taps == tap)[0]
    begin, lengths = pairs.starts[lists], pairs.starts[lists + 1] - pairs.starts[lists]
    chosen = np.repeat(begin - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
    outputs = pairs.order[np.repeat(np.arange(pairs.tiles) * TILE, lengths) + pairs.slots[chosen]]
    by_output = np.argsort(outputs).astype(np.int32)
    return gather_rows(pairs.sources[chosen], by_output), gather_rows(outputs, by_output)


def to_table(pairs: Pairs) -> np.ndarray:
    table = full((len(pairs.order), len(pairs.taps)), -1, np.int32)
    parallel(_tabulate, pairs.tiles, *pairs, table, ns=2 * len(pairs.sources))
    return table


@kernel
def _tabulate(
    start: int, stop: int, starts: In, taps: In, sources: In, slots: In, order: In, table: Out
) -> None:
    """Write these tiles' pairs into a `table` of -1. A tile owns its output rows."""
    for segment in range(start * len(taps), stop * len(taps)):
        tile, j = divmod(segment, len(taps))
        for p in range(starts[segment], starts[segment + 1]):
            table[order[tile * TILE + slots[p]], taps[j]] = sources[p]


def to_segments(pairs: Pairs, with_taps: bool = False) -> tuple[Segments, np.ndarray | None]:
    starts = full(len(pairs.order) + 1, 0, np.int64)
    members = empty(len(pairs.sources), np.int32)
    taps = empty(len(members) if with_taps else 0, np.int32)
    arguments = pairs.starts, np.argsort(pairs.taps), pairs.sources, pairs.slots, pairs.order
    parallel(_sort_by_output, pairs.tiles, *arguments, False, starts[1:], members, taps, ns=2 * len(members))
    starts.cumsum(out=starts)
    parallel(
        _sort_by_output, pairs.tiles, *arguments, True, starts.copy(), members, taps, ns=3 * len(members)
    )
    return Segments(starts, members), taps if with_taps else None


@kernel
def _sort_by_output(
    start: int,
    stop: int,
    starts: In,
    lists: In,
    sources: In,
    slots: In,
    order: In,
    fill: bool,
    cursors: Out,
    members: Out,
    taps: Out,
) -> None:
    """One of the two passes of a counting sort of the pairs by output row. Tap `k` is list `lists[k]`."""
    for tile in range(start, stop):
        for tap in range(len(lists)):
            segment = tile * len(lists) + lists[tap]
            for p in range(starts[segment], starts[segment + 1]):
                row = order[tile * TILE + slots[p]]
                if fill:
                    members[cursors[row]] = sources[p]
                    if len(taps):
                        taps[cursors[row]] = tap
                cursors[row] += 1
