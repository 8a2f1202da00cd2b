"""NumPy's functions on the features of tensors, on either device."""

import numbers
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from . import backends, checks, dtypes, memory
from .backends import Backend
from .grid import require_same_sites

Tensor = Any
"""A `SparseTensor`, whose module imports this one."""

REDUCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    function: function for function in (np.sum, np.mean, np.min, np.max, np.any, np.all)
} | {np.amin: np.min, np.amax: np.max}
"""Each under the name that CuPy has for it too."""


def operands(like: Tensor, inputs: Sequence[Any], broadcast: bool = True) -> tuple[Backend, list[Any]]:
    """The checked arguments of a NumPy call. A tensor must have the sites of `like`, and gives its rows."""
    backend = backends.of(**{f"operand {i + 1}": value for i, value in enumerate(inputs)})
    checked = []
    for value in inputs:
        if isinstance(value, type(like)):
            require_same_sites(like.grid, value.grid, "tensors that combine")
            value = value.features
        elif value is not None and not isinstance(value, numbers.Number | np.generic):
            value = checks.array(value, "an operand", backend)
        checked.append(value)
    if broadcast and len(shapes := {getattr(value, "shape", ()) for value in checked} - {()}) > 1:
        rows, shape = len(like), np.broadcast_shapes(*shapes)
        if rows > 1 and (rows,) in shapes and all(s[-1:] == (1,) for s in shapes if len(s) > 1):
            warnings.warn(
                f"an operand of shape ({rows},) goes along the channels, so one channel becomes {rows:,}; "
                "for one value on each row, pass it as w[:, None]",
                RuntimeWarning,
                stacklevel=_outside_numpy(),
            )
        memory.require_array(backend, shape, like.dtype, "check the operands' shapes")
    return backend, checked


def _outside_numpy() -> int:
    """The `stacklevel` of the first caller outside this package and NumPy, whose operators add a frame."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("sparsearr.", "numpy.")):
        frame, level = frame.f_back, level + 1
    return level


def feature_axis(axis: Any) -> int | None:
    """0 for the rows, 1 for the channels, or `None` for both."""
    if axis is None:
        return None
    listed = axis if isinstance(axis, tuple) else (axis,)
    axes = {checks.integer(item, "axis, which counts rows and channels,", -2, 1) % 2 for item in listed}
    if not axes or len(axes) < len(listed):
        raise ValueError(f"axis must be 0 for the rows, 1 for the channels or None for both, not {axis}")
    return axes.pop() if len(axes) == 1 else None


def reduce(
    function: Callable[..., Any],
    a: Tensor,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
) -> Any:
    """One of `REDUCTIONS`. Floats are added in float64, since float32 stops counting at 2**24."""
    axis, keepdims = feature_axis(axis), checks.flag(keepdims, "keepdims")
    arrays, adds, options = a._backend.arrays, function in (np.sum, np.mean), {}
    if dtype is not None:
        if not adds:
            raise TypeError(f"{function.__name__} of a tensor takes only axis and keepdims")
        options["dtype"] = given = checks.dtype(dtype, "dtype")
        if not dtypes.is_number(given) or not given.isnative:
            raise TypeError(f"dtype must be booleans, integers or floats of up to 64 bits, not {given}")
    elif adds and dtypes.is_float(a.dtype):
        options["dtype"] = dtypes.FLOAT64
    if function in (np.mean, np.min, np.max) and axis != 1 and not len(a):
        raise ValueError(f"a tensor with no sites has no {function.__name__}")
    result = arrays.apply(function, a.features, axis=axis, keepdims=keepdims or axis == 1, **options)
    if options and dtype is None:
        result = arrays.astype(result, a.dtype)[()]
    return a.with_features(result) if axis == 1 else result


def _where(like: Tensor, condition: Any, *choices: Any) -> Tensor:
    if len(choices) != 2:
        raise TypeError("np.where on a tensor needs both choices; for the sites where it holds, use x[mask]")
    backend, (mask, *values) = operands(like, [condition, *choices])
    mask = checks.array(mask, "condition", backend)
    return like.with_features(backend.arrays.apply(np.where, mask, *values))


def _clip(
    like: Tensor, a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Tensor:
    backend, values = operands(like, [a, min if a_min is None else a_min, max if a_max is None else a_max])
    return like.with_features(backend.arrays.apply(np.clip, *values))


def _allclose(
    like: Tensor, a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    close = _isclose(like, a, b, rtol, atol, equal_nan)
    return bool(like._backend.arrays.to_host(reduce(np.all, close)))


def _isclose(
    like: Tensor, a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    backend, values = operands(like, [a, b])
    close = backend.arrays.apply(np.isclose, *values, rtol=rtol, atol=atol, equal_nan=equal_nan)
    return like.with_features(close)


def _array_equal(like: Tensor, a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    """Tensors on other sites, or in another order, are not equal. An array is compared with the features."""
    backends.of(a1=a1, a2=a2)
    if isinstance(a1, type(like)) and isinstance(a2, type(like)):
        first, second = a1._grid, a2._grid
        if not (first._has_sites_of(second) and first._frame.aligns_with(second._frame)):
            return False
    arrays = [
        checks.host_copy(a._features if isinstance(a, type(like)) else a, "an operand") for a in (a1, a2)
    ]
    return np.array_equal(arrays[0], arrays[1], equal_nan)


def _array_equiv(like: Tensor, a1: Any, a2: Any) -> NoReturn:
    """NumPy's own would catch the refusal in `__array__`, and say False."""
    raise TypeError("np.array_equiv does not take a tensor; use np.array_equal, or call it on .features")


def _percentile(like: Tensor, a: Any, q: Any, axis: Any = None, *, method: str = "linear") -> Any:
    if not isinstance(a, type(like)) or (not len(a) and feature_axis(axis) != 1):
        raise ValueError("np.percentile needs a tensor with some sites, and plain numbers for q")
    arrays, axis, q = a._backend.arrays, feature_axis(axis), checks.host_copy(q, "q")
    features = dtypes.widened(a._backend, a._features, dtypes.promote(a.dtype))
    result = arrays.apply(np.percentile, features, q=q.tolist(), axis=axis, method=method)
    return a.with_features(result.T) if axis == 1 else result


FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.where: _where,
    np.clip: _clip,
    np.isclose: _isclose,
    np.allclose: _allclose,
    np.array_equal: _array_equal,
    np.array_equiv: _array_equiv,
    np.percentile: _percentile,
}
"""Each takes a tensor from among the arguments, and then the arguments."""
