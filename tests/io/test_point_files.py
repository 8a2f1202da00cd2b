"""Point clouds in LAS, LAZ, PLY, PCD, NumPy and raw files."""

import os
import re
import struct
import sys
import tracemalloc
from pathlib import Path

import laspy
import lzf
import numpy as np
import pypcd4
import pytest

import sparsearr as sa
from sparsearr._io.points import SUFFIXES, columns, read_chunks

RECORD = [("x", "f8"), ("y", "f8"), ("z", "f8"), ("Intensity", "u2")]
NAMES = ["x", "y", "z", "intensity"]


def survey(count):
    """Map coordinates that float32 cannot hold, and an intensity."""
    rng = np.random.default_rng(0)
    points = rng.integers(0, 4000, (count, 3)) / 8 + [770_500, 6_277_500, 20]
    return np.rec.fromarrays([*points.T, rng.integers(0, 60_000, count)], RECORD)


def table_of(cloud):
    return np.stack([cloud[name] for name in cloud.dtype.names], axis=1)


def rows_of(cloud):
    return "".join(" ".join(map(str, row)) + "\n" for row in cloud.tolist()).encode()


def write_las(path, cloud, point_format=6):
    las = laspy.create(point_format=point_format)
    las.header.scales, las.header.offsets = [0.125] * 3, [770_000, 6_277_000, 0]
    las.x, las.y, las.z, las.intensity = cloud.x, cloud.y, cloud.z, cloud.Intensity
    las.write(path)


def ply(form, count, properties="double x,double y,double z,ushort Intensity", more=""):
    lines = "".join(f"property {line}\n" for line in properties.split(","))
    return f"ply\nformat {form} 1.0\nelement vertex {count}\n{lines}{more}end_header\n".encode()


def write_pcd(encoding):
    def write(path, cloud):
        fields, types = zip(*RECORD, strict=True)
        pcd = pypcd4.PointCloud.from_points([cloud[name] for name in fields], fields, types)
        pcd.save(path, pypcd4.Encoding(encoding))

    return write


WRITERS = {
    "new.las": write_las,
    "old.las": lambda path, cloud: write_las(path, cloud, 1),
    "new.laz": write_las,
    "old.laz": lambda path, cloud: write_las(path, cloud, 1),
    "text.ply": lambda path, cloud: path.write_bytes(ply("ascii", len(cloud)) + rows_of(cloud)),
    "little.ply": lambda path, c: path.write_bytes(ply("binary_little_endian", len(c)) + c.tobytes()),
    "big.ply": lambda path, c: path.write_bytes(ply("binary_big_endian", len(c)) + c.byteswap().tobytes()),
    "text.pcd": write_pcd("ascii"),
    "binary.pcd": write_pcd("binary"),
    "compressed.pcd": write_pcd("binary_compressed"),
    "records.npy": np.save,
    "plain.npy": lambda path, cloud: np.save(path, table_of(cloud).astype(">f8")),
    "plain fortran.npy": lambda path, cloud: np.save(path, np.asfortranarray(table_of(cloud))),
    "axes.npz": lambda path, cloud: np.savez(path, **{name: cloud[name] for name in cloud.dtype.names}),
    "points.npz": lambda path, c: np.savez_compressed(
        path, pc=table_of(c)[:, :3], intensity=c.Intensity, n=1
    ),
    "text.xyz": lambda path, cloud: path.write_bytes(b"X Y Z Intensity\n" + rows_of(cloud)),
}
BINARY = [name for name in WRITERS if not name.startswith("text")]


def written(folder, name, cloud):
    WRITERS[name](folder / name, cloud)
    return folder / name, {"columns": NAMES if name.startswith("plain") else None}


