"""Explicit gradients: the decorator that gives a function its `.vjp`."""

import functools
import inspect
import itertools
import re
import typing
from collections.abc import Callable, Collection, Sequence
from typing import Any, ParamSpec, Protocol, TypeVar, cast

from .._core import backends, checks, dtypes
from .._core.tensor import SparseTensor
from .._core.tracing import Traced
from .._interface.types import Array
from . import calls
from .graph import NO_SECOND_DERIVATIVES, Adding
from .traced import untraced
from .trees import NESTS, PLAIN, holds

P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)

Backward = Callable[[Array, frozenset[str]], Sequence[Any]]
"""From the result's gradient and the names wanted, to one gradient for each differentiable argument."""
_Backward = Callable[..., Any]  # one that may be `Adding`


class Pullback(Protocol):
    def __call__(self, grad: Any = None, wrt: Collection[str] | None = None) -> tuple[Any, ...]: ...


class Differentiable(Protocol[P, R_co]):
    def __call__(self, *args: P.args, **options: P.kwargs) -> R_co: ...

    def vjp(self, *args: P.args, **options: P.kwargs) -> tuple[R_co, Pullback]: ...


def differentiable(*names: str) -> Callable[[Callable[P, tuple[R, Backward]]], Differentiable[P, R]]:
    """Give a function a custom gradient: a `.vjp`, which `sa.vjp` and `value_and_grad` then use too.

    Write the function to return `(result, backward)`. `backward(grad, wrt)` gets a checked array like the
    result, and the set of names wanted. It returns one gradient for each of `names`, and may give `None` for
    those not wanted. The name of `*args` takes a list, whose items the pullback gives one by one. Of several
    results, `grad` is the first one's. The function always gets plain values, so it may run any code.

    Parameters
    ----------
    *names : str
        The differentiable arguments, in the signature's order.

    Returns
    -------
    callable
        The decorator. Calling the decorated `f(...)` gives the result alone, and `f.vjp(...)` gives
        `(result, pullback)`.

    See Also
    --------
    gradcheck : Test the pullback.
    vjp : Chain it with others.

    Examples
    --------
    >>> @sa.differentiable("x")
    ... def square(x):
    ...     return x * x, lambda grad, wrt: (2 * x * grad,)
    >>> y, pullback = square.vjp(np.float32([1, 3]))
    >>> pullback(np.ones_like(y))
    (array([2., 6.], dtype=float32),)
    """
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError('name the differentiable arguments, as in @differentiable("x", "weight")')

    def decorate(rule: Callable[P, tuple[R, Backward]]) -> Differentiable[P, R]:
        signature = inspect.signature(rule)
        if tuple(name for name in signature.parameters if name in names) != names:
            raise ValueError(f"{names} must be arguments of {rule.__name__}{signature}, in that order")
        kinds = [parameter.kind for parameter in signature.parameters.values()]
        variadic = [
            name for name in names if signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
        ]
        positional = [p.name for p in signature.parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]

        @functools.wraps(rule)
        def function(*args: P.args, **options: P.kwargs) -> R:
            if _any_traced(args, options):
                return _traced_call(rule.__name__, checked_rule, names, positional, variadic, args, options)
            return rule(*args, **options)[0]

        def vjp(*args: P.args, **options: P.kwargs) -> tuple[R, Pullback]:
            if _any_traced(args, options):
                raise TypeError(NO_SECOND_DERIVATIVES)
            result, backward = checked_rule(*args, **options)

            def pullback(grad: Any = None, wrt: Collection[str] | None = None) -> tuple[Any, ...]:
                return backward(grad, checks.wrt_names(wrt, names))

            return result, pullback

        def checked_rule(*args: P.args, **options: P.kwargs) -> tuple[R, _Backward]:
            result, backward = rule(*args, **options)
            lengths = {
                name: max(0, len(args) - kinds.index(inspect.Parameter.VAR_POSITIONAL)) for name in variadic
            }
            return result, _checked(result, backward, names, lengths)

        vjp.__module__, vjp.__qualname__ = rule.__module__, f"{rule.__qualname__}.vjp"
        vjp.__doc__ = f"`{rule.__name__}`'s result, and a pullback to the gradients of {', '.join(names)}."
        returned = _first_of_pair(signature.return_annotation)
        function.__annotations__ = {k: v for k, v in function.__annotations__.items() if k != "return"}
        if returned is not inspect.Signature.empty:
            function.__annotations__["return"] = returned
        vars(vjp).update(
            __signature__=signature.replace(return_annotation=inspect.Signature.empty), _names=names
        )
        vars(function).update(__signature__=signature.replace(return_annotation=returned), vjp=vjp)
        return cast(Differentiable[P, R], function)

    return decorate


