"""`write_points`, read back here, by laspy with LASzip, by trimesh and by the csv module."""

import csv
import errno
import io
import struct
import tracemalloc
from pathlib import Path

import laspy
import numpy as np
import pytest
import trimesh

import sparsearr as sa
from sparsearr._io.points import columns
from sparsearr._io.writers import las
from tests.support.las import by_laszip, records_of

FILES = Path(__file__).parents[1] / "data/points"
ENDINGS = [".las", ".laz", ".ply", ".csv", ".npz"]


def cloud(count):
    rng = np.random.default_rng(0)
    attributes = {
        "classification": rng.integers(0, 200, count),
        "Intensity": rng.integers(0, 65_536, count).astype(">u2"),
        "score": rng.random(count, np.float32),
        "height": rng.normal(size=count),
        "kept": rng.random(count) < 0.5,
        "tree": rng.integers(-(2**40), 2**40, count),
    }
    return rng.integers(0, 900_000, (count, 3)) / 1000 + [770_000, 6_277_000, -20], attributes


@pytest.mark.parametrize("count", [0, 1, 50])
@pytest.mark.parametrize("ending", ENDINGS)
def test_what_is_written_reads_back_equal(tmp_path, monkeypatch, ending, count):
    monkeypatch.setattr(columns, "BLOCK_ROWS", 16)
    (points, attributes), path = cloud(count), tmp_path / f"a{ending}"
    sa.write_points(path, points, attributes)
    got, read = sa.read_points(path)
    np.testing.assert_allclose(got, points, rtol=0, atol=2e-9 if ending in (".las", ".laz") else 0)
    for name, values in attributes.items():
        np.testing.assert_array_equal(read[name.lower()], values)
    if ending in (".las", ".laz"):
        other = by_laszip(path)
        np.testing.assert_array_equal(other.xyz, got)
        for name, values in attributes.items():
            np.testing.assert_array_equal(other[name.lower()], values)
        assert other.header.are_points_compressed == (ending == ".laz") and other.header.global_encoding.wkt
        assert other.header.number_of_points_by_return.tolist() == [count] + [0] * 14
        if count:
            np.testing.assert_array_equal([other.header.mins, other.header.maxs], [got.min(0), got.max(0)])
    if ending == ".ply" and count:
        np.testing.assert_array_equal(trimesh.load(path, process=False).vertices, points)


@pytest.mark.parametrize(
    ("extent", "corner", "error"), [(1e-2, 45.0, 1e-9), (1e3, 6e6, 1e-6), (4e6, 2e6, 5e-4), (1, 0.0, 1e-9)]
)
def test_las_keeps_what_precision_it_can(tmp_path, extent, corner, error):
    points = corner + np.random.default_rng(0).uniform(0, extent, (100, 3))
    sa.write_points(tmp_path / "a.las", points)
    np.testing.assert_allclose(sa.read_points(tmp_path / "a.las")[0], points, rtol=0, atol=error)


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_tensor_gives_its_centres(tmp_path, device, ending):
    coords, features = np.array([[0, 0, 0], [-1, 2, 3]]), np.float16([[1, 2], [3, 4]])
    x = sa.SparseTensor(*map(device.put, (coords, features, np.arange(2))), voxel_size=0.5, origin=770_000)
    sa.write_points(path := tmp_path / f"a{ending}", x, {"f": x.features})
    points, attributes = sa.read_points(path)
    assert points.tolist() == (770_000.25 + coords / 2).tolist() and attributes["batch"].tolist() == [0, 1]
    got = attributes["f"] if ending == ".npz" else np.column_stack([attributes["f_0"], attributes["f_1"]])
    assert got.tolist() == features.tolist()


def test_colours_are_where_viewers_look(tmp_path):
    colours = dict(zip(["red", "green", "blue"], 255 * np.eye(3, dtype=int), strict=True))
    sa.write_points(tmp_path / "a.ply", np.eye(3), colours)
    assert trimesh.load(tmp_path / "a.ply").colors[:, :3].tolist() == (255 * np.eye(3)).tolist()
    sa.write_points(tmp_path / "a.las", np.eye(3), colours)
    assert by_laszip(tmp_path / "a.las").point_format == laspy.PointFormat(7)


WORDS = [
    "=1+1",
    "+1",
    "-2",
    "@A1",
    "007",
    "1e5",
    "1-2",
    "Mar 5",
    "TRUE",
    "nan",
    "N/A",
    "'x",
    "'7'",
    "=A1&'x'",
]
PLAIN = ["roof", 'a "tall", thin tree', "Bâtiment", "", "5'", "a # b // c"]


