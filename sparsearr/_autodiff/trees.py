"""Values nested in lists, tuples and dictionaries."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._core.tensor import SparseTensor

NESTS = list, tuple, dict

PLAIN = frozenset({np.ndarray, SparseTensor, int, float, bool, str, type(None)})
"""The usual types that neither are nor hold a layer or a traced value."""


def map_leaves(change: Callable[[Any], Any], tree: Any) -> Any:
    """The same nesting, with each leaf changed."""
    if not isinstance(tree, NESTS):
        return change(tree)
    if isinstance(tree, dict):
        result = copy.copy(tree)
        for key, item in tree.items():
            result[key] = map_leaves(change, item)
        return result
    return getattr(tree, "_make", type(tree))([map_leaves(change, item) for item in tree])


def named_leaves(tree: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Each leaf in the order of `map_leaves`, with a name such as `params['w'][0]`."""
    if isinstance(tree, NESTS):
        for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from named_leaves(item, f"{name}[{key!r}]")
    else:
        yield name, tree


def leaves(tree: Any) -> list[Any]:
    if not isinstance(tree, NESTS):
        return [tree]
    return [leaf for item in (tree.values() if isinstance(tree, dict) else tree) for leaf in leaves(item)]


def holds(tree: Any, kind: type | tuple[type, ...]) -> bool:
    """Whether any leaf is of this kind. A long list that starts with a number is taken for an array."""
    if not isinstance(tree, NESTS):
        return isinstance(tree, kind)
    if type(tree) is list and len(tree) > 16 and type(tree[0]) in (int, float):
        return False
    for item in tree.values() if isinstance(tree, dict) else tree:
        if isinstance(item, kind) or (isinstance(item, NESTS) and holds(item, kind)):
            return True
    return False


def is_layer(value: Any) -> bool:
    """Whether this is an `nn.Layer`, whose module lies above this one."""
    return hasattr(type(value), "_copy_with")
