"""E57, through pye57's bindings of libE57Format: the valid points of every scan, moved by the scan's pose."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from ..._core.extras import import_extra
from .binary import library_errors
from .columns import AXES, BLOCK_ROWS, Columns, Names, by_name

_CARTESIAN = ("cartesianX", "cartesianY", "cartesianZ")
_SPHERICAL = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")


def read(file: BinaryIO) -> Iterator[Columns]:
    e57 = import_extra("pye57.libe57", "io")
    with library_errors(), contextlib.closing(e57.ImageFile(file.name, "r")) as image:
        scans = list(image.root()["data3D"])
        numbers = (e57.FloatNode, e57.IntegerNode, e57.ScaledIntegerNode)
        prototypes = [e57.StructureNode(scan["points"].prototype()) for scan in scans]
        fields = [[node.elementName() for node in nodes if isinstance(node, numbers)] for nodes in prototypes]
        others = list(
            dict.fromkeys(f for own in fields for f in own if not re.match("cartesian|spherical", f))
        )
        names = [re.sub(r"(?<=[a-z])(?=[A-Z])|:", "_", field.removeprefix("color")) for field in others]
        names = [*AXES, *names, "scan"]
        yield by_name(names, [*np.empty((len(names) - 1, 0)), np.empty(0, np.int32)])
        for number, (scan, own) in enumerate(zip(scans, fields, strict=True)):
            for block in _blocks(e57, image, scan["points"], own):
                points, valid = _positions(block, scan)
                columns = [block.get(field, np.full(len(valid), np.nan))[valid] for field in others]
                yield by_name(names, [*points[valid].T, *columns, np.full(valid.sum(), number, np.int32)])


def _blocks(e57: Any, image: Any, points: Any, fields: Names) -> Iterator[Columns]:
    """As float64, since pye57's own reader has fixed types that are too narrow for 16-bit colours."""
    if not points.childCount():
        return
    arrays, buffers = np.empty((len(fields), BLOCK_ROWS)), e57.VectorSourceDestBuffer()
    for field, array in zip(fields, arrays, strict=True):
        buffers.append(e57.SourceDestBuffer(image, field, array, BLOCK_ROWS, True, True))
    with contextlib.closing(points.reader(buffers)) as reader:
        while rows := reader.read():
            yield dict(zip(fields, arrays[:, :rows], strict=True))


def _positions(block: Columns, scan: Any) -> tuple[np.ndarray, np.ndarray]:
    """The points in the file's frame, and whether each was measured."""
    from scipy.spatial.transform import Rotation

    if cartesian := _CARTESIAN[0] in block:
        points = np.column_stack([block[field] for field in _CARTESIAN])
    else:
        radius, azimuth, elevation = (block[field] for field in _SPHERICAL)
        flat = radius * np.cos(elevation)
        points = np.column_stack([flat * np.cos(azimuth), flat * np.sin(azimuth), radius * np.sin(elevation)])
    if scan.isDefined("pose/rotation") and any(turn := [scan["pose"]["rotation"][k].value() for k in "xyzw"]):
        points = Rotation.from_quat(turn).apply(points)
    if scan.isDefined("pose/translation"):
        points += [scan["pose"]["translation"][axis].value() for axis in AXES]
    state = "cartesianInvalidState" if cartesian else "sphericalInvalidState"
    return points, block.get(state, np.zeros(len(points))) == 0
