"""Saving and loading tensors and grids. docs/reference/files.md has the format."""

import errno
import io
import json
import math
import os
import struct
import tokenize
import warnings
import zipfile
from typing import Any, BinaryIO

import numpy as np

from .._core import backends, checks, dtypes, internal
from .._core.backends import CPU
from .._core.frames import Frame
from .._core.grid import Grid, grid_of
from .._core.tensor import SparseTensor
from .atomic import FilePath, file_name, replacing
from .points import SUFFIXES

_VERSION = 1
_HEADER = "sparsearr"
_PIECE = 1 << 20  # bytes read at a time, and more than any array's header takes
_NPY_HEADERS = {(1, 0): np.lib.format.read_array_header_1_0, (2, 0): np.lib.format.read_array_header_2_0}
# What zipfile, json, NumPy and our own checks raise for bad contents.
_BAD_CONTENTS = (
    ArithmeticError,
    EOFError,
    LookupError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
    struct.error,
    tokenize.TokenError,
    zipfile.BadZipFile,
)


class _Unreadable(Exception):
    """A file that may be sound, but is not for this version to read."""


def save(path: FilePath, x: SparseTensor | Grid) -> None:
    """Save a sparse tensor or a grid in sparsearr's own ``.npz`` format, for `load`.

    The file is written under another name and then renamed, so a failure leaves an earlier one as it was.

    Parameters
    ----------
    path : str or path-like
        The file's exact name. The ending of another format, such as ``.laz``, gives a warning.
    x : SparseTensor or Grid
        From any device. Kernel maps and other caches are not saved.

    See Also
    --------
    load : Read it back.
    write_points : Write the cells' centres for other programs.

    Examples
    --------
    >>> sa.save("scan.npz", sa.SparseTensor([[4, -1]], np.float32([1.5])))
    >>> sa.load("scan.npz").coords.tolist()
    [[4, -1]]
    """
    if isinstance(path, SparseTensor | Grid):
        raise TypeError("the path comes first: save(path, x)")
    grid = grid_of(x, "x")
    if (suffix := os.path.splitext(file_name(path))[1].lower()) in set(SUFFIXES) - {".npz", ".bin"}:
        warnings.warn(
            f"save writes sparsearr's own .npz format, which no program opens as {suffix}; use write_points "
            "for other programs, or a name that ends in .npz",
            RuntimeWarning,
            stacklevel=2,
        )
    to_host = internal.backend(grid).arrays.to_host
    sites = to_host(internal.sites(grid))
    header = {"version": _VERSION, "kind": "grid", **internal.frame(grid)._asdict()}
    arrays: dict[str, Any] = {"coords": CPU.arrays.copy(sites[:, 1:]), "batch": CPU.arrays.copy(sites[:, 0])}
    if isinstance(x, SparseTensor):
        header |= {"kind": "tensor", "dtype": x.dtype.name}
        features = to_host(x.features)
        arrays["features"] = features.view(np.uint16) if x.dtype.name == "bfloat16" else features
    arrays[_HEADER] = np.array(json.dumps(header).encode())
    with replacing(path) as file:
        np.savez(file, **arrays)


def load(path: FilePath, *, device: str = "cpu") -> SparseTensor | Grid:
    """Load the sparse tensor or grid that `save` wrote. Nothing in the file is run or trusted.

    Parameters
    ----------
    path : str or path-like
        A file from `save`, of this version or any earlier one.
    device : str
        ``"cpu"``, ``"cuda"`` or such as ``"cuda:1"``.

    Returns
    -------
    SparseTensor or Grid
        What was saved, with the same bits, row order and options.

    Raises
    ------
    ValueError
        If the file is damaged, foreign or of a newer format.

    See Also
    --------
    save : Write such a file.
    read_points : Read another program's point cloud.

    Examples
    --------
    >>> sa.save("grid.npz", sa.Grid([[4, -1]], voxel_size=0.5))
    >>> sa.load("grid.npz").centers().tolist()
    [[2.25, -0.25]]
    """
    name, backend = file_name(path), backends.named(device)
    with open(name, "rb") as file:
        try:
            value = _read(file)
        except _Unreadable as reason:
            raise ValueError(f"{name} {reason}") from None
        except (*_BAD_CONTENTS, OSError) as error:
            if isinstance(error, OSError) and error.errno != errno.EINVAL:  # that is a seek to a bad offset
                raise
            raise ValueError(f"{name} is truncated or damaged ({error}); copy or save it again") from error
    return internal.grid_on(value, backend) if isinstance(value, Grid) else value.to(device)


