"""The vessel example, run small."""

import runpy

import pytest
import trimesh
from matplotlib.image import imread

from tests.support.processes import ROOT


def test_the_debris_goes_and_the_tree_keeps_its_radius_and_volume(tmp_path, capsys):
    example = runpy.run_path(str(ROOT / "examples" / "vessels.py"))
    table, voxel = example["main"](tmp_path, side=160, radius=4), example["VOXEL"]
    assert int(capsys.readouterr().out.splitlines()[1].split()[-2]) > 20
    assert table["intensity_max"].tolist() == [pytest.approx(4 * voxel, 0.2)]
    mesh = trimesh.load(tmp_path / "vessels.ply")
    assert mesh.is_volume and mesh.body_count == 1
    assert mesh.volume == pytest.approx(table["area"][0] * voxel**3, 0.1)
    assert imread(tmp_path / "vessels.png").std() > 0.05
