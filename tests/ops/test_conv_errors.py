"""A bad convolution call gets a clear error and changes nothing."""

import numpy as np
import pytest

import sparsearr as sa
from tests.support.checks import assert_same_bits
from tests.support.inputs import normal, random_tensor

BAD = (ValueError, TypeError)
TAPS = [[0, 0], [0, 1]]


@pytest.fixture
def x(device):
    """A tensor that must convolve to the same bits after the test as an untouched twin does."""
    x, twin = [random_tensor(device, np.random.default_rng(0), rows=50, shape=(8, 8)) for _ in range(2)]
    yield x
    weight = device.put(normal(np.random.default_rng(0), 3, 3, 4, 6))
    assert_same_bits(device.get(sa.conv(x, weight).features), device.get(sa.conv(twin, weight).features))


def ones(device, *shape, dtype=np.float32):
    return device.put(np.ones(shape, dtype))


@pytest.mark.parametrize("function", [sa.conv, sa.conv_transpose])
@pytest.mark.parametrize(
    ("shape", "options", "word"),
    [
        ((3, 4, 6), {}, "weight"),
        ((3, 3, 3, 4, 6), {}, "weight"),
        ((3, 3, 5, 6), {}, "weight|channel"),
        ((0, 3, 4, 6), {}, "kernel|weight"),
        ((200, 200, 4, 1), {}, "taps"),
        ((3, 3, 4, 6), {"groups": 2}, "weight|groups"),
        ((3, 3, 1, 6), {"groups": 4}, "groups"),
        ((3, 3, 1, 6), {"groups": 3}, "groups"),
        ((3, 3, 4, 6), {"groups": 0}, "groups"),
        ((3, 3, 4, 6), {"groups": 1.5}, "groups"),
        ((3, 3, 4, 6), {"stride": 0}, "stride"),
        ((3, 3, 4, 6), {"stride": (1, -1)}, "stride"),
        ((3, 3, 4, 6), {"stride": 1.5}, "stride"),
        ((3, 3, 4, 6), {"stride": (2, 2, 2)}, "stride"),
        ((3, 3, 4, 6), {"stride": 2**70}, "stride"),
        ((3, 3, 4, 6), {"dilation": 0}, "dilation"),
        ((3, 3, 4, 6), {"dilation": 2**62}, "dilation|int32"),
        ((3, 3, 4, 6), {"padding": "same"}, "padding"),
        ((3, 3, 4, 6), {"onto": "x"}, "onto"),
        ((3, 4, 6), {"taps": TAPS}, "taps|weight"),
        ((2, 4, 6), {"taps": TAPS, "padding": 1}, "padding"),
        ((2, 4, 6), {"taps": TAPS, "dilation": 2}, "dilation"),
        ((2, 4, 6), {"taps": [[0, 1], [0, 1]]}, "taps"),
        ((2, 4, 6), {"taps": [[0, 0, 0], [0, 0, 1]]}, "taps"),
        ((2, 4, 6), {"taps": [[0, 0], [0, 0.5]]}, "taps"),
        ((2, 4, 6), {"taps": [[0, 0], [0, 2**40]]}, "taps"),
    ],
    ids=str,
)
def test_bad_geometry(device, x, function, shape, options, word):
    with pytest.raises(BAD, match=word):
        function(x, ones(device, *shape), **options)


def test_bad_arrays(device, x):
    weight = ones(device, 3, 3, 4, 6)
    with pytest.raises(TypeError, match="SparseTensor"):
        sa.conv(x.features, weight)
    with pytest.raises(TypeError, match="weight"):
        sa.conv(x, ones(device, 3, 3, 4, 6, dtype=np.complex64))
    with pytest.raises(BAD, match="weight"):
        sa.conv(x, None)
    for shape in [(5,), (1,), (6, 6)]:
        with pytest.raises(ValueError, match="bias"):
            sa.conv(x, weight, ones(device, *shape))


@pytest.mark.parametrize("padding", [0, 2, (1, 0)])
def test_off_centre_padding_on_own_sites(device, x, padding):
    for onto in None, x:
        with pytest.raises(ValueError, match="padding"):
            sa.conv(x, ones(device, 3, 3, 4, 6), padding=padding, onto=onto)


def test_onto_the_wrong_grid(device, x):
    weight = ones(device, 3, 3, 4, 4)
    coarse = sa.conv(x, weight, stride=2)
    for call, word in [
        (lambda: sa.conv(x, weight, stride=2, onto=x), "voxel.size"),
        (lambda: sa.conv_transpose(coarse, weight, onto=x), "voxel.size"),
        (lambda: sa.conv_transpose(coarse, weight, stride=4, onto=x), "voxel.size"),
        (lambda: sa.conv(x, weight, onto=x.grid.replace(origin=0.5)), "origin"),
        (lambda: sa.conv(x, weight, onto=device.grid([[0, 0, 0]], batch_size=2)), "axes"),
        (lambda: sa.conv(x, weight, onto=x, expand=True), "expand"),
        (lambda: sa.conv_transpose(coarse, weight, stride=2, onto=x, output_padding=1), "output_padding"),
    ]:
        with pytest.raises(ValueError, match=word):
            call()


def test_arrays_that_do_not_fit_the_map(device, x):
    kmap, weight = sa.kernel_map(x.grid, 3), ones(device, 3, 3, 4, 6)
    for call, word in [
        (lambda: sa.conv_forward(kmap, ones(device, 49, 4), weight), "features"),
        (lambda: sa.conv_forward(kmap, x.features, ones(device, 3, 2, 4, 6)), "weight"),
        (lambda: sa.conv_backward(kmap, x.features, weight, ones(device, 49, 6)), "grad"),
        (lambda: sa.conv_backward(kmap, x.features, weight, ones(device, 50, 5)), "grad"),
        (lambda: sa.conv_backward(kmap, x.features, weight, ones(device, 50, 6), wrt=("x",)), "wrt"),
        (lambda: sa.kernel_map(x.grid), "kernel_size"),
    ]:
        with pytest.raises(BAD, match=word):
            call()


@pytest.mark.parametrize("entry", [50, -2, 2**32, 0.5])
def test_a_table_cannot_point_outside_the_features(device, x, entry):
    table, weight = device.put([[0, entry]]), ones(device, 2, 4, 6)
    with pytest.raises(BAD):
        sa.conv_forward(table, x.features, weight)
    with pytest.raises(BAD):
        sa.conv_backward(table, x.features, weight, ones(device, 1, 6))


@pytest.mark.parametrize(
    "options", [{"stride": 1.0}, {"stride": True}, {"dilation": 1.0}, {"padding": True}, {"expand": 0.0}]
)
def test_a_window_that_only_equals_an_earlier_one_is_still_refused(device, x, options):
    weight = device.put(np.ones((3, 3, 4, 6), np.float32))
    sa.conv(x, weight, padding=1)
    with pytest.raises(TypeError, match=next(iter(options))):
        sa.conv(x, weight, **{"padding": 1} | options)
