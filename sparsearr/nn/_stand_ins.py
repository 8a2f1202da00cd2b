"""Copies of a layer with other arrays. A traced call works on one, so the layer itself is never changed."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterable
from types import CellType, FunctionType, MethodType
from typing import Any

from .._autodiff.trees import holds, leaves, map_leaves

_PACKAGE = __name__.partition(".")[0] + "."
_ATOMS = frozenset({int, float, bool, str, type(None)})


def copies(
    layers: Iterable[Any], base: type, weight: Callable[[Any], Any], buffer: Callable[[Any], Any] | None
) -> dict[int, Any]:
    """Shallow copies by the ids of the layers. They refer to each other wherever the layers do.

    Each weight is replaced by `weight(array)`. Without `buffer`, a copy stands for its `_original`, whose
    buffers it shares. `base` is the class `Layer`.
    """
    distinct = {id(layer): layer for layer in layers}
    new = {key: _blank(layer) for key, layer in distinct.items()}
    kinds = {base, MethodType, FunctionType, functools.partial}
    for layer in distinct.values():
        for arrays, change in (layer.weights, weight), (layer.buffers, buffer):
            if change is not None and id(arrays) not in new:
                changed = new[id(arrays)] = {name: change(array) for name, array in arrays.items()}
                for name, array in arrays.items():  # an attribute may be another name for it
                    new.setdefault(id(array), changed[name])
                    kinds.add(type(array))
    replace = _Replacer(new, tuple(kinds))
    for key, layer in distinct.items():
        attributes = vars(new[key])
        for name, value in vars(layer).items():
            attributes[name] = value if type(value) in _ATOMS or name == "_original" else replace(value)
        if buffer is None:
            attributes.setdefault("_original", layer)
        else:
            attributes.pop("_original", None)
    return {key: new[key] for key in distinct}


def _blank(layer: Any) -> Any:
    """An instance of the same class, with whatever state lies outside its `__dict__`."""
    kind = type(layer)
    return (
        copy.copy(layer)
        if kind.__new__ is not object.__new__ or hasattr(kind, "__slots__")
        else object.__new__(kind)
    )


class _Replacer:
    """Gives a value with `new` objects in place of those with their ids, or itself if it refers to none.

    It looks into lists, tuples and dictionaries that hold these `kinds`, and into what a callable has bound:
    through `lambda x: self.conv(x)`, a gradient must reach the copy too.
    """

    def __init__(self, new: dict[int, Any], kinds: tuple[type, ...]) -> None:
        self._new, self._kinds = new, kinds

    def __call__(self, value: Any) -> Any:
        if id(value) in self._new:
            return self._new[id(value)]
        if isinstance(value, FunctionType):
            return value if str(value.__module__).startswith(_PACKAGE) else self._function(value)
        if isinstance(value, MethodType):
            owner = self._new.get(id(value.__self__))
            return value if owner is None else MethodType(value.__func__, owner)
        if isinstance(value, functools.partial):
            parts = value.func, value.args, value.keywords
            function, args, options = replaced = self(parts)
            return value if replaced is parts else functools.partial(function, *args, **options)
        if not isinstance(value, list | tuple | dict) or not holds(value, self._kinds):
            return value
        replaced = map_leaves(self, value)
        return (
            value if all(a is b for a, b in zip(leaves(replaced), leaves(value), strict=True)) else replaced
        )

    def _function(self, function: FunctionType) -> FunctionType:
        self._new[id(function)] = function  # it may refer to itself
        bound = function.__defaults__, function.__kwdefaults__
        cells = list(function.__closure__ or ())
        for i, cell in enumerate(cells):
            with contextlib.suppress(ValueError):  # of a variable that has no value
                if (value := self(cell.cell_contents)) is not cell.cell_contents:
                    cells[i] = CellType(value)
        defaults, named = replaced = self(bound)
        if replaced is not bound or any(
            a is not b for a, b in zip(cells, function.__closure__ or (), strict=True)
        ):
            result = FunctionType(
                function.__code__, function.__globals__, function.__name__, defaults, tuple(cells)
            )
            result.__kwdefaults__, result.__dict__ = named, dict(vars(function))
            self._new[id(function)] = result
        return self._new[id(function)]
