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
            "reindex, with a fill": lambda on: call(sa.reindex, on.tensor(3), on.new_grid(), fill=-1.0),
            "align": lambda on: call(sa.align, on.tensor(3), on.tensor(1, on.new_grid()), how="inner"),
            "concatenate": lambda on: call(sa.concatenate, [on.tensor(3), on.tensor(2)]),
        },
    ),
    Group(
        "dense volumes",
        {
            "todense": lambda on: call(sa.todense, _bounded(on)),
            "todense, with a fill": lambda on: call(sa.todense, _bounded(on), fill=-1.0),
            "from_dense": lambda on: call(sa.from_dense, _bounded(on).todense()),
        },
        tests_only={
            "todense, channels first": lambda on: call(sa.todense, _bounded(on), channels_first=True),
            "to_coo": lambda on: call(sa.to_coo, _bounded(on), batched=True),
            "from_coo": lambda on: call(sa.from_coo, sa.to_coo(_bounded(on), batched=True), batched=True),
        },
    ),
    Group(
        "moving sites",
        {
            "crop": lambda on: call(sa.crop, on.tensor(3), on.per_axis(1), on.shape),
            "shift": lambda on: call(sa.shift, _bounded(on), on.per_axis(1)),
            "flip": lambda on: call(sa.flip, on.tensor(3), 0),
            "transpose": lambda on: call(sa.transpose, on.tensor(3), (*range(1, on.ndim), 0)),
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