@pytest.mark.parametrize(
    "words",
    [
        WORDS + PLAIN,
        ["007", "008"],
        [""] * 300 + ["late"],
        ["a\u2212b", "\u22125"],
        ["at 1 2 3 m", "a;1;2;3;b"],
    ],
)
@pytest.mark.parametrize("ending", [".csv", ".npz"])
def test_text_reads_back_equal(tmp_path, ending, words):
    times = 2**60 + 1 - 2**60 * (np.arange(len(words)) % 2)
    sa.write_points(
        path := tmp_path / f"a{ending}", np.ones((len(words), 3)), {"=note": words, "file": times}
    )
    attributes = sa.read_points(path)[1]
    assert (attributes["=note"].tolist(), attributes["file"].tolist()) == (words, times.tolist())


@pytest.mark.parametrize(
    ("first", "last", "dtype"),
    [(0, 2**60 + 1, "i8"), (-5, -(2**53) - 1, "i8"), (2**60, 2**63 + 1, "u8"), (-(2**63), 1, "i8")],
)
def test_long_integers_read_back_equal_wherever_they_start(tmp_path, first, last, dtype):
    ids = np.array([first] * 300 + [last], dtype)
    sa.write_points(path := tmp_path / "a.csv", np.ones((len(ids), 3)), {"id": ids})
    np.testing.assert_array_equal(sa.read_points(path)[1]["id"], ids, strict=True)
    assert [int(row["id"]) for row in csv.DictReader(path.read_text().splitlines())] == ids.tolist()


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    sa.write_points(tmp_path / "a.csv", np.full((len(WORDS + PLAIN), 3), -1.5), {"=note": WORDS + PLAIN})
    header, *rows = csv.reader((tmp_path / "a.csv").read_text("utf-8").splitlines())
    assert header == ["\ufeffx", "y", "z", "'=note"] and rows[0][:3] == ["-1.5"] * 3
    assert [row[3] for row in rows] == [f"'{word}" for word in WORDS] + PLAIN


def source_file(path, point_format):
    """Random fields, a scaled extra one, and records that laspy would not write back as they are."""
    header = laspy.LasHeader(point_format=point_format)
    header.scales, header.offsets = [0.01, 0.01, 0.002], [770_000, 6_277_000, 5]
    header.add_extra_dim(laspy.ExtraBytesParams("Amplitude", "i2", scales=[0.5], offsets=[1.0]))
    header.vlrs.append(laspy.VLR("LASF_Spec", 0, "classes", struct.pack("B15s", 6, "Bâtiment <5m".encode())))
    header.vlrs.append(laspy.VLR("LASF_Projection", 2112, "WKT", b'PROJCS["Lambert-93"]\0\0\0'))
    data, rng = laspy.LasData(header), np.random.default_rng(0)
    data.xyz = header.offsets + rng.uniform(0, 90, (40, 3))
    for field in list(header.point_format.standard_dimensions)[3:]:
        if field.name != "scanner_channel":
            data[field.name] = rng.integers(0, min(field.max, 60_000) + 1, 40)
    data.Amplitude = np.arange(40) / 2
    if point_format >= 6:
        data.evlrs = laspy.vlrs.vlrlist.VLRList([laspy.VLR("surveyor", 2, "a note", b"after")])
    data.write(path)
    return path


@pytest.mark.parametrize("ending", [".las", ".laz"])
@pytest.mark.parametrize("point_format", range(11))
def test_like_keeps_the_format_the_scales_and_every_record(tmp_path, point_format, ending):
    source, path = source_file(tmp_path / "source.las", point_format), tmp_path / f"a{ending}"
    points, attributes = sa.read_points(source)
    sa.write_points(path, points[::2], {name: a[::2] for name, a in attributes.items()}, like=source)
    assert by_laszip(path).points.array.tobytes() == by_laszip(source).points.array[::2].tobytes()
    assert records_of(path) == records_of(source)
    np.testing.assert_array_equal(sa.read_points(path)[0], points[::2])

    sa.write_points(path, points, attributes | {"score": np.arange(40.0)}, like=path)
    assert by_laszip(path).score.tolist() == list(range(40))
    assert by_laszip(path).Amplitude.array.tolist() == by_laszip(source).Amplitude.array.tolist()
    assert records_of(path)[1:] == records_of(source)[1:]


@pytest.mark.parametrize("name", ["two_extra_records.las", "extra_named_intensity.las", "unchunked.laz"])
@pytest.mark.parametrize("like", [True, False])
def test_a_cloud_from_an_odd_file_is_written_whole(tmp_path, name, like):
    points, attributes = sa.read_points(FILES / name)
    attributes["score"] = np.arange(3.0)
    sa.write_points(tmp_path / "a.laz", points, attributes, like=FILES / name if like else None)
    np.testing.assert_equal(sa.read_points(tmp_path / "a.laz"), (points, attributes))


