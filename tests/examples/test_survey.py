"""The survey example, beside what is known of its simulated town."""

import importlib

import numpy as np
import pytest
from matplotlib.image import imread

import sparsearr as sa
from tests.support.processes import ROOT

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(ROOT / "examples")
    scenes, survey = map(importlib.import_module, ["scenes", "survey"])


def test_it_finds_the_false_returns_the_ground_and_the_trees():
    points, attributes = scenes.square(770_000, 6_277_000, 40)
    outliers = survey.find_outliers(survey.simulate(40))
    assert not outliers[: len(points)].any() and outliers[len(points) :].all()

    ground = survey.ground_model(points)
    errors = abs(ground.features[:, 0] - scenes.terrain(*ground.centers().T))
    assert np.median(errors) < 0.1 and errors.max() < 1

    canopy = survey.canopy_height(points, np.sqrt(sa.spatial.local_pca(points, k=16)[0][:, 0]), ground)
    heights = (points[:, 2] - scenes.terrain(*points[:, :2].T)) * (attributes["classification"] == 5)
    truth = sa.voxelize(points[:, :2], survey.CELL, heights, reduce="max")[0].features
    assert (abs(canopy.features - truth) < 0.5)[truth > 3].mean() > 0.9
    assert np.isnan(canopy.features[truth == 0]).mean() > 0.95


def test_it_draws_a_laz_file(tmp_path, capsys):
    sa.write_points(tmp_path / "tile.laz", survey.simulate(20))
    survey.main([str(tmp_path / "tile.laz"), "--out", str(tmp_path / "new" / "picture.png")])
    assert "of which 100 are outliers" in capsys.readouterr().out
    assert imread(tmp_path / "new" / "picture.png").std() > 0.1
    with pytest.raises(SystemExit, match=r"error: .*absent\.laz"):
        survey.main([str(tmp_path / "absent.laz")])
