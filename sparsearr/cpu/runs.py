"""Sets of sites as runs along the last column, and image operations on those."""

import numpy as np

from .._interface.runs import Runs
from ._union_find import find_root
from .arrays import empty
from .runtime.jit import In, Out, inline, kernel
from .runtime.threads import parallel
from .simd.vectors import fma, lanes, load, prefetch, splat, store

_U = np.uint64  # an unsigned index is not tested for being negative
# Rows are fetched this many places ahead.
_AHEAD = 32


def encode(sites: np.ndarray, order: np.ndarray, joined: bool = True) -> np.ndarray:
    breaks = empty(len(order) + 1, np.int32)
    ends = empty((_find_breaks(sites, order, joined, breaks), 2, sites.shape[1]), np.int64)
    parallel(_read_ends, len(ends), sites, order, breaks, ends, ns=8 * len(ends))
    return ends


def widen(ends: np.ndarray, radius: int) -> np.ndarray:
    result = empty(ends.shape, np.int64)
    return result[: _widen(ends, radius, result)]


def decode(runs: Runs, column: int) -> np.ndarray:
    sites = empty((runs.size, runs.ends.shape[2]), np.int32)
    parallel(_decode, len(runs.ends), runs.ends, runs.starts, column, sites, ns=sites.size)
    return sites


def correlate(inputs: Runs, values: np.ndarray, outputs: Runs, weights: np.ndarray) -> np.ndarray:
    channels, radius = values.shape[1], len(weights) // 2
    result, step = empty((outputs.size, channels), values.dtype), np.zeros(inputs.ends.shape[1:], np.int64)
    step[:, -1] = -radius, radius
    window = (int(np.diff(outputs.starts).max(initial=0)) + 2 * radius) * channels

    def work(start: int, stop: int) -> None:
        flat = values.ravel(), empty((1, window), values.dtype), result.reshape(1, result.size)
        _correlate(start, stop, *inputs[:2], *outputs[:2], step, weights, channels, *flat)

    parallel(work, len(outputs.ends), ns=result.size * (2 + len(weights) / 8))
    return result


def squared_distances(runs: Runs, squares: np.ndarray, spacing: float) -> np.ndarray:
    stacks, result = empty(runs.size, np.int32), empty(runs.size, np.float64)
    parallel(
        _lower_envelopes, len(runs.ends), runs.starts, squares, spacing, stacks, result, ns=10 * runs.size
    )
    return result


def label(runs: Runs, steps: np.ndarray) -> tuple[np.ndarray, int]:
    parents, labels = empty(len(runs.ends), np.int32), empty(runs.size, np.int32)
    return labels, _label(runs.ends, runs.starts, steps, parents, labels)


@kernel
def _find_breaks(sites: In, order: In, joined: bool, breaks: Out) -> int:
    """List the places in `order` where a run begins, and then its length. Gives the number of runs."""
    last, count = sites.shape[1] - 1, min(len(order), 1)
    breaks[0] = 0
    for i in range(1, len(order)):
        prefetch(sites, order[_U(min(i + _AHEAD, len(order) - 1))] * sites.shape[1])
        previous, row = _U(order[_U(i - 1)]), _U(order[_U(i)])
        apart = np.int64(sites[row, _U(last)]) - sites[previous, _U(last)] > joined
        for d in range(last):
            apart |= sites[row, d] != sites[previous, d]
        breaks[_U(count)] = i
        count += apart
    breaks[count] = len(order)
    return count


@kernel
def _read_ends(start: int, stop: int, sites: In, order: In, breaks: In, ends: Out) -> None:
    for r in range(start, stop):
        first, last = _U(order[_U(breaks[r])]), _U(order[_U(breaks[r + 1] - 1)])
        for d in range(sites.shape[1]):
            ends[_U(r), 0, d], ends[_U(r), 1, d] = sites[first, d], sites[last, d]
        ends[_U(r), 1, -1] += 1


@kernel
def _widen(ends: In, radius: int, result: Out) -> int:
    """Gives the number of runs that are left."""
    last, count = ends.shape[2] - 1, 0
    for r in range(len(ends)):
        previous = _U(max(r - 1, 0))
        apart = r == 0 or ends[r, 0, last] - ends[previous, 1, last] > 2 * radius
        for d in range(last):
            apart |= ends[r, 0, d] != ends[previous, 0, d]
        if apart:
            for d in range(last):
                result[_U(count), 0, d] = result[_U(count), 1, d] = ends[r, 0, d]
            result[_U(count), 0, last] = ends[r, 0, last] - radius
            count += 1
        result[_U(count - 1), 1, last] = ends[r, 1, last] + radius
    return count


