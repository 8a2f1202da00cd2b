"""Small files in the manner of other programs, and the corners of PLY, LAS and E57."""

import struct
from pathlib import Path

import numpy as np
import pytest

import sparsearr as sa
from sparsearr._io.points import e57

FILES = Path(__file__).parents[1] / "data/points"
POINTS = [[1, 2, 3], [4, 5, 6], [7, 8, 9.5]]
ATTRIBUTES = {
    "ouster.csv": {"range (mm)": [3700, 3701, 3702], "row": [0, 1, 2]},
    "veloview.csv": {"intensity": [7] * 3},
    "open3d.xyzrgb": {"column_3": [0.5] * 3, "column_4": [0.25] * 3, "column_5": [1] * 3},
    "comment_before_format.ply": {},
    "pcl_face_0.ply": {},
    "carriage_returns.ply": {},
    "triangle_and_quad.ply": {},
    "pcl_padding_list.ply": {},
    "two_extra_records.las": {"deviation": [1, 2, 3], "confidence": [70, 80, 90]},
    "extra_named_intensity.las": {"intensity": [10, 11, 12], "intensity_": [1, 2, 3]},
    "no_data.las": {"treeid": [1, 65535, 2]},
    "unchunked.laz": {},
}


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_a_file_gives_its_points(name, capfd):
    points, attributes = sa.read_points(FILES / name)
    assert points.tolist() == POINTS
    assert {key: attributes[key].tolist() for key in ATTRIBUTES[name]} == ATTRIBUTES[name]
    assert not (name.endswith(".ply") and attributes) and "extrabytes" not in attributes
    assert not capfd.readouterr().err


def test_numbered_points_need_their_columns():
    with pytest.raises(ValueError, match="`columns`"):
        sa.read_points(FILES / "numbered_with_gap.csv")
    assert sa.read_points(FILES / "numbered_with_gap.csv", columns="id,x,y,z,code")[0].tolist() == POINTS


@pytest.mark.parametrize("name", [name for name in ATTRIBUTES if name.endswith(".ply")])
def test_a_ply_file_is_damaged_wherever_it_is_cut(tmp_path, name):
    data = (FILES / name).read_bytes()
    for length in range(5, len(data)):
        (tmp_path / name).write_bytes(data[:length])
        with pytest.raises(ValueError, match="truncated or damaged"):
            sa.read_points(tmp_path / name)


def ply_with_lists(form, lists):
    """A ragged element comes first, and each vertex has a list between y and z."""
    header = (
        f"ply\r\nformat {form} 1.0\r\nelement face 2\r\nproperty list uchar int corners\r\n"
        "element vertex 3\r\nproperty float x\r\nproperty float y\r\nproperty list ushort short h\r\n"
        "property float z\r\n"
    )
    rows = [("Bi", [1, 10]), ("B2i", [2, 0, 1])]
    rows += [(f"2fH{len(h)}hf", [x, y, len(h), *h, z]) for (x, y, z), h in zip(POINTS, lists, strict=True)]
    order = ">" if "big" in form else "<"
    text = "".join(" ".join(map(str, row)) + "\r\n" for _, row in rows).encode()
    binary = b"".join(struct.pack(order + layout, *row) for layout, row in rows)
    return (header + "end_header\r\n").encode() + (text if form == "ascii" else binary)


@pytest.mark.parametrize("form", ["ascii", "binary_little_endian", "binary_big_endian"])
def test_lists_of_one_length_are_numbered_attributes(tmp_path, form):
    (tmp_path / "a.ply").write_bytes(ply_with_lists(form, [[1, 2], [3, 4], [5, -6]]))
    points, attributes = sa.read_points(tmp_path / "a.ply")
    assert points.tolist() == POINTS
    assert {name: a.tolist() for name, a in attributes.items()} == {"h_0": [1, 3, 5], "h_1": [2, 4, -6]}


@pytest.mark.parametrize("lists", [[[1], [], [2, 3]], [[1, 2, 3], [], []], [[], [1], [2]]])
def test_ragged_lists_are_left_out(tmp_path, lists):
    (tmp_path / "a.ply").write_bytes(ply_with_lists("binary_big_endian", lists))
    points, attributes = sa.read_points(tmp_path / "a.ply")
    assert (points.tolist(), attributes) == (POINTS, {})