def _first_of_pair(annotation: Any) -> Any:
    """`Result` from the annotation `tuple[Result, Backward]`, which may be a string."""
    if isinstance(annotation, str) and (match := re.fullmatch(r"tuple\[(.+), [\w.]+\]", annotation)):
        return match[1]
    return (*typing.get_args(annotation), inspect.Signature.empty)[0]


def _any_traced(args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Every call pays for this, so the usual arguments are passed by their types alone."""
    values = (*args, *options.values()) if options else args
    return not _all_plain(*map(type, values)) and holds(values, Traced)


@functools.lru_cache(256)
def _all_plain(*types: type) -> bool:
    """Whether values of these types neither are nor hold a traced one."""
    return not any(issubclass(kind, (Traced, *NESTS)) for kind in types)


def _traced_call(
    title: str,
    rule: Callable[..., tuple[Any, _Backward]],
    names: tuple[str, ...],
    positional: list[str],
    variadic: list[str],
    args: tuple[Any, ...],
    options: dict[str, Any],
) -> Any:
    """Run a rule on the plain values, and record its `_checked` backward."""
    given, rest = dict(zip(positional, args, strict=False)) | options, args[len(positional) :]
    others = {name: value for name, value in given.items() if type(value) not in PLAIN and name not in names}
    calls.require_constants(others if variadic or not rest else others | {"*args": rest}, title)
    entries = [(name, value) for name in names for value in (rest if name in variadic else [given.get(name)])]
    inputs, masks = calls.traced_parts([value for _, value in entries])
    result, checked = rule(*map(untraced, args), **{name: untraced(v) for name, v in options.items()})
    if not inputs:
        return result
    owners = [name for (name, _), mask in zip(entries, masks, strict=True) for _ in range(calls.count(mask))]

    def backward(grad: Array, asked: Sequence[bool], *addend: Array) -> list[Any]:
        gradients = checked(grad, frozenset(itertools.compress(owners, asked)), *addend)
        return [part for pair in zip(masks, gradients, strict=True) for part in calls.gradients_of(*pair)]

    adds = isinstance(checked, Adding) and masks[0] is True
    return calls.record_first(title, result, inputs, Adding(backward) if adds else backward)


def result_array(result: Any) -> Array:
    """The array of a result that the gradient belongs to."""
    result = result[0] if isinstance(result, tuple) else result
    return result.features if isinstance(result, SparseTensor) else result


def _checked(result: Any, backward: _Backward, names: tuple[str, ...], variadic: dict[str, int]) -> _Backward:
    """It remembers the result's shape, type and device, but not the result, which the caller may free."""
    rows = result_array(result)
    backend = backends.of(result=rows)
    rows = rows if hasattr(rows, "dtype") else checks.host(rows, "the result")
    shape, dtype = rows.shape, rows.dtype if dtypes.is_float(rows.dtype) else dtypes.FLOAT64

    def checked(grad: Any, chosen: frozenset[str], *addend: Array) -> tuple[Any, ...]:
        if grad is None and shape:
            raise TypeError(f"the pullback needs grad, an array of the result's shape {shape}")
        if isinstance(grad, SparseTensor):
            raise TypeError("grad must be a plain array on the result's rows; pass its .features")
        if not backend.owns(grad):
            backends.of(result=backend, grad=grad)
        grad = checks.shaped(1.0 if grad is None else grad, "grad", backend, shape)
        gradients = backward(backend.arrays.astype(grad, dtype), chosen, *addend)
        if not isinstance(gradients, tuple | list) or len(gradients) != len(names):
            raise TypeError(f"backward must return a tuple with one gradient for each of {names}")
        flat: list[Any] = []
        for name, gradient in zip(names, gradients, strict=True):
            if name in variadic:
                flat += gradient if name in chosen else [None] * variadic[name]
            else:
                flat.append(gradient if name in chosen else None)
        return tuple(flat)

    return Adding(checked) if isinstance(backward, Adding) else checked
