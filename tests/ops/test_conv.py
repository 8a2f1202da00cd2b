"""`conv` and `conv_transpose`, forward and backward, against the reference."""

import numpy as np
import pytest
from hypothesis import strategies as st

import sparsearr as sa
from tests.references import conv as reference
from tests.support.checks import assert_close, assert_equal, assert_same_bits, check_conv
from tests.support.inputs import (
    BFLOAT16,
    FLOATS,
    HALVES,
    for_all,
    normal,
    random_sites,
    random_tensor,
    seeds,
    tensor_on,
)
from tests.support.strategies import SITE_RULES, channel_layouts, geometries


@pytest.mark.parametrize("bounded", [False, True])
@pytest.mark.parametrize(("transposed", "rule"), SITE_RULES)
@for_all(40, data=st.data(), bias=st.booleans())
def test_any_geometry(device, transposed, rule, bounded, data, bias):
    check_conv(device, dtype=np.float64, bias=bias, **data.draw(geometries(transposed, rule, bounded)))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@for_all(30, layout=channel_layouts(), rows=st.integers(1, 150), stride=st.integers(1, 2), seed=seeds)
def test_any_channels(device, dtype, layout, rows, stride, seed):
    sites = random_sites(np.random.default_rng(seed), rows, (14, 14))
    check_conv(device, sites, 3, stride=stride, transposed=seed % 3 == 1, dtype=dtype, **layout)


@pytest.mark.simd
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("cin", "cout", "groups"),
    [(1, 1, 1), (3, 17, 1), (16, 48, 1), (50, 130, 1), (130, 3, 1), (6, 34, 2), (17, 17, 17), (5, 15, 5)],
)
def test_ragged_channels(device, cin, cout, groups, dtype):
    sites = random_sites(np.random.default_rng(0), 131, (13, 13))
    check_conv(device, sites, 3, channels=(cin, cout), groups=groups, dtype=np.dtype(dtype))


@pytest.mark.simd
@pytest.mark.parametrize(
    ("cin", "cout", "groups"), [(2, 2, 1), (34, 70, 1), (12, 6, 2), (7, 4, 1), (83, 83, 83)]
)
def test_bfloat16_with_even_and_odd_channels(device, cin, cout, groups):
    sites = random_sites(np.random.default_rng(0), 131, (13, 13))
    check_conv(device, sites, 3, channels=(cin, cout), groups=groups, dtype=BFLOAT16)


