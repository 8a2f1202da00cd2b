"""Letting an operation on `(N, C)` rows take a dense `(..., C)` array."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

from .._autodiff.rules import Backward
from .._core import checks
from .._core.tensor import SparseTensor
from .._interface.types import Array

Rule = TypeVar("Rule", bound=Callable[..., tuple[Any, Backward]])


def leading_axes(min_ndim: int) -> Callable[[Rule], Rule]:
    """Decorate a rule whose first argument and first gradient are `x`, and whose result has its rows.

    An array of `min_ndim` axes or more goes in with all but its last axis merged.
    """

    def decorate(rule: Rule) -> Rule:
        @functools.wraps(rule)
        def reshaping(x: Any, *args: Any, **options: Any) -> tuple[Any, Backward]:
            if isinstance(x, SparseTensor) or getattr(x, "ndim", None) == 2:
                return rule(x, *args, **options)
            array = checks.array_on_any_device(x, "x")
            if array.ndim == 2 or array.ndim < min_ndim:
                return rule(x, *args, **options)
            shape = array.shape
            rows = array.reshape(0, 1) if shape == (0,) else as_rows(array)
            y, backward = rule(rows, *args, **options)
            flat = y.shape

            def unflattened(grad: Array, wrt: frozenset[str]) -> tuple[Any, ...]:
                d_x, *others = backward(grad.reshape(flat), wrt)
                return None if d_x is None else d_x.reshape(shape), *others

            return y.reshape((*shape[:-1], flat[1]) if len(shape) > 2 else shape), unflattened

        return cast(Rule, reshaping)

    return decorate


def as_rows(array: Array) -> Array:
    """A contiguous `(..., C)` array as `(N, C)`."""
    return array.reshape(math.prod(array.shape[:-1]), array.shape[-1] if array.ndim else 1)
