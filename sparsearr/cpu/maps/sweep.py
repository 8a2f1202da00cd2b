"""The kernels that find neighbours among sorted keys, which end in `WINDOW` sentinels."""

import numpy as np

from ..runtime.jit import In, Out, inline, kernel
from ..simd.searching import WINDOW, count_below
from .pairs import TILE

# Dividing a signed position by TILE would take several instructions.
_TILE_BITS = TILE.bit_length() - 1


@kernel
def pack_keys(start: int, stop: int, sites: In, order: In, corner: In, scale: In, keys: Out) -> None:
    """`keys[i] = (sites[order[i]] - corner) @ scale`, in int64."""
    for first in range(start, stop, TILE):
        rows, block = order[first : min(first + TILE, stop)], keys[first:]
        for i in range(len(rows)):
            block[i] = 0
        for d in range(len(scale)):
            least, step = corner[d], scale[d]
            for i in range(len(rows) if step else 0):
                block[i] += (sites[np.uint64(rows[i]), d] - least) * step


@inline
def _gallop(keys: In, low: int, wanted: int) -> int:
    """The first position from `low` on whose key is not below `wanted`."""
    high, step = low, WINDOW
    while keys[high] < wanted:
        low, high, step = high + 1, min(high + step, len(keys) - 1), 2 * step
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if keys[middle] < wanted else (low, middle)
    return low


@inline
def _advance(keys: In, cursor: int, wanted: int) -> int:
    """Like `_gallop`, and without a branch for the usual short way."""
    skipped = count_below(keys, cursor, wanted)
    return cursor + skipped if skipped < WINDOW else _gallop(keys, cursor + skipped, wanted)


@inline
def _locate(keys: In, tile: In, offset: int, cursors: Out) -> None:
    """`_gallop` for each of `tile + offset`. A step waits for the last, so four parts go side by side."""
    u, part = np.uint64, len(tile) // 4
    a = b = c = d = _gallop(keys, 0, tile[0] + offset)
    for i in range(part):
        cursors[u(i)] = a = _advance(keys, a, tile[u(i)] + offset)
        cursors[u(i + part)] = b = _advance(keys, b, tile[u(i + part)] + offset)
        cursors[u(i + 2 * part)] = c = _advance(keys, c, tile[u(i + 2 * part)] + offset)
        cursors[u(i + 3 * part)] = d = _advance(keys, d, tile[u(i + 3 * part)] + offset)
    for i in range(4 * part, len(tile)):
        cursors[u(i)] = d = _gallop(keys, d, tile[u(i)] + offset)


@kernel
def sweep(
    keys: In,
    order: In,
    out_keys: In,
    offsets: In,
    runs: In,
    candidates: Out,
    counts: Out,
    sources: Out,
    slots: Out,
) -> int:
    """Merge each tile's keys with the inputs', once for each run of taps.

    Whether a site is present cannot be predicted, so every candidate is written and only a hit advances.
    `candidates` is scratch, for the slots that may have a neighbour in this run and their cursors.
    """
    u, found, inputs = np.uint64, 0, len(order)
    for first in range(0, len(out_keys) if inputs else 0, TILE):
        tile = out_keys[first : first + TILE]
        for run in range(len(runs) - 1):
            first_offset, length = offsets[runs[run]], runs[run + 1] - runs[run]
            _locate(keys, tile, first_offset, candidates[1])
            rows = 0
            for slot in range(len(tile)):
                cursor = candidates[1, slot]
                candidates[0, u(rows)], candidates[1, u(rows)] = slot, cursor
                rows += keys[u(cursor)] < tile[slot] + first_offset + length
            for tap in range(runs[run], runs[run + 1]):
                before, offset = found, offsets[tap]
                for i in range(rows):
                    slot, cursor = candidates[0, i], candidates[1, i]
                    hit = keys[u(cursor)] == tile[u(slot)] + offset
                    sources[u(found)], slots[u(found)] = cursor, slot
                    candidates[1, i] = cursor + hit
                    found += hit
                counts[first // TILE * len(offsets) + tap] = found - before
    for p in range(found):
        sources[p] = order[u(sources[p])]
    return found


@kernel
def mirror_half(
    start: int,
    stop: int,
    starts: In,
    sources: In,
    slots: In,
    order: In,
    taps: int,
    fill: bool,
    new_starts: Out,
    new_sources: Out,
    new_slots: Out,
) -> None:
    """Count, or fill in, the lists of these taps and their opposites.

    A tap's inputs ascend with its outputs, so its pairs are already in the order that its opposite needs.
    """
    u, centre = np.uint64, taps // 2
    for tap in range(start, stop):
        opposite, place = -1, 0
        for tile in range((len(starts) - 1) // centre):
            rows, own = order[tile * TILE : (tile + 1) * TILE], tile * taps + tap
            first, last = (
                (0, len(rows))
                if tap == centre
                else (starts[tile * centre + tap], starts[tile * centre + tap + 1])
            )
            if not fill:
                new_starts[own + 1] = last - first
                counts = new_starts[taps - tap :]
                for p in range(first, last if tap < centre else 0):
                    counts[u((sources[u(p)] >> _TILE_BITS) * taps)] += 1
            elif tap == centre:
                for slot in range(last):
                    new_sources[u(new_starts[own] + slot)], new_slots[u(new_starts[own] + slot)] = (
                        rows[slot],
                        slot,
                    )
            else:
                shift = new_starts[own] - first
                for p in range(first, last):
                    source, slot = sources[u(p)], slots[u(p)]
                    if source >> _TILE_BITS != opposite:
                        opposite = source >> _TILE_BITS
                        place = new_starts[(opposite + 1) * taps - 1 - tap]
                    new_sources[u(p + shift)], new_slots[u(p + shift)] = order[u(source)], slot
                    new_sources[u(place)], new_slots[u(place)] = rows[slot], source & TILE - 1
                    place += 1
