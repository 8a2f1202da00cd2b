"""Other libraries' weights."""

from typing import Any

import numpy as np

import sparsearr as sa

from ..entries import Group, Sample, call


def _converted(function: Any, *args: Any) -> Sample:
    return lambda on: call(function, np.ones((27, 2, 2), np.float32).cumsum(0), *args)


GROUPS = [
    Group(
        "weights",
        tests_only={
            "interop.weights.from_spconv": _converted(sa.interop.weights.from_spconv),
            "interop.weights.from_minkowski": _converted(sa.interop.weights.from_minkowski, (3, 3, 3)),
            "interop.weights.from_torchsparse": _converted(sa.interop.weights.from_torchsparse, 3),
        },
    ),
]
