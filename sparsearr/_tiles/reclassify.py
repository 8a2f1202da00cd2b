"""Copying a LAS or LAZ file with a new classification, through laspy."""

import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .._extras import need


def is_las(path: Path) -> bool:
    return path.suffix.lower() in (".las", ".laz")


def _opened(path: Path) -> Any:
    laspy = need("laspy", "io")
    return laspy.open(path, laz_backend=laspy.LazBackend.Lazrs)  # the parallel one would take every core


def require_writable(path: Path, greatest: int) -> None:
    """Refuse, before the work and not after it, a file whose copy could not hold everything."""
    with _opened(path) as reader:
        header = reader.header
    if greatest > 31 and header.point_format.id < 6:
        raise ValueError(
            f"its point format, {header.point_format.id}, holds classes up to 31, not {greatest}"
        )
    if header.global_encoding.waveform_data_packets_internal:
        raise ValueError("it holds waveforms, which a copy would lose; leave classes out to get .npy files")


def copy(source: Path, file: BinaryIO, codes: Iterable[np.ndarray]) -> None:
    """All else is kept, except the index of a COPC file, which the points would no longer fit."""
    laspy = need("laspy", "io")
    with _opened(source) as reader:
        header = reader.header
        for records in header.vlrs, header.evlrs or []:
            records[:] = [record for record in records if record.user_id != "copc"]
        options = {"do_compress": header.are_points_compressed, "laz_backend": laspy.LazBackend.Lazrs}
        # Text that is not ASCII was read as bytes, and goes back as it came.
        writer = laspy.LasWriter(file, header, closefd=False, encoding_errors="ignore", **options)
        with contextlib.closing(writer):
            for chunk in codes:
                if len(chunk):
                    points = reader.read_points(len(chunk))
                    points.classification = chunk
                    writer.write_points(points)
            if header.evlrs:
                writer.write_evlrs(header.evlrs)