@pytest.mark.simd
@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (1024, {}),
        (1025, {"transposed": True, "stride": 2}),
        (3100, {"stride": 2, "expand": True}),
        (9000, {"channels": (17, 20)}),
        (9000, {"channels": (6, 6), "groups": 6}),
    ],
)
def test_many_rows(device, rows, options):
    check_conv(device, random_sites(np.random.default_rng(0), rows, (rows // 30, 20), 2), (3, 2), **options)


@pytest.mark.parametrize("ndim", [6, 9, 16])
@pytest.mark.parametrize("options", [{}, {"stride": 2}, {"expand": True}, {"transposed": True, "stride": 2}])
def test_many_axes(device, ndim, options):
    rng = np.random.default_rng(ndim)
    walk = np.cumsum(np.eye(1 + ndim, dtype=int)[rng.integers(1, 1 + ndim, 40)], axis=0)
    check_conv(device, rng.permutation(walk), taps=sa.cross_taps(3, ndim), **options)


@for_all(15, seed=seeds, stride=st.integers(1, 2))
def test_row_order_only_moves_rows(device, seed, stride):
    rng = np.random.default_rng(seed)
    sites, features, order = random_sites(rng, 150, (14, 14), 2), normal(rng, 150, 5), rng.permutation(150)
    weight = device.put(normal(rng, 3, 3, 5, 4))
    y = sa.conv(tensor_on(device, sites, features), weight, stride=stride)
    z = sa.conv(tensor_on(device, sites[order], features[order]), weight, stride=stride)
    rows = order if stride == 1 else slice(None)
    assert_equal(device.sites(z), device.sites(y)[rows])
    assert_close(device.get(z.features), device.get(y.features)[rows], np.float32)


@pytest.mark.parametrize(("padding", "want"), [(None, (11, 15)), (1, (10, 13))])
def test_output_padding_widens_the_bounds(device, padding, want):
    sites = random_sites(np.random.default_rng(0), 20, (5, 5))
    options = {"stride": (2, 3), "padding": padding, "output_padding": (1, 0)}
    assert check_conv(device, sites, 3, shape=(5, 5), transposed=True, **options).spatial_shape == want


def test_a_worked_example(device):
    x = device.tensor([[3], [0], [1]], [100.0, 1.0, 10.0])
    weight = device.put(np.reshape([1.0, 2.0, 3.0], (3, 1, 1)))
    y, z = sa.conv(x, weight), sa.conv_transpose(x, weight)
    assert y.grid is x.grid
    assert_equal(device.get(y.features), [[200], [32], [21]])
    assert_equal(device.get(z.coords)[:, 0], [-1, 0, 1, 2, 3, 4])
    assert_equal(device.get(z.features)[:, 0], [1, 12, 23, 130, 200, 300])


@pytest.mark.parametrize("size", [2, 3])
def test_down_and_back_up_is_an_adjoint_pair(device, size):
    rng = np.random.default_rng(0)
    x = random_tensor(device, rng, dtype=float, spatial_shape=(7, 6, 8), voxel_size=0.1)
    weight = normal(rng, size, size, size, 4, 5, dtype=float)
    coarse, pullback = sa.conv.vjp(x, device.put(weight), stride=(3, 2, 2))
    back = sa.conv_transpose(coarse, device.put(weight.swapaxes(-1, -2)), stride=(3, 2, 2), onto=x)
    assert back.grid is x.grid
    assert_close(device.get(back.features), device.get(pullback(coarse.features)[0]), np.float64)


@pytest.mark.parametrize(
    ("features", "weight", "result", "d_weight"),
    [
        ("float32", "float64", "float64", "float64"),
        ("float64", "float32", "float64", "float32"),
        ("float16", "float32", "float16", "float32"),
        (BFLOAT16, "float32", BFLOAT16, "float32"),
        ("float32", "float16", "float32", "float32"),
        ("float16", "float64", "float64", "float64"),
        ("float16", BFLOAT16, "float32", "float32"),
        ("int32", "float32", "float64", "float32"),
        ("uint8", "float32", "float32", "float32"),
    ],
    ids=str,
)
def test_mixed_types(device, features, weight, result, d_weight):
    rng = np.random.default_rng(0)
    sites = random_sites(rng, 100, (12, 12))
    f, w = rng.integers(0, 4, (100, 3)).astype(features), rng.integers(-3, 4, (3, 3, 3, 5)).astype(weight)
    grad, plan = rng.integers(-2, 3, (100, 5)).astype(result), reference.plan(sites, 3)
    y, pullback = sa.conv.vjp(tensor_on(device, sites, f), device.put(w))
    got, want = pullback(device.put(grad)), reference.backward(plan, f, w, grad)
    assert_close(device.get(y.features), reference.forward(plan, f, w), np.dtype(result))
    assert_close(device.get(got[1]), want[1], np.dtype(d_weight))
    if f.dtype in FLOATS:
        assert_close(device.get(got[0]), want[0], f.dtype)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_halves_accumulate_in_float32(device, dtype):
    x = device.tensor(np.arange(3)[:, None], np.array([4096, 1, -4096], dtype))
    y = sa.conv(x, device.put(np.ones((3, 1, 1), dtype)))
    assert float(device.get(y.features)[1, 0]) == 1


@pytest.mark.parametrize(("cin", "groups"), [(6, 1), (3, 2), (1, 6)])
def test_a_nan_reaches_only_its_window_and_group(device, cin, groups):
    rng = np.random.default_rng(0)
    sites, features = random_sites(rng, 100, (12, 12)), normal(rng, 100, 6)
    features[0, 0] = np.nan
    y, pullback = sa.conv.vjp(
        tensor_on(device, sites, features), device.put(normal(rng, 3, 3, cin, 6)), groups=groups
    )
    reads_it = reference.neighbors(reference.plan(sites, 3)) == 0
    in_group = np.arange(6) < 6 // groups
    assert_equal(np.isnan(device.get(y.features)), np.outer(reads_it.any(axis=1), in_group))
    d_weight = device.get(pullback(device.put(normal(rng, 100, 6)))[1]).reshape(9, cin, 6)
    assert_equal(
        np.isnan(d_weight), reads_it.any(axis=0)[:, None, None] & np.outer(np.arange(cin) == 0, in_group)
    )


def test_an_infinite_weight_does_not_touch_absent_sites(device):
    weight = np.reshape([np.inf, 2, np.inf], (3, 1, 1)).astype(np.float32)
    y = sa.conv(device.tensor([[0], [5]], np.ones(2, np.float32)), device.put(weight))
    assert_equal(device.get(y.features), [[2], [2]])


def test_one_tensor_with_many_geometries(device):
    rng = np.random.default_rng(0)
    x = random_tensor(device, rng, shape=(12, 12), spatial_shape=(12, 12))
    sites, features = device.sites(x), device.get(x.features)
    geometries = [
        ((3, 3), {}),
        ((5, 5), {}),
        ((1, 9), {}),
        ((9, 1), {}),
        ((3, 3), {"dilation": 2}),
        ((3, 3), {"expand": True}),
        ((3, 3), {"transposed": True}),
        ((3, 3), {"stride": 2}),
        ((3, 3), {"stride": 2, "padding": 0}),
        ((3, 3), {"stride": 2, "transposed": True}),
        ((3, 3), {"stride": 2, "transposed": True, "padding": 1}),
        ((3, 3), {"stride": 2, "transposed": True, "padding": 1, "output_padding": 1}),
        ((2,), {"taps": [[0, 1], [1, 0]]}),
        ((2,), {"taps": [[1, 0], [0, 1]]}),
    ]
    for size, geometry in geometries * 2:
        weight, plan = normal(rng, *size, 4, 2), reference.plan(sites, size, shape=(12, 12), **geometry)
        options = dict(geometry)
        y = (sa.conv_transpose if options.pop("transposed", False) else sa.conv)(
            x, device.put(weight), **options
        )
        assert y.spatial_shape == plan.shape
        assert_equal(device.sites(y), plan.sites)
        assert_close(device.get(y.features), reference.forward(plan, features, weight), np.float32)


def test_a_second_run_gives_the_same_bits(device):
    def run():
        rng = np.random.default_rng(0)
        x = random_tensor(device, rng, rows=300, channels=17)
        y, pullback = sa.conv.vjp(x, device.put(normal(rng, 3, 3, 3, 17, 9)), device.put(normal(rng, 9)))
        return [device.get(array) for array in (y.features, *pullback(y.features))]

    for first, second in zip(run(), run(), strict=True):
        assert_same_bits(first, second)


def test_cross_taps_are_sorted_like_a_box():
    assert sa.cross_taps(3, 2).tolist() == [[-1, 0], [0, -1], [0, 0], [0, 1], [1, 0]]
    assert sa.cross_taps((1, 5), 2).tolist() == [[0, -2], [0, -1], [0, 0], [0, 1], [0, 2]]
