"""The segmentation and detection examples, run small, and their simulated scenes."""

import importlib
import json
import re
from unittest.mock import Mock

import laspy
import numpy as np
import pytest
from matplotlib.image import imread
from safetensors import safe_open
from safetensors.numpy import load_file

import sparsearr as sa
from tests.support.processes import ROOT

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(ROOT / "examples")
    detect, scenes, segment = map(importlib.import_module, ["detect", "scenes", "segment"])

X, Y = 770_000, 6_277_000


def write_laz(path, x, y, **changes):
    """A thinned 20 m square of the scene."""
    points, attributes = scenes.square(x, y, 20)
    header = laspy.LasHeader(point_format=6, version="1.4")
    header.offsets, header.scales = [x, y, 0], [0.01] * 3
    file = laspy.LasData(header)
    file.x, file.y, file.z = points[::4].T
    for name, values in attributes.items():
        file[name] = np.full_like(values, changes[name])[::4] if name in changes else values[::4]
    file.write(path)
    return str(path)


def accuracy(text):
    return float(re.search(r"accuracy ([\d.]+)%, mean IoU [\d.]+", text)[1])


def test_overlapping_squares_hold_the_same_points():
    points, attributes = scenes.square(-50, -30, 70)
    part, its = scenes.square(-12.5, -3, 20)
    inside = ((points[:, :2] >= (-12.5, -3)) & (points[:, :2] < (7.5, 17))).all(axis=1)
    np.testing.assert_array_equal(points[inside], part)
    assert all((attributes[name][inside] == values).all() for name, values in its.items())
    assert set(attributes["classification"]) == {2, 3, 4, 5, 6}
    assert (attributes["return_number"] <= attributes["number_of_returns"]).all()
    assert 15 < len(points) / 70**2 < 22
    assert not np.array_equal(part[:9], scenes.square(-12.5, -3, 20, seed=1)[0][:9])


def test_cars_stand_in_their_boxes():
    points, attributes = scenes.square(X, Y, 80, cars=True)
    boxes, on_car = scenes.car_boxes(X, Y, 80), attributes["classification"] == scenes.OTHER
    x, y, z = points[on_car].T
    local = (x + 1j * y - (boxes[:, :1] + 1j * boxes[:, 1:2])) * np.exp(-1j * boxes[:, 6:])
    inside = (abs(local.real) < boxes[:, 3:4] / 2 + 0.02) & (abs(local.imag) < boxes[:, 4:5] / 2 + 0.02)
    assert len(boxes) > 20 and (inside.sum(axis=0) == 1).all()
    tops = np.max(inside * (z - scenes.terrain(x, y)), axis=1)
    np.testing.assert_allclose(tops, boxes[:, 5], atol=0.15)
    assert np.triu(sa.detection.boxes_iou_bev(boxes, boxes), 1).max() == 0
    np.testing.assert_array_equal(scenes.car_boxes(X, Y, 30), boxes[(boxes[:, :2] < (X + 30, Y + 30)).all(1)])


def test_features_by_hand():
    points = np.array([[-9.0, 1, 1], [-1.5, 1, 3], [-0.5, 1, 6], [-0.4, 1, 10], [0, 1, 50], [-1, 1, np.nan]])
    intensity = [0, 0, 10, 30, 7, 99]  # the first four share a 10 m column, whose mean is 10
    attributes = {"intensity": intensity, "return_number": [1, 2] * 3, "number_of_returns": [2] * 6}
    values = segment.features(points, {name: np.array(a, np.uint16) for name, a in attributes.items()})
    heights = [[0, 0, 0], [2, 0, 0], [5, 3, 0], [9, 7, 4], [0, 0, 0], [0, 0, 0]]
    expected = np.column_stack([np.log1p(heights), [-1, -1, 0, 1, 0, 0], np.full(6, np.log(2)), [0, 1] * 3])
    assert values.dtype == np.float32
    np.testing.assert_allclose(values, expected, rtol=1e-6)
    assert segment.features(points, {})[:, 3:].tolist() == [[0, 0, 1]] * 6
    assert segment.features(np.zeros((0, 3)), {}).shape == (0, 6)


