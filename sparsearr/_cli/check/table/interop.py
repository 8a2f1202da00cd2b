"""Other libraries' weights."""

import pickle
import zipfile
from typing import Any

import numpy as np

import sparsearr as sa

from ..entries import Call, Group, Sample, call
from ..inputs import Inputs


def _converted(function: Any, *args: Any) -> Sample:
    return lambda on: call(function, np.ones((27, 2, 2), np.float32).cumsum(0), *args)


def _read_checkpoint(on: Inputs) -> Call:
    with zipfile.ZipFile(path := on.folder / "model.pt", "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps({"epoch": 3}))
    return call(sa.interop.weights.read_checkpoint, path)


GROUPS = [
    Group(
        "weights",
        tests_only={
            "interop.weights.read_checkpoint": _read_checkpoint,
            "interop.weights.from_spconv": _converted(sa.interop.weights.from_spconv),
            "interop.weights.from_minkowski": _converted(sa.interop.weights.from_minkowski, (3, 3, 3)),
            "interop.weights.from_torchsparse": _converted(sa.interop.weights.from_torchsparse, 3),
        },
    ),
]
