"""Convolution with no rows, at the ends of int32, and over extents that no 64-bit key can hold."""

import itertools

import numpy as np
import pytest

import sparsearr as sa
from tests.support.checks import check_conv
from tests.support.inputs import FLOATS, INT32_MAX, INT32_MIN, random_sites

RULES = [{}, {"stride": 2}, {"stride": 2, "expand": True}, {"stride": 2, "transposed": True}]
NO_SITES = np.empty((0, 3), np.int32)


def clusters(*corners, batch_size=2):
    """A block four sites wide, partly filled, at each corner."""
    rng = np.random.default_rng(0)
    blocks = [random_sites(rng, 40, [4] * len(c), batch_size, low=np.array(c)) for c in corners]
    return rng.permutation(np.concatenate(blocks))


@pytest.mark.kernels
@pytest.mark.parametrize("rule", RULES, ids=str)
@pytest.mark.parametrize("shape", [None, (5, 5)])
def test_no_rows(device, rule, shape):
    assert len(check_conv(device, NO_SITES, 3, shape=shape, **rule).grid) == 0


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("groups", [1, 4])
@pytest.mark.parametrize("transposed", [False, True])
def test_no_pairs(device, transposed, groups, dtype):
    sites = clusters((0, 0), batch_size=1)
    options = {"transposed": transposed, "groups": groups, "channels": (4, 4), "dtype": dtype}
    check_conv(device, NO_SITES, 3, onto=sites, **options)
    check_conv(device, sites, 3, onto=NO_SITES, **options)
    check_conv(device, sites, 3, onto=clusters((50, 50), batch_size=1), **options)


def test_every_site_can_fall_outside_the_bounds(device):
    y = check_conv(device, np.array([[0, 4, 4]]), 2, stride=2, padding=0, expand=True, shape=(5, 5))
    assert (len(y.grid), y.spatial_shape) == (0, (2, 2))


@pytest.mark.kernels
@pytest.mark.parametrize("rule", RULES[:3], ids=str)
@pytest.mark.parametrize("ndim", [1, 2, 3])
def test_the_ends_of_int32_do_not_wrap(device, ndim, rule):
    check_conv(device, clusters(*itertools.product([INT32_MIN, INT32_MAX - 3], repeat=ndim)), 3, **rule)


@pytest.mark.parametrize("rule", RULES, ids=str)
@pytest.mark.parametrize(
    "bits", [(20, 20, 20), (20, 20, 21), (21, 20, 21), (21, 21, 21), (22, 21, 21), (29, 29, 29)]
)
def test_extents_around_64_bits(device, bits, rule):
    far = [2**b - 4 for b in bits]
    check_conv(device, clusters((0, 0, 0), far, (0, far[1], 0)), 3, **rule)


@pytest.mark.kernels
def test_many_rows_beyond_a_packed_key(device):
    sites = random_sites(np.random.default_rng(0), 1500, (15, 15, 15))
    sites[::3, 1:] += 2**30
    check_conv(device, sites, (3, 1, 2))


@pytest.mark.parametrize("rule", RULES, ids=str)
def test_far_apart_batch_ids(device, rule):
    sites = clusters((0, 0))
    sites[:, 0] *= INT32_MAX - 1
    check_conv(device, sites, 3, **rule)


@pytest.mark.parametrize("rule", RULES, ids=str)
def test_cost_does_not_follow_the_bounding_volume(device, rule):
    check_conv(device, clusters((0, 0, 0), [10**9 - 4] * 3), 3, shape=(10**9,) * 3, **rule)


def test_taps_and_strides_larger_than_the_data(device):
    sites = clusters((0, 0), (2**30, 0))
    check_conv(device, sites, taps=[[2**30, 0], [0, 1], [-(2**30), -1], [0, INT32_MAX]])
    check_conv(device, sites, 3, dilation=(2**30, 4))
    check_conv(device, sites, 2, stride=2**30, padding=0)


@pytest.mark.parametrize("edge", [INT32_MIN, INT32_MAX])
def test_results_beyond_int32_are_refused(device, edge):
    x, weight = device.tensor([[edge]], [1.0]), device.put(np.ones((3, 1, 1)))
    with pytest.raises(ValueError, match="int32"):
        sa.conv(x, weight, expand=True)
    with pytest.raises(ValueError, match="int32"):
        sa.conv_transpose(x, weight, stride=2)


def test_transposing_onto_given_sites_does_not_wrap(device):
    coarse = np.array([[0, INT32_MAX], [0, INT32_MIN], [0, 2**30 - 1]])
    fine = np.array([[0, c] for c in (-2, -1, 0, 1, INT32_MAX, INT32_MIN)])
    check_conv(device, coarse, 3, stride=2, transposed=True, onto=fine)
