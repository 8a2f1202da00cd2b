"""The simulated street, the demo and the command line."""

import io
import subprocess
import sys

import numpy as np
import pytest
from scipy.spatial import KDTree

from sparsearr.__main__ import main
from sparsearr._cli.demo import street


def cloud(count=300):
    return np.random.default_rng(0).uniform(0, 1, (count, 3))


def lattice():
    """64 points, each in the middle of a voxel of its own."""
    return np.indices((4, 4, 4)).reshape(3, -1).T * 0.1 + 0.05


def npy_bytes(array, save=np.save):
    buffer = io.BytesIO()
    save(buffer, array)
    return buffer.getvalue()


def demo(capsys, path, *options):
    assert main(["demo", str(path), *options]) == 0
    return capsys.readouterr().out


def test_the_street_follows_its_seed():
    first, again, other = (street.simulate(seed, azimuths=200) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first[0], again[0])
    np.testing.assert_array_equal(first[1], again[1])
    assert not np.array_equal(first[0], other[0])


def test_the_street_is_sized_like_a_real_sweep():
    points, _ = street.simulate()
    assert points.dtype == np.float32
    assert len(points) == pytest.approx(198_130, rel=0.05)
    cells = np.floor((points - [-80, -80, -2]) / 0.1).astype(int)
    assert ((cells >= 0) & (cells < [1600, 1600, 80])).all()

    sites = np.unique(cells, axis=0)
    assert len(sites) == pytest.approx(125_562, rel=0.05)
    tree = KDTree(sites)
    assert tree.count_neighbors(tree, 1, p=np.inf) / len(sites) == pytest.approx(6.3, rel=0.1)
    coarser = [len(np.unique(sites >> level, axis=0)) for level in (1, 2, 3, 4)]
    assert coarser == pytest.approx([67_099, 27_855, 10_362, 3_561], rel=0.2)


def test_the_street_labels_what_each_ray_hit():
    points, labels = street.simulate(azimuths=500)
    assert labels.shape == (len(points),)
    floor = np.linalg.lstsq(points[labels == 0, :2], points[labels == 0, 2])[0]
    points[:, 2] -= points[:, :2] @ floor
    ground, wall, car, tree = (points[labels == label] for label in range(len(street.CLASSES)))
    assert min(map(len, (ground, wall, car, tree))) > 500
    assert np.abs(ground[:, 2]).max() < 0.1
    assert car[:, 2].max() < 1.6 < tree[:, 2].max()
    assert np.abs(car[:, 1]).max() < np.abs(wall[:, 1]).min()


def test_the_demo_prints_every_stage(tmp_path, capsys):
    np.save(tmp_path / "cloud.npy", lattice().astype(np.float32))
    out = demo(capsys, tmp_path / "cloud.npy")
    assert "64 points" in out
    assert "64 voxels of 0.1" in out
    assert f"{10**3 / 64:.1f} pairs a site" in out
    *stages, total = [line.split() for line in out.partition("GFLOP/s\n")[2].splitlines()]
    assert [int(words[-5]) for words in stages] == [64] * 2 + [8] * 3 + [1] * 17
    assert total[0] == "total"
    assert all(float(word) >= 0 for words in [*stages, total] for word in words[-4:])


@pytest.mark.parametrize(
    "arrays",
    [
        {"anything": lattice(), "labels": np.arange(64)},
        {"colours": np.zeros((64, 3)), "points": lattice()},
        {"with_intensity": np.c_[lattice(), np.full(64, np.nan)]},
        {"map_coordinates": lattice() + np.array([770_500.0, 6_277_500.0, 120.0])},
        {"integers": np.indices((4, 4, 4), np.uint8).reshape(3, -1).T},
    ],
    ids=lambda arrays: next(iter(arrays)),
)
def test_the_demo_finds_the_cloud_in_an_archive(tmp_path, capsys, arrays):
    np.savez(tmp_path / "cloud.npz", **arrays)
    assert "64 voxels of 0.1" in demo(capsys, tmp_path / "cloud.npz")


