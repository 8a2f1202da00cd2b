"""Sets of sites, batches and dense volumes."""

import sparsearr as sa

from ..entries import Call, Group, call
from ..inputs import Inputs


def _union(on: Inputs) -> Call:
    return call(sa.union, on.tensor(3), on.tensor(3, on.new_grid()), on.tensor(3))


def _bounded(on: Inputs) -> sa.SparseTensor:
    return on.tensor(3, on.grid.replace(spatial_shape=on.shape))


GROUPS = [
    Group(
        "sets of sites",
        {
            "union": _union,
            "prune": lambda on: call(sa.prune, on.tensor(3), on.flags(on.sites)),
            "reindex": lambda on: call(sa.reindex, on.tensor(3), on.tensor(1, on.new_grid())),
            "concatenate": lambda on: call(sa.concatenate, [on.tensor(3), on.tensor(2)]),
        },
    ),
    Group(
        "dense volumes",
        {
            "todense": lambda on: call(sa.todense, _bounded(on)),
            "from_dense": lambda on: call(sa.from_dense, _bounded(on).todense()),
        },
        tests_only={
            "todense, channels first": lambda on: call(sa.todense, _bounded(on), channels_first=True)
        },
    ),
    Group(
        "batches",
        {
            "stack": lambda on: call(sa.stack, sa.unstack(on.tensor(3))[::-1]),
            "unstack": lambda on: call(sa.unstack, on.tensor(3)),
        },
    ),
]
