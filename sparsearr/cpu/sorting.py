"""Stable sorting of lanes, which are the 1-D slices along the sorted axis.

Kernels see keys as bits, so all the types of one size share them. A key's rank is an unsigned integer that
sorts as the key does, as in a radix sort.

A rank and its position make one word, so NumPy's vectorised sort of the words is stable. Where 64-bit ranks
leave no room, their low bits are dropped, and settle the ties afterwards.
"""

from typing import Any

import numpy as np

from .._interface.types import ceil_div
from .arrays import empty, full
from .runtime.jit import In, Out, inline, kernel
from .runtime.threads import get_num_threads, parallel

_U = np.uint64
_NO_COUNTS = np.empty(0, np.int32)
# Up to this many keys, an insertion sort is quicker than a call to NumPy.
_SHORT_RUN = 32
# A lane is cut for several threads only into pieces at least this long.
_MIN_PIECE = 1 << 15


def argsort(keys: np.ndarray, descending: bool, valid_count: np.ndarray | None = None) -> np.ndarray:
    (lanes, n), order = keys.shape, empty(keys.shape, np.int64)
    if not keys.size:
        return order
    words, dropped, bits = order.view(_U), empty(lanes, np.int8), (n - 1).bit_length()
    lane = *_bits(keys, descending), _NO_COUNTS if valid_count is None else valid_count, bits

    def break_ties(start: int, stop: int) -> None:
        runs = empty(((stop - start) * n // _SHORT_RUN, 3), np.int64)
        for row, first, last in runs[: _break_ties(start, stop, *lane, dropped, words, runs)].tolist():
            words[row, first:last].sort()

    parallel(_pack_words, lanes, *lane, dropped, words, ns=keys.size)
    _sort_lanes(words)
    if dropped.any():
        parallel(break_ties, lanes, ns=keys.size)
    words &= _U((1 << bits) - 1)
    return order


def sort(keys: np.ndarray, descending: bool) -> np.ndarray:
    source, encoding = _bits(keys, descending)
    ranks = block_ranks(keys, descending, 1)
    if keys.size:
        _sort_lanes(ranks)
        parallel(_ranks_to_keys, len(keys), source, encoding, ranks, ns=keys.size)
    return ranks.view(keys.dtype)


def block_ranks(keys: np.ndarray, descending: bool, width: int) -> np.ndarray:
    source, encoding = _bits(keys, descending)
    ranks = empty((len(keys), ceil_div(keys.shape[1], width)), source.dtype)
    parallel(_block_ranks, ranks.size, source, encoding, width, ranks, ns=keys.size / 8)
    return ranks


def open_blocks(
    keys: np.ndarray, descending: bool, width: int, blocks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    source, encoding = _bits(keys, descending)
    shape = len(keys), blocks.shape[1] * width
    ranks, positions = empty(shape, source.dtype), empty(shape, np.int64)
    parallel(_open_blocks, len(keys), source, encoding, width, blocks, ranks, positions, ns=ranks.size)
    return ranks, positions


def gather(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    result, word = empty(index.shape, values.dtype), f"u{values.itemsize}"
    if index.size:
        parallel(
            _gather_or_scatter, len(index), values.view(word), index, False, result.view(word), ns=index.size
        )
    return result


def scatter(values: np.ndarray, index: np.ndarray, n: int) -> np.ndarray:
    result, word = full((len(index), n), 0, values.dtype), f"u{values.itemsize}"
    if index.size:
        parallel(
            _gather_or_scatter, len(index), values.view(word), index, True, result.view(word), ns=index.size
        )
    return result


def _bits(keys: np.ndarray, descending: bool) -> tuple[np.ndarray, np.ndarray]:
    """The keys as bits, and their encoding: the sign bit, infinity (0 for integers), and what to invert."""
    word, top = np.dtype(f"u{keys.itemsize}"), 1 << 8 * keys.itemsize - 1
    infinity = 0 if keys.dtype.kind in "biu" else np.array(np.inf, keys.dtype).view(word).item()
    encoding = 0 if keys.dtype.kind in "bu" else top, infinity, 2 * top - 1 if descending else 0
    return keys.view(word), np.array(encoding, word)


def _sort_lanes(words: np.ndarray) -> None:
    """Sort in place. With fewer lanes than threads, long lanes are first split at their medians."""
    lanes, n = words.shape
    kind: Any = "stable" if words.itemsize <= 2 and n > 16 * _SHORT_RUN else None  # that is a radix sort
    cuts = 1

    def pieces(start: int, stop: int, split: bool) -> None:
        for lane, piece in (divmod(i, cuts) for i in range(start, stop)):
            first, middle, last = (n * (2 * piece + half) // (2 * cuts) for half in range(3))
            if split:
                words[lane, first:last].partition(middle - first)
            else:
                words[lane, first:last].sort()

    while not kind and lanes * cuts < get_num_threads() and n // cuts >= 2 * _MIN_PIECE:
        parallel(pieces, lanes * cuts, True, ns=2 * words.size)
        cuts *= 2
    if cuts > 1:
        parallel(pieces, lanes * cuts, False, ns=5 * words.size)
    else:
        parallel(lambda start, stop: words[start:stop].sort(kind=kind), lanes, ns=5 * words.size)


@inline
def _rank(word: Any, encoding: Any) -> Any:
    """Each step is cast back to the word's type, or Numba would widen it and vectors would hold fewer."""
    kind, (sign, infinity, invert) = type(word), encoding
    inverted, size = kind(word ^ invert), kind(word & ~sign)
    if infinity == 0:
        return kind(inverted ^ sign)
    number = kind(sign - size) if kind(inverted & sign) else kind(sign + size)
    return kind(~_U(0)) if size > infinity else number


@kernel
def _pack_words(
    start: int, stop: int, keys: In, encoding: In, counts: In, bits: int, dropped: Out, words: Out
) -> None:
    """A word is the rank less the lane's least, without its `dropped[lane]` low bits, above the position."""
    masks = encoding[0], encoding[1], encoding[2]
    for lane in range(start, stop):
        source, target = keys[lane], words[lane]
        count = min(max(counts[lane], 0), len(source)) if len(counts) else len(source)
        least, most, drop = _U(0), _U(0), _U(0)
        if keys.itemsize == 8:
            least = ~least
            for i in range(count):
                rank = _U(_rank(source[i], masks))
                least, most = min(least, rank), max(most, rank)
            while (most - least) >> drop > ~_U(0) >> _U(bits):
                drop += _U(1)
        dropped[lane] = drop
        for i in range(len(source)):
            high = (_U(_rank(source[i], masks)) - least) >> drop if i < count else ~_U(0)
            target[i] = high << _U(bits) | _U(i)


@kernel
def _break_ties(
    start: int, stop: int, keys: In, encoding: In, counts: In, bits: int, dropped: In, words: Out, runs: Out
) -> int:
    """Repack each run of tied words with the bits that were dropped. Sort the short; list the long."""
    masks, listed, shift = (encoding[0], encoding[1], encoding[2]), 0, _U(bits)
    for lane in range(start, stop):
        source, row, first = keys[lane], words[lane], 0
        count = min(counts[lane], len(row)) if len(counts) else len(row)
        while dropped[lane] and first < count:
            last, mask = first + 1, (_U(1) << shift) - _U(1)
            while last < count and row[last] ^ row[first] <= mask:
                last += 1
            run = row[first:last]
            if len(run) > 1:
                # The ranks of a run differ by less than 2**bits, so none falls below this.
                base, ordered = _U(_rank(source[run[0] & mask], masks)) - mask, True
                for i in range(len(run)):
                    position = run[i] & mask
                    word, j = (_U(_rank(source[position], masks)) - base) << shift | position, i
                    while len(run) <= _SHORT_RUN and j and run[j - 1] > word:
                        run[j], j = run[j - 1], j - 1
                    ordered &= j == 0 or run[j - 1] < word
                    run[j] = word
                if not ordered:
                    runs[listed, 0], runs[listed, 1], runs[listed, 2] = lane, first, last
                    listed += 1
            first = last
    return listed


@kernel
def _ranks_to_keys(start: int, stop: int, keys: In, encoding: In, ranks: Out) -> None:
    """Turn sorted ranks back into keys. Zeros and NaNs are copied in their order, as ranks merge them."""
    kind, sign, infinity, invert = keys.dtype.type, encoding[0], encoding[1], encoding[2]
    for lane in range(start, stop):
        source, row = keys[lane], ranks[lane]
        if infinity == 0:
            for i in range(len(row)):
                row[i] ^= sign ^ invert
            continue
        below, zeros, numbers = 0, 0, 0
        for i in range(len(row)):
            rank = row[i]
            below += rank < sign
            zeros += rank == sign
            numbers += rank != kind(~_U(0))
            row[i] = (kind(sign - rank) | sign if rank < sign else kind(rank - sign)) ^ (invert & sign)
        if zeros or numbers < len(row):
            for word in source:
                if kind(word & ~sign) == 0:
                    row[below], below = word, below + 1
                elif kind(word & ~sign) > infinity:
                    row[numbers], numbers = word, numbers + 1


@kernel
def _block_ranks(start: int, stop: int, keys: In, encoding: In, width: int, ranks: Out) -> None:
    """Fill `ranks.flat[start:stop]`, each with the least rank among its `width` keys."""
    masks, blocks = (encoding[0], encoding[1], encoding[2]), ranks.shape[1]
    if width == 1:
        source, target = keys.reshape(keys.size)[start:stop], ranks.reshape(ranks.size)[start:stop]
        for i in range(len(source)):
            target[i] = _rank(source[i], masks)
        return
    lane, block = divmod(start, blocks)
    for _ in range(start, stop):
        source, least = keys[lane, block * width : (block + 1) * width], keys.dtype.type(~_U(0))
        for i in range(len(source)):
            least = min(least, _rank(source[i], masks))
        ranks[lane, block] = least
        lane, block = (lane + 1, 0) if block + 1 == blocks else (lane, block + 1)


@kernel
def _open_blocks(
    start: int, stop: int, keys: In, encoding: In, width: int, blocks: In, ranks: Out, positions: Out
) -> None:
    """Fill these lanes of `ranks` and `positions`, `width` places for each of their `blocks`."""
    masks = encoding[0], encoding[1], encoding[2]
    for lane in range(start, stop):
        for b in range(blocks.shape[1]):
            first = blocks[lane, b] * width
            source = keys[lane, first : first + width]
            target, places = ranks[lane, b * width :], positions[lane, b * width :]
            for i in range(width):
                target[i], places[i] = ~_U(0), first + i
            for i in range(len(source)):
                target[i] = _rank(source[i], masks)


@kernel
def _gather_or_scatter(start: int, stop: int, source: In, index: In, scatter: bool, target: Out) -> None:
    """In these lanes, `target[j] = source[index[j]]`, or if `scatter`, `target[index[j]] = source[j]`."""
    for lane in range(start, stop):
        for j in range(index.shape[1]):
            if scatter:
                target[lane, _U(index[lane, j])] = source[lane, j]
            else:
                target[lane, j] = source[lane, _U(index[lane, j])]
