"""The public call, and the checks of its arguments. Pickles from version 0.1 name this module."""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError, Executor
from pathlib import Path
from typing import Any

import numpy as np

from .._core import backends, checks, reductions
from .._core.tensor import SparseTensor
from .._interface.types import Array, ArrayLike, FloatPerAxis, IntPerAxis
from .._io import atomic
from .._io.atomic import FilePath
from ..nn import Layer
from ..ops._quantize import as_given
from ..ops.points import Reduction
from . import in_memory, network, on_disk
from .bins import ReadOptions
from .model import FeatureFunction, Model
from .scheduler import DaskClient, Scheduler
from .tiling import Tiling


def map_tiles(
    fn: Callable[[SparseTensor], SparseTensor | ArrayLike],
    source: ArrayLike | FilePath | Iterable[FilePath],
    voxel_size: FloatPerAxis,
    features: ArrayLike | Sequence[str] | FeatureFunction | None = None,
    *,
    tile: IntPerAxis | Sequence[int | None] | None,
    halo: IntPerAxis | None = None,
    align: IntPerAxis = 1,
    executor: Executor | DaskClient | None = None,
    origin: FloatPerAxis = 0.0,
    reduce: Reduction = "mean",
    out: FilePath | None = None,
    classes: Sequence[int] | None = None,
    attributes: Sequence[str] | None = None,
    columns: Sequence[str] | None = None,
    encoding: str | None = None,
    tag: str | None = None,
    device: str | None = None,
    threads: int | None = None,
    in_flight: int | None = None,
    progress: bool | None = None,
) -> Array | list[Path]:
    """Run a network on a point cloud of any size, one tile at a time, with one row of result for each point.

    With a wide enough halo it equals ``devoxelize(fn(x), voxel_of_point)`` on the whole cloud, to rounding.

    Parameters
    ----------
    fn : callable
        From the tensor of one tile and its halo to a tensor or an array on the same rows.
    source : (P, D) array_like or list of paths
        Points, or files for `read_points`.
    voxel_size, origin, reduce
        As in `voxelize`.
    features : (P, C) array_like, list of str or callable, optional
        An array for points, and the names of attributes for files. For either it may be a function of a
        tile's ``(points, attributes)``. By default there is one channel of ones.
    tile : int or one for each axis
        In voxels, rounded up to a multiple of `align`. None leaves an axis uncut.
    halo : int or one for each axis, optional
        The voxels around a tile that its results depend on. A network of `sparsearr.nn` layers knows its own.
    align : int or one for each axis
        The total stride of `fn`, which such a network also knows.
    executor : concurrent.futures.Executor or dask.distributed.Client, optional
        Where the tasks run. By default they run in this process.
    out : path, for files
        The folder of the results. Another call with the same folder does only what is missing.
    classes : sequence of int, optional, for files
        The class of each of `fn`'s channels. A point gets that of its greatest, and LAS and LAZ files are
        copied with that classification.
    attributes : sequence of str, optional, for files
        Those that a `features` function needs. By default it gets all that the files share.
    columns, encoding : optional, for files
        As in `read_points`.
    tag : str, optional, for files
        A name for this version of `fn`. Going on with another is refused.
    device : str, optional
        Where `fn` runs: by default where the points are, and on the CPU for files.
    threads, in_flight : int, optional
        The threads of each task, and the most tasks that are unfinished at once.
    progress : bool, optional
        Whether to show a bar. By default there is one in a terminal or a notebook.

    Returns
    -------
    (P, C_out) array or list of pathlib.Path
        For points, a row for each, with zeros for one that is not finite. For files, each one's result.

    See Also
    --------
    voxelize, devoxelize, read_points

    Examples
    --------
    >>> points = np.float32([[0, 0, 0], [0.5, 0, 0], [90, 0, 0]])
    >>> sa.map_tiles(sa.relu, points, 1.0, np.float32([1, 3, -5]), tile=32, halo=0).tolist()
    [[2.0], [2.0], [0.0]]
    """
    if not callable(fn):
        raise TypeError(f"fn must be a function of a SparseTensor, such as a network, not {fn!r}")
    checks.choice(reduce, "reduce", reductions.MODES)
    files, function = _files(source), features if callable(features) else None
    backend = backends.CPU if files is not None else backends.of(source=source, features=features)
    points = np.empty((0, 3)) if files is not None else _on_host(source, "source", backend)
    if points.ndim != 2:
        raise ValueError(f"source must be a list of files or of shape (points, axes), not {points.shape}")
    ndim = checks.axes(points.shape[1], "source")
    steps = [
        math.lcm(n, fn.align if isinstance(fn, Layer) else 1)
        for n in checks.per_axis(align, "align", ndim, 1)
    ]
    halo = network.own_halo(fn, ndim) if halo is None else halo
    tiling = Tiling.checked(ndim, voxel_size, origin, tile, halo, tuple(steps))
    if points.dtype.kind in "iu":  # float64 would round an origin in nanoseconds
        tiling = tiling._replace(
            voxel_size=tuple(as_given(voxel_size, ndim)), origin=tuple(as_given(origin, ndim))
        )
    if isinstance(fn, Layer):
        network.check_receptive_field(fn, tiling)
    if device is not None and (executor is None or not isinstance(device, str)):
        backends.named(device)  # workers may have a GPU where this process has none
    model = Model(fn, function, tiling, reduce, backend.device if device is None else device)
    scheduler = Scheduler(executor, in_flight, threads, progress)

    if files is None:
        given = {"out": out, "classes": classes, "attributes": attributes, "columns": columns, "tag": tag}
        given["encoding"] = encoding
        if names := [name for name, value in given.items() if value is not None]:
            raise ValueError(f"{names[0]} is only for a source that is a list of files")
        rows = None
        if features is not None and function is None:
            rows = _on_host(features, "features", backend)
            if rows.ndim not in (1, 2) or len(rows) != len(points) or 0 in rows.shape[1:]:
                raise ValueError(f"features must have shape ({len(points)}, channels), not {rows.shape}")
        return backend.arrays.from_host(in_memory.run(model, scheduler, points, rows))

    if out is None:
        raise TypeError("the results for files go to a folder; name it with out=")
    if attributes is not None and function is None:
        raise ValueError("attributes is only for a features function; give the names as features")
    if tag is not None and not isinstance(tag, str):
        raise TypeError(f"tag must be a string, not {tag!r}")
    named = features is not None and function is None
    kept = _names(attributes, "attributes") if function else _names(features, "features") if named else []
    if named and not kept:
        raise ValueError("features names no attribute; leave it out for one channel of ones")
    options = ReadOptions(_names(columns, "columns"), kept, _classes(classes), encoding)
    folder = Path(atomic.file_name(out)).absolute()
    try:
        return on_disk.run(model, scheduler, files, folder, options, {"tag": tag} | network.fingerprint(fn))
    except CancelledError as error:
        raise type(error)(f"{error}. Finished work is kept in {folder}; call again to go on") from error


