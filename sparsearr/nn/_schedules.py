"""Schedules for an optimiser's learning rate."""

import functools
import math
from collections.abc import Callable

from .._core import checks

Schedule = Callable[[int], float]
"""From the number of steps already taken to the learning rate."""


def cosine_decay(peak: float, steps: int, *, warmup: int = 0, final: float = 0.0) -> Schedule:
    """A rate that rises evenly to `peak` over `warmup` steps, and falls on a cosine to `final` at `steps`.

    optimizer = nn.AdamW(net, nn.cosine_decay(1e-3, 1000, warmup=50))
    """
    steps, peak = checks.integer(steps, "steps", 1), checks.real(peak, "peak", 0)
    warmup = checks.integer(warmup, "warmup", 0, steps - 1)
    return functools.partial(_warm_cosine, peak, checks.real(final, "final", 0), warmup, steps)


def one_cycle(peak: float, steps: int, *, rise: float = 0.3) -> Schedule:
    """A rate that rises from `peak / 25` for `rise` of the steps, and falls almost to 0, both on cosines.

    optimizer = nn.AdamW(net, nn.one_cycle(1e-2, 1000))
    """
    steps, peak = checks.integer(steps, "steps", 1), checks.real(peak, "peak", 0)
    return functools.partial(_cycle, peak, max(0.0, checks.fraction(rise, "rise") * steps - 1), steps - 1)


def _warm_cosine(peak: float, final: float, warmup: int, steps: int, step: int) -> float:
    return peak * (step + 1) / warmup if step < warmup else _ease(peak, final, step - warmup, steps - warmup)


def _cycle(peak: float, top: float, last: int, step: int) -> float:
    return (
        _ease(peak / 25, peak, step, top) if step < top else _ease(peak, peak / 25e4, step - top, last - top)
    )


def _ease(start: float, end: float, done: float, length: float) -> float:
    return start + (end - start) * (1 - math.cos(math.pi * min(1, done / length if length else done))) / 2
