"""Points to voxels and back."""

from typing import Any

import sparsearr as sa

from ..entries import FLOATS, Call, Group, call
from ..inputs import Inputs


def _voxelize(on: Inputs, reduce: Any) -> Call:
    return call(sa.voxelize, on.points(0.1, -0.25), 0.2, on.rows(5), reduce=reduce)


def _devoxelize(on: Inputs) -> Call:
    return call(sa.devoxelize, on.tensor(5), on.ints(on.sites // 2, on.sites, low=-1))


def _voxelize_labels(on: Inputs) -> Call:
    """The points lie a subnormal distance to either side of a cell's edge."""
    return call(sa.voxelize, on.points(1e-42, -1e-42), 0.2, on.ints(on.side, on.sites, 1), reduce="mode")


def _segment_reduce(on: Inputs, reduce: Any) -> Call:
    return call(sa.segment_reduce, on.rows(3), on.ints(on.side - 1, on.sites, low=-1), on.side, reduce)


GROUPS = [
    Group(
        "voxelize by mean",
        {"voxelize": lambda on: _voxelize(on, "mean"), "devoxelize": _devoxelize},
        types=FLOATS,
        tests_only={
            "voxelize, in a frame": lambda on: call(
                sa.voxelize, on.points(), 1.0, on.rows(), on.batch(), **on.frame
            ),
        },
    ),
    Group("voxelize by max", check_only={"voxelize, max": lambda on: _voxelize(on, "max")}),
    Group("voxelize by mode", check_only={"voxelize, mode": _voxelize_labels}),
    Group(
        "groups of points",
        {
            "group_points": lambda on: call(
                sa.group_points,
                on.points(),
                2.0,
                on.rows(3),
                on.batch(),
                max_points=2,
                max_voxels=on.side - 1,
            ),
            "segment_reduce": lambda on: _segment_reduce(on, "min"),
        },
        check_only={
            "group_points, no features": lambda on: call(
                sa.group_points, on.points(shift=0), 2, max_points=2
            ),
        },
        tests_only={"segment_reduce, max": lambda on: _segment_reduce(on, "max")},
    ),
]
