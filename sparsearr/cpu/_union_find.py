"""Disjoint sets in an array of parents, for labelling connected components."""

import numpy as np

from .runtime.jit import Out, inline


@inline
def find_root(parents: Out, item: int) -> int:
    """The root of an item's set. The path to it is halved."""
    while parents[np.uint64(item)] != item:
        parents[np.uint64(item)] = parents[np.uint64(parents[np.uint64(item)])]
        item = parents[np.uint64(item)]
    return item
