"""LAS and LAZ, through laspy."""

import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from ..._core.extras import import_extra
from .binary import damaged, library_errors, size_of
from .columns import AXES, Columns, blocks

_SHORTEST_HEADER = 227
_RECORD_HEADER = 54  # of a variable-length record
_EMPTY_LAZ = 64  # more than the bytes that follow the header when there are no points: a table of no chunks


def read(file: BinaryIO) -> Iterator[Columns]:
    reader, fields = open_reader(file)
    for _, rows in blocks(reader.header.point_count):
        with library_errors(), np.errstate(over="raise"):
            records = reader.read_points(rows)
            columns = {name: np.asarray(records[field]) for name, field in fields.items()}
        if len(records) != rows:
            raise damaged(f"it ends before the last of its {reader.header.point_count:,} points")
        yield columns


def open_reader(file: BinaryIO) -> tuple[Any, dict[str, str]]:
    """laspy's reader of a checked file, and its name for each of our columns."""
    laspy = import_extra("laspy", "io")
    opening = file.read(_SHORTEST_HEADER)
    # laspy reads a header that ends early as zeros, and as many records as it claims.
    start, records = struct.unpack_from("<II", opening.ljust(_SHORTEST_HEADER, b"\xff"), 96)
    if not max(_SHORTEST_HEADER, records * _RECORD_HEADER) <= start <= size_of(file):
        raise damaged("it ends before its points start")
    file.seek(0)
    with library_errors():
        # The parallel decoder takes every core, and its threads do not survive a fork.
        reader = laspy.open(file, closefd=False, laz_backend=laspy.LazBackend.Lazrs, read_evlrs=False)
        fields = named_fields(reader.header)
    if reader.header.are_points_compressed:
        _check_chunks(file, reader.header)
    _check_header(reader.header, size_of(file))
    return reader, fields


def named_fields(header: Any) -> dict[str, str]:
    """Lay out the header's extra fields anew: laspy reads only their first record, and fails on a clash."""
    layout, extras = header.point_format, list[Any]()
    left = layout.num_extra_bytes
    for record in header.vlrs.get("ExtraBytesVlr"):
        if (size := sum(extra.type.itemsize for extra in record.type_of_extra_dims())) <= left:
            extras, left = extras + record.type_of_extra_dims(), left - size
    if left:
        extras.append(import_extra("laspy", "io").ExtraBytesParams("extrabytes", f"{left}u1"))
    layout.dimensions = list(layout.standard_dimensions)
    fields = {
        name: name for name in [*AXES, *list(layout.dimension_names)[3:]]
    }  # not the unscaled X, Y and Z
    for number, extra in enumerate(extras):
        name, extra.name = extra.name.strip().lower(), f"extra {number}"
        while name in fields:
            name += "_"
        fields[name] = extra.name
        layout.add_extra_dimension(extra)
    return fields


def _check_chunks(file: BinaryIO, header: Any) -> None:
    """lazrs allocates for as many chunks as the table claims, and ends the process if it cannot."""
    import_extra("lazrs", "io")
    chunk_rows = 0  # or all ones, where chunks differ in length
    for record in header.vlrs.get("LasZipVlr"):
        chunk_rows = int.from_bytes(record.record_data[12:16], "little") % (2**32 - 1)
        if record.record_data.startswith(b"\1\0"):  # an old LAZ is one chunk, but lazrs panics at a size of 0
            record.record_data = (
                record.record_data[:12] + struct.pack("<I", 2**32 - 2) + record.record_data[16:]
            )
            return

    def integer(offset: int, length: int) -> int:
        file.seek(offset)
        return int.from_bytes(file.read(length), "little")

    start, size = header.offset_to_point_data, size_of(file)
    # A writer that could not seek gives the table's place in the file's last bytes.
    table = next((at for at in (integer(start, 8), integer(size - 8, 8)) if start < at < size), None)
    chunks = integer(table + 4, 4) if table else 0
    if table and chunks > table - start:
        raise damaged(f"it claims {chunks:,} chunks of points in {table - start:,} bytes")
    if (chunks - 1) * chunk_rows > header.point_count:  # the last chunk may be empty
        raise damaged(
            f"its header counts {header.point_count:,} points, but it holds {chunks:,} chunks of them"
        )
    file.seek(start)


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
