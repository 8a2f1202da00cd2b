"""Pooling over windows and over batch entries."""

import sparsearr as sa

from ..entries import SINGLE_AND_HALF, Call, Group, call
from ..inputs import Inputs


def _unpool(on: Inputs) -> Call:
    x = on.tensor(5)
    return call(sa.unpool, sa.sum_pool(x, 2), 2, onto=x)


GROUPS = [
    Group(
        "pooling",
        {
            "max_pool": lambda on: call(sa.max_pool, on.tensor(5), 3, stride=2),
            "avg_pool": lambda on: call(sa.avg_pool, on.tensor(5), 3, stride=2 if on.large else 1),
            "sum_pool": lambda on: call(sa.sum_pool, on.tensor(5), 2),
            "unpool": _unpool,
            "global_pool": lambda on: call(sa.global_pool, on.tensor(5), "mean"),
            "global_pool, max": lambda on: call(sa.global_pool, on.tensor(5), "max"),
            "broadcast": lambda on: call(sa.broadcast, on.tensor(5), on.floats(2, 5), "mul"),
        },
        types=SINGLE_AND_HALF,
        check_only={
            "sum_pool, overlapping": lambda on: call(sa.sum_pool, on.tensor(5), 3, stride=2),
            "broadcast, cat": lambda on: call(sa.broadcast, on.tensor(5), on.floats(2, 5), "cat"),
        },
        tests_only={"unpool, new sites": lambda on: call(sa.unpool, on.tensor(), 3, stride=2)},
    ),
]
