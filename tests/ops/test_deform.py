"""`deform_conv`, beside a plain reference and `conv`."""

import tracemalloc

import numpy as np
import pytest

import sparsearr as sa
from tests import emulator
from tests.ops.test_interpolation import weights_of
from tests.support.checks import assert_close, assert_equal, assert_same_bits
from tests.support.devices import Device, Emulated
from tests.support.inputs import (
    FLOATS,
    HALVES,
    INT32_MAX,
    INT32_MIN,
    normal,
    random_sites,
    random_tensor,
    tensor_on,
)


def arguments(sites, size, channels=(3, 2), dtype=np.float64):
    """Features, offsets, weight, bias, mask, and the result's gradient. Some offsets are whole."""
    rng, rows, taps = np.random.default_rng(0), len(sites), np.prod(size)
    shapes = (rows, channels[0]), (rows, taps, len(size)), (*size, *channels), channels[1:], (rows, taps)
    arrays = [normal(rng, *shape, dtype=dtype) for shape in (*shapes, (rows, channels[1]))]
    arrays[1][::3] = np.round(arrays[1][::3].astype(float))
    return arrays


def run(device, sites, arrays, **options):
    features, *others, grad = arrays
    x = tensor_on(device, sites, features)
    y, pullback = sa.deform_conv.vjp(x, *map(device.put, others), **options)
    assert y.grid is x.grid
    return [None if a is None else device.get(a) for a in (y.features, *pullback(device.put(grad)))]


def reference(sites, arrays, dilation=1):
    x, offsets, weight, bias, mask, grad = (array.astype(float) for array in arrays)
    size, (rows, taps, ndim) = np.array(weight.shape[:-2]), offsets.shape
    steps = np.argwhere(np.ones(size)) * dilation - (size - 1) * dilation + (size - 1) * dilation // 2
    positions = (sites[:, None, 1:] + steps + offsets).reshape(rows * taps, ndim)
    matrix, slopes = weights_of(sites, positions, np.repeat(sites[:, 0], taps))
    matrix, slopes = matrix.reshape(rows, taps, rows), slopes.reshape(rows, taps, rows, ndim)
    samples, w = matrix @ x, weight.reshape(taps, *weight.shape[-2:])
    d_samples = np.einsum("no,kio->nki", grad, w)
    return [
        np.einsum("nk,nki,kio->no", mask, samples, w) + bias,
        np.einsum("nk,nkm,nki->mi", mask, matrix, d_samples),
        np.einsum("nk,nkmd,nkm->nkd", mask, slopes, d_samples @ x.T),
        np.einsum("nk,nki,no->kio", mask, samples, grad).reshape(weight.shape),
        grad.sum(0),
        (samples * d_samples).sum(2),
    ]


def check(device, sites, size, channels=(3, 2), dtype=np.float64, **options):
    arrays = arguments(sites, size, channels, dtype)
    wide = np.float32 if dtype in HALVES else dtype
    results = run(device, sites, arrays, **options), reference(sites, arrays, **options)
    for got, want, kind in zip(*results, (dtype, dtype, dtype, wide, wide, dtype), strict=True):
        assert_close(got, want, kind)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_values_and_gradients_in_each_type(device, dtype):
    check(device, random_sites(np.random.default_rng(0), 30, (5, 5), 2, -2), (3, 3), (19, 5), dtype)


@pytest.mark.parametrize(
    ("rows", "size", "channels", "dilation"),
    [
        (20, (4,), (1, 1), 3),
        (30, (2, 3, 1), (3, 2), (1, 2, 1)),
        (9, (1, 2, 1, 2), (1, 4), 1),
        (0, (3,), (3, 2), 1),
    ],
    ids=["one axis", "dilated", "fewer sites than corners", "empty"],
)
def test_other_shapes(device, rows, size, channels, dilation):
    shape = (round(40 ** (1 / len(size))),) * len(size)
    check(device, random_sites(np.random.default_rng(0), rows, shape), size, channels, dilation=dilation)


def test_chunks_join_up(device, monkeypatch):
    sites = random_sites(np.random.default_rng(0), 17, (5, 5))
    kernels = tensor_on(device, sites, np.ones(17))._backend.interpolation
    monkeypatch.setattr(kernels, "SAMPLES", 7 * 6 * 32)
    monkeypatch.setattr(kernels, "CHUNK", 100)
    check(device, sites, (3, 2))


@pytest.mark.parametrize(("size", "dilation"), [((3, 3, 3), 1), ((2, 3, 4), (3, 2, 1))])
def test_zero_offsets_give_conv(device, size, dilation):
    sites = random_sites(np.random.default_rng(0), 50, (4, 4, 4), 2)
    features, offsets, weight, _, _, grad = arguments(sites, size)
    features[0, 0] = np.inf  # the corners beside a tap have no weight, and must not spread it
    y, d_x, _, d_weight, d_bias, d_mask = run(
        device, sites, [features, np.zeros(offsets.shape, int), weight, None, None, grad], dilation=dilation
    )
    want, pullback = sa.conv.vjp(tensor_on(device, sites, features), device.put(weight), dilation=dilation)
    for got, array in zip((y, d_x, d_weight), (want.features, *pullback(device.put(grad))[:2]), strict=True):
        assert_close(got, device.get(array), np.float64)
    assert d_bias is d_mask is None


