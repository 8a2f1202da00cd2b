"""A call of a function with a gradient, taken apart into a framework's arrays and all the rest."""

import abc
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._autodiff.arrays import has_floats
from .._autodiff.transforms import Recording
from .._autodiff.trees import map_leaves
from .._core.tensor import SparseTensor
from .._core.tracing import Traced
from .._interface.types import Array
from ..cuda.runtime.gpu import cupy
from ..nn import Layer


@dataclass(frozen=True)
class Slot:
    """Stands for an array that was taken out."""

    number: int


def split(value: Any, chosen: Callable[[Any], bool]) -> tuple[Any, list[Any]]:
    """A template with slots in place of the chosen items, and those items."""
    items: list[Any] = []

    def take(item: Any) -> Any:
        if not chosen(item):
            return item
        items.append(item)
        return Slot(len(items) - 1)

    return map_leaves(take, value), items


def fill(template: Any, items: Sequence[Any]) -> Any:
    """The inverse of `split`."""
    return map_leaves(lambda item: items[item.number] if isinstance(item, Slot) else item, template)


def _slots(template: Any) -> list[int]:
    return [slot.number for slot in split(template, lambda item: isinstance(item, Slot))[1]]


def is_array(value: Any) -> bool:
    return hasattr(value, "__dlpack__") or isinstance(value, np.generic)


def require_function(function: Any) -> None:
    if isinstance(function, Layer):
        raise TypeError("a layer's parameters would get no gradients; wrap a function that takes them")
    if not callable(function):
        raise TypeError(f"f must be a function, not {type(function).__name__}")


