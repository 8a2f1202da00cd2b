"""Tiling a survey of many files, through a folder on disk."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from . import bins, reclassify
from .bins import Bins, Piece, ReadOptions
from .errors import raise_with_context
from .folder import Folder, stamp_of
from .model import Model
from .scheduler import Scheduler
from .tiling import Key, Tiling


def run(
    model: Model,
    scheduler: Scheduler,
    files: Sequence[Path],
    out: Path,
    options: ReadOptions,
    identity: dict[str, Any],
) -> list[Path]:
    """Do what is not yet done of each step, and give the results' paths."""
    sources = _by_result(files, options)
    binning = model.tiling._asdict() | {"columns": options.columns, "attributes": options.attributes}
    binning["encoding"] = options.encoding
    settings = identity | {
        "reduce": model.reduce,
        "classes": options.classes,
        "named features": model.features is None and bool(options.attributes),
    }
    folder = Folder(out, sources, binning, settings)
    if missing := [name for name in sources if not (out / name).exists()]:
        folder.open()
        indexes = _bin_files(scheduler, folder, sources, model.tiling, options)
        slices, sample = _run_tiles(model, scheduler, folder, indexes, missing, options)
        classified = options.classes is not None
        tasks = [
            (name, (sources[name], out / name, indexes[name].chunks, slices[name], sample, classified))
            for name in missing
        ]
        scheduler.run(
            "writing",
            len(tasks),
            bins.write_file,
            tasks,
            _ignore,
            lambda n, e: raise_with_context(f"writing {out / n}", e),
        )
    folder.close()
    return [out / name for name in sources]


def _by_result(files: Sequence[Path], options: ReadOptions) -> dict[str, Path]:
    sources: dict[str, Path] = {}
    taken: dict[str, int] = {}  # whatever the case, as some file systems ignore it
    for place, file in enumerate(files):
        name = file.name if options.classes is not None and reclassify.is_las(file) else f"{file.stem}.npy"
        if (first := taken.setdefault(name.casefold(), place)) != place:
            raise ValueError(f"{files[first]} and {file} would both give {name}; rename one, or list it once")
        sources[name] = file
    return sources


def _bin_files(
    scheduler: Scheduler, folder: Folder, sources: dict[str, Path], tiling: Tiling, options: ReadOptions
) -> dict[str, Bins]:
    """A file that cannot be read stops the tiles, which may need its points, but not the other files."""
    tasks = [
        (source, (source, folder.bins(source), tiling, options))
        for source in sources.values()
        if not (folder.has_source(source) and bins.index_of(folder.bins(source)).exists())
    ]
    errors: dict[Path, Exception] = {}
    if options.classes is not None:  # which may have changed since these were binned
        checks = [
            (source, (source, options.classes)) for source in sources.values() if folder.has_source(source)
        ]
        scheduler.run(
            "checking", len(checks), reclassify.require_writable, checks, _ignore, errors.__setitem__
        )
    try:
        scheduler.run("reading", len(tasks), bin_and_stamp, tasks, folder.add_source, errors.__setitem__)
    finally:
        folder.save()
    if errors:
        first, *others = sorted(errors)
        more = f" and {len(others) - 9} more" * (len(others) > 9)
        also = f" (and {', '.join(map(str, others[:9]))}{more})" * bool(others)
        raise_with_context(f"reading {first}{also}", errors[first])
    folder.mark_binned()
    return {name: Bins.read(folder.bins(source)) for name, source in sources.items()}


def bin_and_stamp(source: Path, *arguments: Any) -> dict[str, Any]:
    stamp = stamp_of(source)
    bins.bin_file(source, *arguments)
    return stamp


def _run_tiles(
    model: Model,
    scheduler: Scheduler,
    folder: Folder,
    indexes: dict[str, Bins],
    missing: list[str],
    options: ReadOptions,
) -> tuple[dict[str, list[tuple[int, Path, int, int]]], Path]:
    """Run the tiles that the missing results need. Gives each result's slices of them, and one's file."""
    pieces: dict[Key, list[tuple[Bins, Piece]]] = defaultdict(list)
    filled: dict[Key, int] = defaultdict(int)
    slices: dict[str, list[tuple[int, Path, int, int]]] = {name: [] for name in missing}
    needed: dict[Key, Path] = {}
    for name, index in indexes.items():
        for piece in index.pieces:
            pieces[piece.key].append((index, piece))
            start, filled[piece.key] = filled[piece.key], filled[piece.key] + piece.owned
            if piece.owned and name in slices:
                path = needed.setdefault(piece.key, folder.tile(piece.key))
                slices[name].append((piece.chunk, path, start, start + piece.owned))
    needed = needed or {(0, 0, 0): folder.tile((0, 0, 0))}  # an empty tile still tells the channels and type
    keys = sorted(key for key, path in needed.items() if not path.exists())
    sent, record = scheduler.send(model, folder.model), _common_record(list(indexes.values()))

    def task(key: Key) -> Any:
        parts = [(index.path, index.dtype, piece.start, piece.length) for index, piece in pieces[key]]
        return key, (sent, key, parts, record, options, needed[key])

    def failed(key: Key, error: Exception) -> None:
        raise_with_context(model.tiling.describe(key), error)

    scheduler.run("tiles", len(keys), bins.run_tile, map(task, keys), _ignore, failed)
    return slices, next(iter(needed.values()))


def _common_record(indexes: list[Bins]) -> np.dtype:
    """The records that the files would have if they were merged: every tile gets the same attributes."""
    indexes = [index for index in indexes if index.pieces] or indexes[:1]
    attributes = []
    for name in indexes[0].attributes:
        kinds = [index.dtype["attributes"][name] for index in indexes if name in index.attributes]
        if len(kinds) == len(indexes) and len({(kind.shape, kind.base.kind in "SU") for kind in kinds}) == 1:
            attributes.append((name, np.result_type(*{kind.base for kind in kinds}), kinds[0].shape))
    points = np.result_type(*{index.dtype["point"].base for index in indexes})
    return bins.record_of([("point", points, (3,)), *attributes])


def _ignore(label: Any, result: Any) -> None:
    """The task has left its result on disk."""
