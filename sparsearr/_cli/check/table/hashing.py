"""Hash tables, distinct keys and space-filling curves."""

import sparsearr as sa

from ..entries import Call, Group, call
from ..inputs import Inputs


def _lookup(on: Inputs, shift: int) -> Call:
    table = sa.HashTable(on.put(on.keys() << shift))
    return call(table.lookup, on.put(on.keys(distinct=False) << shift))


def _unique(on: Inputs, shift: int) -> Call:
    return call(sa.unique, on.put((on.keys(distinct=False) - 3) << shift), True, True, True)


GROUPS = [
    Group(
        "hash table",
        check_only={"HashTable.lookup, wide keys": lambda on: _lookup(on, 40)},
        tests_only={
            "HashTable": lambda on: call(sa.HashTable, on.put(on.keys())),
            "HashTable.lookup": lambda on: _lookup(on, 0),
        },
    ),
    Group(
        "unique",
        {"unique": lambda on: _unique(on, 0)},
        check_only={"unique, wide keys": lambda on: _unique(on, 40)},
    ),
    Group(
        "curves",
        {
            "morton_encode": lambda on: call(sa.morton_encode, on.coords(), bits=8),
            "hilbert_encode": lambda on: call(sa.hilbert_encode, on.coords(), bits=8),
            "morton_decode": lambda on: call(sa.morton_decode, on.ints(9999, on.sites), on.ndim, bits=8),
            "hilbert_decode": lambda on: call(sa.hilbert_decode, on.ints(9999, on.sites), on.ndim, bits=8),
            "spatial_order": lambda on: call(sa.spatial_order, on.tensor(1)),
        },
        check_only={
            "morton_decode, all bits": lambda on: call(sa.morton_decode, sa.morton_encode(on.grid.coords), 3),
            "hilbert_decode, all bits": lambda on: call(
                sa.hilbert_decode, sa.hilbert_encode(on.grid.coords), 3
            ),
        },
    ),
]
