"""`group_points` and `segment_reduce`."""

import numpy as np
import pytest

import sparsearr as sa
from tests.support.checks import assert_close, assert_equal
from tests.support.inputs import INT32_MAX, normal


def first_come(points, batch, max_voxels):
    """The points of each voxel of size 1 in a 4 x 4 grid, by site."""
    voxels = {}
    for number, (point, entry) in enumerate(zip(points, batch.tolist(), strict=True)):
        if ((point >= 0) & (point < 4)).all():
            site = (entry, *np.floor(point).astype(int).tolist())
            if site in voxels or sum(known[0] == entry for known in voxels) < (max_voxels or np.inf):
                voxels.setdefault(site, []).append(number)
    return dict(sorted(voxels.items()))


@pytest.mark.kernels
@pytest.mark.parametrize(("rows", "max_voxels"), [(200, None), (200, 1), (200, 9), (200, 40), (1, 1), (0, 3)])
def test_group_points(device, rows, max_voxels):
    rng = np.random.default_rng(0)
    points = rng.uniform(-0.5, 4.5, (rows, 2)).astype(np.float32)
    points[7:8] = np.nan
    batch = rng.choice([0, 2, 5, INT32_MAX], rows, p=[0.45, 0.05, 0.25, 0.25])
    grid, groups, counts, index = sa.group_points(
        device.put(points), 1, batch=device.put(batch), max_points=3, max_voxels=max_voxels, spatial_shape=4
    )
    voxels = first_come(points, batch, max_voxels)
    want, want_index = np.zeros((len(voxels), 3, 2)), np.full(rows, -1)
    for row, members in enumerate(voxels.values()):
        want[row, : len(members)], want_index[members] = points[members[:3]], row
    assert_equal(device.sites(grid), np.reshape(list(voxels), (-1, 3)))
    assert (grid.batch_size, grid.spatial_shape) == (batch.max(initial=0) + 1, (4, 4))
    assert_equal(device.get(groups), want, np.float32)
    assert_equal(device.get(counts), [min(len(members), 3) for members in voxels.values()], np.int32)
    assert_equal(device.get(index), want_index, np.int32)


def test_grouped_features_keep_their_type(device):
    groups = sa.group_points(device.put([[1.5], [0.5], [1.0]]), 1, device.put([7, 8, 9]), max_points=2)[1]
    assert_equal(device.get(groups), [[[8], [0]], [[7], [9]]], np.int64)


def test_a_warning_points_at_the_caller():
    points = np.full((1, 2), 4e6, np.float32)
    with pytest.warns(RuntimeWarning, match="coarse") as caught:
        sa.group_points(points, 0.1, max_points=1), sa.voxelize(points, 0.1), sa.voxelize.vjp(points, 0.1)
    assert [warning.filename for warning in caught] == [__file__] * 3


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min", "first"])
@pytest.mark.parametrize("shape", [(40,), (40, 2, 3), (0, 2)])
def test_segment_reduce(device, reduce, shape):
    rng = np.random.default_rng(0)
    values, index = normal(rng, *shape, dtype=float), rng.choice([-1, 0, 2, 3], shape[0])
    function = (lambda rows, axis: rows[0]) if reduce == "first" else getattr(np, reduce)
    want = [function(values[index == i], axis=0) if i in index else np.zeros(shape[1:]) for i in range(5)]
    args = device.put(values), device.put(index), 5, reduce
    assert_close(device.get(sa.segment_reduce(*args)), want, np.float64)
    assert sa.gradcheck(sa.segment_reduce, *args)


def test_the_commonest_label_and_no_groups(device):
    labels, index = device.put(np.array([5, 3, 5, 3, 9, 1], np.uint8)), device.put([0, 0, 0, 0, 2, -1])
    assert_equal(device.get(sa.segment_reduce(labels, index, 3, "mode")), [3, 0, 9], np.uint8)
    assert sa.segment_reduce(device.put([[1.0]]), [-1], 0, "max").shape == (0, 1)


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_a_changed_index_does_not_reach_the_pullback(device):
    index = device.put(np.array([1, 0], np.int32))
    _, pullback = sa.segment_reduce.vjp(device.put([1.0, 2.0]), index, 2, "sum")
    index.fill(INT32_MAX)
    assert_equal(device.get(pullback(device.put([3.0, 4.0]))[0]), [4, 3])


@pytest.mark.parametrize(
    ("call", "error", "word"),
    [
        (lambda p: sa.group_points(p, 1, max_points=0), ValueError, "max_points"),
        (lambda p: sa.group_points(p, 1, max_points=1, max_voxels=1.5), TypeError, "max_voxels"),
        (lambda p: sa.group_points(p, 1, [1.0], max_points=1), ValueError, "features"),
        (lambda p: sa.group_points(p, 1, batch=[0, 2**32], max_points=1), ValueError, "batch ids"),
        (lambda p: sa.segment_reduce(p, [0, 2], 2, "sum"), ValueError, "index holds 2"),
        (lambda p: sa.segment_reduce(p, [0, -2], 2, "sum"), ValueError, "index holds -2"),
        (lambda p: sa.segment_reduce(p, [0], 2, "sum"), ValueError, "values"),
        (lambda p: sa.segment_reduce(p, [0, 1], 2, "avg"), ValueError, "reduce"),
        (lambda p: sa.segment_reduce(p, [0, 1], 2, "mode"), TypeError, "integer labels"),
    ],
)
def test_bad_arguments(device, call, error, word):
    with pytest.raises(error, match=word):
        call(device.put(np.eye(2, dtype=np.float32)))


def test_results_that_cannot_fit_are_refused():
    wide = np.ones((1, 2**20))
    with pytest.raises(ValueError, match="memory"):
        sa.group_points([[0.0]], 1, wide, max_points=INT32_MAX)
    with pytest.raises(ValueError, match="memory"):
        sa.segment_reduce(wide, [0], INT32_MAX, "sum")
