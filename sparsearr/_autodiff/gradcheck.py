"""Checking a pullback against finite differences."""

import inspect
import numbers
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._core import backends, checks
from .._core.csr_matrix import CSR, is_matrix, parts
from .._core.tensor import SparseTensor
from . import transforms
from .arrays import features_of, has_floats
from .rules import result_array
from .trees import is_layer, leaves, map_leaves, named_leaves

# A kink, such as ReLU's, can spoil one step and rounding another. A wrong gradient fails at all of them.
_STEPS = (1e-6, 1e-4, 1e-8)
_TOLERANCE = 1e-6
_DIRECTIONS = 2
_LARGEST = 1e6  # beyond it, rounding a value spoils even the longest step by more than the tolerance

Place = tuple[str, int | str]
"""An argument's name for messages, and its position or keyword in the call."""


def gradcheck(f: Callable[..., Any], /, *args: Any, **options: Any) -> bool:
    """Check the gradients of a function or a layer against central finite differences, in float64.

    Each differentiable argument, and each parameter of a layer, is moved along seeded random directions.
    A layer is checked in its present mode, on a copy: its weights, statistics and dropout stay as they are.

    Parameters
    ----------
    f : callable or nn.Layer
        A function with a `.vjp`, a layer, or any function that `vjp` can trace. For a `.vjp` not made by
        `differentiable`, the gradients belong to the first positional arguments.
    *args, **options
        The arguments of `f`, with values near 1.

    Returns
    -------
    bool
        `True`. A wrong gradient raises an `AssertionError` that names its argument or parameter.

    See Also
    --------
    differentiable, vjp

    Examples
    --------
    >>> sa.gradcheck(lambda a, b: np.tanh(a * b), np.array([0.5, -1.0]), 2.0)
    True
    """
    if is_layer(f):
        _check_layer(f, args, options)
    elif callable(f) and not hasattr(f, "vjp"):
        _check_traced(f, args, options)
    else:
        _check_explicit(f, args, options)
    return True


class _Probe:
    """A random linear function of the result: `weights` is the gradient that the pullback is given."""

    def __init__(self, values: np.ndarray) -> None:
        self.rng = np.random.default_rng(0)
        self.weights = np.asarray(self.rng.standard_normal(values.shape))
        self.scale = np.linalg.norm(values.ravel())

    def compare(
        self, name: str, value: Any, gradient: Any, evaluate: Callable[[list[np.ndarray]], np.ndarray]
    ) -> None:
        """`evaluate` gives the result when the arrays of `value` are replaced."""
        if gradient is None:
            raise AssertionError(f"the pullback gives no gradient for {name}")
        point = [_on_host(array, name) for array in _arrays(value)]
        slopes = [_on_host(array, f"the gradient of {name}") for array in _arrays(gradient)]
        if (shapes := [g.shape for g in slopes]) != (expected := [x.shape for x in point]):
            raise AssertionError(f"the gradient of {name} has shape {shapes}, but {name} has {expected}")
        size = np.sqrt(sum(np.vdot(g, g) for g in slopes))
        for _ in range(_DIRECTIONS):
            direction = [self.rng.standard_normal(x.shape) for x in point]
            claimed, estimates = sum(np.vdot(g, v) for g, v in zip(slopes, direction, strict=True)), []
            for step in _STEPS:
                ahead, behind = (
                    evaluate([x + signed * v for x, v in zip(point, direction, strict=True)])
                    for signed in (step, -step)
                )
                with np.errstate(all="ignore"):
                    estimates.append(np.vdot(self.weights, ahead - behind) / (2 * step))
                rounding = min(4 * np.finfo(float).eps * self.scale / step, 1e-3 * size + 1e-7)
                if np.isfinite(size) and abs(claimed - estimates[-1]) <= _TOLERANCE * size + rounding:
                    break
            else:
                if not all((abs(x) < _LARGEST).all() for x in point):
                    raise ValueError(
                        f"{name} holds NaN or values beyond {_LARGEST:g}, where finite differences cannot "
                        "judge a gradient; check it at values near 1"
                    )
                raise AssertionError(
                    f"the gradient of {name} gives the slope {claimed:.9g} along a random direction, "
                    f"but finite differences give {estimates[0]:.9g}"
                )


