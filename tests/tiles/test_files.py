"""`map_tiles` on files: the results, going on after a failure, and what is refused."""

import errno
import json
import os
import shutil
from pathlib import Path

import laspy
import numpy as np
import pytest

import sparsearr as sa
from sparsearr._tiles import bins, tiling
from tests.support.checks import assert_close, assert_equal, assert_same_bits
from tests.support.las import by_laszip, records_of
from tests.support.surveys import CORNER, SIZE, merged, network, survey, tiled, whole, write_las


@pytest.fixture
def files(tmp_path):
    return survey(tmp_path)[0]


class Counted:
    """The network, failing once it has done `most` tiles."""

    def __init__(self, most=None):
        self.net, self.calls, self.most = network(), 0, most

    def __call__(self, x):
        if self.calls == self.most:
            raise OSError("out of luck")
        self.calls += 1
        return self.net(x)


def test_files_equal_the_merged_cloud(tmp_path, monkeypatch):
    monkeypatch.setattr(tiling, "_COPIES", 5000)  # several chunks in a file
    files, points, features = survey(tmp_path)
    paths = tiled(files, tmp_path / "out")
    assert [np.load(path).shape for path in paths] == [(4000, 3), (5000, 3), (0, 3), (3000, 3)]
    assert_close(merged(paths), whole(network(), points, features), np.float32)
    assert sorted(os.listdir(tmp_path / "out")) == ["a.npy", "b.npy", "c.npy", "d.npy", "map_tiles.json"]


def test_the_aerial_tiles_equal_the_merged_cloud(tmp_path):
    if not os.environ.get("SPARSEARR_DATA"):
        pytest.skip("SPARSEARR_DATA does not name a folder of real scans")
    files = sorted(Path(os.environ["SPARSEARR_DATA"], "aerial").glob("*.laz"))
    names, net, clouds = ["intensity", "return_number"], network(), [sa.read_points(file) for file in files]
    features = np.concatenate([np.column_stack([kept[name] for name in names]) for _, kept in clouds])
    want = whole(net, np.concatenate([points for points, _ in clouds]), features.astype(np.float32))
    paths = sa.map_tiles(net, files, SIZE, names, tile=128, halo=net.halo, align=net.align, out=tmp_path)
    assert len(paths) == 6
    assert_close(merged(paths), want, np.float32)


def test_las_is_copied_with_a_new_classification(tmp_path):
    files, points, features = survey(tmp_path)
    paths = tiled(files, tmp_path / "out", classes=[2, 6, 31])
    copies = [laspy.read(path, laz_backend=laspy.LazBackend.Lazrs) for path in paths]
    want = np.array([2, 6, 31])[whole(network(), points, features).argmax(axis=1)]
    assert len(set(want)) > 1
    assert np.concatenate([copy.classification for copy in copies]).tolist() == want.tolist()
    for file, copy in zip(files, copies, strict=True):
        source = laspy.read(file, laz_backend=laspy.LazBackend.Lazrs)
        source.classification = copy.classification
        assert copy.points.array.tobytes() == source.points.array.tobytes()
        assert copy.header.are_points_compressed == (file.suffix == ".laz")
        assert copy.header.vlrs.get_by_id("surveyor")[0].record_data == b"before"
        assert [record.record_data for record in copy.evlrs or []] == [b"after"] * (file.name != "b.las")


def test_a_features_function_gets_what_all_files_have(tmp_path):
    points = CORNER + np.array([[0, 0, 0], [np.nan, 0, 0], [50, 0, 0], [0.125, 0, 0]])
    np.savez(tmp_path / "a.npz", points=points[:3], intensity=[0.5, 1, 2], other=[1, 2, 3])
    files, seen = [tmp_path / "a.npz", write_las(tmp_path / "b.las", points[3:], np.ones((1, 2)))], []

    def features(points, attributes):
        seen.append({name: values.dtype for name, values in attributes.items()})
        return np.column_stack([attributes["intensity"], np.ones(len(points))])

    paths = sa.map_tiles(sa.relu, files, 1, features, tile=8, halo=1, out=tmp_path / "out")
    assert_equal(merged(paths)[:, 0], [0.75, 0, 2, 0.75])
    assert seen == [{"intensity": np.float64}] * 2
    paths = sa.map_tiles(
        sa.relu, files[0], 1, features, tile=8, halo=1, out=tmp_path / "more", classes=[4, 9]
    )
    assert_same_bits(merged(paths), np.uint8([9, 0, 4]))


def test_a_survey_with_no_points(tmp_path, files):
    assert merged(tiled(files[2:3], tmp_path / "out")).shape == (0, 3)


