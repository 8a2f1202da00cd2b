"""Points and attributes into the records of a LAS or LAZ file."""

import io
import struct
from typing import Any, BinaryIO

import numpy as np

from ..._core.extras import import_extra
from ..points.columns import AXES, Columns, blocks
from ..points.las import named_fields, open_reader
from .las_file import LasFile, Record, require_compressible
from .values import flattened, require_held, require_numbers, unchanged_in

_FORMATS = (6, 7, 8, 0, 1, 2, 3)  # in order of preference
_SCALES = (1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-9)
_EXTRA_BYTES = b"LASF_Spec", 4
_EXTRA_TYPES = [np.dtype(code) for code in ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8")]
_DESCRIPTOR = struct.Struct("<2xBB32s156x")  # an extra field's type, options and name


def write(
    file: BinaryIO, points: np.ndarray, attributes: Columns, like: str | None, compressed: bool
) -> None:
    require_held(np.isfinite(points), points, "a coordinate", "which LAS cannot hold; drop that point")
    for name, values in attributes.items():
        require_numbers(values, name)
    las = _new(points, attributes) if like is None else _like(like)
    _, fields = _parsed(las)
    columns = flattened(attributes, whole=fields)
    _add_fields(las, {name: values for name, values in columns.items() if name.strip().lower() not in fields})
    columns = {name.strip().lower(): values for name, values in columns.items()}
    for name in "return_number", "number_of_returns":  # 0 is not a valid return
        columns.setdefault(name, np.broadcast_to(np.uint8(1), len(points)))
    header, fields = _parsed(las)

    def records(start: int, rows: int) -> np.ndarray:
        block = import_extra("laspy", "io").PackedPointRecord.zeros(rows, header.point_format)
        for axis, values, scale, offset in zip(AXES, points.T, header.scales, header.offsets, strict=True):
            block[axis.upper()] = _scaled(values[start : start + rows], scale, offset, "i4", axis, start)
        for name, values in columns.items():
            _store(block, header.point_format[fields[name]], values[start : start + rows], name, start)
        return block.array

    if compressed:
        require_compressible(las.point_format, [columns.get("scanner_channel", np.zeros(1))])
    ends = np.array([points.min(axis=0), points.max(axis=0)] if len(points) else [header.offsets] * 2, float)
    low, high = np.round((ends - header.offsets) / header.scales) * header.scales + header.offsets
    by_return = [int(np.count_nonzero(columns["return_number"] == number)) for number in range(1, 16)]
    las.describe(len(points), by_return, low, high)
    las.write(file, (records(*block) for block in blocks(len(points))), compressed)


def _new(points: np.ndarray, attributes: Columns) -> LasFile:
    """In the point format that has fields for the most attributes."""
    laspy, names = import_extra("laspy", "io"), {name.strip().lower() for name in attributes}
    best = max(_FORMATS, key=lambda number: len(names & {*laspy.PointFormat(number).dimension_names}))
    header = laspy.LasHeader(point_format=best)
    header.generating_software, header.global_encoding.wkt = "sparsearr", best >= 6  # as the standard demands
    header.scales, header.offsets = np.transpose(
        [_scaling(*pair) for pair in zip(points.T, AXES, strict=True)]
    )
    header.write_to(written := io.BytesIO())
    return LasFile(bytearray(written.getvalue()), [], b"", [])


def _scaling(values: np.ndarray, axis: str) -> tuple[float, float]:
    """The coarsest scale that loses nothing, as that compresses best, or else the finest; and an offset."""
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)
    offset = float(np.round(low / 2 + high / 2))
    if not (scales := [scale for scale in _SCALES if max(high - offset, offset - low) / scale < 2**31 - 1]):
        raise ValueError(
            f"{axis} runs from {low} to {high}, too far for LAS to hold millimetres; split the cloud"
        )
    rounding = float(np.spacing(values.dtype.type(max(-low, high)))) * (2 if values.dtype == float else 0.5)
    for scale in scales[:-1]:
        parts = (values[start : start + rows].astype(float) for start, rows in blocks(len(values)))
        if all((abs(np.round((p - offset) / scale) * scale + offset - p) <= rounding).all() for p in parts):
            return scale, offset
    return scales[-1], offset


def _like(name: str) -> LasFile:
    with open(name, "rb") as file:
        try:
            if file.peek(4)[:4] != b"LASF":
                raise ValueError("it is not a LAS or LAZ file")
            open_reader(file)  # for its checks
            return LasFile.read(file)
        except ValueError as error:
            raise ValueError(f"like is {name}, but {error}") from error


def _parsed(las: LasFile) -> tuple[Any, dict[str, str]]:
    """laspy's header, and its name for each column."""
    header = import_extra("laspy", "io").LasHeader.read_from(io.BytesIO(las.opening()))
    return header, named_fields(header)


def _add_fields(las: LasFile, columns: Columns) -> None:
    """Describe extra fields after those that the points already have."""
    if not columns:
        return
    layout = _parsed(las)[0].point_format
    records, extras = [r for r in las.records if r.key == _EXTRA_BYTES], list(layout.extra_dimensions)
    undescribed, added = len(extras) - sum(len(r.data) for r in records) // _DESCRIPTOR.size, b""
    if undescribed == 1 and extras[-1].num_bytes < 256:
        added += _DESCRIPTOR.pack(0, extras[-1].num_bytes, b"ExtraBytes")
    elif undescribed:
        raise ValueError(
            f"like's records do not describe its points, so {next(iter(columns))} cannot be added"
        )
    size = las.point_size
    for name, values in columns.items():
        if len(name.encode()) > 32 or name in layout.dtype().names:
            raise ValueError(
                f"a LAS name has up to 32 bytes and is not one of the format's own; rename {name!r}"
            )
        dtype = np.dtype("u1") if values.dtype == bool else values.dtype
        added += _DESCRIPTOR.pack(_EXTRA_TYPES.index(dtype) + 1, 0, name.encode())
        size += dtype.itemsize
    if not records:
        las.records += (records := [Record.new(*_EXTRA_BYTES)])
    records[-1].data += added
    if len(records[-1].data) >= 1 << 16:
        raise ValueError(f"LAS holds up to {(1 << 16) // _DESCRIPTOR.size} extra fields; write .npz")
    struct.pack_into("<H", las.header, 105, size)


def _store(block: Any, field: Any, values: np.ndarray, name: str, first_row: int) -> None:
    """Put a column into a field of laspy's."""
    if values.size != len(values) * field.num_elements:
        raise ValueError(f"LAS has {field.num_elements} of {name} for each point, not {values.shape[1:]}")
    values = values.reshape(len(values), *field.dtype.shape if field.dtype else ())
    dtype = field.dtype.base if field.dtype else np.dtype("u1")
    if field.scales is not None:
        block.array[field.name] = _scaled(values, field.scales, field.offsets, dtype, name, first_row)
        return
    held, kind = unchanged_in(values, dtype), f"{dtype}"
    if field.dtype is None:  # some bits of a byte
        held, kind = held & (values <= field.max), f"0 to {field.max}"
    require_held(held, values, name, f"but LAS holds {kind} there; scale or rename it", first_row)
    block[field.name] = values.astype(dtype)


def _scaled(values: np.ndarray, scale: Any, offset: Any, dtype: Any, name: str, first_row: int) -> np.ndarray:
    steps = (values.astype(np.float64) - offset) / scale
    steps = steps if np.dtype(dtype).kind == "f" else np.round(steps)
    reason = f"which is out of range with a scale of {scale} and an offset of {offset}"
    require_held(unchanged_in(steps, dtype), values, name, reason, first_row)
    return steps.astype(dtype)
