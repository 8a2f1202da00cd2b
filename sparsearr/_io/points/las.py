"""LAS and LAZ, through laspy."""

import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from ..._core.extras import import_extra
from .columns import Columns, Names, blocks, by_name, damaged, library_errors, refuse_names, size_of

_SHORTEST_HEADER = 227
_RECORD_HEADER = 54  # of a variable-length record
_EMPTY_LAZ = 64  # more than the bytes that follow the header when there are no points: a table of no chunks


def read(file: BinaryIO, names: Names | None) -> Iterator[Columns]:
    refuse_names(names)
    laspy = import_extra("laspy", "io")
    _check_opening(file)
    with library_errors():
        # The parallel decoder takes every core, and its threads do not survive a fork.
        reader = laspy.open(file, closefd=False, laz_backend=laspy.LazBackend.Lazrs, read_evlrs=False)
    header = reader.header
    if header.are_points_compressed:
        import_extra("lazrs", "io")
        _check_chunk_table(file, header.offset_to_point_data)
    _check_header(header, size_of(file))
    # The first three dimensions are the unscaled integers.
    dimensions = ["x", "y", "z", *list(header.point_format.dimension_names)[3:]]
    for _, rows in blocks(header.point_count):
        with library_errors(), np.errstate(over="raise"):
            records = reader.read_points(rows)
            arrays = [np.asarray(records[name]) for name in dimensions]
        if len(records) != rows:
            raise damaged(f"it ends before the last of its {header.point_count:,} points")
        yield by_name(dimensions, arrays)


def _check_opening(file: BinaryIO) -> None:
    """laspy reads a header that ends early as zeros, and as many records as it claims."""
    opening = file.read(_SHORTEST_HEADER)
    file.seek(0)
    if not opening.startswith(b"LASF"):
        raise ValueError("not a LAS or LAZ file, which would start with LASF")
    if len(opening) < _SHORTEST_HEADER:
        raise damaged("it ends inside its header")
    start, records = struct.unpack_from("<II", opening, 96)
    if not records * _RECORD_HEADER <= start <= size_of(file):
        raise damaged("it ends before its points start")


def _check_chunk_table(file: BinaryIO, start: int) -> None:
    """lazrs allocates for as many chunks as the table claims, and ends the process if it cannot."""

    def integer(offset: int, length: int) -> int:
        file.seek(offset)
        return int.from_bytes(file.read(length), "little")

    position, size = file.tell(), size_of(file)
    # A writer that could not seek gives the table's place in the file's last bytes.
    for table in (integer(start, 8), integer(size - 8, 8)):
        if start < table < size:
            if (chunks := integer(table + 4, 4)) > table - start:
                raise damaged(f"it claims {chunks:,} chunks of points in {table - start:,} bytes")
            break
    file.seek(position)


def _check_header(header: Any, size: int) -> None:
    """laspy only logs that points are missing, and overlooks those that the header does not count."""
    if not (np.isfinite([header.scales, header.offsets]).all() and header.scales.all()):
        raise damaged(f"its scales are {header.scales} and its offsets {header.offsets}")
    start, count = header.offset_to_point_data, header.point_count
    trailers = (header.start_of_first_evlr, header.start_of_waveform_data_packet_record)
    length = min([size, *(offset for offset in trailers if offset >= start)]) - start
    if header.are_points_compressed:
        if count == 0 and length > _EMPTY_LAZ:
            raise damaged(f"its header counts no points, but {length:,} bytes of them follow")
    elif (held := length // header.point_format.size) != count:
        raise damaged(f"its header counts {count:,} points, but it holds {held:,}")
