"""The bytes of a LAS or LAZ file around its points.

laspy rewrites each record that it understands, and loses class names and stated ranges in doing so. Here the
records stay bytes. The offsets into the header are those of the LAS specification.
"""

import struct
from collections.abc import Iterable
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from ..._core.extras import import_extra
from ..points.binary import damaged, size_of

_LASZIP = b"laszip encoded", 22204
_COMPRESSED = 0x80  # a bit of the point format
_INTERNAL_WAVEFORMS = 2  # a bit of the global encoding


@dataclass
class Record:
    """A variable-length record. `head` has its user, its number, a place for its length and a description."""

    head: bytes
    data: bytes

    @classmethod
    def new(cls, user: bytes, number: int, data: bytes = b"") -> "Record":
        return cls(struct.pack("<2x16sH34x", user, number), data)

    @property
    def key(self) -> tuple[bytes, int]:
        return self.head[2:18].partition(b"\0")[0], int.from_bytes(self.head[18:20], "little")

    def __bytes__(self) -> bytes:
        return (
            self.head[:20]
            + len(self.data).to_bytes(len(self.head) - 52, "little")
            + self.head[-32:]
            + self.data
        )


@dataclass
class LasFile:
    """All but the points. The index of a COPC file is left out, as it does not fit points written anew."""

    header: bytearray
    records: list[Record]
    padding: bytes
    extended_records: list[Record]

    @classmethod
    def read(cls, file: BinaryIO) -> "LasFile":
        file.seek(94)
        size, start, count = struct.unpack("<HII", file.read(10))
        file.seek(0)
        header = bytearray(file.read(size))
        if header[25] >= 3 and header[6] & _INTERNAL_WAVEFORMS:
            raise ValueError("a copy would lose its waveforms, which lie within it")
        records = _records(file, count, 54, start)
        padding, extended = file.read(max(0, start - file.tell())), []
        if header[25] >= 4 and (place := struct.unpack_from("<QI", header, 235))[1]:
            file.seek(min(place[0], size_of(file)))
            extended = _records(file, place[1], 60, size_of(file))
        return cls(header, records, padding, extended)

    @property
    def point_format(self) -> int:
        return self.header[104] & 0x3F

    @property
    def point_size(self) -> int:
        return int.from_bytes(self.header[105:107], "little")

    def opening(self, compression: bytes | None = None) -> bytes:
        """All that comes before the points. `compression` is the data of a LAZ file's own record."""
        records = [record for record in self.records if record.key != _LASZIP]
        if compression is not None:
            at = next((i for i, record in enumerate(self.records) if record.key == _LASZIP), len(records))
            head = [*self.records, Record.new(*_LASZIP)][at].head
            records.insert(at, Record(head, compression))
        header, rest = self.header.copy(), b"".join(map(bytes, records)) + self.padding
        point_format = self.point_format | _COMPRESSED * (compression is not None)
        struct.pack_into("<IIB", header, 96, len(header) + len(rest), len(records), point_format)
        return bytes(header) + rest

    def describe(self, count: int, by_return: list[int], low: np.ndarray, high: np.ndarray) -> None:
        """Make the header that of other points. `by_return` counts the returns from 1 to 15."""
        for_old_readers = [count, *by_return[:5]] if self.point_format < 6 else [0] * 6
        struct.pack_into("<6I", self.header, 107, *for_old_readers)
        struct.pack_into("<6d", self.header, 179, *np.column_stack([high, low]).ravel())
        if self.header[25] >= 4:
            struct.pack_into("<16Q", self.header, 247, count, *by_return)

    def write(self, file: BinaryIO, blocks: Iterable[np.ndarray], compressed: bool) -> None:
        """`blocks` are arrays of point records."""
        if compressed:
            compression = self._compression()
            file.write(self.opening(compression))
            _compress(file, compression, blocks)
        else:
            file.write(self.opening())
            file.writelines(block.tobytes() for block in blocks)
        if self.header[25] >= 4:
            end = file.seek(0, 2) if self.extended_records else 0
            file.writelines(map(bytes, self.extended_records))
            file.seek(235)
            file.write(struct.pack("<QI", end, len(self.extended_records)))

    def _compression(self) -> bytes:
        extra = self.point_size - import_extra("laspy", "io").PointFormat(self.point_format).size
        settings = import_extra("lazrs", "io").LazVlr.new_for_compression(self.point_format, extra)
        # Each item is a type, a size and a version. lazrs calls that of wave packets 2, which LASzip refuses.
        return settings.record_data().replace(struct.pack("<3H", 9, 29, 2), struct.pack("<3H", 9, 29, 1))


def _records(file: BinaryIO, count: int, head_size: int, end: int) -> list[Record]:
    """Those that lie before `end`. Some writers count more records than they write."""
    records: list[Record] = []
    while len(records) < count and file.tell() + head_size <= end:
        head = file.read(head_size)
        if file.tell() + (length := int.from_bytes(head[20:-32], "little")) > end:
            raise damaged("a variable-length record is longer than its place")
        records.append(Record(head, file.read(length)))
    return [record for record in records if record.key[0] != b"copc"]


class _Output:
    """A file that remembers the system's error, such as a full disk, which lazrs replaces with its own."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.errors = file, list[BaseException]()

    def __getattr__(self, name: str) -> object:
        method = getattr(self._file, name)

        def call(*arguments: object) -> object:
            try:
                return method(*arguments)
            except BaseException as error:
                self.errors.append(error)
                raise

        return call


def _compress(file: BinaryIO, compression: bytes, blocks: Iterable[np.ndarray]) -> None:
    lazrs, output = import_extra("lazrs", "io"), _Output(file)
    try:
        compressor = lazrs.LasZipCompressor(output, lazrs.LazVlr(compression))
        compressor.reserve_offset_to_chunk_table()
        for block in blocks:
            compressor.compress_many(block.tobytes())
        compressor.done()
    finally:
        if output.errors:
            raise output.errors[0]


def require_compressible(point_format: int, channels: Iterable[np.ndarray]) -> None:
    """lazrs garbles the wave packets of points from several scanner channels."""
    if point_format in (9, 10) and len(set().union(*map(np.unique, channels))) > 1:
        raise ValueError("a LAZ file would lose its waveforms, as they are of several scanner channels")
