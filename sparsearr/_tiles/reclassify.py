"""Copying a LAS or LAZ file with a new classification, through laspy."""

import contextlib
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .._core.extras import import_extra

# The header's fields that hold for the copy too: from its identity to its date, and its counts to its bounds.
_UNCHANGED = slice(0, 94), slice(107, 227)


def is_las(path: Path) -> bool:
    return path.suffix.lower() in (".las", ".laz")


def _opened(path: Path) -> Any:
    laspy = import_extra("laspy", "io")
    return laspy.open(path, laz_backend=laspy.LazBackend.Lazrs)  # the parallel one would take every core


def _writer(file: BinaryIO, header: Any) -> Any:
    """The index of a COPC file is dropped, as the points would no longer fit it."""
    laspy = import_extra("laspy", "io")
    for records in header.vlrs, header.evlrs or []:
        records[:] = [record for record in records if record.user_id != "copc"]
    if header.version.minor < 2:  # laspy cannot write 1.0, whose layout is that of 1.2
        header.version = laspy.header.Version(1, 2)
    options = {"do_compress": header.are_points_compressed, "laz_backend": laspy.LazBackend.Lazrs}
    # Text that is not ASCII was read as bytes, and goes back as it came.
    return laspy.LasWriter(file, header, closefd=False, encoding_errors="ignore", **options)


def require_writable(path: Path, classes: Sequence[int] | None) -> None:
    """Refuse, before the work and not after it, a file whose copy could not hold everything."""
    if classes is None or not is_las(path):
        return
    with _opened(path) as reader:
        header, kind = reader.header, reader.header.point_format.id
        if max(classes) > 31 and kind < 6:
            raise ValueError(f"its point format, {kind}, holds classes up to 31, not {max(classes)}")
        loses = header.global_encoding.waveform_data_packets_internal
        if header.are_points_compressed and kind in (9, 10):  # lazrs garbles those of several channels
            channels = (np.unique(points.scanner_channel) for points in reader.chunk_iterator(1 << 18))
            loses = loses or len(set().union(*channels)) > 1
        if loses:
            raise ValueError("a copy would lose its waveforms; leave classes out to get .npy files")
        _writer(io.BytesIO(), header).close()


def copy(source: Path, file: BinaryIO, codes: Iterable[np.ndarray]) -> None:
    """All else is kept, except the index of a COPC file."""
    with _opened(source) as reader, contextlib.closing(_writer(file, reader.header)) as writer:
        for chunk in codes:
            if len(chunk):
                points = reader.read_points(len(chunk))
                points.classification = chunk
                writer.write_points(points)
        if reader.header.evlrs:
            writer.write_evlrs(reader.header.evlrs)
    with source.open("rb") as original:  # laspy makes up a missing date, and drops the counts for old readers
        header = original.read(_UNCHANGED[-1].stop)
    for fields in _UNCHANGED:
        file.seek(fields.start)
        file.write(header[fields])