def test_a_long_triangle_strip_is_passed_over(tmp_path):
    strips = b"element tristrips 1\nproperty list int int vertex_indices\nend_header"
    data = (FILES / "comment_before_format.ply").read_bytes().replace(b"end_header", strips)
    (tmp_path / "a.ply").write_bytes(data + struct.pack(">i", 100_000) + bytes(400_000))
    assert sa.read_points(tmp_path / "a.ply")[0].tolist() == POINTS


def write_e57(path, scans):
    """Each scan is its fields, and the groups of numbers that make its pose."""
    pye57 = pytest.importorskip("pye57")
    lib = pye57.libe57
    with pye57.E57(str(path), "w") as file:
        image = file.image_file
        for fields, pose in scans:
            scan, prototype = lib.StructureNode(image), lib.StructureNode(image)
            scan.set("pose", groups := lib.StructureNode(image))
            for name, numbers in pose.items():
                groups.set(name, group := lib.StructureNode(image))
                for key, number in numbers.items():
                    group.set(key, lib.FloatNode(image, number))
            arrays, buffers = np.array(list(fields.values()), float), lib.VectorSourceDestBuffer()
            for name, array in zip(fields, arrays, strict=True):
                whole = name.startswith("color") or name.endswith("State")
                prototype.set(
                    name, lib.IntegerNode(image, 0, 0, 65535) if whole else lib.FloatNode(image, 0.0)
                )
                buffers.append(lib.SourceDestBuffer(image, name, array, len(array), True, True))
            scan.set(
                "points", points := lib.CompressedVectorNode(image, prototype, lib.VectorNode(image, True))
            )
            file.data3d.append(scan)
            writer = points.writer(buffers)
            writer.write(arrays.shape[1])
            writer.close()


def test_e57_scans_are_put_in_one_frame(tmp_path, monkeypatch):
    monkeypatch.setattr(e57, "BLOCK_ROWS", 2)
    first = dict(zip(["cartesianX", "cartesianY", "cartesianZ"], np.transpose(POINTS), strict=True))
    first |= {"cartesianInvalidState": [0, 2, 0], "colorRed": [1, 2, 60_000]}
    quarter_turn = {"z": 0.5**0.5, "w": 0.5**0.5, "x": 0, "y": 0}
    pose = {"rotation": quarter_turn, "translation": {"z": 20, "x": 770_000.001, "y": 6_277_000}}
    second = {"sphericalRange": [2], "sphericalAzimuth": [np.pi / 2], "sphericalElevation": [np.pi / 6]}
    write_e57(tmp_path / "a.e57", [(first, pose), (second | {"timeStamp": [7.5]}, {})])
    points, attributes = sa.read_points(tmp_path / "a.e57")
    want = [[769_998.001, 6_277_001, 23], [769_992.001, 6_277_007, 29.5], [0, 3**0.5, 1]]
    np.testing.assert_allclose(points, want, rtol=0, atol=1e-8)
    np.testing.assert_equal(
        attributes, {"red": [1, 60_000, np.nan], "time_stamp": [np.nan, np.nan, 7.5], "scan": [0, 0, 1]}
    )
    data = bytearray((tmp_path / "a.e57").read_bytes())
    data[100] ^= 1
    (tmp_path / "a.e57").write_bytes(data)
    with pytest.raises(ValueError, match="truncated or damaged"):
        sa.read_points(tmp_path / "a.e57")


def test_our_own_format_is_not_taken_for_points(tmp_path):
    x = sa.SparseTensor(np.eye(3, dtype=int), np.ones(3, np.float32), voxel_size=0.5)
    with pytest.warns(RuntimeWarning, match=r"own \.npz format.*\.laz.*write_points"):
        sa.save(tmp_path / "x.LAZ", x)
    assert len(sa.load(tmp_path / "x.LAZ")) == 3
    with pytest.raises(ValueError, match=r"use sparsearr\.load"):
        sa.read_points(tmp_path / "x.LAZ")
