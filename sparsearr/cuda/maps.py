"""Kernel maps as tables with a row for each tap, and the two forms that the matrix products read them in."""

from typing import Any, NamedTuple

import numpy as np

from .._interface.sites import OrderedSites
from .._interface.types import Array, Segments, ceil_div
from .arrays import arange, argsort, constant, copy, cumsum, empty, full, to_host
from .runtime.gpu import is_capturing
from .runtime.launch import Kernel
from .runtime.tree import FAN, ShortSegments

TILE = 128
# Sorting by mask takes several launches, which fewer rows or taps than these cannot win back.
_ROWS_TO_SORT, _TAPS_TO_SORT = 8192, 9

_search = Kernel("maps.cu", "search", MAX_COLUMNS=(4, 17))
_reverse = Kernel("maps.cu", "reverse")
_key_pairs = Kernel("maps.cu", "key_pairs")
_rank_pairs = Kernel("maps.cu", "rank_pairs")
_renumber = Kernel("maps.cu", "renumber")
_count_by_row = Kernel("maps.cu", "count_by_row")
_list_by_row = Kernel("maps.cu", "list_by_row")
_mask_keys = Kernel("plans.cu", "mask_keys")
_list_tiles = Kernel("plans.cu", "list_tiles")
_flag_pairs = Kernel("plans.cu", "flag_pairs")
_list_pairs = Kernel("plans.cu", "list_pairs")


class Pairs(NamedTuple):
    """`table[j, row]` is the input row that tap `j`, or if `flipped` tap `K - 1 - j`, brings; or -1.

    `repeats` says that one tap may bring an input to several outputs. The reverse of such a map needs several
    columns for one output row, and `merge` then lists them. `alike` says that most rows have all the taps.
    """

    table: Array  # (K, N_out) int32
    forms: dict[str, Any]  # the plan and the lists, once made
    flipped: bool = False
    repeats: bool = False
    merge: Segments | None = None
    alike: bool = False


class Plan(NamedTuple):
    """Tiles of `TILE` output rows, taken in `order` if there is one, each with only the taps that it uses.

    Tile `t` uses the `counts[t]` table rows `taps[t]`. For the `j`-th, `sources[t, j, r % 32, r // 32]` is
    the input of its row `r`: a thread of the matrix product reads its four at once.
    """

    order: Array | None  # int64
    counts: Array  # int32, like the rest
    taps: Array
    sources: Array


class Lists(NamedTuple):
    """The pairs of table row `j` are `starts[j] : starts[j + 1]`, in order of output row."""

    starts: Array  # int64
    inputs: Array  # int32, and like `outputs` longer than the pairs
    outputs: Array


def search(inputs: OrderedSites, outputs: OrderedSites, stride: np.ndarray, taps: np.ndarray) -> Pairs:
    (rows, columns), (sites, order, _) = outputs.sites.shape, inputs
    runs, table = constant(_runs, taps.tobytes(), columns), empty((len(taps), rows), np.int32)
    arguments = columns, sites, order, len(order), outputs.sites, outputs.order, rows, stride, runs, table
    _search.over((len(runs) - 1) * rows, *arguments, MAX_COLUMNS=4 if columns <= 4 else 17)
    return Pairs(table, {})


def _runs(data: bytes, columns: int) -> np.ndarray:
    """The number and the offset of each tap that begins a run along the last axis, and then their count."""
    taps = np.frombuffer(data, np.int64).reshape(-1, columns)
    continues = (np.diff(taps, axis=0) == np.eye(columns, dtype=np.int64)[-1]).all(axis=1)
    first = np.flatnonzero(np.concatenate([[True], ~continues, [True]]))
    return np.column_stack([first, taps[first % len(taps)]]).astype(np.int64)


def from_table(table: Array) -> Pairs:
    return Pairs(copy(table.T), {}, repeats=True)


def identity(order: Array) -> Pairs:
    return Pairs(order.reshape(1, len(order)), {}, alike=True)


def to_table(pairs: Pairs) -> Array:
    return copy((pairs.table[::-1] if pairs.flipped else pairs.table).T)


def mirror(pairs: Pairs) -> Pairs:
    return pairs._replace(flipped=not pairs.flipped)