def test_the_demo_reads_text_and_raw_files(tmp_path, capsys):
    np.savetxt(tmp_path / "cloud.csv", lattice(), "%.2f", ";", header="X;Y;Z")
    assert "64 voxels of 0.1" in demo(capsys, tmp_path / "cloud.csv")
    np.c_[np.ones(64), lattice()].astype("<f4").tofile(tmp_path / "cloud.bin")
    assert "64 voxels of 0.1" in demo(capsys, tmp_path / "cloud.bin", "--columns", "time,x,y,z")
    assert main(["demo", str(tmp_path / "cloud.bin")]) == 1
    assert "name them with `columns`" in capsys.readouterr().err


@pytest.mark.parametrize("far", [1e8, 1e12, 1.7e308])
def test_the_demo_takes_any_extent(tmp_path, capsys, far):
    np.save(tmp_path / "cloud.npy", [[-far, -far, -far], [0, 0, 0], [far, far, far]])
    out = demo(capsys, tmp_path / "cloud.npy")
    assert "3 voxels" in out
    assert ("they grow to" in out) == (far > 1e8)


def test_the_demo_says_what_it_leaves_out(tmp_path, capsys):
    np.save(tmp_path / "cloud.npy", np.r_[lattice(), [[np.nan, 0, 0], [0, np.inf, 0]]])
    out = demo(capsys, tmp_path / "cloud.npy", "--voxel-size", "0.2")
    assert "Leaving out 2 " in out
    assert "8 voxels of 0.2" in out


BAD_FILES = {
    "missing": (None, "No such file"),
    "empty": (b"", "not a .npy file"),
    "text": (b"1 2 3\n", "not a .npy file"),
    "cut npy": (npy_bytes(cloud())[:-100], "cannot read"),
    "cut npz": (npy_bytes(cloud(), np.savez)[:-100], "cannot read"),
    "bad header": (npy_bytes(cloud()).replace(b"}", b"("), "cannot read"),
    "pickle": (npy_bytes(np.full((4, 3), None)), "cannot read"),
    "flat": (npy_bytes(np.zeros(9)), "shape (9,)"),
    "two columns": (npy_bytes(np.zeros((9, 2))), "shape (9, 2)"),
    "on its side": (npy_bytes(cloud().T), "shape (3, 300)"),
    "complex": (npy_bytes(cloud() * 1j), "complex128"),
    "no rows": (npy_bytes(np.zeros((0, 3))), "no point"),
    "no finite row": (npy_bytes(np.full((4, 3), np.nan)), "no point"),
    "two clouds": (npy_bytes(cloud(), lambda file, a: np.savez(file, a=a, b=a)), "several clouds (a, b)"),
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_a_bad_file_gets_one_line(tmp_path, capsys, case):
    content, reason = BAD_FILES[case]
    path = tmp_path / "cloud.npy"
    if content is not None:
        path.write_bytes(content)
    assert main(["demo", str(path)]) == 1
    out, err = capsys.readouterr()
    assert not out
    assert len(err.splitlines()) == 1
    assert str(path) in err
    assert reason in err


@pytest.mark.parametrize("size", ["0", "-1", "nan", "inf", "big"])
def test_a_bad_voxel_size_is_refused(capsys, size):
    with pytest.raises(SystemExit, match="2"):
        main(["demo", "--voxel-size", size])
    assert "expected a positive number" in capsys.readouterr().err


def test_the_module_exits_with_the_status(tmp_path):
    command = [sys.executable, "-m", "sparsearr", "demo", str(tmp_path / "absent.npy")]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == 1
    assert process.stderr.startswith("sparsearr: error: cannot read")


def test_a_closed_pipe_is_not_a_crash(tmp_path):
    np.save(tmp_path / "cloud.npy", lattice())
    command = [sys.executable, "-m", "sparsearr", "demo", str(tmp_path / "cloud.npy")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
