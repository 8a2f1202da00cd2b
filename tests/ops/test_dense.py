"""Dense convolution against a NumPy reference and SciPy, in one slab and in many."""

import tracemalloc
from unittest import mock

import numpy as np
import pytest
import scipy.signal

import sparsearr as sa
from sparsearr._core import backends
from sparsearr.cuda import conv as cuda_conv
from tests import emulator
from tests.references import dense as reference_dense
from tests.support.checks import assert_close, assert_equal, assert_same_bits
from tests.support.devices import Emulated
from tests.support.inputs import BFLOAT16, for_all, normal, seeds


def limit_slabs(patch, device, candidates):
    patch.setattr(backends.named(device.label).volumes, "SLAB", candidates)


def check_random_geometry(device, rng, dtype=np.float32):
    """Small integers make every sum exact, and put many on the ReLU's corner."""
    ndim, groups, batch = rng.integers(1, 4, 3).tolist()
    transposed, last, relu = (rng.random(3) < 0.5).tolist()
    kernel, stride, dilation = rng.integers(1, 4, (3, ndim))
    (low, high), extent = rng.integers(0, 4, (2, ndim)), dilation * (kernel - 1) + 1
    size, options = rng.integers(1, (12, 6, 4)[ndim - 1], ndim), {}
    if transposed:
        extra = options["output_padding"] = rng.integers(0, np.maximum(stride, dilation))
        size = np.maximum(size, 2 + (low + high - extent) // stride)
        out = (size - 1) * stride + extent - low - high + extra
    else:
        size = np.maximum(size + extent - 1 - low - high, size)
        out = (size + low + high - extent) // stride + 1
    depth, width = rng.integers(1, 3, 2)
    channels = (groups * depth, width) if transposed else (groups * width, depth)
    shapes = (
        (batch, groups * depth, *size),
        (*channels, *kernel),
        groups * width,
        (batch, groups * width, *out),
    )
    x, weight, bias, grad = (rng.integers(-1, 2, shape).astype(dtype) for shape in shapes)
    options |= {"stride": stride, "dilation": dilation, "groups": groups, "relu": relu}
    geometry = {name: value for name, value in options.items() if name != "output_padding"}
    y, d_x, d_weight, d_bias = reference_dense.convolve(
        x, weight, bias, grad, low=low, transposed=transposed, **geometry
    )
    if last:
        x, grad, y, d_x = (np.moveaxis(array, 1, -1) for array in (x, grad, y, d_x))
        weight, d_weight = (reference_dense.weight_last(w, groups, transposed) for w in (weight, d_weight))

    function = sa.dense.conv_transpose if transposed else sa.dense.conv
    got, pullback = function.vjp(
        *map(device.put, (x, weight, bias)), padding=[*low, *high], channels_last=last, **options
    )
    wide = np.promote_types(dtype, np.float32)
    wanted = zip((y, d_x, d_weight, d_bias), (dtype, dtype, wide, wide), strict=True)
    for array, (want, kind) in zip((got, *pullback(device.put(grad))), wanted, strict=True):
        assert_equal(device.get(array), want, kind)


@for_all(120, seed=seeds)
def test_random_geometries(device, seed):
    check_random_geometry(device, np.random.default_rng(seed))


@pytest.mark.parametrize("candidates", [40, 300])
def test_random_geometries_in_many_slabs(device, monkeypatch, candidates):
    limit_slabs(monkeypatch, device, candidates * (1 if device.name == "cpu" else 4))
    for seed in range(round(40 * device.effort)):
        check_random_geometry(device, np.random.default_rng([candidates, seed]), ("f4", "f2")[seed % 2])


@pytest.mark.kernels
@pytest.mark.parametrize(("size", "stride"), [((2500,), 3), ((37, 45), 2), ((9, 13, 11), 1)], ids=str)
def test_scipy_agrees_over_several_tiles(device, size, stride):
    rng = np.random.default_rng(0)
    x, kernel = normal(rng, *size), normal(rng, *(4, 3, 2)[: len(size)])
    arrays, every = (device.put(x[None, None]), device.put(kernel[None, None])), (np.s_[::stride],) * x.ndim
    y = device.get(sa.dense.conv(*arrays, stride=stride))
    assert_close(y[0, 0], scipy.signal.correlate(x, kernel, "valid")[every], np.float32)
    spread = np.zeros([(n - 1) * stride + 1 for n in size])
    spread[every] = x
    y = device.get(sa.dense.conv_transpose(*arrays, stride=stride))
    assert_close(y[0, 0], scipy.signal.convolve(spread, kernel), np.float32)


@pytest.mark.kernels
@pytest.mark.parametrize("shape", [(2, 35, 19), (2, 19, 35)], ids=str)
def test_many_channels_change_layout(device, shape):
    x = normal(np.random.default_rng(0), *shape)
    identity = device.put(np.eye(shape[1], dtype=np.float32)[..., None])
    assert_equal(device.get(sa.dense.conv(device.put(x), identity)), x)


@pytest.mark.parametrize(
    ("padding", "sides"),
    [
        (2, ((2, 2), (2, 2))),
        ((1, 2), ((1, 1), (2, 2))),
        ((1, 2, 3, 4), ((1, 3), (2, 4))),
        ("Valid", ((0, 0), (0, 0))),
        ("same", ((2, 1), (2, 2))),
    ],
    ids=str,
)
def test_padding_forms(device, padding, sides):
    rng = np.random.default_rng(0)
    x, weight = rng.integers(-3, 4, (1, 2, 7, 8)).astype("f4"), rng.integers(-3, 4, (3, 2, 4, 3)).astype("f4")
    options = {"weight": device.put(weight), "stride": 2, "dilation": (1, 2)}
    want = sa.dense.conv(device.put(np.pad(x, ((0, 0), (0, 0), *sides))), **options)
    assert_equal(device.get(sa.dense.conv(device.put(x), padding=padding, **options)), device.get(want))


@pytest.mark.parametrize("half", [np.float16, BFLOAT16], ids=str)
@pytest.mark.parametrize(
    ("taps", "groups"), [(1, 1), (64, 1), (2, 8)], ids=["one block", "split", "depthwise"]
)
def test_halves_are_rounded_once(device, half, taps, groups):
    """Each sum is an integer that float32 holds and the half types do not."""
    x, weight = np.full((1, taps, 8), 15, half), np.full((taps, 8 // groups, 8), 3, half)
    arrays = [device.put(array) for array in (x, weight, np.full(8, 4099, np.float32))]
    want, options = (
        np.full((1, 1, 8), taps * 8 // groups * 45 + 4099),
        {"groups": groups, "channels_last": True},
    )
    assert_same_bits(device.get(sa.dense.conv(*arrays, **options)), want.astype(half))
    y, pullback = sa.dense.conv.vjp(*arrays, out_dtype="float32", **options)
    assert_equal(device.get(y), want, np.float32)
    d_x, d_weight, d_bias = pullback(device.put(np.full((1, 1, 8), 2049, np.float32)))
    assert_same_bits(device.get(d_x), np.full(x.shape, 8 // groups * 3 * 2049).astype(half))
    assert_equal(device.get(d_weight), np.full(weight.shape, 15 * 2049), np.float32)
    assert_equal(device.get(d_bias), np.full(8, 2049), np.float32)


@pytest.mark.parametrize(
    ("data", "weight", "out_dtype", "want"),
    [("f2", "f4", None, "f2"), ("f4", "f4", "f2", "f2"), ("f4", "f4", "f8", "f8"), ("u1", "f4", None, "f4")],
)
def test_no_operand_is_narrowed(device, data, weight, out_dtype, want):
    x, w = np.ones((1, 2, 1), data), np.array([[[2049], [-2048]]], weight)
    y = sa.dense.conv(device.put(x), device.put(w), out_dtype=out_dtype)
    assert_equal(device.get(y), [[[1]]], want)


@pytest.mark.parametrize(("capability", "launches"), [(75, 0), (80, 2)])
def test_halves_use_tensor_cores_where_there_are_any(cupy, capability, launches):
    device, kernel = Emulated(), cuda_conv._on_tensor_cores
    with (
        emulator.installed(capability=capability),
        mock.patch.object(kernel, "launch", wraps=kernel.launch) as spy,
    ):
        x, weight = device.put(np.array([[[2048], [1]]], "f2")), device.put(np.ones((1, 2, 1), "f2"))
        for dtype, want in ("f2", 2048), ("f4", 2049):
            assert_equal(device.get(sa.dense.conv(x, weight, out_dtype=dtype)), [[[want]]], dtype)
    assert spy.call_count == launches


@pytest.mark.parametrize("function", [sa.dense.conv, sa.dense.conv_transpose], ids=lambda f: f.__name__)
@pytest.mark.parametrize("shape", [(0, 2, 4), (3, 2, 0)], ids=str)
def test_empty_data(device, function, shape):
    arrays = np.ones(shape, "f4"), np.ones((2, 2, 3), "f4"), np.array([1, 2], "f4")
    y, pullback = function.vjp(*map(device.put, arrays), padding=2 if function is sa.dense.conv else 0)
    assert y.shape == (shape[0], 2, shape[2] + 2)
    assert_equal(device.get(y), np.broadcast_to([[1], [2]], y.shape))
    d_x, d_weight, d_bias = map(device.get, pullback(y))
    assert d_x.shape == shape
    assert_equal(d_weight, np.zeros((2, 2, 3)), np.float32)
    assert_equal(d_bias, device.get(y).sum((0, 2)))


@pytest.mark.kernels
def test_huge_steps_do_not_overflow(device):
    most, x, weight = (
        2**31 - 1,
        device.put(np.array([[[2, 3]]], "f4")),
        device.put(np.array([[[5, 7, 11]]], "f4")),
    )
    assert_equal(device.get(sa.dense.conv(x, weight, dilation=most, padding="same")), [[[14, 21]]])
    y, pullback = sa.dense.conv.vjp(x, weight, stride=most, padding=most)
    assert_equal(device.get(y), [[[0, 31]]])
    assert_equal(device.get(pullback(y)[0]), [[[155, 217]]])


def test_the_pullback_outlives_a_change_to_the_result():
    y, pullback = sa.dense.conv.vjp([[[1.0], [-1.0]]], [[[2.0]]], channels_last=True, relu=True)
    y[...] = 1
    assert_equal(pullback(y)[0], [[[2], [0]]])


def test_threads_change_no_bit(set_threads, monkeypatch):
    monkeypatch.setattr(backends.CPU.volumes, "SLAB", 1 << 18)
    rng, results = np.random.default_rng(0), []
    x, weight = normal(rng, 1, 16, 30, 30, 30), normal(rng, 16, 16, 3, 3, 3)
    for count in 1, 3:
        set_threads(count)
        y, pullback = sa.dense.conv.vjp(x, weight, padding=1)
        results.append([y, *pullback(y)[:2]])
    for got, want in zip(*results, strict=True):
        assert_same_bits(got, want)


def test_memory_does_not_follow_cells_times_taps(monkeypatch):
    """One map of this volume would take over 600 MiB."""

    def run(side):
        x, weight = np.ones((1, side, side, side, 1), "f4"), np.ones((5, 5, 5, 1, 1), "f4")
        y, pullback = sa.dense.conv.vjp(x, weight, padding=2, channels_last=True)
        return y, pullback(x)[1]

    run(4)  # the compiler's memory does not count
    monkeypatch.setattr("sparsearr.cpu.runtime.pool._idle", {})
    tracemalloc.start()
    try:
        y, d_weight = run(100)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 8 << 20 < peak < 128 << 20
    assert (y.sum(dtype=float), d_weight[2, 2, 2, 0, 0], d_weight[0, 0, 0, 0, 0]) == (494**3, 100**3, 98**3)


def test_inner_slabs_share_a_map_and_nothing_waits(cupy, monkeypatch):
    device, made = Emulated(), []
    limit_slabs(monkeypatch, device, 9 * 10)
    volumes = backends.named(device.label).volumes
    real = volumes.pairs
    monkeypatch.setattr(volumes, "pairs", lambda *box: made.append(box) or real(*box))
    x, weight = device.put(np.ones((2, 2, 10, 5), "f4")), device.put(np.ones((2, 2, 3, 3), "f4"))
    with emulator.counting() as seen:
        y, pullback = sa.dense.conv.vjp(x, weight, padding=1)
        assert len(made) == 3  # for ten slabs: the top, the inner ones and the bottom of each image
        pullback(y)
    assert seen.synchronisations == 0


@pytest.mark.parametrize(
    ("changes", "error", "match"),
    [
        ({"data": np.ones((4, 5))}, ValueError, "1 to 3 spatial axes"),
        ({"data": np.ones((1, 4, 1, 1, 1, 1))}, ValueError, "1 to 3 spatial axes"),
        ({"data": np.ones((1, 4, 5, 5), complex)}, TypeError, "data"),
        ({"weight": np.ones((4, 4, 3))}, ValueError, "2 kernel axes"),
        ({"weight": np.ones((4, 4, 0, 3))}, ValueError, "no empty axis"),
        ({"weight": np.ones((3, 3, 3, 3))}, ValueError, "4 input channels"),
        ({"weight": np.ones((4, 4, 200, 200), bool)}, ValueError, "taps"),
        ({"channels_last": True}, ValueError, "channels_last=True"),
        ({"groups": 3}, ValueError, "groups must divide"),
        ({"groups": 0}, ValueError, "groups"),
        ({"bias": np.ones(3)}, ValueError, "bias"),
        ({"stride": 0}, ValueError, "stride"),
        ({"dilation": (1, 1, 1)}, ValueError, "dilation"),
        ({"padding": -1}, ValueError, "padding"),
        ({"padding": (1, 1, 1)}, ValueError, "all the low sides"),
        ({"padding": "full"}, ValueError, "'SAME'"),
        ({"padding": 1.5}, TypeError, "padding"),
        ({"out_dtype": np.int32}, ValueError, "out_dtype"),
        ({"out_dtype": "wide"}, TypeError, "out_dtype"),
        ({"relu": "yes"}, TypeError, "relu"),
    ],
)
@pytest.mark.parametrize("function", [sa.dense.conv, sa.dense.conv_transpose], ids=lambda f: f.__name__)
def test_bad_arguments(function, changes, error, match):
    with pytest.raises(error, match=match):
        function(**{"data": np.ones((1, 4, 5, 5)), "weight": np.ones((4, 4, 3, 3))} | changes)


def test_impossible_outputs():
    x, weight = np.ones((1, 1, 2, 2)), np.ones((1, 1, 3, 3))
    with pytest.raises(ValueError, match="pad more"):
        sa.dense.conv(x, weight)
    with pytest.raises(ValueError, match="pad less"):
        sa.dense.conv_transpose(x, weight, padding=2)
    with pytest.raises(ValueError, match="output_padding"):
        sa.dense.conv_transpose(x, weight, stride=2, output_padding=2)
    with pytest.raises(ValueError, match="cells in the output"):
        sa.dense.conv(x, weight, padding=10**6)
    with pytest.raises(ValueError, match="does not fit in memory"):
        sa.dense.conv(x, np.ones((10**5, 1, 1, 1)), padding=20_000)
