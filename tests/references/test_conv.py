"""The reference itself, against SciPy's dense filters."""

import itertools

import numpy as np
import pytest
from scipy import ndimage, signal

from tests.references import conv as reference
from tests.support.inputs import normal, random_sites

GEOMETRIES = [  # shape, kernel size, stride, padding, dilation
    ((23,), (4,), (3,), (2,), (1,)),
    ((9, 12), (3, 3), (1, 1), (0, 1), (1, 1)),
    ((9, 12), (3, 2), (2, 3), (2, 0), (2, 3)),
    ((5, 6, 7), (2, 3, 1), (2, 2, 2), (0, 1, 0), (1, 1, 1)),
]


def problem(shape, size):
    rng = np.random.default_rng(0)
    sites = random_sites(rng, np.prod(shape) // 6, shape)
    return sites, normal(rng, len(sites), 2, dtype=float), normal(rng, *size, 2, 3, dtype=float)


def dense(sites, features, shape):
    volume = np.zeros((*shape, features.shape[1]))
    volume[tuple(sites[:, 1:].T)] = features
    return volume


def every(steps):
    return tuple(slice(None, None, step) for step in steps)


def spread(array, steps):
    """Put `step - 1` zeros between neighbours on the leading axes."""
    lengths = [(n - 1) * step + 1 for n, step in zip(array.shape, steps, strict=False)]
    result = np.zeros((*lengths, *array.shape[len(steps) :]))
    result[every(steps)] = array
    return result


def mix(scalar_filter, volume, weight, **options):
    """A filter with channels, from one without."""
    cin, cout = weight.shape[-2:]
    planes = [
        sum(scalar_filter(volume[..., i], weight[..., i, o], **options) for i in range(cin))
        for o in range(cout)
    ]
    return np.stack(planes, axis=-1)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("shape", "size", "stride", "padding", "dilation"), GEOMETRIES)
def test_expanding_convolutions_equal_dense_ones(shape, size, stride, padding, dilation, transposed):
    def convolve(features, weight):
        volume, weight = dense(sites, features, shape), spread(weight, dilation)
        if transposed:
            full = mix(signal.convolve, spread(volume, stride), weight, method="direct")
            return full[tuple(slice(p, n - p) for p, n in zip(padding, full.shape, strict=False))]
        padded = np.pad(volume, [(p, p) for p in (*padding, 0)])
        return mix(signal.correlate, padded, weight, mode="valid", method="direct")[every(stride)]

    sites, features, weight = problem(shape, size)
    geometry = {"stride": stride, "padding": padding, "dilation": dilation}
    plan = reference.plan(sites, size, shape=shape, transposed=transposed, expand=not transposed, **geometry)
    got = dense(plan.sites, reference.forward(plan, features, weight), plan.shape)
    np.testing.assert_allclose(got, convolve(features, weight), atol=1e-13)
    reached = convolve(np.ones_like(features), np.ones_like(weight))[..., 0]
    np.testing.assert_array_equal(plan.sites[:, 1:], np.argwhere(reached))


@pytest.mark.parametrize(("size", "dilation"), [((3, 3), 1), ((5, 3), 2), ((2, 4), 1)])
def test_own_sites_equal_a_masked_dense_filter(size, dilation):
    sites, features, weight = problem((11, 14), size)
    plan = reference.plan(sites, size, dilation=dilation)
    want = mix(
        ndimage.correlate, dense(sites, features, (11, 14)), spread(weight, [dilation] * 2), mode="constant"
    )
    np.testing.assert_array_equal(plan.sites, sites)
    np.testing.assert_allclose(
        reference.forward(plan, features, weight), want[tuple(sites[:, 1:].T)], atol=1e-13
    )


def test_a_stride_floors_and_keeps_batch_entries_apart():
    plan = reference.plan(np.array([[1, -1], [0, 5], [0, -1], [0, -2]]), 2, stride=2)
    assert plan.sites.tolist() == [[0, -1], [0, 2], [1, -1]]
    assert reference.neighbors(plan).tolist() == [[3, 2], [-1, 1], [-1, 0]]


def test_groups_are_separate_convolutions():
    sites, features, weight = problem((8, 8), (3, 3))
    plan = reference.plan(sites, 3)
    parts = [reference.forward(plan, features * k, weight + k) for k in (1, 2)]
    joined = np.hstack([features, features * 2]), np.concatenate([weight + 1, weight + 2], axis=-1)
    np.testing.assert_allclose(reference.forward(plan, *joined, groups=2), np.hstack(parts), atol=1e-13)


@pytest.mark.parametrize(("transposed", "groups"), list(itertools.product([False, True], [1, 2])))
def test_gradients_match_differences(transposed, groups):
    rng = np.random.default_rng(1)
    plan = reference.plan(random_sites(rng, 30, (8, 8)), 3, stride=2, transposed=transposed)
    args = [normal(rng, *shape, dtype=float) for shape in [(30, 4), (3, 3, 4 // groups, 6), (6,)]]
    grad = normal(rng, len(plan.sites), 6, dtype=float)
    for i, gradient in enumerate(reference.backward(plan, *args[:2], grad, groups)):
        step = rng.standard_normal(args[i].shape)  # the function is linear in each argument
        moved = [*args[:i], args[i] + step, *args[i + 1 :]]
        change = reference.forward(plan, *moved, groups) - reference.forward(plan, *args, groups)
        assert np.sum(change * grad) == pytest.approx(np.sum(gradient * step), rel=1e-11)
