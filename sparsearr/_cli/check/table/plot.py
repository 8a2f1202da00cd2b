"""Pictures."""

import sparsearr as sa

from ..entries import Group, call

GROUPS = [
    Group(
        "pictures",
        tests_only={
            "plot.draw": lambda on: call(sa.plot.draw, on.points(), on.floats(on.sites)),
            "plot.compare": lambda on: call(
                sa.plot.compare, on.tensor(), on.rows(), on.ints(2, on.sites), colors=["red", "blue"]
            ),
        },
    ),
]
