"""Sets of sites as runs along the last column, and image operations on those."""

import numpy as np

from .._interface.runs import Runs
from .._interface.types import Array
from .arrays import arange, cumsum, empty, to_host
from .runtime.launch import Kernel

_flag_breaks = Kernel("runs.cu", "flag_breaks")
_read_ends = Kernel("runs.cu", "read_ends")
_flag_gaps = Kernel("runs.cu", "flag_gaps")
_widen_runs = Kernel("runs.cu", "widen_runs")
_decode_runs = Kernel("runs.cu", "decode_runs")
_correlate_runs = Kernel("runs.cu", "correlate_runs", T=("float", "double"))
_lower_envelopes = Kernel("runs.cu", "lower_envelopes")
_join_runs = Kernel("runs.cu", "join_runs")
_find_roots = Kernel("runs.cu", "find_roots")
_number_sites = Kernel("runs.cu", "number_sites")


def encode(sites: Array, order: Array, joined: bool = True) -> Array:
    """Waits for the GPU, to learn how many runs there are."""
    columns, flags = sites.shape[1], empty(len(order), np.int32)
    _flag_breaks.over(len(order), columns, sites, order, joined, flags)
    numbers = cumsum(flags)
    ends = empty((_last(numbers), 2, columns), np.int64)
    _read_ends.over(len(order), columns, sites, order, numbers, ends)
    return ends


def widen(ends: Array, radius: int) -> Array:
    """Waits for the GPU, likewise."""
    columns, flags = ends.shape[2], empty(len(ends), np.int32)
    _flag_gaps.over(len(ends), columns, ends, radius, flags)
    numbers = cumsum(flags)
    result = empty((_last(numbers), 2, columns), np.int64)
    _widen_runs.over(len(ends), columns, ends, radius, numbers, result)
    return result


def decode(runs: Runs, column: int) -> Array:
    sites = empty((runs.size, runs.ends.shape[2]), np.int32)
    _decode_runs.over(runs.size, sites.shape[1], len(runs.ends), runs.ends, runs.starts, column, sites)
    return sites


def correlate(inputs: Runs, values: Array, outputs: Runs, weights: Array) -> Array:
    result = empty((outputs.size, values.shape[1]), values.dtype)
    sets = len(inputs.ends), *inputs[:2], len(outputs.ends), *outputs[:2]
    _correlate_runs.over(
        result.size, values.shape[1], inputs.ends.shape[2], *sets, len(weights) // 2, weights, values, result
    )
    return result


def squared_distances(runs: Runs, squares: Array, spacing: float) -> Array:
    stacks, result = empty(runs.size, np.int32), empty(runs.size, np.float64)
    _lower_envelopes.over(len(runs.ends), runs.starts, squares, spacing, stacks, result)
    return result


def label(runs: Runs, steps: Array) -> tuple[Array, int]:
    """Waits for the GPU, to learn how many components there are."""
    count, _, columns = runs.ends.shape
    parents, roots, flags = arange(count), empty(count, np.int32), empty(count, np.int32)
    _join_runs.over(count * len(steps), columns, count, runs.ends, steps, parents)
    _find_roots.over(count, parents, roots, flags)
    numbers, labels = cumsum(flags), empty(runs.size, np.int32)
    _number_sites.over(runs.size, count, runs.starts, roots, numbers, labels)
    return labels, _last(numbers)


def _last(sums: Array) -> int:
    return int(to_host(sums[-1:])[0]) if len(sums) else 0
