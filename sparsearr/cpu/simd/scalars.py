"""Minima and maxima of single numbers, for kernels."""

from typing import Any

from ..runtime.jit import inline


@inline
def lesser(a: Any, b: Any) -> Any:
    """One instruction, where `min` takes care over NaN. It gives `a` if either is NaN, as `greater` does."""
    return b if b < a else a


@inline
def greater(a: Any, b: Any) -> Any:
    return b if b > a else a


@inline
def clamp(value: Any, low: Any, high: Any) -> Any:
    return lesser(greater(value, low), high)
