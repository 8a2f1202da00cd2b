"""Dense volumes: the map of a box of cells, which takes arithmetic and no search, and changing layout."""

import math

import numpy as np

from .._interface.types import Array
from .arrays import copy, empty
from .maps import Pairs
from .runtime.launch import Kernel

SLAB = 1 << 23
"""The most outputs times taps in one map. Each takes 8 bytes, and 24 for the weight gradient."""

_tabulate_box = Kernel("volumes.cu", "tabulate_box")


def pairs(box: np.ndarray, pitches: np.ndarray) -> Pairs:
    _, outputs, taps, _, _, _, divisors = box.T.tolist()
    table = empty((math.prod(taps), math.prod(outputs)), np.int32)
    _tabulate_box.over(table.shape[1], *box.T, pitches, table)
    return Pairs(table, {}, alike=max(divisors) == 1)


def transpose(array: Array) -> Array:
    return copy(array.transpose(0, 2, 1))
