"""Schedules for an optimiser's learning rate."""

import functools
import math
from collections.abc import Callable

from .._core import checks

Schedule = Callable[[int], float]
"""From the number of steps already taken to the learning rate."""


def cosine_decay(peak: float, steps: int, *, warmup: int = 0, final: float = 0.0) -> Schedule:
    """A learning-rate schedule with a linear warm-up and then cosine annealing.

    Parameters
    ----------
    peak : float
        The highest rate.
    steps : int
        When it reaches `final`, and stays there.
    warmup : int
        For how many steps it rises to `peak`.
    final : float

    Returns
    -------
    callable
        From the number of steps already taken to the rate. Pass it as an optimiser's `lr`.

    Examples
    --------
    >>> schedule = nn.cosine_decay(1.0, 10, warmup=2)
    >>> [round(schedule(step), 2) for step in (0, 2, 6, 10)]
    [0.5, 1.0, 0.5, 0.0]
    """
    steps, peak = checks.integer(steps, "steps", 1), checks.real(peak, "peak", 0)
    warmup = checks.integer(warmup, "warmup", 0, steps - 1)
    return functools.partial(_warm_cosine, peak, checks.real(final, "final", 0), warmup, steps)


def one_cycle(peak: float, steps: int, *, rise: float = 0.3) -> Schedule:
    """The one-cycle learning-rate schedule: up from `peak / 25`, and down almost to 0, both on cosines.

    Parameters
    ----------
    peak : float
        The highest rate.
    steps : int
        The length of the run. The last rate is `peak / 250,000`.
    rise : float
        The share of the steps for which it rises.

    Returns
    -------
    callable
        From the number of steps already taken to the rate. Pass it as an optimiser's `lr`.

    Examples
    --------
    >>> schedule = nn.one_cycle(1.0, 10)
    >>> [round(schedule(step), 2) for step in (0, 2, 9)]
    [0.04, 1.0, 0.0]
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
