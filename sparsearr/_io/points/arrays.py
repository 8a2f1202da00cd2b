"""Plain arrays: .npy, .npz and raw float32."""

import math
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from .columns import (
    AXES,
    Columns,
    Names,
    blocks,
    by_name,
    damaged,
    fields_of,
    library_errors,
    positional_names,
    refuse_names,
    size_of,
)

_USUAL_NAMES = ("points", "pc", "xyz")
# A (3, N) array with more columns than this is a cloud on its side, not three points with attributes.
_MAX_ATTRIBUTES = 16
_EXPECTED = "expected numbers of shape (N, 3), one row of x, y, z a point"


def read_raw(file: BinaryIO, names: Names | None) -> Iterator[Columns]:
    if names is None:
        raise ValueError(
            "a raw file does not say how many float32 values make a point; name them with `columns`, as in "
            "x,y,z,intensity for KITTI or x,y,z,intensity,ring for nuScenes"
        )
    count, rest = divmod(size_of(file), 4 * len(names))
    if rest:
        raise ValueError(
            f"its {size_of(file):,} bytes are no whole number of points of {len(names)} float32 values; "
            "either `columns` is wrong or the file is truncated"
        )
    for _, rows in blocks(count):
        yield by_name(names, _take(file, np.dtype("<f4"), rows, len(names)).T)


def read_npy(file: BinaryIO, names: Names | None) -> Iterator[Columns]:
    _check_signature(file, b"\x93NUMPY")
    formats = np.lib.format
    with library_errors():
        short = formats.read_magic(file) == (1, 0)
        shape, fortran, dtype = (formats.read_array_header_1_0 if short else formats.read_array_header_2_0)(
            file
        )
    if not _is_cloud(dtype, shape, names):
        raise ValueError(f"it holds {dtype} of shape {shape}; {_EXPECTED}")
    body = file.tell()
    if min(shape) < 0 or math.prod(shape) * dtype.itemsize != size_of(file) - body:
        raise damaged(f"it claims {dtype} of shape {shape}, but holds {size_of(file) - body:,} bytes")
    for start, rows in blocks(shape[0]):
        if fortran and len(shape) == 2:
            block = np.empty((rows, shape[1]), dtype, order="F")
            for column in range(shape[1]):
                file.seek(body + (column * shape[0] + start) * dtype.itemsize)
                block[:, column] = _take(file, dtype, rows)
        else:
            block = _take(file, dtype, rows, *shape[1:])
        yield _columns(block, names)


def read_npz(file: BinaryIO, names: Names | None) -> Iterator[Columns]:
    """The cloud is one member, or the members x, y and z. Others with a row for each point are attributes."""
    _check_signature(file, b"PK")
    with library_errors(), np.load(file, allow_pickle=False) as archive:
        members = {key: np.asarray(archive[key]) for key in archive.files}
    axes = [key for key in members if key.lower() in AXES and members[key].ndim == 1]
    if len(axes) == len(AXES):
        refuse_names(names)
        if len({len(members[key]) for key in axes}) > 1:
            raise ValueError("its x, y and z differ in length")
        columns = by_name(axes, [members.pop(key) for key in axes])
    else:
        columns = _columns(members.pop(_cloud_key(members, names)), names)
    others = {key: array for key, array in members.items() if array.shape[:1] == columns["x"].shape[:1]}
    # Labels are often saved as `y`, beside the points.
    keys = [f"{key}_" if key.lower() in columns else key for key in others]
    yield by_name([*columns, *keys], [*columns.values(), *others.values()])


def _cloud_key(members: Columns, names: Names | None) -> str:
    clouds = [key for key, array in members.items() if _is_cloud(array.dtype, array.shape, names)]
    if not clouds:
        found = ", ".join(f"{array.dtype} of shape {array.shape}" for array in members.values())
        raise ValueError(f"it holds {found or 'no array'}; {_EXPECTED}")
    keys = [key for usual in _USUAL_NAMES for key in clouds if key.lower() == usual][:1] or clouds
    if len(keys) > 1:
        raise ValueError(f"it holds several clouds ({', '.join(keys)}); name the one to use 'points'")
    return keys[0]


def _is_cloud(dtype: np.dtype[Any], shape: tuple[int, ...], names: Names | None) -> bool:
    if dtype.names is not None:
        return len(shape) == 1 and not dtype.hasobject
    if dtype.kind not in "fiu" or len(shape) != 2:
        return False
    rows, width = shape
    return width >= 3 and (names is not None or rows != 3 or width <= _MAX_ATTRIBUTES)


def _columns(array: np.ndarray, names: Names | None) -> Columns:
    if array.dtype.names is None:
        return by_name(positional_names(array.shape[1], names), array.T)
    refuse_names(names)
    return fields_of(array)


def _check_signature(file: BinaryIO, signature: bytes) -> None:
    if file.read(len(signature)) != signature:
        raise ValueError("not a .npy or .npz file")
    file.seek(0)


def _take(file: BinaryIO, dtype: np.dtype[Any], *shape: int) -> np.ndarray:
    return np.frombuffer(file.read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)