def test_a_rerun_does_only_what_is_missing(tmp_path, files, monkeypatch):
    once, first, second, third = Counted(), Counted(most=5), Counted(), Counted(most=0)
    want = merged(tiled(files, tmp_path / "once", once))
    with pytest.raises(OSError, match=r"tile \(\d+, \d+, 0\), which covers 7\d{5} to .*out of luck"):
        tiled(files, tmp_path / "out", first)
    assert not list((tmp_path / "out").glob("*.npy"))
    with monkeypatch.context() as patch:
        patch.delattr(bins, "read_chunks")
        paths = tiled(files, tmp_path / "out", second)
        assert tiled(files, tmp_path / "out", third) == paths
    assert second.calls == once.calls - 5
    assert_same_bits(merged(paths), want)
    paths[1].unlink()
    assert_same_bits(merged(tiled(files, tmp_path / "out", Counted())), want)


@pytest.mark.parametrize(
    ("folder", "step", "file"),
    [
        (".", "recording the run", "map_tiles.json"),
        ("map_tiles.partial/bins", r"reading .*a\.laz", "a.laz.bins"),
        ("map_tiles.partial/tiles", r"tile \(", ".npy"),
        (".", "writing", "a.npy"),
    ],
)
def test_a_full_disk_names_the_step_and_the_file(tmp_path, files, monkeypatch, folder, step, file):
    out, replace = tmp_path / "out", os.replace

    def full(source, target):
        if Path(target).parent == (out / folder).resolve() and str(target).endswith(file):
            raise OSError(errno.ENOSPC, "No space left")
        replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(OSError, match=f"{step}.* failed: No space") as caught:
        patch.setattr(os, "replace", full)
        tiled(files[:1], out, sa.relu)
    assert caught.value.errno == errno.ENOSPC and caught.value.filename.endswith(file)
    assert merged(tiled(files[:1], out, sa.relu)).shape == (4000, 2)


@pytest.mark.parametrize("finished", [False, True])
def test_a_rerun_that_differs_is_refused(tmp_path, files, finished):
    out = tmp_path / "out"
    if finished:
        tiled(files, out, Counted())
    else:
        with pytest.raises(OSError, match="out of luck"):
            tiled(files, out, Counted(most=1))
    before = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    changes = {"tile": 64, "halo": 30, "origin": 1, "reduce": "max", "classes": [1, 2, 3], "tag": "2"}
    for name, value in changes.items():
        with pytest.raises(ValueError, match=f"was begun with {name}"):
            tiled(files, out, Counted(), **{name: value})
    with pytest.raises(ValueError, match="was begun with network"):
        tiled(files, out)
    for others in files[1:], files[::-1], [*files, shutil.copy(files[0], tmp_path / "e.laz")]:
        with pytest.raises(ValueError, match="other sources"):
            tiled(others, out, Counted())
    write_las(files[0], CORNER[None], np.ones((1, 2)))
    with pytest.raises(ValueError, match=r"a\.laz, which has changed"):
        tiled(files, out, Counted())
    assert {path: path.read_bytes() for path in out.rglob("*") if path.is_file()} == before


def test_another_networks_weights_are_refused_and_a_moved_survey_is_not(tmp_path, files):
    paths = tiled(files, tmp_path / "out")
    with pytest.raises(ValueError, match="was begun with network"):
        tiled(files, tmp_path / "out", network().set_state({"head.bias": np.ones(3)}, partial=True))
    (tmp_path / "moved").mkdir()
    assert tiled([shutil.copy(file, tmp_path / "moved") for file in files], tmp_path / "out") == paths


