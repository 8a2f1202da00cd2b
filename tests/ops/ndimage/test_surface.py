"""`isosurface` beside scikit-image's marching cubes, and the properties of its meshes."""

import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree
from skimage import measure

import sparsearr as sa
from tests.support.checks import assert_equal
from tests.support.inputs import BFLOAT16


def closed_mesh(x, level):
    """The mesh, once it is known to be welded, closed and consistently wound."""
    vertices, faces = sa.ndimage.isosurface(x, level)
    assert (vertices.dtype, faces.dtype) == (np.float64, np.int32)
    assert len(np.unique(vertices, axis=0)) == len(np.unique(faces)) == len(vertices)
    edges = [tuple(edge) for edge in faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2).tolist()]
    assert len(set(edges)) == len(edges) and set(edges) == {(b, a) for a, b in edges}
    return trimesh.Trimesh(vertices, faces, process=False)


def test_a_ball_agrees_with_scikit_image():
    volume = np.maximum(9 - np.linalg.norm(np.indices((21, 21, 21)) - 10.2, axis=0), 0)
    size, origin, sites = np.array([0.5, 1, 2]), np.array([-3, 100, 7]), np.argwhere(volume)
    mesh = closed_mesh(sa.SparseTensor(sites, volume[tuple(sites.T)], voxel_size=size, origin=origin), 1.5)
    vertices, faces, *_ = measure.marching_cubes(volume, 1.5, spacing=size)
    theirs = trimesh.Trimesh(vertices + origin + size / 2, faces, process=False)
    assert mesh.faces.shape == faces.shape and mesh.euler_number == 2
    assert KDTree(mesh.vertices).query(theirs.vertices)[0].max() < 1e-4
    assert mesh.volume == pytest.approx(abs(theirs.volume), 2e-3)
    assert mesh.volume == pytest.approx(4 / 3 * np.pi * 7.5**3, 0.02)
    assert (np.einsum("ij,ij->i", mesh.face_normals, mesh.triangles_center - mesh.centroid) > 0).all()


def test_every_cube_faces_outward_and_parts_what_label_parts():
    corners = np.argwhere(np.ones((2, 2, 2)))
    for case in range(1, 256):
        x = sa.SparseTensor(corners, np.float32(case >> np.arange(8) & 1))
        mesh = closed_mesh(x, 0.5)
        assert mesh.volume > 0 and mesh.body_count == sa.ndimage.label(x)[1]


@pytest.mark.parametrize("level", [-1, -0.5, 0, 0.5, 1])
def test_noise_that_fills_its_shape_and_equals_the_level(level):
    rng = np.random.default_rng(0)
    volume = rng.integers(-2, 3, (14, 14, 14))
    sites = rng.permutation(np.argwhere((volume != 0) | (rng.random(volume.shape) < 0.5)))
    mesh = closed_mesh(sa.SparseTensor(sites, volume[tuple(sites.T)], spatial_shape=14), level)
    high = np.pad(volume, 1) > level
    assert len(mesh.vertices) == sum(np.diff(high, axis=axis).sum() for axis in range(3))
    assert np.sign(mesh.volume) == (1 if level >= 0 else -1)  # below 0, all the space around is high


@pytest.mark.parametrize("dtype", ["f4", "f2", BFLOAT16])
def test_a_plateau_at_the_level_is_low_in_any_type(dtype):
    """Each of these types rounds 0.3 up."""
    values = np.full(27, 0.3, dtype)
    values[13] = 1
    x = sa.SparseTensor(np.argwhere(np.ones((3, 3, 3))), values)
    assert float(values[0]) > 0.3
    assert closed_mesh(x, 0.3).volume == pytest.approx(4 / 3, 1e-4)  # the octahedron about the centre
    assert [len(sa.ndimage.isosurface(x, level)[0]) for level in (-1e300, 1e300)] == [0, 0]


def test_the_mesh_is_on_the_tensors_device(device):
    sites = [[-(2**31), 0, 2**31 - 1]]
    vertices, faces = map(device.get, sa.ndimage.isosurface(device.tensor(sites, [4.0]), 1))
    assert_equal(np.abs(vertices - sites - 0.5).sum(axis=1), [0.75] * 6)
    assert faces.shape == (8, 3)
    for x in device.tensor(sites, [0.5]), device.tensor(np.zeros((0, 3), int), np.zeros(0)):
        assert [device.get(part).shape for part in sa.ndimage.isosurface(x, 1)] == [(0, 3), (0, 3)]


def test_bad_arguments():
    x = sa.SparseTensor([[0, 0, 0]], [1.0])
    for message, given, level in [
        ("3 axes", sa.SparseTensor([[0, 0]], [1.0]), 0.5),
        ("unstack", sa.stack([x, x]), 0.5),
        ("one channel", sa.concatenate([x, x]), 0.5),
        ("x must be finite", x * np.nan, 0.5),
        ("level must be finite", x, np.inf),
    ]:
        with pytest.raises(ValueError, match=message):
            sa.ndimage.isosurface(given, level)
