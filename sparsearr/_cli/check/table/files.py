"""Reading and writing files."""

import numpy as np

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
            "write_points": lambda on: call(
                sa.write_points, on.folder / "written.csv", on.put(np.eye(3)), {"label": on.put(np.arange(3))}
            ),
            "write_mesh": lambda on: call(
                sa.write_mesh, on.folder / "mesh.ply", on.put(np.eye(3)), on.put(np.array([[0, 1, 2]]))
            ),
        },
    ),
]
