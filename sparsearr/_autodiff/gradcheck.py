"""Checking a pullback against finite differences."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from .._core import backends, checks
from .._core.csr_matrix import CSR, is_matrix, parts
from .._core.tensor import SparseTensor
from .rules import result_array

# A kink, such as ReLU's, can spoil one step and rounding another. A wrong gradient fails at all of them.
_STEPS = (1e-6, 1e-4, 1e-8)
_TOLERANCE = 1e-6
_DIRECTIONS = 2
_LARGEST = 1e6  # beyond it, rounding a value spoils even the longest step by more than the tolerance

Place = tuple[str, int | str]
"""An argument's name for messages, and its position or keyword in the call."""


def gradcheck(f: Callable[..., Any], /, *args: Any, **options: Any) -> bool:
    """Compare the pullback of `f.vjp(*args, **options)` with central differences, in float64.

        sa.gradcheck(sa.conv, x, weight, stride=2)

    Each differentiable argument is moved along seeded random directions. Returns `True`, or raises an
    `AssertionError` that names the argument. For a `.vjp` not made by `differentiable`, the gradients belong
    to the first positional arguments.
    """
    vjp = checks.vjp_of(f)
    call: dict[Any, Any] = dict(enumerate(args))
    call.update(options)

    def run(function: Callable[..., Any], changes: dict[int | str, Any]) -> Any:
        values = call | changes
        return function(*[values[i] for i in range(len(args))], **{name: values[name] for name in options})

    rng = np.random.default_rng(0)
    places = _places(vjp, args, options)
    backend = backends.of(
        **{str(key): _leaves(call[key])[0] for _, key in places if call.get(key) is not None}
    )
    for name, key in places:
        if call.get(key) is not None:
            call[key] = _rebuilt(call[key], [_on_host(leaf, name) for leaf in _leaves(call[key])], backend)
    result, pullback = run(vjp, {})
    values = _on_host(result_array(result), "the result")
    probe = np.asarray(rng.standard_normal(values.shape))
    gradients = pullback(backend.arrays.from_host(probe))

    for (name, key), gradient in zip(places, gradients, strict=True):
        if call.get(key) is None:
            continue
        if gradient is None:
            raise AssertionError(f"the pullback gives no gradient for {name}")
        point = [_on_host(leaf, name) for leaf in _leaves(call[key])]
        slopes = [_on_host(leaf, f"the gradient of {name}") for leaf in _leaves(gradient)]
        if (shapes := [g.shape for g in slopes]) != (expected := [x.shape for x in point]):
            raise AssertionError(f"the gradient of {name} has shape {shapes}, but {name} has {expected}")
        for _ in range(_DIRECTIONS):
            direction = [rng.standard_normal(x.shape) for x in point]
            claimed = sum(np.vdot(g, v) for g, v in zip(slopes, direction, strict=True))
            size, estimates = np.sqrt(sum(np.vdot(g, g) for g in slopes)), []
            for step in _STEPS:
                ends = []
                for signed in step, -step:
                    moved = [x + signed * v for x, v in zip(point, direction, strict=True)]
                    ends.append(
                        _on_host(
                            result_array(run(f, {key: _rebuilt(call[key], moved, backend)})), "the result"
                        )
                    )
                with np.errstate(all="ignore"):
                    estimates.append(np.vdot(probe, ends[0] - ends[1]) / (2 * step))
                rounding = 4 * np.finfo(float).eps * np.linalg.norm(values.ravel()) / step
                if np.isfinite(size) and abs(claimed - estimates[-1]) <= _TOLERANCE * size + min(
                    rounding, 1e-3 * size + 1e-7
                ):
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
    return True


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


def _leaves(value: Any) -> list[Any]:
    if is_matrix(value):
        return [parts(value, "matrix")["matrix.data"]]
    return list(value) if _is_list(value) else [value]


def _on_host(value: Any, name: str) -> np.ndarray:
    value = value.features if isinstance(value, SparseTensor) else value
    return checks.host_copy(value, name).astype(np.float64)


def _rebuilt(value: Any, leaves: list[np.ndarray], backend: backends.Backend) -> Any:
    """An argument of the same form, with these values."""
    if is_matrix(value):
        return CSR(backend.arrays.from_host(leaves[0]), value.indices, value.indptr, value.shape)
    if _is_list(value):
        return [_rebuilt(item, [leaf], backend) for item, leaf in zip(value, leaves, strict=True)]
    rows = backend.arrays.from_host(np.asarray(leaves[0]))
    return value.with_features(rows) if isinstance(value, SparseTensor) else rows