@pytest.mark.parametrize("count", [0, 1, 50])
@pytest.mark.parametrize("name", WRITERS)
def test_every_format_keeps_map_coordinates_whole_and_in_chunks(tmp_path, monkeypatch, name, count):
    monkeypatch.setattr(columns, "BLOCK_ROWS", 16)
    cloud = survey(count)
    path, options = written(tmp_path, name, cloud)
    assert path.suffix in SUFFIXES
    points, attributes = sa.read_points(path, **options)
    np.testing.assert_array_equal(points, table_of(cloud)[:, :3], strict=True)
    np.testing.assert_array_equal(attributes["intensity"], cloud.Intensity)
    for array in (points, *attributes.values()):
        assert type(array) is np.ndarray and array.flags.c_contiguous and array.flags.writeable
        assert array.dtype.isnative

    chunks = [{"": piece} | rest for piece, rest in read_chunks(path, 7, **options)]
    assert all(0 < len(chunk[""]) <= 7 for chunk in chunks) if count else len(chunks) == 1
    for key, whole in ({"": points} | attributes).items():
        assert {chunk[key].dtype for chunk in chunks} == {whole.dtype}
        np.testing.assert_array_equal(np.concatenate([chunk[key] for chunk in chunks]), whole)


@pytest.mark.parametrize("name", [*BINARY, "text.ply", "text.pcd"])
def test_a_truncated_file_is_refused_unless_every_point_is_there(tmp_path, name):
    cloud = survey(20)
    path, options = written(tmp_path, name, cloud)
    whole = path.read_bytes()
    # Text that is cut inside its last integer is as valid as before.
    for length in [
        *range(0, len(whole) - 6, 13),
        *(range(len(whole) - 6, len(whole)) if name in BINARY else []),
    ]:
        path.write_bytes(whole[:length])
        try:
            points, attributes = sa.read_points(path, **options)
        except ValueError as error:
            assert str(path) in str(error)
        else:
            np.testing.assert_array_equal(points, table_of(cloud)[:, :3], err_msg=f"cut at {length}")
            np.testing.assert_array_equal(attributes["intensity"], cloud.Intensity)


@pytest.mark.parametrize("name", ["new.las", "new.laz", "plain.npy", "plain fortran.npy"])
def test_chunks_take_less_memory_than_the_cloud(tmp_path, monkeypatch, name):
    monkeypatch.setattr(columns, "BLOCK_ROWS", 1000)
    cloud = survey(60_000)
    path, options = written(tmp_path, name, cloud)
    tracemalloc.start()
    try:
        assert sum(len(points) for points, _ in read_chunks(path, 500, **options)) == len(cloud)
        assert tracemalloc.get_traced_memory()[1] < cloud.nbytes / 3
    finally:
        tracemalloc.stop()


def test_las_attributes_are_unpacked_and_scaled(tmp_path):
    las = laspy.create(point_format=3)
    las.add_extra_dim(laspy.ExtraBytesParams("Height", "i2", scales=np.array([0.5]), offsets=np.array([1.0])))
    las.x = las.y = las.z = np.zeros(2)
    las.classification, las.return_number, las.number_of_returns = [2, 6], [1, 2], [3, 2]
    las.Height = np.array([1.5, -4])
    las.write(tmp_path / "tile.las")
    _, attributes = sa.read_points((tmp_path / "tile.las").rename(tmp_path / "no suffix"))
    names = ("classification", "return_number", "number_of_returns", "height")
    assert [attributes[name].tolist() for name in names] == [[2, 6], [1, 2], [3, 2], [1.5, -4]]


@pytest.mark.parametrize(
    ("name", "count"),
    [("old.las", 0), ("old.las", 19), ("old.las", 2**31), ("old.laz", 0), ("old.laz", 2**31)],
)
def test_a_wrong_count_in_a_las_header_is_refused(tmp_path, name, count):
    path, _ = written(tmp_path, name, survey(20))
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, 107, count)
    path.write_bytes(data)
    with pytest.raises(ValueError, match="truncated or damaged"):
        sa.read_points(path)


def test_a_laz_header_that_leaves_out_whole_chunks_is_refused(tmp_path):
    for count in 50_000, 50_001:  # one chunk, and then two
        sa.write_points(path := tmp_path / "a.laz", np.zeros((count, 3)))
        assert len(sa.read_points(path)[0]) == count
    data = bytearray(path.read_bytes())
    struct.pack_into("<Q", data, 247, 100)
    path.write_bytes(data)
    with pytest.raises(ValueError, match="counts 100 points, but it holds 2 chunks"):
        sa.read_points(path)