def test_a_source_may_count_a_record_that_it_lacks(tmp_path):
    data = bytearray((FILES / "no_data.las").read_bytes())
    data[100] += 1
    (path := tmp_path / "a.las").write_bytes(data)
    sa.write_points(path, *sa.read_points(path), like=path)
    assert records_of(path) == records_of(FILES / "no_data.las")


def test_bytes_that_no_record_describes_keep_their_place(tmp_path):
    sa.write_points(path := tmp_path / "a.las", np.eye(3), {"a": np.uint16([1, 2, 3])})
    path.write_bytes(path.read_bytes().replace(b"LASF_Spec", b"LASF_Spex"))
    points, attributes = sa.read_points(path)
    sa.write_points(path, points, attributes | {"b": [4, 5, 6]}, like=path)
    np.testing.assert_equal(sa.read_points(path)[1], attributes | {"b": [4, 5, 6]})
    assert attributes["extrabytes"].tolist() == [[1, 0], [2, 0], [3, 0]]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("a.las", {"classification": [2, 256]}, "classification is 256 in row 1, but LAS holds uint8"),
        ("a.laz", {"intensity": [1, 0.5]}, "intensity is 0.5 in row 1"),
        ("a.las", {"intensity": [-1, 0]}, "intensity is -1 in row 0"),
        ("a.las", {"return_number": [1, 16]}, "holds 0 to 15"),
        ("a.las", {"classification": [np.nan, 1]}, "classification is nan"),
        ("a.las", {"gps_time": [0, 2**60 + 1]}, "gps_time is 1152921504606846977"),
        ("a.las", {"intensity": np.ones((2, 2))}, "1 of intensity"),
        ("a.las", {"points": [[0, 0, 0], [0, np.inf, 0]]}, "a coordinate is inf in row 1"),
        ("a.las", {"points": [[0, 0, 0], [0, 5e6, 0]]}, "y runs from.*millimetres"),
        ("a.las", {"a" * 33: [1, 2]}, "32 bytes"),
        ("a.las", {"note": ["a", "b"]}, "note is text"),
        ("a.las", {"wide": np.ones((2, 400))}, "up to 341 extra fields"),
        ("a.las", {"like": FILES / "no_data.las", "classification": [2, 32]}, "holds 0 to 31"),
        ("a.las", {"like": FILES / "no_data.las", "points": np.full((2, 3), 1e12)}, "x is .* out of range"),
        ("a.las", {"like": FILES / "ouster.csv"}, "not a LAS or LAZ file"),
        ("a.ply", {"like": FILES / "no_data.las"}, "only for LAS"),
        ("a.ply", {"time": [0, 2**60 + 1]}, "time is 1152921504606846977 in row 1"),
        ("a.ply", {"two words": [1, 2]}, "no spaces"),
        ("a.ply", {"note": ["a", "b"]}, "note is text"),
        ("a.csv", {"note": ["a", "b\nc"]}, "one line"),
        ("a.csv", {"x'": [1, 2]}, "an apostrophe"),
        ("a.csv", {"X": [1, 2]}, "'X' is taken"),
        ("a.csv", {"h": np.ones((2, 2)), "H_1": [1, 2]}, "'H_1' is taken"),
        ("a.npz", {"short": [1]}, r"must have shape \(2,\)"),
        ("a.npz", {"masked": np.ma.array([1, 2], mask=[0, 1])}, "masked entries"),
        ("a.npz", {"points": np.ones((2, 2))}, r"shape \(N, 3\)"),
        ("a.npz", {"points": np.full((2, 3), 2**60 + 1)}, "float64 cannot hold"),
        ("a.obj", {}, r"must end in \.las"),
    ],
)
def test_what_cannot_be_held_is_an_error_and_the_earlier_file_stays(tmp_path, name, change, message):
    (tmp_path / name).write_text("earlier")
    attributes = dict(change)
    points, like = attributes.pop("points", np.ones((2, 3))), attributes.pop("like", None)
    with pytest.raises((ValueError, TypeError), match=message):
        sa.write_points(tmp_path / name, points, attributes, like=like)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_full_disk_is_not_hidden_by_the_compressor():
    class Small(io.BytesIO):
        def write(self, data):
            if self.tell() > 2000:
                raise OSError(errno.ENOSPC, "No space left")
            return super().write(data)

    with pytest.raises(OSError, match="No space left"):
        las.write(Small(), cloud(5000)[0], {}, None, compressed=True)


@pytest.mark.parametrize("ending", [".laz", ".ply", ".csv"])
def test_writing_takes_less_memory_than_the_cloud(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(columns, "BLOCK_ROWS", 500)
    points = cloud(40_000)[0]
    sa.write_points(tmp_path / f"a{ending}", points[:1])  # which imports what it needs
    tracemalloc.start()
    try:
        sa.write_points(tmp_path / f"a{ending}", points)
        assert tracemalloc.get_traced_memory()[1] < points.nbytes / 2
    finally:
        tracemalloc.stop()