def _check_explicit(f: Any, args: tuple[Any, ...], options: dict[str, Any]) -> None:
    vjp = checks.vjp_of(f)
    call: dict[Any, Any] = dict(enumerate(args))
    call.update(options)

    def run(function: Callable[..., Any], changes: dict[int | str, Any]) -> Any:
        values = call | changes
        return function(*[values[i] for i in range(len(args))], **{name: values[name] for name in options})

    places = _places(vjp, args, options)
    given = [(name, key) for name, key in places if call.get(key) is not None]
    backend = backends.of(**{str(key): _arrays(call[key])[0] for _, key in given})
    for name, key in given:
        call[key] = _rebuilt(call[key], [_on_host(array, name) for array in _arrays(call[key])], backend)
    result, pullback = run(vjp, {})
    probe = _Probe(_on_host(result_array(result), "the result"))
    gradients = dict(zip(places, pullback(backend.arrays.from_host(probe.weights)), strict=True))
    for name, key in given:

        def evaluate(arrays: list[np.ndarray], key: int | str = key) -> np.ndarray:
            return _on_host(result_array(run(f, {key: _rebuilt(call[key], arrays, backend)})), "the result")

        probe.compare(name, call[key], gradients[name, key], evaluate)


def _check_layer(layer: Any, args: tuple[Any, ...], options: dict[str, Any]) -> None:
    def spelled(arg: Any) -> Any:
        numeric = isinstance(arg, list) and all(isinstance(leaf, numbers.Real) for leaf in leaves(arg))
        return np.asarray(arg) if numeric else arg

    def vjp(layer: Any, *inputs: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
        result, pullback = layer.vjp(*inputs, **options)

        def parameters_first(grad: Any) -> tuple[Any, ...]:
            with warnings.catch_warnings():  # the check fails for what this would warn of
                warnings.filterwarnings("ignore", "the pullback of .* gives no gradient")
                *d_inputs, grads = pullback(grad)
            return grads, *d_inputs

        return result, parameters_first

    names = [type(layer).__name__, *(f"argument {i}" for i in range(len(args)))]
    _check_nested(lambda layer, *inputs: layer(*inputs, **options), vjp, [layer, *map(spelled, args)], names)


def _check_traced(f: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]) -> None:
    names = [f"argument {i}" for i in range(len(args))]
    _check_nested(lambda *a: f(*a, **options), lambda *a: transforms.vjp(f, *a, **options), args, names)


def _check_nested(f: Callable[..., Any], vjp: Any, args: Sequence[Any], names: list[str]) -> None:
    """Check every float and parameter in the arguments, through every float in the result."""
    args = map_leaves(_in_float64, list(args))

    def fresh(place: int = -1, array: Any = None, parameter: str | None = None) -> list[Any]:
        """The arguments with one leaf or parameter changed. Each call gets its own copies of the layers."""
        items = [_in_float64(leaf) if is_layer(leaf) else leaf for leaf in leaves(args)]
        if parameter is not None:
            items[place].set_state({parameter: array}, partial=True)
        elif isinstance(items[place], float) and place >= 0:
            items[place] = float(array)
        elif place >= 0:
            items[place] = _rebuilt(items[place], [array], backends.of(argument=items[place]))
        following = iter(items)
        return map_leaves(lambda _: next(following), args)

    def flat(result: Any) -> np.ndarray:
        floats = [_on_host(leaf, "the result").ravel() for leaf in leaves(result) if has_floats(leaf)]
        if not floats:
            raise TypeError(f"f must give floats to have a gradient, not {type(result).__name__}")
        return np.concatenate(floats)

    result, pullback = vjp(*fresh())
    probe, used = _Probe(flat(result)), 0

    def weights(leaf: Any) -> Any:
        nonlocal used
        if not has_floats(leaf):
            return None
        shape = getattr(features_of(leaf), "shape", ())
        start, used = used, used + int(np.prod(shape))
        return backends.of(result=leaf).arrays.from_host(probe.weights[start:used].reshape(shape))

    grad = map_leaves(weights, result)
    only_first = isinstance(grad, tuple) and all(leaf is None for leaf in leaves(grad[1:]))
    gradients = pullback(grad[0] if only_first else grad)
    found = [pair for arg, gradient in zip(args, gradients, strict=True) for pair in _beside(arg, gradient)]
    named = [pair for arg, name in zip(args, names, strict=True) for pair in named_leaves(arg, name)]
    if not any(is_layer(leaf) or has_floats(leaf) for _, leaf in named):
        raise TypeError("no argument has a gradient to check; pass float arrays, tensors or layers")
    for place, ((name, leaf), gradient) in enumerate(zip(named, found, strict=True)):
        targets = leaf.parameters() if is_layer(leaf) else {None: leaf} if has_floats(leaf) else {}
        for key, value in targets.items():

            def evaluate(arrays: list[np.ndarray], place: int = place, key: Any = key) -> np.ndarray:
                return flat(f(*fresh(place, arrays[0], key)))

            if key is None:
                probe.compare(name, value, gradient, evaluate)
            else:
                probe.compare(f"the parameter {key} of {name}", value, gradient.get(key), evaluate)