@pytest.mark.parametrize("scale", [16, 1 / 65535, 1e30])
def test_features_ignore_the_scale_of_intensity_and_the_elevation(scale):
    points, attributes = scenes.square(X, Y, 20)
    other = segment.features(
        np.add(points, (0, 0, 2000)), attributes | {"intensity": attributes["intensity"] * float(scale)}
    )
    np.testing.assert_allclose(other, segment.features(points, attributes), atol=1e-6)


@pytest.mark.parametrize("value", [0, 255, np.nan, np.inf, -3])
def test_an_intensity_that_says_nothing_is_like_none(value):
    points, _ = scenes.square(X, Y, 5)
    given = segment.features(points, {"intensity": np.full(len(points), value)})
    np.testing.assert_array_equal(given, segment.features(points, {}))


def test_features_of_whole_columns_ignore_the_rest_of_the_survey():
    points, attributes = scenes.square(X - 5, Y - 5, 30)
    inside = ((points[:, :2] >= (X, Y)) & (points[:, :2] < (X + 10, Y + 10))).all(axis=1)
    part = segment.features(*scenes.square(X, Y, 10))
    np.testing.assert_array_equal(segment.features(points, attributes)[inside], part)


def test_scores_by_hand(capsys):
    segment.report(np.array([2, 2, 6, 6, 2]), np.array([2, 6, 6, 6, 1]), {2: "a", 5: "b", 6: "c"})
    *rows, last = capsys.readouterr().out.splitlines()[1:]
    assert [row.split()[2:] for row in rows] == [["1", "0.500"], ["0", "nan"], ["3", "0.667"]]
    assert last == "accuracy 75.00%, mean IoU 0.583"


def test_it_learns_from_laz_files_and_its_weights_give_its_score(tmp_path, capsys):
    training = [write_laz(tmp_path / f"{i}.laz", X + 20 * i, Y) for i in (2, 3)]
    test, out = write_laz(tmp_path / "test.laz", X, Y + 20), tmp_path / "new" / "folder"
    segment.main([*training, "--test", test, "--classes", "6", "2", "5", "--steps", "40", "--out", str(out)])
    text, bar = capsys.readouterr()
    assert "40/40" in bar and "held-out" in text and accuracy(text) > 80
    assert imread(out / "picture.png").std() > 0.05

    with safe_open(out / "weights.safetensors", "numpy") as file:
        classes, size = (json.loads(file.metadata()[key]) for key in ("classes", "voxel_size"))
    assert (classes, size) == ([2, 5, 6], 0.5)
    net = segment.network(classes).load(out / "weights.safetensors").eval()
    points, attributes = sa.read_points(test)
    predicted = segment.predict(net, points, segment.features(points, attributes), classes, size)
    truth = attributes["classification"]
    assert 100 * (predicted == truth)[np.isin(truth, classes)].mean() == pytest.approx(
        accuracy(text), abs=0.01
    )


