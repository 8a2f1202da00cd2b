"""NumPy's functions on the features of tensors, on either device."""

import math
import numbers
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from . import backends, checks, dtypes, memory
from .backends import Backend
from .callers import caller_level
from .grid import require_same_sites

Tensor = Any
"""A `SparseTensor`, whose module imports this one."""

REDUCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    function: function for function in (np.sum, np.mean, np.min, np.max, np.any, np.all)
} | {np.amin: np.min, np.amax: np.max}
"""Each under the name that CuPy has for it too."""


def _is_tensor(value: Any) -> bool:
    return hasattr(value, "_features")


def operands(like: Tensor, inputs: Sequence[Any], broadcast: bool = True) -> tuple[Backend, list[Any]]:
    """The checked arguments of a NumPy call. A tensor must have the sites of `like`, and gives its rows."""
    backend = backends.of(**{f"operand {i + 1}": value for i, value in enumerate(inputs)})
    checked = []
    for value in inputs:
        if _is_tensor(value):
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
                stacklevel=caller_level(),
            )
        memory.require_array(backend, shape, like.dtype, "check the operands' shapes")
    return backend, checked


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
    if _is_tensor(a1) and _is_tensor(a2):
        first, second = a1._grid, a2._grid
        if not (first._has_sites_of(second) and first._frame.aligns_with(second._frame)):
            return False
    arrays = [checks.host_copy(a._features if _is_tensor(a) else a, "an operand") for a in (a1, a2)]
    return np.array_equal(arrays[0], arrays[1], equal_nan)


def _array_equiv(like: Tensor, a1: Any, a2: Any) -> NoReturn:
    """NumPy's own would catch the refusal in `__array__`, and say False."""
    raise TypeError("np.array_equiv does not take a tensor; use np.array_equal, or call it on .features")


def _flip(like: Tensor, m: Any, axis: Any = None) -> NoReturn:
    """NumPy's own would take `ndim` for that of the features, and reorder rows and channels."""
    raise TypeError("np.flip does not take a tensor; mirror it in space with sa.flip, or use x[::-1]")


def _var(like: Tensor, a: Tensor, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    wide, axis = _wide(a), feature_axis(axis)
    count = math.prod(a.shape) if axis is None else a.shape[axis]
    squares = np.square(wide - wide.mean(axis, keepdims=True)).sum(axis, keepdims=keepdims)
    return _finished(a, np.divide, squares, max(count - ddof, 0))


def _std(like: Tensor, a: Tensor, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    return _finished(a, np.sqrt, _var(like, _wide(a), axis, ddof=ddof, keepdims=keepdims))


def _norm(like: Tensor, x: Tensor, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord is not None and (feature_axis(axis) is None or isinstance(ord, str) or not ord > 0):
        raise TypeError(f"a tensor has no norm with ord={ord!r} and axis={axis}; call it on .features")
    sizes, order = abs(_wide(x)), ord or 2
    if order == math.inf:
        return _finished(x, np.positive, sizes.max(axis, keepdims=keepdims))
    return _finished(x, np.power, (sizes**order).sum(axis, keepdims=keepdims), 1 / order)


def _wide(a: Tensor) -> Tensor:
    """In a type whose squares do not soon overflow."""
    dtype = dtypes.wide(dtypes.promote(a.dtype))
    return a if dtype == a.dtype else a.astype(dtype)


def _finished(a: Tensor, ufunc: np.ufunc, reduced: Any, *others: float) -> Any:
    """A ufunc of what a reduction of `a` gave, in the float type of `a`."""
    arrays = a._backend.arrays
    result = arrays.apply(ufunc, reduced.features if _is_tensor(reduced) else reduced, *others)
    result = arrays.astype(result, dtypes.promote(a.dtype))[()]
    return a.with_features(result) if _is_tensor(reduced) else result


def _percentile(like: Tensor, a: Any, q: Any, axis: Any = None, *, method: str = "linear") -> Any:
    if not _is_tensor(a) or (not len(a) and feature_axis(axis) != 1):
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
    np.flip: _flip,
    np.var: _var,
    np.std: _std,
    np.linalg.norm: _norm,
    np.percentile: _percentile,
}
"""Each takes a tensor from among the arguments, and then the arguments."""
