"""Sorting and top-k."""

import numpy as np

import sparsearr as sa

from ..entries import Call, Group, call
from ..inputs import Inputs


def _length(on: Inputs) -> int:
    """On a GPU, long lanes are sorted in another way than short ones."""
    return 1500 if on.large else 7


def _argsort(on: Inputs) -> Call:
    counts = on.put(np.array([0, _length(on) // 2, _length(on)], on.index_type))
    return call(sa.argsort, on.floats(3, _length(on)), descending=True, valid_count=counts)


GROUPS = [
    Group(
        "sorting",
        {
            "sort": lambda on: call(sa.sort, on.floats(20, 9), 0),
            "argsort": _argsort,
            "topk": lambda on: call(sa.topk, on.floats(3, _length(on)), 5),
        },
        types=("float32", "float64"),
        tests_only={
            "sort, middle axis": lambda on: call(sa.sort, on.floats(3, 7, 2), 1, descending=True),
            "topk, first axis": lambda on: call(sa.topk, on.floats(9, 4), 3, 0),
        },
    ),
]