def _read(file: BinaryIO) -> SparseTensor | Grid:
    foreign = _Unreadable("is not a file that sparsearr.save wrote; for a point cloud, use read_points")
    if not b"PK\x03\x04".startswith(file.read(4)):
        raise foreign
    size = os.fstat(file.fileno()).st_size
    with zipfile.ZipFile(file) as archive:
        if f"{_HEADER}.npy" not in archive.namelist():
            raise foreign
        header = _header(_array(archive, _HEADER, size))
        coords, batch = _array(archive, "coords", size), _array(archive, "batch", size)
        grid = Grid(coords, batch, **{option: header[option] for option in Frame._fields})
        if header["kind"] == "grid":
            return grid
        return SparseTensor(grid, _features(_array(archive, "features", size), header["dtype"]))


def _header(text: np.ndarray) -> dict[str, Any]:
    header = json.loads(text.item())
    if not isinstance(header, dict):
        raise ValueError("its header is not a JSON object")
    version = checks.integer(header.get("version"), "its version", 1)
    if version > _VERSION:
        raise _Unreadable(
            f"has format version {version}, which is newer than this sparsearr reads (up to {_VERSION}); "
            "upgrade sparsearr"
        )
    kind = checks.choice(header.get("kind"), "its kind", ("grid", "tensor"))
    if missing := {*Frame._fields, *["dtype"] * (kind == "tensor")} - header.keys():
        raise ValueError(f"its header lacks {', '.join(sorted(missing))}")
    return header


def _features(stored: np.ndarray, dtype: Any) -> np.ndarray:
    if stored.dtype.name != ("uint16" if dtype == "bfloat16" else dtype):
        raise ValueError(f"its features are {stored.dtype.name}, but its header says {dtype!r}")
    if dtype != "bfloat16":
        return stored
    try:
        import ml_dtypes
    except ImportError:
        raise _Unreadable("holds bfloat16 features, which need ml_dtypes; install that") from None
    return stored.view(ml_dtypes.bfloat16)


def _array(archive: zipfile.ZipFile, name: str, file_size: int) -> np.ndarray:
    """One member. Its checksum is verified before it is parsed, and no claim in it can size an allocation."""
    entry = archive.getinfo(f"{name}.npy")
    if entry.compress_type != zipfile.ZIP_STORED:
        raise ValueError(f"{name} is compressed, which the format does not allow")
    if entry.file_size > file_size:
        raise ValueError(f"{name} claims {entry.file_size:,} bytes, but the file has {file_size:,}")
    data = CPU.arrays.empty(entry.file_size, np.uint8)
    with archive.open(entry) as member:
        for start in range(0, len(data), _PIECE):
            piece = data[start : start + _PIECE]
            if member.readinto(piece) != len(piece):  # type: ignore[attr-defined]
                raise ValueError(f"{name} ends early")

    opening = io.BytesIO(data[:_PIECE].tobytes())
    shape, fortran, dtype = _NPY_HEADERS[np.lib.format.read_magic(opening)](opening)
    body = data[opening.tell() :]
    if not (dtype.kind == "S" if name == _HEADER else dtypes.is_number(dtype)):
        raise ValueError(f"{name} has the type {dtype}")
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != len(body):
        raise ValueError(f"{name} claims the shape {shape} of {dtype}, but holds {len(body):,} bytes")
    return CPU.arrays.contiguous(body.view(dtype).reshape(shape, order="F" if fortran else "C"))