def test_a_damaged_chunk_table_does_not_end_the_process(tmp_path):
    path, _ = written(tmp_path, "new.laz", survey(20))
    data = bytearray(path.read_bytes())
    (start,) = struct.unpack_from("<I", data, 96)
    (table,) = struct.unpack_from("<q", data, start)
    struct.pack_into("<I", data, table + 4, 2**32 - 1)
    path.write_bytes(data)
    with pytest.raises(ValueError, match="claims 4,294,967,295 chunks"):
        sa.read_points(path)


def test_raw_files_need_their_columns(tmp_path):
    values = np.arange(24, dtype="<f4").reshape(6, 4)
    values.tofile(tmp_path / "sweep.bin")
    points, attributes = sa.read_points(tmp_path / "sweep.bin", columns=["X", "y", "z", "intensity"])
    np.testing.assert_array_equal(points, values[:, :3], strict=True)
    np.testing.assert_array_equal(attributes["intensity"], values[:, 3], strict=True)
    with pytest.raises(ValueError, match=r"sweep\.bin: a raw file does not say"):
        sa.read_points(tmp_path / "sweep.bin")
    with pytest.raises(ValueError, match="96 bytes are no whole number of points of 5"):
        sa.read_points(tmp_path / "sweep.bin", columns="x y z _ _")


def test_pickled_objects_are_refused_but_not_called_damage(tmp_path):
    np.savez(tmp_path / "a.npz", points=np.eye(3), notes={"site": 1})
    np.save(tmp_path / "a.npy", {"points": np.eye(3)})
    for name in "a.npz", "a.npy":
        with pytest.raises(ValueError, match=f"{name}: it holds pickled Python objects"):
            sa.read_points(tmp_path / name)


def test_a_member_may_be_named_like_the_file_of_another(tmp_path):
    np.savez(tmp_path / "a.npz", points=np.ones((1, 3)), **{"a": [1], "a.npy": [2]})
    np.testing.assert_equal(sa.read_points(tmp_path / "a.npz")[1], {"a": [1], "a.npy": [2]})


def test_an_archive_gives_the_members_that_have_a_row_for_each_point(tmp_path):
    np.savez(
        tmp_path / "a.npz", points=np.ones((5, 4), "f4"), RGB=np.ones((5, 3)), y=np.ones(5), pose=np.eye(4)
    )
    points, attributes = sa.read_points(tmp_path / "a.npz")
    assert (points.shape, points.dtype) == ((5, 3), np.float32)
    assert {name: a.shape for name, a in attributes.items()} == {"column_3": (5,), "rgb": (5, 3), "y_": (5,)}


@pytest.mark.parametrize(
    ("x", "dtype"), [("-2.64944", "f4"), ("0.100000001", "f4"), ("4320978.61", "f8"), ("45.1234567", "f8")]
)
def test_text_declared_as_float32_keeps_its_digits(tmp_path, x, dtype):
    (tmp_path / "a.ply").write_bytes(ply("ascii", 1, "float x,float y,float z") + f"{x} 0.1 3\n".encode())
    points, _ = sa.read_points(tmp_path / "a.ply")
    np.testing.assert_array_equal(points, np.array([[float(x), 0.1, 3]], dtype), strict=True)


@pytest.mark.parametrize("form", ["ascii", "binary_little_endian"])
def test_a_mesh_gives_its_vertices(tmp_path, form):
    cloud = survey(4)
    header = ply(form, 4, more="element face 2\nproperty list uchar int vertex_indices\n")
    text, binary = b"3 0 1 2\n3 1 2 3\n", struct.pack("<B3iB3i", 3, 0, 1, 2, 3, 1, 2, 3)
    (tmp_path / "a.ply").write_bytes(
        header + (rows_of(cloud) + text if form == "ascii" else cloud.tobytes() + binary)
    )
    np.testing.assert_array_equal(sa.read_points(tmp_path / "a.ply")[0], table_of(cloud)[:, :3])


def test_a_compressed_pcd_field_may_have_several_values(tmp_path):
    values = np.repeat(np.arange(5, dtype="<f4"), 20).reshape(5, 20).T
    body = values[:, :3].T.tobytes() + values[:, 3:].tobytes()
    packed = lzf.compress(body)
    header = "FIELDS x y z H\nSIZE 4 4 4 4\nTYPE F F F F\nCOUNT 1 1 1 2\nPOINTS 20\nDATA binary_compressed\n"
    (tmp_path / "a.pcd").write_bytes(header.encode() + struct.pack("<II", len(packed), len(body)) + packed)
    points, attributes = sa.read_points(tmp_path / "a.pcd")
    np.testing.assert_array_equal(np.c_[points, attributes["h_0"], attributes["h_1"]], values, strict=True)


