"""Sums, extremes, moments and norms."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..._core import dtypes
from ..._interface.types import Array
from ..arrays import features_of, shape_of
from ..traced import computed, derived, rule_for
from .elementwise import astype
from .shapes import along, reshape


def _axes(shape: tuple[int, ...], axis: Any) -> tuple[int, ...]:
    return tuple(range(len(shape))) if axis is None else normalize_axis_tuple(axis, len(shape))


def _reduced(
    function: Callable[..., Any], a: Any, axis: Any, **options: Any
) -> tuple[Any, Array, tuple[int, ...], tuple[int, ...]]:
    """The plain result, the array that was reduced, its reduced axes, and its shape with 1 for those."""
    given = {name: option for name, option in options.items() if option is not None and option is not False}
    result, (value,) = computed(function, a, axis=axis, **given)
    axes = _axes(shape_of(value), axis)
    return result, value, axes, tuple(1 if i in axes else n for i, n in enumerate(shape_of(value)))


def _in_float32(rule: Callable[..., Any]) -> Callable[..., Any]:
    """Compute a half type's reduction in float32, and round once. A sum in bfloat16 stops at 256."""
    signature = inspect.signature(rule)

    @functools.wraps(rule)
    def wide(a: Any, *args: Any, **options: Any) -> Any:
        if dtypes.is_half(a.dtype) and signature.bind(a, *args, **options).arguments.get("dtype") is None:
            return astype(rule(astype(a, np.float32), *args, **options), a.dtype)
        return rule(a, *args, **options)

    return wide


@rule_for(np.sum, tensors=True)
@_in_float32
def total(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    result, value, _, kept = _reduced(np.sum, a, axis, dtype=dtype, keepdims=keepdims)
    shape = shape_of(value)
    return derived("sum", result, (a, lambda g: np.broadcast_to(g.reshape(kept), shape)))


@rule_for(np.mean, tensors=True)
@_in_float32
def _mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    result, value, axes, kept = _reduced(np.mean, a, axis, dtype=dtype, keepdims=keepdims)
    shape = shape_of(value)
    count = np.float64(math.prod(shape[i] for i in axes))  # which may be beyond a half type
    return derived(
        "mean", result, (a, lambda g: np.broadcast_to((g.reshape(kept) / count).astype(g.dtype), shape))
    )


def _extreme(function: Callable[..., Any], a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """Equal extremes share the gradient."""
    result, value, axes, kept = _reduced(function, a, axis, keepdims=keepdims)
    extreme = features_of(result)

    def pullback(grad: Array) -> Array:
        chosen = np.equal(value, extreme.reshape(kept))
        return chosen * (grad.reshape(kept) / np.sum(chosen, axis=axes, keepdims=True)).astype(grad.dtype)

    return derived(function.__name__, result, (a, pullback))


rule_for(np.max, np.amax, tensors=True)(functools.partial(_extreme, np.max))
rule_for(np.min, np.amin, tensors=True)(functools.partial(_extreme, np.min))


@rule_for(np.prod)
def _prod(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    result, value, axes, kept = _reduced(np.prod, a, axis, keepdims=keepdims)

    def pullback(grad: Array) -> Array:
        """Each element's gradient is the product of the others, which is 0 if any of those is."""
        zero = np.equal(value, 0)
        factors = value + zero
        no_other_zero = np.sum(zero, axis=axes, keepdims=True) == zero
        return grad.reshape(kept) * np.prod(factors, axis=axes, keepdims=True) / factors * no_other_zero

    return derived("prod", result, (a, pullback))


@rule_for(np.cumsum)
@_in_float32
def _cumsum(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    """CuPy always gets an axis: without one it takes CUB's scan, whose float sums vary from run to run."""
    a = reshape(a, -1) if axis is None else a
    axis = normalize_axis_index(axis or 0, a.ndim)
    backwards = along(axis, slice(None, None, -1))
    result = computed(np.cumsum, a, axis=axis, dtype=dtype)[0]
    return derived("cumsum", result, (a, lambda g: np.cumsum(g[backwards], axis=axis)[backwards]))


@rule_for(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    axis = normalize_axis_index(axis, a.ndim)
    if n < 0:
        raise ValueError(f"n must not be negative, but is {n}")
    for _ in range(n):
        a = a[along(axis, slice(1, None))] - a[along(axis, slice(-1))]
    return a


@rule_for(np.var, tensors=True)
@_in_float32
def _var(a: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    variance = _mean(np.square(a - _mean(a, axis, keepdims=True)), axis, keepdims=keepdims)
    count = math.prod(a.shape[i] for i in _axes(a.shape, axis))
    return variance * count / max(count - ddof, 0) if ddof else variance


@rule_for(np.std, tensors=True)
@_in_float32
def _std(a: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    return _root(_var(a, axis, ddof=ddof, keepdims=keepdims), 2)


def _root(a: Any, degree: float) -> Any:
    """A root of a sum of powers. At 0, where that has a corner, its gradient is 0."""
    result, (value,) = computed(np.sqrt if degree == 2 else lambda sums: sums ** (1 / degree), a)
    root = features_of(result)
    return derived("norm", result, (a, lambda g: g * root / (degree * (value + (value == 0)))))


@rule_for(np.linalg.norm, tensors=True)
@_in_float32
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    count = len(_axes(x.shape, axis))
    if ord is None or (ord, count) in (("fro", 2), (2, 1)):
        return _root(total(np.square(x), axis, keepdims=keepdims), 2)
    if count != 1 or isinstance(ord, str) or not (ord > 0 or ord == -math.inf):
        raise TypeError(
            f"norm has no gradient rule for ord={ord!r} over {count} axes; it has one for the positive and "
            "infinite orders of vectors, and for the Frobenius norm"
        )
    if math.isinf(ord):
        return _extreme(np.max if ord > 0 else np.min, abs(x), axis, keepdims=keepdims)
    return _root(total(abs(x) ** ord, axis, keepdims=keepdims), ord)
