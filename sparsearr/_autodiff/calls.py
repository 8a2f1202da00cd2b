"""Explicit pullbacks inside a traced call: how a `.vjp`'s arguments and results join the graph."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .._core.csr_matrix import is_matrix
from .._core.tracing import Traced
from .arrays import has_floats
from .graph import NodeBackward
from .traced import record, untraced
from .trees import holds, leaves, map_leaves

_SITES_ONLY = {"onto"}  # these arguments take a tensor for its grid


def constants(arguments: Mapping[str, Any], function: str) -> dict[str, Any]:
    """Plain values for arguments that have no gradient, or an error if one would be lost."""
    require_constants(arguments, function)
    return {name: untraced(value) for name, value in arguments.items()}


def require_constants(arguments: Mapping[str, Any], function: str) -> None:
    for name, value in arguments.items():
        if name not in _SITES_ONLY and holds(value, Traced):
            raise TypeError(
                f"{function} has no gradient for {name}, which is traced; to use it as a constant, pass it "
                "through sa.stop_gradient"
            )


def traced_parts(arguments: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """The traced leaves of some arguments, and each argument's mask for `gradients_of`."""
    found, masks = [], list[Any]()
    for argument in arguments:
        if isinstance(argument, Traced):
            found.append(argument)
            masks.append(True)
        elif holds(argument, Traced):
            found += [leaf for leaf in leaves(argument) if isinstance(leaf, Traced)]
            masks.append(map_leaves(lambda leaf: isinstance(leaf, Traced), argument))
        else:
            masks.append(False)
    return found, masks


def count(mask: Any) -> int:
    """How many traced leaves an argument has."""
    return mask if isinstance(mask, bool) else sum(leaves(mask))


def gradients_of(mask: Any, gradient: Any) -> Iterator[Any]:
    """The part of an argument's gradient for each of its traced leaves. A matrix's is that of its values."""
    if mask is True:
        yield gradient
    elif is_matrix(mask):
        yield from gradients_of(mask.data, gradient)
        yield from itertools.repeat(None, count(mask[1:]))
    elif mask:
        for key in mask if isinstance(mask, dict) else range(len(mask)):
            yield from gradients_of(mask[key], None if gradient is None else gradient[key])


def record_first(name: str, result: Any, inputs: Sequence[Any], backward: NodeBackward) -> Any:
    """`record` for a function's results, of which only the first has a gradient."""
    _require_plain(name, result)
    if not isinstance(result, tuple):
        return record(name, result, inputs, backward) if _may_vary(result) else result

    def refuse(grad: Any, asked: Sequence[bool]) -> list[Any]:
        raise TypeError(
            f"only the first result of {name} has a gradient; to use another as a constant, pass it through "
            "sa.stop_gradient"
        )

    others = map_leaves(lambda r: record(name, r, inputs, refuse) if has_floats(r) else r, list(result[1:]))
    return getattr(result, "_make", tuple)([record_first(name, result[0], inputs, backward), *others])


def record_all(name: str, result: Any, inputs: Sequence[Any], backward: NodeBackward) -> Any:
    """`record` for a layer's results. Their gradient is nested alike, or is the first one's alone."""
    _require_plain(name, result)
    if not isinstance(result, list | tuple | dict):
        return record(name, result, inputs, backward) if _may_vary(result) else result
    numbers = itertools.count()
    places = map_leaves(lambda leaf: next(numbers) if has_floats(leaf) else None, result)
    forms: list[Any] = []  # each float result's device, and what `full` needs for its zeros

    def joined(grads: dict[int, Any], asked: Sequence[bool]) -> Sequence[Any]:
        if isinstance(places, tuple) and list(grads) == list(places[:1]):
            return backward(grads[0], asked)
        zeros = {i: device.arrays.full(*form) for i, (device, *form) in enumerate(forms) if i not in grads}
        return backward(map_leaves((grads | zeros).get, places), asked)

    whole = record(name, None, inputs, joined)

    def part(leaf: Any) -> Any:
        if not has_floats(leaf):
            return leaf
        place = len(forms)
        stand_in = record(name, leaf, [whole], lambda grad, asked: [{place: grad}])
        forms.append((stand_in.node.backend, stand_in.node.shape, 0, stand_in.node.dtype))
        return stand_in

    return map_leaves(part, result)


def _may_vary(result: Any) -> bool:
    """Whether this is anything but an array or tensor of integers or booleans."""
    return has_floats(result) or not isinstance(getattr(result, "dtype", None), np.dtype)


def _require_plain(name: str, result: Any) -> None:
    if holds(result, Traced):
        raise TypeError(
            f"{name} has its own pullback, which knows nothing of a traced value that it reads from outside; "
            "pass that value as a differentiable argument"
        )
