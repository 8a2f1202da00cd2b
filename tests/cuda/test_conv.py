"""Each path through the GPU's matrix products, on small integers so that every sum is exact."""

import numpy as np
import pytest

import sparsearr as sa
from sparsearr.cuda import conv, maps
from tests import emulator
from tests.references import conv as reference
from tests.support.checks import assert_equal
from tests.support.inputs import BFLOAT16, normal, random_sites, tensor_on


def check_exact(device, rows, channels, dtype, kernel_size=(3, 1), groups=1, spconvs=False, **options):
    rng = np.random.default_rng(rows)
    sites = random_sites(rng, rows, (rows // 5, 10))
    plan = reference.plan(sites, kernel_size)
    shapes = (
        (rows, channels[0]),
        (*kernel_size, channels[0] // groups, channels[1]),
        channels[1:],
        (rows, channels[1]),
    )
    x, weight, bias, grad = (rng.integers(-1, 2, shape).astype(dtype) for shape in shapes)
    held = (
        device.put(weight.transpose(3, 0, 1, 2).copy()).transpose(1, 2, 3, 0)
        if spconvs
        else device.put(weight)
    )
    y, pullback = sa.conv.vjp(tensor_on(device, sites, x), held, device.put(bias), groups=groups, **options)
    wanted = (
        reference.forward(plan, x, weight, bias, groups),
        *reference.backward(plan, x, weight, grad, groups),
    )
    for got, want in zip((y.features, *pullback(device.put(grad))), wanted, strict=True):
        assert_equal(device.get(got).astype(float), want)


@pytest.mark.parametrize("dtype", ["float16", BFLOAT16, "float32"], ids=str)
@pytest.mark.parametrize("channels", [(30, 64), (90, 125)], ids=str)
def test_every_width_on_tensor_cores(gpu, channels, dtype):
    check_exact(gpu, 130, channels, dtype, tf32=True)


@pytest.mark.parametrize(
    ("dtype", "tf32", "channels", "groups"),
    [
        *[("float16", False, (40, columns), 1) for columns in (24, 64, 88, 128)],
        *[("float32", True, (12, columns), 1) for columns in (20, 96)],
        ("float16", False, (16, 48), 2),
        ("float32", False, (24, 120), 2),
        ("float64", False, (6, 38), 1),
    ],
    ids=str,
)
@pytest.mark.parametrize("spconvs", [False, True], ids=["ours", "spconv's"])
def test_a_weight_of_whole_pieces_is_read_where_it_lies(gpu, dtype, tf32, channels, groups, spconvs):
    with emulator.counting() as seen:
        check_exact(gpu, 130, channels, dtype, groups=groups, spconvs=spconvs, tf32=tf32)
    assert not any(name.startswith("pack_weight") for name in seen.launches)


@pytest.mark.parametrize("spconvs", [False, True], ids=["ours", "spconv's"])
@pytest.mark.parametrize("channels", [(3, 16), (16, 3)], ids=str)
def test_a_weight_with_pieces_along_one_axis(gpu, channels, spconvs):
    check_exact(gpu, 130, channels, "float16", spconvs=spconvs)


@pytest.mark.parametrize(
    ("columns", "want"), [(3, 32), (33, 64), (96, 96), (128, 128), (160, 96), (224, 128), (256, 128)]
)
def test_blocks_waste_few_channels(columns, want):
    assert conv.block_width(columns, np.dtype(np.float16), True) == want


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_small_level_splits_its_loop(gpu, dtype):
    check_exact(gpu, 40, (64, 7), dtype, kernel_size=(3, 3))
    check_exact(gpu, 40, (64, 8), dtype, kernel_size=(3, 3))  # the counters were left ready


@pytest.mark.parametrize(("dtype", "groups"), [("float16", 1), ("float32", 2), ("float32", 8)])
def test_sorted_rows_and_several_slices(gpu, dtype, groups, monkeypatch):
    monkeypatch.setattr(maps, "_ROWS_TO_SORT", 1)
    monkeypatch.setattr(maps, "_TAPS_TO_SORT", 2)
    check_exact(gpu, 600, (8, 8), dtype, groups=groups)


def test_more_taps_than_mask_bits(gpu, monkeypatch):
    monkeypatch.setattr(maps, "_ROWS_TO_SORT", 1)
    check_exact(gpu, 140, (2, 3), "float32", kernel_size=(9, 7))


def test_a_weight_that_starts_inside_a_piece(gpu):
    rng = np.random.default_rng(0)
    kmap, x = sa.kernel_map(gpu.grid(np.arange(50)[:, None]), 3), gpu.put(normal(rng, 50, 8))
    shifted = gpu.put(normal(rng, 193))[1:].reshape(3, 8, 8)
    got, want = (sa.conv_forward(kmap, x, weight) for weight in (shifted, gpu.put(gpu.get(shifted))))
    assert_equal(gpu.get(got), gpu.get(want))


@pytest.mark.parametrize("groups", [1, 8])
def test_rows_that_start_inside_a_piece(gpu, groups):
    rng = np.random.default_rng(0)
    kmap = sa.kernel_map(gpu.grid(np.arange(50)[:, None]), 3)
    flat, weight = gpu.put(normal(rng, 401)), gpu.put(normal(rng, 3, 8 // groups, 8))
    shifted = flat[1:].reshape(50, 8)
    results = [
        (
            sa.conv_forward(kmap, x, weight, groups=groups),
            *sa.conv_backward(kmap, x, weight, x, groups=groups),
        )
        for x in (shifted, gpu.put(gpu.get(shifted)))
    ]
    for got, want in zip(*results, strict=True):
        assert_equal(gpu.get(got), gpu.get(want))


def test_float32_is_rounded_only_when_asked(device):
    x = device.tensor([[0]], np.full((1, 2), 1 + 3 * 2.0**-12, np.float32))
    weight = device.put(np.eye(2, dtype=np.float32)[None])
    assert device.get(sa.conv(x, weight).features)[0, 0] == 1 + 3 * 2.0**-12
    rounds = device.name != "cpu" and conv.card().capability >= 80
    assert device.get(sa.conv(x, weight, tf32=True).features)[0, 0] == 1 + (4 if rounds else 3) * 2.0**-12