@kernel
def _decode(start: int, stop: int, ends: In, starts: In, column: int, sites: Out) -> None:
    last = sites.shape[1] - 1
    for r in range(start, stop):
        first, end = starts[r], starts[r + 1]
        for d in range(last + 1):
            value, slope, place = ends[_U(r), 0, d], d == last, _U(column if d == last else d + (d >= column))
            for i in range(first, end):
                sites[_U(i), place] = value
                value += slope


@inline
def _compare(ends: In, q: int, end: int, others: In, r: int, step: In) -> int:
    """Negative, 0 or positive, as one `end` of run `q` sorts beside the other end of `others[r] + step`."""
    difference = 0
    for d in range(ends.shape[2]):
        difference = ends[_U(q), end, d] - others[_U(r), 1 - end, d] - step[1 - end, d]
        if difference:
            break
    return difference


@kernel
def _correlate(
    start: int,
    stop: int,
    in_ends: In,
    in_starts: In,
    ends: In,
    starts: In,
    step: In,
    weights: In,
    channels: int,
    values: In,
    window: Out,
    result: Out,
) -> None:
    """Fill these output runs. Each copies the inputs that it reads into a dense `window`. All are flat."""
    radius, cursor, high = len(weights) // 2, 0, len(in_ends)
    while cursor < high:
        middle = (cursor + high) // 2
        behind = _compare(in_ends, middle, 1, ends, start, step) <= 0
        cursor, high = (middle + 1, high) if behind else (cursor, middle)
    for r in range(start, stop):
        size, corner = (starts[r + 1] - starts[r]) * channels, ends[r, 0, -1] - radius
        width = size + 2 * radius * channels
        for i in range(0, width, lanes(window)):
            store(window, 0, i, window.shape[1], splat(window, 0))
        while cursor < len(in_ends) and _compare(in_ends, cursor, 1, ends, r, step) <= 0:
            cursor += 1
        q = cursor
        while q < len(in_ends) and _compare(in_ends, q, 0, ends, r, step) < 0:
            first, end = (in_ends[q, 0, -1] - corner) * channels, (in_ends[q, 1, -1] - corner) * channels
            source = in_starts[q] * channels - first
            for i in range(max(first, 0), min(end, width)):
                window[0, _U(i)] = values[_U(source + i)]
            q += 1
        target = starts[r] * channels
        for i in range(0, size, lanes(window)):
            total = splat(window, 0)
            for j in range(len(weights) if q > cursor else 0):
                total = fma(
                    splat(window, weights[j]), load(window, 0, i + j * channels, window.shape[1]), total
                )
            store(result, 0, target + i, target + size, total)


@kernel
def _lower_envelopes(
    start: int, stop: int, starts: In, squares: In, spacing: float, stacks: Out, result: Out
) -> None:
    """Each site is the foot of a parabola. A run stacks those that are lowest somewhere, then reads them."""
    for r in range(start, stop):
        first, end = starts[r], starts[r + 1]
        top = first
        for w in range(first, end):
            while top - first >= 2:
                u, v = stacks[_U(top - 2)], stacks[_U(top - 1)]
                left, right = squares[_U(v)] - squares[_U(u)], squares[_U(w)] - squares[_U(v)]
                if not left * (w - v) - right * (v - u) > spacing * (v - u) * spacing * (w - v) * (w - u):
                    break
                top -= 1
            stacks[_U(top)] = w
            top += 1
        at = first
        for p in range(first, end):
            best = squares[_U(stacks[_U(at)])] + (spacing * (p - stacks[_U(at)])) ** 2
            while at + 1 < top:
                q = stacks[_U(at + 1)]
                other = squares[_U(q)] + (spacing * (p - q)) ** 2
                if other > best:
                    break
                best, at = other, at + 1
            result[_U(p)] = min(best, (spacing * min(p - first + 1, end - p)) ** 2)


@kernel
def _label(ends: In, starts: In, steps: In, parents: Out, labels: Out) -> int:
    """Union-find, in which a parent comes before its child. Each step is one merge of the runs with them."""
    for r in range(len(ends)):
        parents[r] = r
    for k in range(len(steps)):
        step, cursor = steps[k], 0
        for r in range(len(ends)):
            while cursor < len(ends) and _compare(ends, cursor, 1, ends, r, step) <= 0:
                cursor += 1
            q = cursor
            while q < len(ends) and _compare(ends, q, 0, ends, r, step) < 0:
                a, b = find_root(parents, r), find_root(parents, q)
                parents[_U(max(a, b))] = min(a, b)
                q += 1
    count = 0
    for r in range(len(ends)):
        count += parents[r] == r
        number = count if parents[r] == r else labels[starts[parents[r]]]
        for i in range(starts[r], starts[r + 1]):
            labels[_U(i)] = number
    return count