PCD = b"FIELDS x y z _\nSIZE 4 4 4 1\nTYPE F F F U\nPOINTS 2\nDATA "
REFUSED = [
    ("a.ply", ply("ascii", 1) + b"1 2 3 70000\n", "line 9: intensity is '70000', which its type, uint16"),
    ("a.ply", ply("ascii", 2) + b"1 2 3 4\n", "line 3: it announces 2 points, but 1 follow"),
    ("a.ply", ply("ascii", 1, "float x,real y"), "line 5: 'property real y' does not belong"),
    ("a.ply", ply("ascii", 0, "float x,float y"), "no column is named z"),
    ("a.pcd", PCD + b"ascii\n1 2 3 0\n1 two 3 0\n", "line 7: y is 'two'"),
    ("a.pcd", PCD + b"binary\n" + b"\1" * 39, "more points than its header counts"),
    ("a.las", b"1 2 3\n", "not a .las file"),
    ("a.obj", b"v 1 2 3\n", "expected one ending in .las, .laz"),
    ("a.ply", ply("binary_big_endian", 1) + b"\1" * 52, "more points than its header counts"),
]


@pytest.mark.parametrize(("name", "data", "cause"), REFUSED, ids=[cause for *_, cause in REFUSED])
def test_a_bad_file_names_itself_and_the_cause(tmp_path, name, data, cause):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(ValueError, match=f"{name}: .*{re.escape(cause)}"):
        sa.read_points(tmp_path / name)


def test_bad_arguments_are_refused(tmp_path, monkeypatch):
    path, _ = written(tmp_path, "new.las", survey(1))
    with pytest.raises(ValueError, match="names its own columns"):
        sa.read_points(path, columns=NAMES)
    with pytest.raises(ValueError, match="no column is named z"):
        sa.read_points(path, columns=["x", "y"])
    with pytest.raises(TypeError, match="columns must be a list of names"):
        sa.read_points(path, columns=4)
    with pytest.raises(FileNotFoundError):
        sa.read_points(tmp_path / "absent.las")
    monkeypatch.setitem(sys.modules, "laspy", None)
    with pytest.raises(ImportError, match=r"\[io\]"):
        sa.read_points(path)


@pytest.mark.skipif("SPARSEARR_DATA" not in os.environ, reason="SPARSEARR_DATA names no folder of samples")
def test_files_that_other_programs_wrote():
    folder = Path(os.environ["SPARSEARR_DATA"])
    clouds = {path.name: sa.read_points(path) for path in (folder / "formats").iterdir()}
    utm = np.loadtxt(folder / "formats/utm17_2.txt", skiprows=1)
    for name in ("utm17_1.txt", "utm17_2.txt", "crlf_test.txt", "utm17_space.pcd"):
        np.testing.assert_array_equal(clouds[name][0], utm, strict=True)
    for name in ("simple_text.ply", "simple_binary.ply"):
        np.testing.assert_array_equal(
            clouds[name][0], np.float32([[-1, 0, 0], [0, 1, 0], [1, 0, 0]]), strict=True
        )
    assert clouds["quoted.txt"][0][3].tolist() == [17, 18, 2]
    assert clouds["text_extradim.ply"][1]["omg"].tolist() == [1234]

    np.testing.assert_equal(clouds["simple.laz"], clouds["simple.las"])
    np.testing.assert_allclose(
        *(np.sort(clouds[name][0], 0) for name in ("simple.copc.laz", "simple.las")), 1e-12
    )
    np.testing.assert_array_equal(
        clouds["autzen-utm.pcd"][1]["intensity"], clouds["simple.las"][1]["intensity"]
    )
    np.testing.assert_array_equal(
        clouds["1_4_w_evlr.laz"][0], laspy.read(folder / "formats/1_4_w_evlr.laz").xyz
    )
    points, colours = sa.read_points(folder / "room-scan.bin", columns="x,y,z,r,g,b")
    assert points.shape == (40_684, 3) and np.abs(points).max() < 9 and colours["r"].max() == 255
