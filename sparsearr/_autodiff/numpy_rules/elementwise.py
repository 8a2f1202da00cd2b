"""Functions of one element at a time, on arrays and on tensors."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._core.tracing import Traced
from ..._interface.types import Array
from ..arrays import features_of, snapshot
from ..traced import computed, derived, rule_for, value_of


def _share(g: Array, wins: Array, ties: Array) -> Array:
    """Equal operands of a maximum or minimum get half each."""
    return g * wins + (g * ties) * 0.5


_LARGER = lambda g, a, b: _share(g, a > b, a == b), lambda g, a, b: _share(g, b > a, a == b)

# For each operand, its gradient from the result's `g`, the operands `a` and `b`, and the result `y`. A
# pullback holds only those that its formula names. `a` or `b` may be a Python number.
_FORMULAS: dict[np.ufunc, tuple[Callable[..., Array], ...]] = {
    np.add: (lambda g: g, lambda g: g),
    np.subtract: (lambda g: g, lambda g: -g),
    np.multiply: (lambda g, b: g * b, lambda g, a: g * a),
    np.divide: (lambda g, b: g / b, lambda g, b, y: -g * y / b),
    np.power: (
        lambda g, a, b: g * b * np.power(a, b - 1 + (b == 0)),
        lambda g, a, y: g * y * np.log(a + (a == 0)),
    ),
    np.remainder: (lambda g: g, lambda g, a, b: -g * np.floor_divide(a, b)),
    np.maximum: _LARGER,
    np.minimum: _LARGER[::-1],
    np.hypot: (lambda g, a, y: g * a / (y + (y == 0)), lambda g, b, y: g * b / (y + (y == 0))),
    np.arctan2: (lambda g, a, b: g * b / (a * a + b * b), lambda g, a, b: -g * a / (a * a + b * b)),
    np.logaddexp: (lambda g, a, y: g * np.exp(a - y), lambda g, b, y: g * np.exp(b - y)),
    np.positive: (lambda g: g,),
    np.negative: (lambda g: -g,),
    np.absolute: (lambda g, a: g * np.sign(a),),
    np.fabs: (lambda g, a: g * np.sign(a),),
    np.square: (lambda g, a: 2 * g * a,),
    np.sqrt: (lambda g, y: g / (2 * y),),
    np.cbrt: (lambda g, y: g / (3 * y * y),),
    np.reciprocal: (lambda g, y: -g * y * y,),
    np.exp: (lambda g, y: g * y,),
    np.exp2: (lambda g, y: g * y * math.log(2),),
    np.expm1: (lambda g, a: g * np.exp(a),),
    np.log: (lambda g, a: g / a,),
    np.log2: (lambda g, a: g / (a * math.log(2)),),
    np.log10: (lambda g, a: g / (a * math.log(10)),),
    np.log1p: (lambda g, a: g / (1 + a),),
    np.sin: (lambda g, a: g * np.cos(a),),
    np.cos: (lambda g, a: -g * np.sin(a),),
    np.tan: (lambda g, y: g * (1 + y * y),),
    np.arcsin: (lambda g, a: g / np.sqrt(1 - a * a),),
    np.arccos: (lambda g, a: -g / np.sqrt(1 - a * a),),
    np.arctan: (lambda g, a: g / (1 + a * a),),
    np.sinh: (lambda g, a: g * np.cosh(a),),
    np.cosh: (lambda g, a: g * np.sinh(a),),
    np.tanh: (lambda g, y: g * (1 - y * y),),
    np.arcsinh: (lambda g, a: g / np.hypot(a, 1),),
    np.arccosh: (lambda g, a: g / np.sqrt(a * a - 1),),
    np.arctanh: (lambda g, a: g / (1 - a * a),),
    **dict.fromkeys((np.deg2rad, np.radians), (lambda g: g * (math.pi / 180),)),
    **dict.fromkeys((np.rad2deg, np.degrees), (lambda g: g * (180 / math.pi),)),
}

# Python's own operators on numbers give a number, which does not widen a float32 array as np.float64 would.
_OPERATORS = {np.add, np.subtract, np.multiply, np.divide, np.power, np.remainder, np.negative, np.absolute}


def apply_ufunc(ufunc: np.ufunc, /, *inputs: Any, dtype: Any = None) -> Any:
    result, values = computed(ufunc, *inputs, **{} if dtype is None else {"dtype": dtype})
    y = features_of(result)

    def held(name: str) -> Any:
        """A constant gets the result's type, so that no formula computes in small integers."""
        if name == "y":
            return y
        item, value = inputs["ab".index(name)], values["ab".index(name)]
        return value if isinstance(item, Traced) else snapshot(value, y.dtype)

    links = [
        (item, functools.partial(formula, **{name: held(name) for name in formula.__code__.co_varnames[1:]}))
        for item, formula in zip(inputs, _FORMULAS[ufunc], strict=True)
        if isinstance(item, Traced)
    ]
    if links and ufunc in _OPERATORS and dtype is None and all(type(v) in (int, float) for v in values):
        result = float(result)
    return derived(ufunc.__name__, result, *links)


for _function in _FORMULAS:
    rule_for(_function, tensors=True)(functools.partial(apply_ufunc, _function))


@rule_for(np.where, tensors=True)
def _where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(condition)
    result, (mask, _, _) = computed(np.where, condition, *choices)
    (x, y), mask = choices, snapshot(mask, np.bool_)
    return derived("where", result, (x, lambda g: np.where(mask, g, 0)), (y, lambda g: np.where(mask, 0, g)))


@rule_for(np.clip, tensors=True)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    """A value that lies on a bound keeps its gradient."""
    bounds = (min if a_min is None else a_min, np.maximum), (max if a_max is None else a_max, np.minimum)
    for bound, extreme in bounds:
        if bound is not None:
            a = _bounded(a, bound, extreme)
    return a


def _bounded(a: Any, bound: Any, extreme: np.ufunc) -> Any:
    result, (value, _) = computed(extreme, a, bound)
    kept = computed(np.equal, features_of(result), value)[0]
    return derived(
        "clip", result, (a, lambda g: np.where(kept, g, 0)), (bound, lambda g: np.where(kept, 0, g))
    )


@rule_for(np.astype, tensors=True)
def astype(x: Any, dtype: Any, *, copy: bool = True) -> Any:
    value = np.float64(value_of(x)) if isinstance(value_of(x), float) else x
    return derived("astype", computed(lambda a: a.astype(dtype), value)[0], (x, lambda g: g))


@rule_for(np.copy, tensors=True)
def _copy(a: Any, order: str = "K") -> Any:
    return astype(a, a.dtype)
