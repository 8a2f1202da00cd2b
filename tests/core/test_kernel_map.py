"""`KernelMap`, and convolution on plain arrays."""

import pickle

import numpy as np
import pytest
from hypothesis import strategies as st

import sparsearr as sa
from tests.references import conv as reference
from tests.support.checks import assert_close, assert_equal
from tests.support.inputs import for_all, grid_on, normal, random_sites
from tests.support.strategies import SITE_RULES, geometries


def pairs_of(device, kmap, tap):
    source, target = kmap.pairs(tap)
    return sorted(zip(device.get(source).tolist(), device.get(target).tolist(), strict=True))


def down_map(device, rows=150):
    sites = random_sites(np.random.default_rng(0), rows, (14, 14), 2)
    return sa.kernel_map(grid_on(device, sites), 3, stride=2), reference.plan(sites, 3, stride=2)


@pytest.mark.parametrize(("transposed", "rule"), SITE_RULES)
@for_all(12, data=st.data(), bounded=st.booleans())
def test_maps_hold_the_reference_pairs(device, transposed, rule, data, bounded):
    geometry = data.draw(geometries(transposed, rule, bounded))
    want, options = reference.plan(**geometry), dict(geometry)
    grid = grid_on(device, options.pop("sites"), spatial_shape=options.pop("shape"), batch_size=3)
    if "onto" in options:
        voxel_size = np.float_power(options["stride"], -1 if options["transposed"] else 1)
        options["onto"] = grid_on(device, options["onto"], voxel_size=voxel_size, batch_size=3)
    kmap = sa.kernel_map(grid, **options)
    assert kmap.input is grid
    assert_equal(device.sites(kmap.output), want.sites)
    assert_equal(kmap.taps, want.taps)
    assert_equal(device.get(kmap.neighbors()), reference.neighbors(want), np.int32)
    assert kmap.num_pairs == sum(len(source) for source, _ in want.pairs)
    for tap in (0, len(want.taps) // 2, len(want.taps) - 1):
        assert pairs_of(device, kmap, tap) == sorted(zip(*want.pairs[tap], strict=True))


@pytest.mark.kernels
@pytest.mark.parametrize("rows", [0, 150])
def test_the_transpose_swaps_inputs_and_outputs(device, rows):
    kmap, _ = down_map(device, rows)
    assert (kmap.T.input, kmap.T.output, kmap.T.num_pairs) == (kmap.output, kmap.input, kmap.num_pairs)
    for tap in range(9):
        assert pairs_of(device, kmap.T, tap) == sorted(pair[::-1] for pair in pairs_of(device, kmap, tap))
    up = sa.kernel_map(kmap.output, 3, stride=2, transposed=True, onto=kmap.input)
    assert_equal(device.get(up.neighbors()), device.get(kmap.T.neighbors()))
    assert_equal(device.get(kmap.T.T.neighbors()), device.get(kmap.neighbors()))


@pytest.mark.parametrize("values", [None, np.arange(1.0, 10.0)])
def test_to_scipy(device, values):
    kmap, plan = down_map(device)
    want = np.zeros((len(plan.sites), 150))
    for tap, (source, target) in enumerate(plan.pairs):
        want[target, source] = 1 if values is None else values[tap]
    matrix = kmap.to_scipy(values)
    assert matrix.format == "csr"
    assert_equal(matrix.toarray(), want)


@pytest.mark.parametrize("tap", [9, -10, 0.5])
def test_a_tap_out_of_range(device, tap):
    with pytest.raises((ValueError, TypeError)):
        down_map(device)[0].pairs(tap)


def test_maps_pickle(device):
    kmap, plan = down_map(device)
    copy = pickle.loads(pickle.dumps(kmap))
    assert_equal(device.sites(copy.output), plan.sites)
    assert_equal(device.get(copy.neighbors()), reference.neighbors(plan))
    assert_equal(device.get(copy.T.neighbors()), device.get(kmap.T.neighbors()))


@pytest.mark.kernels
@pytest.mark.parametrize("as_table", [False, True])
@pytest.mark.parametrize("groups", [1, 2, 4])
def test_convolution_on_plain_arrays(device, as_table, groups):
    rng = np.random.default_rng(0)
    kmap, plan = down_map(device)
    host = (
        normal(rng, 150, 4),
        normal(rng, 3, 3, 4 // groups, 8),
        normal(rng, 8),
        normal(rng, len(plan.sites), 8),
    )
    features, weight, bias, grad = map(device.put, host)
    kmap = kmap.neighbors() if as_table else kmap
    y = sa.conv_forward(kmap, features, weight, bias, groups=groups)
    assert_close(device.get(y), reference.forward(plan, *host[:3], groups), np.float32)
    wanted = reference.backward(plan, *host[:2], host[3], groups)
    for got, want in zip(sa.conv_backward(kmap, features, weight, grad, groups=groups), wanted, strict=True):
        assert_close(device.get(got), want, np.float32)
    for i, name in enumerate(["features", "weight", "bias"]):
        got = sa.conv_backward(kmap, features, weight, grad, groups=groups, wrt=(name,))
        assert [g is not None for g in got] == [j == i for j in range(3)]
        assert_close(device.get(got[i]), wanted[i], np.float32)


@pytest.mark.kernels
@pytest.mark.parametrize("groups", [1, 4])
def test_a_table_may_read_one_row_many_times_in_a_tap(device, groups):
    rng = np.random.default_rng(0)
    table = rng.integers(-1, 5, (1100, 2))
    host = normal(rng, 6, 4), normal(rng, 2, 4 // groups, 4), normal(rng, 1100, 4)
    x, grad = host[0].astype(float), host[2].astype(float)
    w = host[1] if groups == 1 else host[1] * np.eye(4)
    reads = (table[..., None] == np.arange(6)).astype(float)
    y = sa.conv_forward(device.put(table), *map(device.put, host[:2]), groups=groups)
    d_x, _, _ = sa.conv_backward(device.put(table), *map(device.put, host), groups=groups)
    assert_close(device.get(y), np.einsum("oki,ic,kcd->od", reads, x, w), np.float32)
    assert_close(device.get(d_x), np.einsum("oki,od,kcd->ic", reads, grad, w), np.float32)


def test_a_grid_remembers_its_maps_until_told_not_to(device):
    kmap, plan = down_map(device)
    assert sa.kernel_map(kmap.input, (3, 3), stride=[2, 2]).output is kmap.output
    kmap.input.clear_cache()
    again = sa.kernel_map(kmap.input, 3, stride=2)
    assert again.output is not kmap.output
    for each in (kmap, again):
        assert_equal(device.get(each.neighbors()), reference.neighbors(plan))


def test_a_new_target_is_never_mistaken_for_a_dead_one(device):
    grid = device.grid(np.arange(20)[:, None])
    for site in range(20):
        assert_equal(device.get(sa.kernel_map(grid, 1, onto=device.grid([[site]])).neighbors()), [[site]])
