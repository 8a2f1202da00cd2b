"""The three kinds of task on a survey's files: binning a file, running a tile, and writing a file's results.

A file is read once, in chunks. Each chunk's points are written out tile by tile, halos included, and each
such run of records is a piece. A tile's task reads its own pieces, and saves the results of the points that
it owns in the same order. So a chunk's results are put together again from one slice of each of its tiles'.
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from .._core import dtypes
from .._io import atomic
from .._io.points import read_chunks
from . import reclassify
from .model import Model, require_alike
from .tiling import Key, Tiling

_AXES = ("x", "y", "z")


class ReadOptions(NamedTuple):
    """What to keep of a file: these `attributes`, or all. With no function, they are the features."""

    columns: Sequence[str] | None
    attributes: Sequence[str] | None
    classes: Sequence[int] | None
    encoding: str | None


class Piece(NamedTuple):
    """`length` records from `start` on in a file's bins, of which the tile owns `owned`."""

    key: Key
    chunk: int
    start: int
    length: int
    owned: int


class Bins(NamedTuple):
    """The index of one file's records, with the number of points in each of its chunks."""

    path: Path
    dtype: np.dtype
    chunks: list[int]
    pieces: list[Piece]

    @classmethod
    def read(cls, path: Path) -> "Bins":
        index = json.loads(index_of(path).read_bytes())
        pieces = [Piece(tuple(key), *numbers) for key, *numbers in index["pieces"]]
        return cls(path, record_of(index["fields"]), index["chunks"], pieces)

    @property
    def attributes(self) -> tuple[str, ...]:
        return self.dtype["attributes"].names or ()


def index_of(path: Path) -> Path:
    """It is written last, so it shows that the records are whole."""
    return path.with_suffix(".json")


def record_of(fields: Sequence[Sequence[Any]]) -> np.dtype:
    """From the name, type and shape of the points, and then of each attribute."""
    point, *attributes = [(name, kind, tuple(shape)) for name, kind, shape in fields]
    return np.dtype([("row", "<i4"), ("site", "<i4", (3,)), point, ("attributes", attributes)])


def bin_file(source: Path, path: Path, tiling: Tiling, options: ReadOptions) -> None:
    chunks: list[int] = []
    pieces, written, fields = [], 0, []
    with atomic.replacing(path) as file:
        for points, attributes in read_chunks(source, tiling.chunk, options.columns, options.encoding):
            kept = _kept_attributes(source, points, attributes, options)
            fields = [(name, a.dtype.str, a.shape[1:]) for name, a in [("point", points), *kept.items()]]
            rows, sites = tiling.sites(points, sum(chunks))
            records = np.empty(len(rows), record_of(fields))
            records["row"], records["site"], records["point"] = rows, sites, points[rows]
            for name, values in kept.items():
                records["attributes"][name] = values[rows]
            whole = records.view(f"V{records.itemsize}")  # which NumPy copies much faster than fields
            for key, chosen in tiling.members(sites):
                owned = int(np.count_nonzero(tiling.owned(key, sites[chosen])))
                pieces.append(Piece(key, len(chunks), written, len(chosen), owned))
                written += file.write(whole[chosen].tobytes()) // records.itemsize
            if not chunks:  # the reader has the better messages for a damaged file, so it goes first
                reclassify.require_writable(source, options.classes)
            chunks.append(len(points))
    with atomic.replacing(index_of(path)) as file:
        file.write(json.dumps({"fields": fields, "chunks": chunks, "pieces": pieces}).encode())


def _kept_attributes(
    source: Path, points: np.ndarray, attributes: dict[str, Any], options: ReadOptions
) -> dict[str, Any]:
    if options.attributes is None:
        return {name: values for name, values in attributes.items() if not values.dtype.hasobject}
    available = dict(zip(_AXES, points.T, strict=True)) | attributes
    for name in options.attributes:
        if name not in available:
            raise ValueError(f"{source} has no attribute {name!r}; it has {', '.join(available)}")
    return {name: available[name] for name in options.attributes}


def run_tile(
    model: Model,
    key: Key,
    pieces: Sequence[tuple[Path, np.dtype, int, int]],
    record: np.dtype,
    options: ReadOptions,
    path: Path,
) -> None:
    """`record` has the attributes that all files have, each in a type that holds any file's."""
    parts = [_read(*piece) for piece in pieces] or [np.empty(0, record)]
    rows, sites, points = (
        np.concatenate([part[name] for part in parts], dtype=record[name].base)
        for name in ("row", "site", "point")
    )
    attributes = {
        name: np.concatenate(
            [part["attributes"][name] for part in parts], dtype=record["attributes"][name].base
        )
        for name in record["attributes"].names or ()
    }
    del parts
    if model.features is not None:
        features = model.features(points, attributes)
    elif options.attributes:
        columns = [attributes[name] for name in options.attributes]
        features = np.column_stack(columns).astype(np.result_type(np.float32, *columns))
    else:
        features = np.ones(len(points), np.float32)
    owned, values = model.run(key, sites, features)
    if options.classes is not None:
        values = _classified(values, options.classes)
    elif values.dtype.name == "bfloat16":  # which a .npy file cannot name
        values = values.astype(dtypes.FLOAT32)
    results = np.empty(len(values), [("row", "<i4"), ("value", values.dtype, values.shape[1:])])
    results["row"], results["value"] = rows[owned], values
    with atomic.replacing(path) as file:  # np.save would drop a full disk's errno
        npy.write_array_header_1_0(file, npy.header_data_from_array_1_0(results))
        file.write(results.tobytes())


def _read(path: Path, dtype: np.dtype, start: int, count: int) -> np.ndarray:
    records = np.fromfile(path, dtype, count, offset=start * dtype.itemsize)
    if len(records) != count:
        raise ValueError(f"{path} has been cut short; delete {index_of(path)} to make it again")
    return records


def _classified(values: np.ndarray, classes: Sequence[int]) -> np.ndarray:
    if values.shape[1] != len(classes):
        raise ValueError(f"fn gives {values.shape[1]} channels, but there are {len(classes)} classes")
    if (values != values).any():
        raise ValueError("fn gives NaN, which has no class")
    return np.array(classes, np.uint8)[values.argmax(axis=1)][:, None]


def write_file(
    source: Path,
    target: Path,
    chunks: Sequence[int],
    slices: Sequence[tuple[int, Path, int, int]],
    sample: Path,
    classified: bool,
) -> None:
    """Each of `slices` is a chunk, a tile's file and a range of that. `sample` is any tile's file."""
    like = np.array(np.load(sample, mmap_mode="r")["value"][:0])

    def results() -> Iterator[np.ndarray]:
        remaining = sorted(slices, reverse=True)
        for chunk, count in enumerate(chunks):
            values = np.zeros((count, like.shape[1]), like.dtype)
            while remaining and remaining[-1][0] == chunk:
                _, path, start, stop = remaining.pop()
                part = np.load(path, mmap_mode="r")[start:stop]
                require_alike(f"the tile {path.stem}", part["value"], like)
                values[part["row"]] = part["value"]
            yield values[:, 0] if classified else values

    with atomic.replacing(target) as file:
        if classified and reclassify.is_las(source):
            reclassify.copy(source, file, results())
        else:
            shape = (sum(chunks), *(() if classified else like.shape[1:]))
            npy.write_array_header_1_0(
                file, {"descr": like.dtype.str, "fortran_order": False, "shape": shape}
            )
            file.writelines(values.tobytes() for values in results())