@pytest.mark.parametrize("rows", [3, 16])
def test_the_ends_of_int32_are_as_exact_as_the_origin(device, rows):
    sites = random_sites(np.random.default_rng(0), rows, (4, 4))
    arrays = arguments(sites, (3, 3))
    far = run(device, sites + np.array([0, INT32_MAX - 3, INT32_MIN]), arrays)
    for got, want in zip(far, run(device, sites, arrays), strict=True):
        assert_same_bits(got, want)


@pytest.mark.parametrize("rows", [3, 6])
def test_offsets_reach_across_int32_and_never_wrap(device, rows):
    coords = np.array([[INT32_MIN, 0], [INT32_MAX, 0], [0, 0], [0, 5], [0, 7], [0, 9]])[:rows]
    offsets = np.zeros((rows, 1, 2))
    offsets[:3, 0, 0] = 2.0**32 - 0.75, 1, 2.0**32
    x = device.tensor(coords, np.arange(1.0, rows + 1))
    y = sa.deform_conv(x, device.put(offsets), device.put(np.ones((1, 1, 1, 1))))
    assert_equal(device.get(y.features)[:3, 0], [1.5, 0, 0])


@pytest.mark.kernels
@pytest.mark.parametrize("rows", [3, 20])
def test_wild_offsets_read_nothing(device, rows):
    sites = random_sites(np.random.default_rng(0), rows, (5, 5))
    wild, tame = arguments(sites, (3, 3), dtype=np.float32), arguments(sites, (3, 3), dtype=np.float32)
    wild[1][:, :8, 1], tame[1][:, :8, 1] = [np.nan, np.inf, -np.inf, 3e38, -1e19, 2**32, -(2**40), 2**63], 99
    for got, want in zip(run(device, sites, wild), run(device, sites, tame), strict=True):
        assert_equal(got, want)
        assert np.isfinite(got).all()


def test_types_promote(device):
    x = device.tensor([[0], [1]], np.array([2, 4], np.float16))
    for offsets, mask, result in [("f4", "f4", "f2"), ("i8", "?", "f2"), ("f8", "f2", "f8")]:
        arrays = np.ones((2, 1, 1), offsets), np.ones((1, 1, 1), "f4"), None, np.ones((2, 1), mask)
        assert_equal(device.get(sa.deform_conv(x, *map(device.put, arrays)).features), [[4], [0]], result)


def test_mistakes_are_refused(device):
    x = device.tensor([[0, 0], [0, 1]], np.ones((2, 3)))
    good = {"offsets": np.zeros((2, 9, 2)), "weight": np.ones((3, 3, 3, 4)), "mask": np.ones((2, 9))}
    for name, shape in [
        ("offsets", (2, 18)),
        ("weight", (9, 3, 4)),
        ("weight", (3, 3, 1, 3)),
        ("mask", (2,)),
    ]:
        with pytest.raises(ValueError, match=f"{name} must have shape"):
            sa.deform_conv(x, **{key: device.put(a) for key, a in (good | {name: np.ones(shape)}).items()})
    with pytest.raises(ValueError, match="dilation"):
        sa.deform_conv(x, **{key: device.put(a) for key, a in good.items()}, dilation=0)
    with pytest.raises(TypeError, match="SparseTensor"):
        sa.deform_conv(x.features, **good)


def test_memory_is_bounded_and_threads_change_no_bit(set_threads, monkeypatch):
    sites = random_sites(np.random.default_rng(0), 3000, (20, 20, 20))
    arrays = arguments(sites, (3, 3, 3), (128, 8), np.float32)
    monkeypatch.setattr("sparsearr.cpu.interpolation.SAMPLES", 1 << 19)
    monkeypatch.setattr("sparsearr.cpu.runtime.pool._limit", lambda: 0)  # a pooled block would go unseen
    set_threads(3)
    first = run(Device(), sites, arrays)
    set_threads(1)
    tracemalloc.start()
    second, peak = run(Device(), sites, arrays), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000 * 27 * 128 * 4 / 2
    for got, want in zip(first, second, strict=True):
        assert_same_bits(got, want)


def test_it_never_waits_for_the_gpu(cupy):
    device, rng = Emulated(), np.random.default_rng(0)
    x = random_tensor(device, rng, rows=20, shape=(4, 4))
    others = [device.put(normal(rng, *shape)) for shape in [(20, 9, 2), (3, 3, 4, 4), (4,), (20, 9)]]
    with emulator.counting() as seen:
        y, pullback = sa.deform_conv.vjp(x, *others)
        pullback(y.features)
    assert seen.synchronisations == 0