@pytest.mark.parametrize("mended", [True, False])
def test_an_unreadable_file_is_named_and_the_others_are_not_read_again(tmp_path, files, mended, monkeypatch):
    data, read, read_chunks = files[0].read_bytes(), [], bins.read_chunks
    files[0].write_bytes(data[: len(data) // 2])
    with pytest.raises(ValueError, match=r"reading .*a\.laz failed"):
        tiled(files, tmp_path / "out")
    files[0].write_bytes(data)
    files = files if mended else files[1:]
    want = merged(tiled(files, tmp_path / "fresh"))
    monkeypatch.setattr(
        bins, "read_chunks", lambda path, *a, **k: read.append(path) or read_chunks(path, *a, **k)
    )
    assert_same_bits(merged(tiled(files, tmp_path / "out")), want)
    assert read == files[:mended]


def test_nothing_is_overwritten(tmp_path, files):
    before = files[0].read_bytes()
    with pytest.raises(ValueError, match=r"a\.laz exists"):
        tiled(files, tmp_path, classes=[1, 2, 3])
    assert files[0].read_bytes() == before
    with pytest.raises(ValueError, match=r"would both give a\.npy"):
        tiled([*files, shutil.copy(files[1], tmp_path / "a.las")], tmp_path / "out")


@pytest.mark.parametrize(
    ("record", "message"),
    [("{", "damaged"), ("[]", "damaged"), (json.dumps({"version": 2}), "another version")],
)
def test_a_foreign_record_is_refused(tmp_path, files, record, message):
    (tmp_path / "map_tiles.json").write_text(record)
    with pytest.raises(ValueError, match=message):
        tiled(files, tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"out": None}, "out="),
        ({"features": ["colour"]}, "no attribute 'colour'; it has x, y, z, intensity"),
        ({"features": np.ones((3, 1))}, "list of names"),
        ({"attributes": ["intensity"]}, "features function"),
        ({"classes": [40]}, r"b\.las.*up to 31"),
        ({"classes": [1, 2]}, "1 channels, but there are 2 classes"),
        ({"classes": [1], "fn": lambda x: x * np.nan}, "NaN"),
        ({"source": "."}, "is a folder"),
        ({"source": ["absent.laz"]}, r"absent\.laz"),
    ],
)
def test_mistakes(tmp_path, files, change, message):
    arguments = {
        "fn": sa.relu,
        "source": files,
        "voxel_size": 1,
        "tile": 64,
        "halo": 0,
        "out": tmp_path / "out",
    }
    with pytest.raises((ValueError, TypeError, FileNotFoundError), match=message):
        sa.map_tiles(**arguments | change)
    assert len(sa.map_tiles(**arguments)) == 4  # and the mistake has not spoilt the folder


def classify(files, out, code=9, fn=sa.relu):
    return sa.map_tiles(fn, files, 1, tile=64, halo=0, out=out, classes=[code])


@pytest.mark.parametrize(("point_format", "minor"), [(1, 0), (3, 1), (6, 4)])
def test_a_copy_differs_only_in_its_classes(tmp_path, point_format, minor):
    las = laspy.create(point_format=point_format)
    las.xyz = np.eye(3)
    las.write(path := tmp_path / "a.las")
    data = bytearray(path.read_bytes())
    data[25], data[90:94], data[107] = minor, bytes(4), 3  # the version, no date, and the old count
    path.write_bytes(data)
    (copy,) = classify([path], tmp_path / "out")
    assert [(a, b) for a, b in zip(data, copy.read_bytes(), strict=True) if a != b] == [(0, 9)] * 3


@pytest.mark.parametrize("name", ["copy_format_4.laz", "copy_loses_range.las", "two_extra_records.las"])
def test_a_copy_keeps_its_records_and_opens_in_laszip(tmp_path, name):
    source = Path(__file__).parents[1] / "data/points" / name
    (copy,) = classify([source], tmp_path)
    assert records_of(copy) == records_of(source)
    want = by_laszip(source)
    want.classification = [9] * 3
    assert by_laszip(copy).points.array.tobytes() == want.points.array.tobytes()


def test_text_may_name_its_encoding(tmp_path):
    (tmp_path / "a.csv").write_text("x,y,z,вес\n1,2,3,4\n", "cp1251")
    options = {"tile": 8, "halo": 0, "out": tmp_path / "out", "encoding": "cp1251"}
    assert merged(sa.map_tiles(sa.relu, tmp_path / "a.csv", 1, ["вес"], **options)).tolist() == [[4]]


def test_waveforms_are_kept_or_refused(tmp_path):
    las = laspy.create(point_format=9)
    las.xyz, las.x_t = np.eye(3), [1, 2, 3]
    las.write(tmp_path / "one.laz", laz_backend=laspy.LazBackend.Lazrs)
    assert sa.read_points(*classify([tmp_path / "one.laz"], tmp_path / "a"))[1]["x_t"].tolist() == [1, 2, 3]
    las.scanner_channel = [0, 1, 0]
    las.write(tmp_path / "two.laz", laz_backend=laspy.LazBackend.Lazrs)
    with pytest.raises(ValueError, match=r"two\.laz.*would lose its waveforms"):
        classify([tmp_path / "two.laz"], tmp_path / "b")


def test_new_classes_are_checked_against_files_already_binned(tmp_path, files):
    with pytest.raises(OSError, match="out of luck"):
        classify(files, tmp_path / "out", fn=Counted(most=0))
    with pytest.raises(ValueError, match=r"b\.las.*up to 31"):
        classify(files, tmp_path / "out", 40)
    assert len(classify(files, tmp_path / "out")) == 4


def test_other_layers_with_the_same_weights_are_refused(tmp_path, files):
    paths = classify(files, tmp_path / "out", fn=sa.nn.LeakyReLU(0.1))
    assert classify(files, tmp_path / "out", fn=sa.nn.LeakyReLU(0.1)) == paths
    for other in sa.nn.LeakyReLU(0.2), sa.nn.ReLU():
        with pytest.raises(ValueError, match="was begun with network"):
            classify(files, tmp_path / "out", fn=other)
