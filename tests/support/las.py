"""LAS files as bytes, and as LASzip reads them."""

import struct

import laspy


def records_of(path):
    """Each variable-length record, whole, except the one that describes the compression."""
    data, found = path.read_bytes(), []
    at, _, count = struct.unpack_from("<HII", data, 94)
    groups = [(at, count, 54, "<H")]
    groups += [(*struct.unpack_from("<QI", data, 235), 60, "<Q")] if data[25] >= 4 else []
    for at, count, head, length in groups:
        for _ in range(count):
            found.append(data[at : (at := at + head + struct.unpack_from(length, data, at + 20)[0])])
    return [record for record in found if not record[2:].startswith(b"laszip")]


def by_laszip(path):
    return laspy.read(path, laz_backend=laspy.LazBackend.Laszip)
