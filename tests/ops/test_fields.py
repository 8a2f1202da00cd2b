"""`correlate` and `label` beside `scipy.ndimage`, and the Poisson example beside its exact solution."""

import runpy

import numpy as np
import pytest
from scipy import ndimage
from scipy.sparse.csgraph import connected_components

import sparsearr as sa
from tests.support.checks import assert_close, assert_equal
from tests.support.inputs import INT32_MAX, INT32_MIN, grid_on, normal, random_sites, random_tensor
from tests.support.processes import ROOT

SHAPES = [(30,), (9, 7), (5, 6, 4), (4, 3, 4, 3)]


@pytest.mark.parametrize("expand", [False, True])
@pytest.mark.parametrize(
    ("shape", "size"), [*zip(SHAPES, [(4,), (3, 3), (2, 1, 5), (3, 2, 2, 3)], strict=True), ((3, 3), (6, 1))]
)
def test_correlate_agrees_with_scipy(device, shape, size, expand):
    rng = np.random.default_rng(0)
    x = random_tensor(device, rng, np.prod(shape) // 3, len(shape), shape, float, spatial_shape=shape)
    kernel = normal(rng, *size, dtype=float)
    y = sa.correlate(x, device.put(kernel), expand=expand)
    want = ndimage.correlate(device.get(x.todense()), kernel[None, ..., None], mode="constant")
    assert_close(device.get(y.features), want[tuple(device.sites(y).T)], np.float64)
    if expand:
        assert_equal(device.sites(y), np.argwhere(want.any(axis=-1)))
    else:
        assert y.grid is x.grid


def test_correlate_onto_other_sites(device):
    rng, shape = np.random.default_rng(0), (9, 7)
    x, onto = (random_tensor(device, rng, 40, 2, shape, float, spatial_shape=shape) for _ in range(2))
    kernel = normal(rng, 4, 3, dtype=float)
    y = sa.correlate(x, device.put(kernel), onto=onto)
    want = ndimage.correlate(device.get(x.todense()), kernel[None, ..., None], mode="constant")
    assert y.grid is onto.grid
    assert_close(device.get(y.features), want[tuple(device.sites(y).T)], np.float64)


@pytest.mark.parametrize(
    ("features", "kernel", "result", "d_kernel"),
    [("f2", "f2", "f2", "f4"), ("f4", "f8", "f8", "f8"), ("i4", "i1", "f8", "f8")],
)
def test_correlate_types(features, kernel, result, d_kernel):
    x = sa.SparseTensor([[0], [1]], np.array([[1, 2], [3, 4]], features))
    y, pullback = sa.correlate.vjp(x, np.array([1, 10], kernel))
    assert_equal(y.features, [[10, 20], [31, 42]], result)
    d_x, got = pullback(np.ones((2, 2)))
    assert_equal(d_x, [[11, 11], [10, 10]])
    assert_equal(got, [3, 10], d_kernel)


def test_empty(device):
    x = device.tensor(np.zeros((0, 2), int), np.zeros((0, 3)))
    y, pullback = sa.correlate.vjp(x, device.put(np.ones((3, 2))), expand=True)
    d_x, d_kernel = pullback(y.features)
    assert y.features.shape == d_x.shape == (0, 3)
    assert_equal(device.get(d_kernel), np.zeros((3, 2)))
    for ndim in 2, 16:
        labels, count = sa.label(device.grid(np.zeros((0, ndim), int)), ndim)
        assert_equal(device.get(labels), np.zeros(0), np.int32)
        assert count == 0


@pytest.mark.parametrize("shape", SHAPES)
def test_label_agrees_with_scipy(device, shape):
    for connectivity in range(1, len(shape) + 1):
        sites = random_sites(np.random.default_rng(0), np.prod(shape) // connectivity**2, shape, 3)
        volume, structure = np.zeros((3, *shape), bool), np.zeros((3,) * (1 + len(shape)), bool)
        volume[tuple(sites.T)], structure[1] = (
            True,
            ndimage.generate_binary_structure(len(shape), connectivity),
        )
        want, want_count = ndimage.label(volume, structure)
        labels, count = sa.label(grid_on(device, sites), connectivity)
        assert_equal(device.get(labels), want[tuple(sites.T)], np.int32)
        assert type(count) is int and count == want_count


@pytest.mark.parametrize(("ndim", "side", "connectivity"), [(16, 2, 2), (16, 2, 3), (16, 3, 16), (8, 5, 5)])
def test_label_in_many_axes(ndim, side, connectivity):
    sites = random_sites(np.random.default_rng(0), 200, (side,) * ndim, 2)
    sites = sites[np.lexsort(sites.T[::-1])]
    steps = np.abs(sites[:, None] - sites)
    want_count, want = connected_components(
        (steps[..., 0] == 0) & (steps.max(2) <= 1) & (steps.sum(2) <= connectivity)
    )
    labels, count = sa.label(sa.Grid(sites[:, 1:], sites[:, 0]), connectivity)
    assert 2 < count == want_count < len(sites)
    assert_equal(labels, want + 1)


def test_label_ignores_features_and_does_not_wrap():
    x = sa.SparseTensor(
        [[INT32_MAX], [INT32_MIN], [INT32_MAX - 1], [INT32_MIN]], [0, 1, np.nan, 1], [0, 0, 0, 1]
    )
    assert_equal(sa.label(x)[0], [2, 1, 2, 3])


def test_bad_arguments():
    x = sa.SparseTensor([[0, 0]], [1.0])
    for error, message, call in [
        (TypeError, "SparseTensor", lambda: sa.correlate(x.features, [[1]])),
        (ValueError, "kernel must have 2 axes", lambda: sa.correlate(x, [1, 2, 1])),
        (ValueError, "some taps", lambda: sa.correlate(x, np.ones((0, 3)))),
        (ValueError, "32,768", lambda: sa.correlate(x, np.ones((200, 200)))),
        (TypeError, "Grid or a SparseTensor", lambda: sa.label(x.features)),
        (ValueError, "connectivity must be from 1 to 2", lambda: sa.label(x, 8)),
        (ValueError, "connectivity", lambda: sa.label(x, 0)),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_the_poisson_example(capsys):
    example = runpy.run_path(str(ROOT / "examples" / "poisson.py"))
    assert example["main"](side=24, radius=5, noise=0) < 1e-8  # the stencil is exact for a quadratic
    assert example["main"](side=24, radius=5) < 0.05
    before, after = capsys.readouterr().out.splitlines()[-2].split()[-3::2]
    assert float(after) < float(before) / 3


def test_labelling_a_mask_warns_that_false_sites_count(device):
    x = device.tensor([[0], [1], [2]], [1.0, 0.0, 1.0])
    with pytest.warns(RuntimeWarning, match=r"sa\.ndimage\.label.*prune") as caught:
        assert sa.label(x > 0.5)[1] == 1
    assert caught[0].filename == __file__
    assert sa.label(sa.prune(x > 0.5, x > 0.5))[1] == 2


def test_opposite_infinities_give_nan_without_a_warning():
    x = sa.SparseTensor(np.argwhere(np.ones((200, 200))), np.ones(40_000, np.float32))
    x.features[5], x.features[-500] = np.inf, -np.inf
    _, d_kernel = sa.correlate.vjp(x, np.ones((3, 3), np.float32))[1](np.ones_like(x.features))
    assert np.isnan(d_kernel[1, 1])
