"""Plain arrays: .npy, .npz and raw float32."""

import contextlib
import re
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from .binary import damaged, library_errors, size_of
from .columns import AXES, Columns, Names, blocks, by_name, positional_names, refuse_names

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
        yield by_name(names, np.fromfile(file, "<f4", rows * len(names)).reshape(rows, len(names)).T)


def read_npy(file: BinaryIO, names: Names | None) -> Iterator[Columns]:
    with _numpy_errors():
        array = np.load(file.name, mmap_mode="r")
    if not _is_cloud(array, names):
        raise ValueError(f"it holds {array.dtype} of shape {array.shape}; {_EXPECTED}")
    if array.offset + array.nbytes != size_of(file):
        raise damaged("it holds more than its header counts")
    for start, rows in blocks(len(array)):
        yield _columns(np.asarray(array[start : start + rows]), names)


def read_npz(file: BinaryIO, names: Names | None) -> Iterator[Columns]:
    """The cloud is one member, or the members x, y and z. Others with a row for each point are attributes."""
    with _numpy_errors(), np.load(file, allow_pickle=False) as archive:
        # By the whole name, or NumPy would give the member `a` for `a.npy` too.
        members = {name.removesuffix(".npy"): np.asarray(archive[name]) for name in archive.zip.namelist()}
    if "sparsearr" in members and "coords" in members:
        raise ValueError("sparsearr.save wrote it, so it holds sites, not points; use sparsearr.load")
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


@contextlib.contextmanager
def _numpy_errors() -> Iterator[None]:
    """A file of pickled objects is sound, though NumPy refuses it with the same type of error."""
    try:
        with library_errors():
            yield
    except ValueError as error:
        if not re.search("Object arrays|Python objects", str(error)):
            raise
        raise ValueError(
            "it holds pickled Python objects, which could run code; save only arrays of numbers or text"
        ) from None


def _cloud_key(members: Columns, names: Names | None) -> str:
    clouds = [key for key, array in members.items() if _is_cloud(array, names)]
    if not clouds:
        found = ", ".join(f"{array.dtype} of shape {array.shape}" for array in members.values())
        raise ValueError(f"it holds {found or 'no array'}; {_EXPECTED}")
    keys = [key for usual in _USUAL_NAMES for key in clouds if key.lower() == usual][:1] or clouds
    if len(keys) > 1:
        raise ValueError(f"it holds several clouds ({', '.join(keys)}); name the one to use 'points'")
    return keys[0]


def _is_cloud(array: np.ndarray, names: Names | None) -> bool:
    if array.dtype.names is not None:
        return array.ndim == 1
    on_its_side = names is None and array.shape[:1] == (3,) and array.size > 3 * _MAX_ATTRIBUTES
    return array.dtype.kind in "fiu" and array.ndim == 2 and array.shape[1] >= 3 and not on_its_side


def _columns(array: np.ndarray, names: Names | None) -> Columns:
    if array.dtype.names is None:
        return by_name(positional_names(array.shape[1], names), array.T)
    refuse_names(names)
    return by_name(array.dtype.names, (array[name] for name in array.dtype.names))
