"""Layers that define `vjp` themselves: checking their pullbacks, and calling them inside a traced call."""

import functools
import inspect
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from .._autodiff import calls
from .._autodiff.traced import untraced
from .._autodiff.trees import holds
from .._core import checks
from .._core.tracing import Traced
from ._names import listed


def wanted(wrt: Collection[str] | None) -> tuple[bool, bool]:
    """Whether a layer's pullback is asked for the gradient of `x`, and for those of the parameters."""
    chosen = checks.wrt_names(wrt, ("x", "parameters"))
    return "x" in chosen, "parameters" in chosen


def checked(vjp: Callable[..., Any]) -> Callable[..., Any]:
    """A subclass's `vjp`, whose pullback now takes `wrt` and warns of parameters that it leaves out."""

    @functools.wraps(vjp)
    def checked_vjp(layer: Any, *inputs: Any, **options: Any) -> Any:
        y, pullback = vjp(layer, *inputs, **options)

        def checked_pullback(*args: Any, **choice: Any) -> Any:
            gradients = _with_wrt(pullback, *args, **choice)
            final = type(layer).vjp is checked_vjp  # and not a base class's, which knows only some parameters
            if final and len(args) <= 1 and _is_usual(gradients) and wanted(choice.get("wrt"))[1]:
                _warn_of_missing(layer, gradients[-1])
            return gradients

        return y, checked_pullback

    vars(checked_vjp)["_is_checked"] = True
    return checked_vjp


def _is_usual(gradients: Any) -> bool:
    return isinstance(gradients, tuple | list) and len(gradients) > 1 and isinstance(gradients[-1], Mapping)


def takes(function: Callable[..., Any], name: str) -> bool:
    """Whether a function accepts this keyword."""
    parameters = inspect.signature(function).parameters.values()
    return any(parameter.name == name or parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)


def _with_wrt(pullback: Callable[..., Any], *args: Any, **choice: Any) -> Any:
    """A pullback that takes no `wrt` computes everything, and what was not wanted is dropped."""
    if "wrt" not in choice or takes(pullback, "wrt"):
        return pullback(*args, **choice)
    for_x, for_parameters = wanted(choice.pop("wrt"))
    *d_inputs, grads = pullback(*args, **choice)
    return *(d_inputs if for_x else [None] * len(d_inputs)), grads if for_parameters else {}


def _warn_of_missing(layer: Any, grads: Mapping[str, Any]) -> None:
    parameters = layer.parameters()
    known = set(map(id, parameters.values()))
    strays = [
        name
        for name, held in layer._attribute_layers()
        if not known.issuperset(map(id, held.parameters().values()))
    ]
    if strays:
        warnings.warn(
            f"{type(layer).__name__} defines vjp, so the layers in its attributes {listed(strays)} are not "
            "its children, and will not be trained or saved; put them in self.children, or define forward in "
            "place of vjp",
            RuntimeWarning,
            stacklevel=3,
        )
    if missing := [name for name in parameters if name not in grads]:
        warnings.warn(
            f"the pullback of {type(layer).__name__} gives no gradient for {listed(missing)}, which will not "
            "be trained; return one for each name in parameters(), or define forward in place of vjp. To "
            "freeze a parameter, leave it out of what you pass to the optimiser",
            RuntimeWarning,
            stacklevel=3,
        )


def is_traced(layer: Any, inputs: Sequence[Any], options: Mapping[str, Any]) -> bool:
    return "_original" in vars(layer) or holds((inputs, options), Traced)


def diverted(call: Callable[..., Any]) -> Callable[..., Any]:
    """A subclass's `__call__`, which gives way to its own `vjp` where a gradient is being taken."""

    @functools.wraps(call)
    def diverted_call(layer: Any, *inputs: Any, **options: Any) -> Any:
        if layer._has_own_vjp() and is_traced(layer, inputs, options):
            return traced_call(layer, inputs, options)
        return call(layer, *inputs, **options)

    return diverted_call


def traced_call(layer: Any, inputs: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """Run the real layer's `vjp` on plain values, and record its pullback."""
    title, own = type(layer).__name__, layer.parameters()
    parameters = {name: array for name, array in own.items() if isinstance(array, Traced)}
    watched, masks = calls.traced_parts(inputs)
    original, names, count = vars(layer).get("_original", layer), list(own), len(watched)
    y, pullback = original.vjp(*untraced(inputs), **calls.constants(options, title))
    if not watched and not parameters:
        return y

    def backward(grad: Any, asked: Sequence[bool]) -> list[Any]:
        for_x, for_parameters = any(asked[:count]), any(asked[count:]) or not names
        choice = {} if for_x and for_parameters else {"wrt": ("x",) if for_x else "parameters"}
        gradients = pullback(grad, **choice)
        if not _is_usual(gradients) or len(gradients) != len(masks) + 1:
            raise TypeError(f"the pullback of {title} must give each input's gradient, and then a dictionary")
        *d_inputs, grads = gradients
        if unknown := [name for name in grads if name not in names]:
            raise ValueError(f"the pullback of {title} names {listed(unknown)}, but it has {listed(names)}")
        parts = [part for pair in zip(masks, d_inputs, strict=True) for part in calls.gradients_of(*pair)]
        return parts + [grads.get(name) for name in parameters]

    return calls.record_all(title, y, [*watched, *parameters.values()], backward)