def test_a_resumed_run_gives_the_bits_of_an_unbroken_one(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(segment, "SAVE_EVERY", 2)
    monkeypatch.setattr(sa.plot, "compare", lambda *args, **options: Mock())
    first, second = write_laz(tmp_path / "a.laz", X, Y), write_laz(tmp_path / "b.laz", X + 20, Y)

    def run(out, file=first, seed=0):
        """The step that it starts from, and the weights' bytes."""
        capsys.readouterr()
        segment.main(
            [file, "--classes", "2", "6", "--steps", "7", f"--seed={seed}", f"--out={tmp_path / out}"]
        )
        state = load_file(tmp_path / out / "weights.safetensors")
        start = int(re.search(r"(\d+)/7", capsys.readouterr().err)[1])
        return start, {name: array.tobytes() for name, array in state.items()}

    def stop_between_the_two_files(net, path, save=sa.nn.UNet.save):
        if path.name == "6.net.safetensors":
            raise KeyboardInterrupt
        save(net, path)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sa.nn.UNet, "save", stop_between_the_two_files)
        run("broken")
    assert sorted(path.name[:3] for path in tmp_path.glob("broken/*/*")) == ["4.n", "4.o", "6.o"]
    assert run("broken", seed=1)[0] == run("broken", file=second)[0] == 0  # other runs leave it alone
    assert run("broken") == (4, run("unbroken")[1])
    assert [path.name for path in (tmp_path / "broken").iterdir()] == ["weights.safetensors"]


def test_without_files_it_simulates(tmp_path, capsys, monkeypatch):
    square = scenes.square
    monkeypatch.setattr(scenes, "square", lambda x, y, side: square(x, y, side / 8))
    segment.main(["--steps", "2", "--out", str(tmp_path)])
    assert "2 ground" in capsys.readouterr().out
    assert {path.name for path in tmp_path.iterdir()} == {"picture.png", "weights.safetensors"}


def test_a_file_of_positions_and_labels_alone(tmp_path, capsys):
    (tmp_path / "a.csv").write_text("x,y,z,classification\n0,0,0,0\n1,0,5,1\n2,1,0,0\n")
    segment.main([str(tmp_path / "a.csv"), "--classes", "0", "1", "--steps", "2", "--out", str(tmp_path)])
    text = capsys.readouterr().out
    assert "On the training points" in text and "1 class 1" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.laz", "absent.laz"),
        ("bare.xyz", "bare.xyz has no labels"),
        ("raw.laz", "no labels above 1"),
        ("good.laz --classes 9", r"training files have no point of the classes \[9\]"),
        ("good.laz --test raw.laz", "test files have no point"),
        ("good.laz --steps 0", "must be positive"),
        ("good.laz --out bare.xyz", "bare.xyz"),
    ],
)
def test_bad_input_gets_one_line_before_any_training(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_laz("good.laz", X, Y)
    write_laz("raw.laz", X, Y, classification=0)
    (tmp_path / "bare.xyz").write_text("0 0 0\n1 1 1\n")
    with pytest.raises(SystemExit, match=rf"\Aerror: .*{message}.*\Z"):
        segment.main(arguments.split())
    assert capsys.readouterr() == ("", "")


def test_the_detectors_codes_give_back_their_boxes():
    cars = scenes.car_boxes(0, 0, 40)
    boxes, _ = detect.decode(*detect.encode(cars, (40, 40)))
    assert len(boxes) == len(cars) > 3
    np.testing.assert_allclose(sa.detection.boxes_iou3d(cars, boxes).max(axis=1), 1, atol=1e-4)
    assert detect.decode(*detect.encode(cars[:0], (4, 4)))[0].shape == (0, 7)


def test_the_detectors_scores_by_hand(capsys):
    cars = np.array([[10.0 * i, 0, 1, 4, 2, 2, 0] for i in range(3)])
    boxes = cars[:2] + np.outer([1, 2], np.eye(7)[0])  # with IoUs of 3/5 and 1/3
    detect.report([boxes, cars[:0], cars[:0]], [cars, cars[:1], cars[:0]])
    assert capsys.readouterr().out.endswith("2 boxes find 1 of 4 cars:\nrecall 25.0%, precision 50.0%\n")


def test_the_detector_learns_to_find_cars(capsys):
    boxes, scores = detect.main(side=20, steps=250)
    recall, precision = map(float, re.findall(r"([\d.]+)%", capsys.readouterr().out))
    assert recall > 50 and precision > 50
    assert boxes.shape == (len(scores), 7) and (np.diff(scores) <= 0).all()
