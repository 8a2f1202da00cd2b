"""Copies of a layer with other arrays. A traced call works on one, so the layer itself is never changed."""

import copy
from collections.abc import Callable, Iterable
from types import MethodType
from typing import Any

from .._autodiff.trees import holds, leaves, map_leaves


def copies(
    layers: Iterable[Any], base: type, weight: Callable[[Any], Any], buffer: Callable[[Any], Any] | None
) -> dict[int, Any]:
    """Shallow copies by the ids of the layers. They refer to each other wherever the layers do.

    Each weight is replaced by `weight(array)`. Without `buffer`, a copy stands for its `_original`, whose
    buffers it shares. `base` is the class `Layer`.
    """
    distinct = {id(layer): layer for layer in layers}
    new = {key: copy.copy(layer) for key, layer in distinct.items()}
    kinds = {base, MethodType}
    for layer in distinct.values():
        for arrays, change in (layer.weights, weight), (layer.buffers, buffer):
            if change is not None and id(arrays) not in new:
                changed = new[id(arrays)] = {name: change(array) for name, array in arrays.items()}
                for name, array in arrays.items():  # an attribute may be another name for it
                    new.setdefault(id(array), changed[name])
                    kinds.add(type(array))
    replaceable = tuple(kinds)

    def replaced(value: Any) -> Any:
        if isinstance(value, MethodType) and id(value.__self__) in new:
            return MethodType(value.__func__, new[id(value.__self__)])
        return new.get(id(value), value)

    def attribute(value: Any) -> Any:
        if id(value) in new or not holds(value, replaceable):
            return new.get(id(value), value)
        return map_leaves(replaced, value) if any(replaced(v) is not v for v in leaves(value)) else value

    for key, layer in distinct.items():
        attributes = {name: attribute(value) for name, value in vars(layer).items() if name != "_original"}
        vars(new[key]).update(attributes)
        if buffer is None:
            vars(new[key]).setdefault("_original", layer)
    return {key: new[key] for key in distinct}