def _files(source: Any) -> list[Path] | None:
    """The files that `source` lists, or None if it holds points."""
    paths = str | bytes | os.PathLike
    if isinstance(source, paths):
        source = [source]
    if hasattr(source, "__dlpack__") or hasattr(source, "__array__") or not isinstance(source, Iterable):
        return None
    if isinstance(source, range):
        return None
    if isinstance(source, Sequence) and len(source) and not any(isinstance(item, paths) for item in source):
        return None
    files = [Path(atomic.file_name(item)).absolute() for item in source]
    if not files:
        raise ValueError("source lists no files")
    for file in files:
        if file.is_dir():
            raise ValueError(f"{file} is a folder; list its files, as with sorted(folder.glob('*.laz'))")
        file.stat()
    return files if isinstance(source, Sequence) else sorted(files)  # a glob or a set has no fixed order


def _on_host(value: Any, name: str, backend: backends.Backend) -> np.ndarray:
    if isinstance(value, np.memmap) and value.ndim and value.dtype.isnative:
        checks.integer(len(value), f"the number of rows of {name}", 0)
        return checks.host(value, name)  # some columns of a file stay on disk, uncopied
    return backend.arrays.to_host(checks.array(value, name, backend))


def _names(names: Any, what: str) -> list[str] | None:
    if names is None:
        return None
    names = [names] if isinstance(names, str) else names
    if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"for files, {what} must be a list of names, not {type(names).__name__}")
    return [name.lower() for name in names]


def _classes(classes: Any) -> list[int] | None:
    if classes is None:
        return None
    if not checks.length(classes):
        raise ValueError(f"classes must list the class of each of fn's channels, not {classes!r}")
    return [checks.integer(code, "a class", 0, 255) for code in classes]
