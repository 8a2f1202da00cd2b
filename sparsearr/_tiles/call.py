"""The public call, and the checks of its arguments."""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any

import numpy as np

from .._core import backends, checks, reductions
from .._core.tensor import SparseTensor
from .._io import atomic
from ..nn import Layer
from ..ops._quantize import as_given
from ..ops.points import Reduction
from . import in_memory, network, survey
from .bins import Reading
from .engine import Engine
from .model import Model
from .tiling import Tiling


def map_tiles(
    fn: Callable[[SparseTensor], Any],
    source: Any,
    voxel_size: Any,
    features: Any = None,
    *,
    tile: Any,
    halo: Any = None,
    align: Any = 1,
    executor: Any = None,
    origin: Any = 0.0,
    reduce: Reduction = "mean",
    out: Any = None,
    classes: Sequence[int] | None = None,
    attributes: Sequence[str] | None = None,
    columns: Sequence[str] | None = None,
    tag: str | None = None,
    device: str | None = None,
    threads: int | None = None,
    in_flight: int | None = None,
    progress: bool | None = None,
) -> Any:
    """`devoxelize(fn(x), voxel_of_point)` for a cloud too large for one call: one row for each point.

        logits = sa.map_tiles(net, points, 0.5, features, tile=256)
        sa.map_tiles(net, files, 0.5, ["intensity"], tile=256, out="done", classes=[2, 6])

    `fn` gets the voxels of one tile and of `halo` more on each side, and gives a tensor or an array on the
    same rows. `tile`, rounded up to a multiple of `align`, counts voxels too. Each is one integer or one for
    each axis, and an axis whose `tile` is None is not cut. `origin` and `reduce` are as in `voxelize`.
    If `fn` is a network of `sa.nn` layers, it knows its own `halo` and `align`, so both may be left out.

    `source` is a `(P, D)` array, with `features` `(P, C)`, and the result is then an array. Or it is a list
    of point files, with `features` a list of their attributes' names. Each then gets a `.npy` file in the
    folder `out`, and the result is the list of those. Running it again does only what is missing. For either,
    `features` may be a function of a tile's `(points, attributes)`.

    For files only: `classes` has the class of each of `fn`'s channels, and each point gets that of its
    greatest; LAS and LAZ files are then copied with that classification. `attributes` names those that a
    `features` function needs, `columns` is as in `read_points`, and a rerun with another `tag` is refused.

    `executor` is a `concurrent.futures.Executor` or a `dask.distributed.Client`. A task runs `fn` on `device`
    with `threads` threads, and at most `in_flight` tasks are unfinished. `progress` shows or hides the bar.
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
    engine = Engine(executor, in_flight, threads, progress)

    if files is None:
        given = {"out": out, "classes": classes, "attributes": attributes, "columns": columns, "tag": tag}
        if names := [name for name, value in given.items() if value is not None]:
            raise ValueError(f"{names[0]} is only for a source that is a list of files")
        rows = None
        if features is not None and function is None:
            rows = _on_host(features, "features", backend)
            if rows.ndim not in (1, 2) or len(rows) != len(points) or 0 in rows.shape[1:]:
                raise ValueError(f"features must have shape ({len(points)}, channels), not {rows.shape}")
        return backend.arrays.from_host(in_memory.run(model, engine, points, rows))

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
    reading = Reading(_names(columns, "columns"), kept, _classes(classes))
    folder = Path(atomic.file_name(out)).absolute()
    try:
        return survey.run(model, engine, files, folder, reading, {"tag": tag} | network.fingerprint(fn))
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