def reverse(pairs: Pairs, order: Array) -> Pairs:
    """For a caller's table this waits for the GPU, to learn whether a tap repeats an input."""
    table, inputs = pairs.table, len(order)
    clash = full(1, 0, np.int32) if pairs.repeats else None
    result = full((len(table), inputs), -1, np.int32)
    _reverse.over(table.size, table, table.shape[1], inputs, result, clash)
    if clash is None or not to_host(clash)[0]:
        return Pairs(result, {}, pairs.flipped)
    table, merge = _without_repeats(table, inputs)
    return reverse(Pairs(table, {}, pairs.flipped), merge.members)._replace(merge=merge)


def _without_repeats(table: Array, inputs: int) -> tuple[Array, Segments]:
    """Give each input as many numbers as one tap uses it, and list each input's numbers."""
    keys, ranks = empty(table.size, np.int64), empty(table.shape, np.int32)
    uses = full(inputs + 1, 0, np.int32)
    _key_pairs.over(table.size, table, table.shape[1], inputs, keys)
    _rank_pairs.over(table.size, table, keys, argsort(keys), ranks, uses[1:])
    starts = cumsum(uses)
    total = int(to_host(starts[-1:])[0])
    if total >= 2**31:
        raise ValueError(f"the table's reverse would have {total:,} rows, and the limit is 2**31 - 1")
    _renumber.over(table.size, table, starts, ranks)
    return ranks, Segments(starts, arange(total))


def count(pairs: Pairs) -> int:
    """Waits for the GPU."""
    return int(to_host(lists(pairs).starts[-1:])[0])


def of_tap(pairs: Pairs, tap: int) -> tuple[Array, Array]:
    """Waits for the GPU."""
    starts, inputs, outputs = lists(pairs)
    j = len(pairs.table) - 1 - tap if pairs.flipped else tap
    start, stop = to_host(starts[j : j + 2]).tolist()
    return copy(inputs[start:stop]), copy(outputs[start:stop])


def to_segments(pairs: Pairs, with_taps: bool = False) -> tuple[Segments, Array | None]:
    table, (taps, rows) = pairs.table, pairs.table.shape
    counts = empty(rows + 1, np.int32)
    _count_by_row.over(rows + 1, table, taps, counts)
    starts, members = cumsum(counts), empty(table.size, np.int32)
    tap_of_pair = empty(table.size, np.int32) if with_taps else None
    _list_by_row.over(rows, table, taps, pairs.flipped, starts, members, tap_of_pair)
    return (ShortSegments if taps < FAN else Segments)(starts, members), tap_of_pair


def plan(pairs: Pairs) -> Plan:
    """Rows that have the same taps are brought together, so that a tile can skip the taps that all lack."""
    if (made := pairs.forms.get("plan")) is not None:
        return made
    table, (taps, rows), order = pairs.table, pairs.table.shape, None
    if rows >= _ROWS_TO_SORT and taps >= _TAPS_TO_SORT and not pairs.alike:
        keys = empty(rows, np.int32)
        _mask_keys.over(rows, table, taps, keys)
        order = argsort(keys)
    tiles = ceil_div(rows, TILE)
    shapes = (tiles,), (tiles, taps), (tiles, taps, 32, TILE // 32)
    made = Plan(order, *(empty(shape, np.int32) for shape in shapes))
    _list_tiles.launch(tiles, 32, table, taps, rows, *made)
    _keep(pairs, "plan", made)
    return made


def lists(pairs: Pairs) -> Lists:
    if (made := pairs.forms.get("lists")) is not None:
        return made
    table = pairs.table
    flags = empty(table.size, np.int32)
    _flag_pairs.over(table.size, table, flags)
    starts = empty(len(table) + 1, np.int64) if table.size else full(len(table) + 1, 0, np.int64)
    made = Lists(starts, empty(table.size, np.int32), empty(table.size, np.int32))
    _list_pairs.over(table.size, table, table.shape[1], cumsum(flags), *made)
    _keep(pairs, "lists", made)
    return made


def _keep(pairs: Pairs, name: str, form: Plan | Lists) -> None:
    """A form made in a graph's capture is filled only by that graph, so no other call may get it."""
    if not is_capturing():
        pairs.forms[name] = form
