"""Each path by which the GPU derives a grid and finds its map gives the CPU's sites, order and bounds."""

import numpy as np
import pytest

import sparsearr as sa
from sparsearr._core import internal
from sparsearr.cuda import sites
from tests import emulator
from tests.support.checks import assert_equal
from tests.support.devices import Emulated


def clustered(rng, spread, ndim):
    """Distinct sites in a few clumps, which lie up to `spread` either side of 0, and their batch ids."""
    centres = rng.integers(-spread, spread, (6, ndim))
    rows = np.column_stack([rng.integers(1, 3, 300), centres.repeat(50, 0) + rng.integers(0, 5, (300, ndim))])
    rows = rng.permutation(np.unique(rows, axis=0))
    return rows[:, 1:], rows[:, 0]


def check_like_the_cpu(device, coords, batch, options, **geometry):
    got, want = (sa.kernel_map(make(coords, batch, **options), **geometry) for make in (device.grid, sa.Grid))
    assert_equal(device.sites(got.output), internal.sites(want.output))
    assert_equal(device.get(internal.sort_order(got.output)), internal.sort_order(want.output))
    assert_equal(device.get(got.neighbors()), want.neighbors())
    assert internal.bounds(got.output) == internal.bounds(want.output)
    return got


@pytest.mark.parametrize("most_ranked", [0, 4096], ids=["sorted", "ranked"])
@pytest.mark.parametrize(
    ("spread", "ndim"), [(20, 3), (2**31 - 9, 1), (2**18, 3), (2**30, 3), (3, 5)], ids=str
)
def test_keys_of_every_width(gpu, monkeypatch, most_ranked, spread, ndim):
    monkeypatch.setattr(sites, "_MAX_RANK_SORT", most_ranked)
    coords, batch = clustered(np.random.default_rng(ndim), spread, ndim)
    check_like_the_cpu(
        gpu, coords, batch, {}, kernel_size=3, stride=(2, 1, 3, 2, 2)[:ndim] if ndim > 1 else 2
    )


@pytest.mark.parametrize(("shape", "kept"), [((5, 9), 2), ((1, 9), 0), ((5, 3), 1)], ids=str)
def test_dropped_sites_do_not_stretch_the_bounds(gpu, shape, kept):
    coords = np.minimum([[0, 1], [2, 5], [4, 8], [1, 8]], np.subtract(shape, 1))
    coords, batch = coords[[0, 2] if shape[0] == 1 else slice(None)], np.arange(2 if shape[0] == 1 else 4)
    geometry = {"kernel_size": 2, "stride": 2, "padding": 0, "expand": True}
    assert len(check_like_the_cpu(gpu, coords, batch, {"spatial_shape": shape}, **geometry).output) == kept


def test_a_second_cloud_uploads_nothing_and_a_pool_builds_no_tree(cupy):
    device, coords = Emulated(), np.indices((9, 9, 9)).reshape(3, -1).T
    for _ in range(2):
        x = device.tensor(coords, np.ones(len(coords), np.float32))
        with emulator.counting() as seen:
            sa.kernel_map(sa.max_pool(x, 2), 3, expand=True)
    assert seen.uploads == 0
    assert seen.launches.count("segment_extremum<float>") == 1
