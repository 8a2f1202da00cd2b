"""Tuples of four vectors: enough independent sums to keep the arithmetic units busy, and few enough to stay
in registers on every target. A `formula` takes them too.
"""

from typing import Any

from ..runtime.jit import In, Out, inline
from .formulas import Lanes, formula
from .vectors import fma, lanes, load, prefetch, splat, store

plus, minus, times = formula(Lanes.__add__), formula(Lanes.__sub__), formula(Lanes.__mul__)


@inline
def load_four(array: In, row: int, start: int, stop: int) -> tuple[Any, ...]:
    """Four vectors from `array[row, start:stop]`, padded with zeros where that is shorter."""
    n = lanes(array)
    b, c, d, end = start + n, start + 2 * n, start + 3 * n, start + 4 * n
    if end <= stop:  # each load is then seen to be whole, and needs no test of its own
        return (
            load(array, row, start, b),
            load(array, row, b, c),
            load(array, row, c, d),
            load(array, row, d, end),
        )
    return (
        load(array, row, start, stop),
        load(array, row, b, stop) if b < stop else splat(array, 0),
        load(array, row, c, stop) if c < stop else splat(array, 0),
        load(array, row, d, stop) if d < stop else splat(array, 0),
    )


@inline
def store_four(array: Out, row: int, start: int, stop: int, vectors: tuple[Any, ...]) -> None:
    """The inverse of `load_four`."""
    n = lanes(array)
    if start + 4 * n <= stop:
        for k in range(4):
            store(array, row, start + k * n, start + k * n + n, vectors[k])
    else:
        for k in range(-((start - stop) // n)):
            store(array, row, start + k * n, stop, vectors[k])


@inline
def prefetch_four(array: In, offset: int) -> None:
    for k in range(4):
        prefetch(array, offset + k * lanes(array))


@inline
def splat_four(like: In, value: float) -> tuple[Any, ...]:
    vector = splat(like, value)
    return vector, vector, vector, vector


@inline
def fma_four(factor: Any, x: tuple[Any, ...], y: tuple[Any, ...]) -> tuple[Any, ...]:
    """`factor * x + y`, where `factor` is one vector."""
    return fma(factor, x[0], y[0]), fma(factor, x[1], y[1]), fma(factor, x[2], y[2]), fma(factor, x[3], y[3])
