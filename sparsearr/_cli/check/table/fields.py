"""Stencils and connected components."""

import sparsearr as sa

from ..entries import Group, call

GROUPS = [
    Group(
        "correlate and label",
        {
            "correlate": lambda on: call(sa.correlate, on.tensor(3), on.floats(*(3, 2, 3)[: on.ndim])),
            "label": lambda on: call(sa.label, on.tensor(3)),
        },
        tests_only={
            "correlate, expanding": lambda on: call(sa.correlate, on.tensor(), on.floats(3, 2), expand=True),
            "correlate, onto": lambda on: call(
                sa.correlate, on.tensor(), on.floats(3, 2), onto=on.new_grid()
            ),
        },
    ),
]