def _beside(tree: Any, gradient: Any) -> list[Any]:
    """The part of a gradient for each leaf of its argument."""
    if not isinstance(tree, list | tuple | dict):
        return [gradient]
    keys = tree if isinstance(tree, dict) else range(len(tree))
    return [part for key in keys for part in _beside(tree[key], None if gradient is None else gradient[key])]


def _in_float64(leaf: Any) -> Any:
    """A copy with floats in float64. A layer's has its own weights and buffers."""
    if is_layer(leaf):
        return leaf._copy_with(_in_float64, buffer=_in_float64)
    if isinstance(leaf, np.generic):
        return np.float64(leaf) if has_floats(leaf) else leaf
    if isinstance(leaf, SparseTensor):
        return leaf.astype(np.float64) if has_floats(leaf) else leaf
    if not hasattr(leaf, "__dlpack__"):
        return leaf
    array = checks.array_on_any_device(leaf, "an argument")
    return backends.of(argument=array).arrays.copy(array, np.float64 if has_floats(array) else None)


def _places(vjp: Any, args: tuple[Any, ...], options: dict[str, Any]) -> list[Place]:
    """Where each gradient's argument stands in the call."""
    if not hasattr(vjp, "_names"):
        result, pullback = vjp(*args, **options)
        rows = result_array(result)
        count = len(pullback(backends.of(result=rows).arrays.full(np.shape(rows), 1, np.float64)))
        return [(f"argument {i}", i) for i in range(count)]
    places: list[Place] = []
    for position, parameter in enumerate(inspect.signature(vjp).parameters.values()):
        if parameter.name not in vjp._names:
            continue
        if parameter.kind is parameter.VAR_POSITIONAL:
            places += [(f"{parameter.name}[{i - position}]", i) for i in range(position, len(args))]
        else:
            positional = position < len(args) and parameter.kind is not parameter.KEYWORD_ONLY
            places.append((parameter.name, position if positional else parameter.name))
    return places


def _is_list(value: Any) -> bool:
    """Whether this is a list of tensors or arrays, and not nested numbers that spell one array."""
    return isinstance(value, list | tuple) and bool(value) and getattr(value[0], "ndim", 0) > 0


def _arrays(value: Any) -> list[Any]:
    """The arrays or tensors of an argument that its gradient belongs to."""
    if is_matrix(value):
        return [parts(value, "matrix")["matrix.data"]]
    return list(value) if _is_list(value) else [value]


def _on_host(value: Any, name: str) -> np.ndarray:
    return checks.host_copy(features_of(value), name).astype(np.float64)


def _rebuilt(value: Any, arrays: list[np.ndarray], backend: backends.Backend) -> Any:
    """An argument of the same form, with these values."""
    if is_matrix(value):
        return CSR(backend.arrays.from_host(arrays[0]), value.indices, value.indptr, value.shape)
    if _is_list(value):
        return [_rebuilt(item, [array], backend) for item, array in zip(value, arrays, strict=True)]
    rows = backend.arrays.from_host(np.asarray(arrays[0]))
    return value.with_features(rows) if isinstance(value, SparseTensor) else rows
