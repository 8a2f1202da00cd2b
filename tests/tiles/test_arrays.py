"""`map_tiles` on an array equals one call on all of it."""

import tracemalloc

import numpy as np
import pytest

import sparsearr as sa
from sparsearr._tiles import tiling
from tests.support.checks import assert_close, assert_equal, assert_same_bits
from tests.support.surveys import CORNER, SIZE, cloud, network, whole


@pytest.mark.parametrize("shift", [0, CORNER], ids=["negative", "map"])
@pytest.mark.parametrize("tile", [32, 30, (24, 40, None)])
def test_tiled_equals_whole(shift, tile, monkeypatch):
    monkeypatch.setattr(tiling, "_COPIES", 30_000)  # several chunks
    net, (points, features) = network(), cloud()
    points[:3, 1] = np.nan, np.inf, -np.inf
    options = {"tile": tile, "halo": net.halo, "align": net.align, "origin": (0.25, -1, 0)}
    got = sa.map_tiles(lambda x: net(x), points + shift, SIZE, features, **options)
    assert_close(got, whole(net, points + shift, features, origin=options["origin"]), np.float32)
    assert not got[:3].any()


def test_a_network_brings_its_alignment_and_warns_of_seams():
    net, (points, features) = network(), cloud()
    want = whole(net, points, features)
    assert_close(sa.map_tiles(net, points, SIZE, features, tile=31, halo=net.halo), want, np.float32)
    with pytest.warns(RuntimeWarning, match=f"needs a halo of {net.halo}"):
        assert abs(sa.map_tiles(net, points, SIZE, features, tile=32, halo=1) - want).max() > 1e-3


def test_a_network_brings_its_halo_on_each_axis():
    points, features = cloud(2000)
    for net in network(), sa.nn.Conv(2, 1, (5, 3, 1)), sa.nn.ReLU():
        got = sa.map_tiles(net, points, SIZE, features, tile=32)
        assert_close(got, whole(net, points, features), np.float32)


def test_each_point_has_one_owner_and_a_tile_sees_only_its_halo():
    points, seen = np.arange(-9.0, 9)[:, None], []

    def first_site(x):
        seen.append(x.coords[:, 0].tolist())
        return np.full(len(x), x.coords.min())

    got = sa.map_tiles(first_site, np.r_[points, [[100]]], 1, tile=5, halo=1, align=4)
    assert seen == [[-9, -8], list(range(-9, 1)), list(range(-1, 9)), [7, 8], [100]]
    assert got[:, 0].tolist() == [-9] * 9 + [-1] * 8 + [7, 100]