def call_of(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> "Call":
    return (ExplicitCall if hasattr(function, "vjp") else TracedCall)(function, args, options)


class Call(abc.ABC):
    """A function and its arguments, which hold slots. It keeps none of the framework's arrays."""

    def __init__(self, function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> None:
        self.function, self.arguments = function, (args, options)
        self.name = getattr(function, "__name__", type(function).__name__)

    def run(self, arrays: Sequence[Any]) -> Any:
        args, options = fill(self.arguments, arrays)
        return self.function(*args, **options)

    def results(self, result: Any) -> tuple[Any, list[Array]]:
        """A result's template and arrays."""
        result = np.float64(result) if isinstance(result, float) else result
        template, arrays = split(result, lambda item: is_array(item) or isinstance(item, SparseTensor))
        if not arrays or any(isinstance(array, SparseTensor) for array in arrays):
            raise TypeError(
                f"{self.name} must give arrays, not {'a SparseTensor' if arrays else type(result).__name__}; "
                "wrap a function of your own that takes a grid and features, and gives the result's .features"
            )
        return template, [np.asarray(a) if isinstance(a, np.generic) else a for a in arrays]

    @abc.abstractmethod
    def require_gradients(self, wanted: Collection[int], remedy: str) -> None:
        """Refuse to treat an array that the framework is tracking as a constant."""

    @abc.abstractmethod
    def differentiable(self, results: Sequence[Any]) -> list[int]:
        """The positions of the results that have gradients."""

    @abc.abstractmethod
    def vjp(self, arrays: Sequence[Array], wanted: Sequence[int]) -> tuple[Any, Any]:
        """The result, and what `gradients` needs for the `wanted` slots."""

    @abc.abstractmethod
    def gradients(self, pullback: Any, grads: Mapping[int, Array], wanted: Sequence[int]) -> list[Array]:
        """The gradient for each of these slots, from those of the results at some positions."""


class TracedCall(Call):
    """A function without a `.vjp`, traced as by `sa.vjp`. Each of its float results has a gradient."""

    def require_gradients(self, wanted: Collection[int], remedy: str) -> None:
        """The tracer refuses, where it happens."""

    def differentiable(self, results: Sequence[Any]) -> list[int]:
        return [i for i, result in enumerate(results) if has_floats(result)]

    def vjp(self, arrays: Sequence[Array], wanted: Sequence[int]) -> tuple[Any, Any]:
        recording, templates, inputs = Recording(), [], list(arrays)
        for slot in wanted:
            inputs[slot] = recording.watch(arrays[slot])

        def flat() -> list[Any]:
            template, results = split(self.run(inputs), lambda r: is_array(r) or isinstance(r, Traced))
            templates.append(template)
            return results

        results = recording.run(flat, (), {})
        count = len(results)

        def pullback(grads: Mapping[int, Array]) -> list[Array]:
            return recording.gradients([grads.get(i) for i in range(count)])

        return fill(templates[0], results), pullback

    def gradients(self, pullback: Any, grads: Mapping[int, Array], wanted: Sequence[int]) -> list[Array]:
        return pullback(grads)


class ExplicitCall(Call):
    """A function with a `.vjp`, whose first result alone has a gradient.

    The pullback of a `.vjp` that `differentiable` did not make must follow the positional arguments.
    """

    def __init__(self, function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> None:
        super().__init__(function, args, options)
        self._takes_wrt = hasattr(function.vjp, "_names")
        self._entries: list[tuple[str, Any]] = []  # the name and template behind each gradient, in order
        if not self._takes_wrt:
            self._entries, self._given = [("", arg) for arg in args], options
            return
        bound = inspect.signature(function).bind(*args, **options)
        self._given = bound.arguments
        for name in function.vjp._names:
            many = bound.signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
            values = self._given.get(name, ()) if many else [self._given.get(name)]
            self._entries += [(name, value) for value in values]

    def require_gradients(self, wanted: Collection[int], remedy: str) -> None:
        lacking = set(wanted).difference(_slots(self._entries))
        for name, value in self._given.items() if lacking else ():
            if lacking.intersection(_slots(value)):
                raise TypeError(f"{self.name} has no gradient for {name}; {remedy}")

    def differentiable(self, results: Sequence[Any]) -> list[int]:
        return [0]

    def vjp(self, arrays: Sequence[Array], wanted: Sequence[int]) -> tuple[Any, Any]:
        args, options = fill(self.arguments, arrays)
        return self.function.vjp(*args, **options)

    def gradients(self, pullback: Any, grads: Mapping[int, Array], wanted: Sequence[int]) -> list[Array]:
        names = tuple({name: None for name, value in self._entries if set(_slots(value)) & set(wanted)})
        given = pullback(grads[0], wrt=names) if self._takes_wrt else pullback(grads[0])
        found: dict[int, Array] = {}
        for (_, value), gradient in zip(self._entries, given, strict=False):
            found.update(_paired(value, gradient))
        if any(found.get(slot) is None for slot in wanted):
            raise TypeError(f"the pullback of {self.name} gave no gradient for an array that needs one")
        return [np.asarray(found[slot]) if np.isscalar(found[slot]) else found[slot] for slot in wanted]


def _paired(template: Any, gradient: Any) -> Iterator[tuple[int, Array]]:
    if isinstance(template, Slot):
        yield template.number, gradient
    elif isinstance(template, list | tuple) and template:
        # A list's gradient is a list. A sparse matrix has one gradient, which is that of its values.
        parts = gradient if isinstance(gradient, list | tuple) else [gradient]
        for item, part in zip(template, parts, strict=False):
            yield from _paired(item, part)


def exclusive(arrays: Sequence[Array], others: Any) -> list[Array]:
    """Arrays that a framework may take as its own: contiguous, writable, and sharing no memory.

    Only those that are not so already get copied. `others` holds the arrays that they might be views of.
    """
    held, result = split(others, is_array)[1], []
    for array in arrays:
        on_host = isinstance(array, np.ndarray)
        library = np if on_host else cupy()
        if (
            not array.flags.c_contiguous
            or min(array.strides, default=0) < 0  # an axis of length 1 is contiguous with any stride
            or (on_host and not (array.flags.writeable and array.flags.aligned and array.dtype.isnative))
            or any(isinstance(a, library.ndarray) and library.may_share_memory(array, a) for a in held)
        ):
            array = library.array(array, array.dtype.newbyteorder("="), order="C")
        held.append(array)
        result.append(array)
    return result
