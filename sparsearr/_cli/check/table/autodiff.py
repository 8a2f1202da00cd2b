"""The tools for gradients."""

import sparsearr as sa

from ..entries import Group, call

GROUPS = [
    Group(
        "gradients",
        tests_only={
            "differentiable": lambda on: call(sa.differentiable, "x"),
            "gradcheck": lambda on: call(sa.gradcheck, sa.gelu, on.floats(2, 2)),
        },
    ),
]
