"""The example that applies a trained model to a folder."""

import importlib
import lzma

import laspy
import numpy as np
import pytest

import sparsearr as sa
from tests.examples.test_examples import X, Y, segment, write_laz
from tests.support.processes import ROOT

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(ROOT / "examples")
    classify = importlib.import_module("classify")

CLASSES = [2, 3, 6]


def test_tiles_give_the_classes_of_one_call(tmp_path):
    net, weights = segment.network(CLASSES).eval(), tmp_path / "weights.safetensors"
    net.save(weights, {"classes": str(CLASSES), "voxel_size": "0.5", "intensity": "relative"})
    points, attributes = sa.read_points(write_laz(tmp_path / "corner.laz", X - 10, Y - 10))  # of four tiles
    classify.main([str(weights), str(tmp_path), str(tmp_path / "out")])
    want = segment.predict(net, points, segment.features(points, attributes), CLASSES, 0.5)
    assert len(set(want)) > 1
    assert (sa.read_points(tmp_path / "out" / "corner.laz")[1]["classification"] == want).all()


def test_weights_from_version_0_1_give_the_classes_that_they_gave(tmp_path):
    released, weights = ROOT / "tests" / "data" / "segment-0.1", tmp_path / "weights.safetensors"
    weights.write_bytes(lzma.decompress((released / "weights.safetensors.xz").read_bytes()))
    las = laspy.read(released / "classified.laz")
    want, las.classification = np.array(las.classification), np.zeros(len(las), np.uint8)
    las.write(tmp_path / "scene.laz")
    classify.main([str(weights), str(tmp_path), str(tmp_path / "out")])
    points, attributes = sa.read_points(tmp_path / "out" / "scene.laz")
    np.testing.assert_array_equal(attributes["classification"], want)

    net = segment.network(classes := [2, 3, 4, 5, 6]).load(weights).eval()
    with_relative = segment.predict(net, points, segment.features(points, attributes), classes, 0.5)
    assert (with_relative != want).any()  # so these weights do depend on which features they get


def test_wrong_input_gets_one_line(tmp_path):
    arguments = [str(tmp_path / "other.safetensors"), str(tmp_path), str(tmp_path / "out")]
    with pytest.raises(SystemExit, match="has no LAS or LAZ files"):
        classify.main(arguments)
    write_laz(tmp_path / "a.laz", X, Y)
    sa.nn.Linear(1, 1).save(arguments[0])
    with pytest.raises(SystemExit, match=r"not a model that segment\.py saved"):
        classify.main(arguments)
