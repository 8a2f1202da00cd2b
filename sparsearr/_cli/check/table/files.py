"""Reading and writing files."""

import sparsearr as sa

from ..entries import Call, Group, call
from ..inputs import Inputs


def _load(on: Inputs) -> Call:
    sa.save(path := on.folder / "x.npz", on.tensor())
    return call(sa.load, path, device=on.device)


def _read_points(on: Inputs) -> Call:
    (path := on.folder / "points.txt").write_text("1 2 3 4\n5 6 7 8\n")
    return call(sa.read_points, path, columns=["x", "y", "z", "i"])


GROUPS = [
    Group(
        "files",
        tests_only={
            "save": lambda on: call(sa.save, on.folder / "saved.npz", on.tensor()),
            "load": _load,
            "read_points": _read_points,
        },
    ),
]
