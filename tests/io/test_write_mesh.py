"""`write_mesh`, read back by trimesh."""

import numpy as np
import pytest
import trimesh

import sparsearr as sa

FACES = [[0, 2, 1], [0, 1, 3], [1, 2, 3], [2, 0, 3]]


@pytest.mark.parametrize("corner", [np.float32([0, 0, 0]), np.array([770_500.001, 6_277_500.002, 20])])
def test_a_mesh_reads_back_equal(tmp_path, device, corner):
    vertices = corner + np.eye(4, 3, -1, np.float32)
    sa.write_mesh(tmp_path / "a.ply", device.put(vertices), device.put(np.array(FACES)))
    mesh = trimesh.load(tmp_path / "a.ply", process=False)
    assert (mesh.vertices.tolist(), mesh.faces.tolist()) == (vertices.tolist(), FACES)
    np.testing.assert_array_equal(sa.read_points(tmp_path / "a.ply")[0], vertices, strict=True)


def test_a_face_may_have_four_corners(tmp_path):
    sa.write_mesh(tmp_path / "a.ply", [[0, 0, 0], [2, 0, 0], [2, 3, 0], [0, 3, 0]], [[0, 1, 2, 3]])
    assert trimesh.load(tmp_path / "a.ply", process=False).area == 6


@pytest.mark.parametrize(
    ("name", "vertices", "faces", "message"),
    [
        ("a.obj", np.eye(3), [[0, 1, 2]], r"end in \.ply"),
        ("a.ply", np.eye(2), [[0, 1, 1]], r"vertices must have shape \(N, 3\)"),
        ("a.ply", np.eye(3), [0, 1, 2], "faces must have shape"),
        ("a.ply", np.eye(3), [[0.0, 1, 2]], "faces must be integers"),
        ("a.ply", np.eye(3), [[0, 1, 2], [1, 2, 3]], "faces is 3 in row 1, but there are 3 vertices"),
        ("a.ply", np.eye(3), [[0, 1, -1]], "faces is -1 in row 0"),
    ],
)
def test_mistakes_write_nothing(tmp_path, name, vertices, faces, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sa.write_mesh(tmp_path / name, vertices, faces)
    assert not list(tmp_path.iterdir())
