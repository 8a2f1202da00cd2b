"""Sets of sites as runs along the last column, and image operations on those."""

import numpy as np

from .._interface.runs import Runs
from .arrays import empty
from .runtime.jit import In, Out, inline, kernel
from .runtime.threads import parallel

_U = np.uint64  # an unsigned index is not tested for being negative


def encode(sites: np.ndarray, order: np.ndarray, gap: int) -> np.ndarray:
    breaks = empty(len(order) + 1, np.int32)
    ends = empty((_find_breaks(sites, order, gap, breaks), 2, sites.shape[1]), np.int64)
    parallel(_read_ends, len(ends), sites, order, breaks, ends, ns=8 * len(ends))
    return ends


def decode(runs: Runs, column: int) -> np.ndarray:
    sites = empty((runs.size, runs.ends.shape[2]), np.int32)
    parallel(_decode, len(runs.ends), runs.ends, runs.starts, column, sites, ns=sites.size)
    return sites


def correlate(inputs: Runs, values: np.ndarray, outputs: Runs, weights: np.ndarray) -> np.ndarray:
    channels, radius = values.shape[1], len(weights) // 2
    result, step = empty((outputs.size, channels), values.dtype), np.zeros(inputs.ends.shape[1:], np.int64)
    step[:, -1] = -radius, radius
    arguments = *inputs[:2], values.ravel(), *outputs[:2], step, weights, channels, result.ravel()
    parallel(_correlate, len(outputs.ends), *arguments, ns=result.size * len(weights) / 2)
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
def _find_breaks(sites: In, order: In, gap: int, breaks: Out) -> int:
    """List the places in `order` where a run begins, and then its length. Gives the number of runs."""
    last, count = sites.shape[1] - 1, min(len(order), 1)
    breaks[0] = 0
    for i in range(1, len(order)):
        previous, row = _U(order[_U(i - 1)]), _U(order[_U(i)])
        apart = np.int64(sites[row, _U(last)]) - sites[previous, _U(last)] > gap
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
def _decode(start: int, stop: int, ends: In, starts: In, column: int, sites: Out) -> None:
    last = sites.shape[1] - 1
    for r in range(start, stop):
        for i in range(starts[r], starts[r + 1]):
            for d in range(last):
                sites[_U(i), _U(d + (d >= column))] = ends[_U(r), 0, d]
            sites[_U(i), _U(column)] = ends[_U(r), 0, _U(last)] + i - starts[_U(r)]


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
    values: In,
    ends: In,
    starts: In,
    step: In,
    weights: In,
    channels: int,
    result: Out,
) -> None:
    """Fill these output runs of the flat `result`. A tap adds one stretch of an input run to one of them."""
    radius, cursor, high = len(weights) // 2, 0, len(in_ends)
    while cursor < high:
        middle = (cursor + high) // 2
        behind = _compare(in_ends, middle, 1, ends, start, step) <= 0
        cursor, high = (middle + 1, high) if behind else (cursor, middle)
    for r in range(start, stop):
        for i in range(starts[r] * channels, starts[r + 1] * channels):
            result[_U(i)] = 0
        while cursor < len(in_ends) and _compare(in_ends, cursor, 1, ends, r, step) <= 0:
            cursor += 1
        q, length = cursor, starts[r + 1] - starts[r]
        while q < len(in_ends) and _compare(in_ends, q, 0, ends, r, step) < 0:
            in_length = in_starts[q + 1] - in_starts[q]
            lead = ends[r, 0, -1] - in_ends[q, 0, -1] - radius  # tap j brings input o + lead + j to output o
            for j in range(max(0, 1 - length - lead), min(len(weights), in_length - lead)):
                first, last = max(0, -lead - j), min(length, in_length - lead - j)
                target, source = (starts[r] + first) * channels, (in_starts[q] + first + lead + j) * channels
                weight = weights[_U(j)]
                for i in range((last - first) * channels):
                    result[_U(target + i)] += weight * values[_U(source + i)]
            q += 1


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


@inline
def _root(parents: Out, r: int) -> int:
    """The first run of a component. The way there is halved."""
    while parents[_U(r)] != r:
        parents[_U(r)] = parents[_U(parents[_U(r)])]
        r = parents[_U(r)]
    return r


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
                a, b = _root(parents, r), _root(parents, q)
                parents[_U(max(a, b))] = min(a, b)
                q += 1
    count = 0
    for r in range(len(ends)):
        count += parents[r] == r
        number = count if parents[r] == r else labels[starts[parents[r]]]
        for i in range(starts[r], starts[r + 1]):
            labels[_U(i)] = number
    return count
