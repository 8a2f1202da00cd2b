"""The plainest form of an argument. A call that accepts an odd form must treat it as this one."""

import numpy as np

import sparsearr as sa
from tests.support.outcomes import LARGEST_COPY
from tests.support.spoiling import Exporter

_NUMBERS = int, float, bool


def canonical(value, valid, floats):
    """A host value anew, with arrays contiguous and in int64 or `floats`, and grids without their caches.

    A number takes the type of the `valid` one that it replaces, where that keeps its value.
    """
    if isinstance(value, Exporter):
        return canonical(value.array, valid, floats)
    if isinstance(value, sa.SparseTensor):
        return sa.SparseTensor(value.grid.replace(), canonical(value.features, value.features, floats))
    if isinstance(value, np.ndarray | np.generic):
        if not value.ndim and type(valid) in _NUMBERS:
            return canonical(value.item(), valid, floats)
        return value if value.size > LARGEST_COPY else value.astype(_plain(value, floats), order="C")
    if type(valid) in _NUMBERS and type(value) in _NUMBERS and abs(value) < 2**53:
        return type(valid)(value) if type(valid)(value) == value else value
    if isinstance(value, dict):
        return {key: canonical(item, item, floats) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [canonical(item, item, floats) for item in value]
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    return value


def _plain(array, floats):
    if array.dtype.kind == "b" or array.dtype.newbyteorder("=") == np.uint64:  # which int64 cannot stand for
        return array.dtype.newbyteorder("=")
    return np.int64 if array.dtype.kind in "iu" else floats
