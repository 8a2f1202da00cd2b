"""Copying a LAS or LAZ file with a new classification."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from .._io.points.columns import BLOCK_ROWS
from .._io.points.las import open_reader
from .._io.writers.las_file import LasFile, require_compressible


def is_las(path: Path) -> bool:
    return path.suffix.lower() in (".las", ".laz")


def require_writable(path: Path, classes: Sequence[int] | None) -> None:
    """Refuse, before the work and not after it, a file whose copy could not hold everything."""
    if classes is None or not is_las(path):
        return
    with path.open("rb") as file:
        reader, _ = open_reader(file)
        if max(classes) > 31 and (point_format := reader.header.point_format.id) < 6:
            raise ValueError(f"its point format, {point_format}, holds classes up to 31, not {max(classes)}")
        try:
            if reader.header.are_points_compressed:
                channels = (points.scanner_channel for points in reader.chunk_iterator(BLOCK_ROWS))
                require_compressible(reader.header.point_format.id, channels)
            LasFile.read(file)
        except ValueError as error:
            raise ValueError(f"{error}; leave classes out to get .npy files") from error


def copy(source: Path, target: BinaryIO, classes: Iterable[np.ndarray]) -> None:
    """All else is kept byte for byte, except the index of a COPC file and how a LAZ file is compressed."""
    with source.open("rb") as file:
        las = LasFile.read(file)
        file.seek(0)
        reader, _ = open_reader(file)

        def records() -> Iterator[np.ndarray]:
            for chunk in filter(len, classes):
                points = reader.read_points(len(chunk))
                points.classification = chunk
                yield points.array

        las.write(target, records(), reader.header.are_points_compressed)