@pytest.mark.parametrize("reduce", ["first", "sum", "max"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_voxels_are_found_and_reduced_as_voxelize_does(reduce, dtype):
    points, features = (np.arange(-300, 300).reshape(-1, 2) / 10).astype(dtype), np.arange(300.0)
    for given in features, None:
        got = sa.map_tiles(lambda x: x * x.centers(), points, 0.3, given, tile=7, halo=0, reduce=reduce)
        assert_same_bits(got, whole(lambda x: x * x.centers(), points, given, 0.3, reduce=reduce))


def test_nanoseconds_keep_their_precision():
    start = 1_700_000_000_000_000_001
    times = start + np.arange(-20, 20)[:, None]
    got = sa.map_tiles(lambda x: x.coords, times, 3, tile=4, halo=0, origin=start)
    assert_equal(got, (times - start) // 3)


def test_a_point_out_of_range_is_quoted_with_its_row(tmp_path, monkeypatch):
    monkeypatch.setattr(tiling, "_COPIES", 16)  # several chunks
    points = np.zeros((50, 3))
    points[37, 2] = 1e12
    np.save(tmp_path / "a.npy", points)
    for source, out in (points, None), (tmp_path / "a.npy", tmp_path / "out"):
        with pytest.raises(ValueError, match=r"row 37 of points has 1000000000000\.0 on axis 2"):
            sa.map_tiles(sa.relu, source, 0.5, tile=32, halo=0, out=out)


def test_features_may_be_a_function():
    points, _ = cloud(500)
    got = sa.map_tiles(sa.relu, points, SIZE, lambda points, attributes: points[:, 2], tile=16, halo=0)
    assert_same_bits(got, whole(sa.relu, points, points[:, 2]))


@pytest.mark.parametrize("rows", [0, 2])
def test_no_finite_points(rows):
    got = sa.map_tiles(network(1), np.full((rows, 3), np.nan, np.float32), 1, tile=8, halo=20)
    assert_same_bits(got, np.zeros((rows, 3), np.float32))


def test_the_arrays_choose_the_device(device):
    points, features = cloud(200)
    devices = set()

    def fn(x):
        devices.add(x.device)
        return sa.relu(x)

    got = sa.map_tiles(fn, device.put(points), SIZE, device.put(features), tile=128, halo=0)
    assert_equal(device.get(got), whole(sa.relu, points, features))
    assert_equal(
        sa.map_tiles(fn, points, SIZE, features, tile=128, halo=0, device=device.label), device.get(got)
    )
    assert devices == {device.label}


def test_the_progress_bar(capsys):
    for progress, shown in (True, True), (False, False), (None, False):
        sa.map_tiles(sa.relu, [[0.0], [5.0], [9.0]], 1, tile=4, halo=0, progress=progress)
        assert ("3/3" in capsys.readouterr().err) == shown


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        ({"fn": lambda x: 1 / 0}, RuntimeError, r"tile \(-1, 0\), which covers -4 to 0 by 0 to 4, .*ZeroDiv"),
        (
            {"fn": lambda x: sa.max_pool(x, 2)},
            ValueError,
            r"tile \(-1, 0\).*the input and the result of fn must",
        ),
        ({"fn": lambda x: np.ones((9, 1))}, ValueError, "the result of fn has 9 rows"),
        ({"fn": lambda x: np.ones((1, 2 + x.coords[0, 0]))}, ValueError, "same for every tile"),
        ({"fn": sa.nn.BatchNorm(1)}, ValueError, r"eval\(\)"),
        ({"fn": None}, TypeError, "fn"),
        ({"tile": 0}, ValueError, "tile"),
        ({"tile": (4, 4, 4)}, ValueError, "tile"),
        ({"halo": None}, TypeError, "halo must be given"),
        ({"halo": None, "fn": sa.nn.Function(sa.relu)}, ValueError, "halo must be given.*Function"),
        ({"halo": None, "fn": sa.nn.InstanceNorm(1)}, ValueError, "halo must be given.*InstanceNorm"),
        ({"halo": None, "fn": sa.nn.BatchNorm(1)}, ValueError, r"^fn is in training"),
        ({"halo": -1}, ValueError, "halo"),
        ({"halo": 10**6}, ValueError, "make the tiles larger"),
        ({"align": 0.5}, TypeError, "align"),
        ({"features": [1.0]}, ValueError, "features"),
        ({"source": [0.0, 1.0]}, ValueError, "source"),
        ({"source": []}, ValueError, "no files"),
        ({"voxel_size": 1e-12}, ValueError, "int32"),
        ({"executor": 4}, TypeError, "executor"),
        ({"device": "gpu"}, ValueError, "device"),
        ({"out": "results"}, ValueError, "list of files"),
    ],
)
def test_mistakes(change, kind, message):
    arguments = {"fn": sa.relu, "source": [[-1.0, 0.0], [5.0, 0.0]], "voxel_size": 1, "tile": 4, "halo": 0}
    with pytest.raises(kind, match=message):
        sa.map_tiles(**arguments | change)


def test_seams_are_warned_of_for_each_axis_and_for_global_layers():
    points, flat = cloud(50)[0], sa.nn.Conv(1, 1, (5, 3, 1))
    got = sa.map_tiles(flat, points, SIZE, tile=64, halo=(2, 1, 0))
    assert_close(got, whole(flat, points), np.float64)
    for fn, message in (flat, "halo of 1 on axis 1"), (sa.nn.InstanceNorm(1), "seams: InstanceNorm"):
        with pytest.warns(RuntimeWarning, match=message):
            sa.map_tiles(fn, points, SIZE, tile=64, halo=(2, 0, 0))


def test_columns_of_a_memory_map_are_not_copied(tmp_path):
    table = np.memmap(tmp_path / "table", np.float64, "w+", shape=(4000, 201))
    table[:] = np.arange(4000)[:, None]
    arguments = lambda x: x.features[:, 0], table[:, :1], 1, table[:, 1:]
    assert_equal(sa.map_tiles(*arguments, tile=200, halo=0), table[:, :1])  # which also compiles
    tracemalloc.start()
    sa.map_tiles(*arguments, tile=200, halo=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < table.nbytes / 2
