"""`msmv_sampling` and `ms_deform_attn`."""

import numpy as np
import pytest

import sparsearr as sa
from tests import emulator
from tests.references import sampling as reference_sampling
from tests.support import operator_cases
from tests.support.checks import assert_close, assert_equal, assert_same_bits
from tests.support.inputs import FLOATS, normal

SIDES = [(6, 9), (3, 5), (2, 2)]
MANY_SIDES = [(5, 4), (1, 3), (3, 1), (1, 1), (0, 2), (2, 0), (2, 3), (4, 4), (3, 2)]


class Problem:
    """Random host arrays for one of the two calls. A slot is a view or a head."""

    def __init__(
        self, name, channels=5, sides=SIDES, dtype=np.float32, batch=2, queries=5, slots=3, points=2
    ):
        rng, self.name = np.random.default_rng(0), name
        if name == "msmv_sampling":
            self.features = [normal(rng, batch, slots, *side, channels, dtype=dtype) for side in sides]
            self.options, shape = {}, (batch, queries, points)
            located, weighted, summed = (*shape, 3), (*shape, len(sides)), (batch, queries, channels, points)
        else:
            self.features = [normal(rng, batch, sum(h * w for h, w in sides), slots, channels, dtype=dtype)]
            self.options, weighted = {"spatial_shapes": sides}, (batch, queries, slots, len(sides), points)
            located, summed = (*weighted, 2), (batch, queries, slots * channels)
        # These are exact in every type, and many fall on a cell's edge, a map's edge or between two views.
        self.locations = (rng.integers(-10, 43, located) / 32).astype(dtype)
        self.weights, self.grad = normal(rng, *weighted, dtype=dtype), normal(rng, *summed, dtype=dtype)

    def arguments(self, put):
        features = [put(array) for array in self.features]
        return features[0] if self.options else features, put(self.locations), put(self.weights)

    def run(self, device, put=None):
        """The result, then each gradient, on the host."""
        put = put or device.put
        result, pullback = getattr(sa, self.name).vjp(*self.arguments(put), **self.options)
        d_features, *others = pullback(put(self.grad))
        return [device.get(a) for a in (result, *([d_features] if self.options else d_features), *others)]

    def check(self, device, dtype=None):
        want = getattr(reference_sampling, self.name)(*self.arguments(np.array), self.grad, **self.options)
        types = [dtype or self.grad.dtype, *(a.dtype for a in (*self.features, self.locations, self.weights))]
        for got, expected, kind in zip(self.run(device), want, types, strict=True):
            assert_close(got, expected, kind if kind.kind != "i" else dtype)


@pytest.fixture(params=["msmv_sampling", "ms_deform_attn"])
def name(request):
    return request.param


@operator_cases.each("msmv_sampling", "ms_deform_attn")
def test_recorded_cases(device, case):
    operator_cases.replay(device, case)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("channels", [3, 16])
def test_every_type_on_many_levels(device, name, dtype, channels):
    Problem(name, channels, MANY_SIDES, dtype).check(device)


@pytest.mark.simd
@pytest.mark.parametrize("channels", [1, 20, 32, 64, 147])
def test_any_number_of_channels(device, name, channels):
    Problem(name, channels).check(device)


@pytest.mark.kernels
@pytest.mark.parametrize("size", [0, 1, 9])
@pytest.mark.parametrize("axis", ["batch", "queries", "slots", "points", "channels"])
def test_any_axis_may_be_empty_or_long(device, name, axis, size):
    Problem(name, **{axis: size}).check(device)


@pytest.mark.kernels
def test_wild_locations_give_zeros(device, name):
    problem = Problem(name, queries=14, points=3)
    wild = [np.nan, np.inf, -np.inf, 3e38, -3e38, 2.0**31, -(2.0**31), 2.0**32, 2.0**63, 1e9, 2.5, -1.5]
    columns = problem.locations.shape[-1]
    for query, value in enumerate(wild):
        points = problem.locations[:, query]
        for point in range(3):
            points[..., point, point % columns] = value
    problem.weights[:, : len(wild)], problem.grad[:, : len(wild)] = np.inf, np.nan
    result, *_, d_locations, d_weights = problem.run(device)
    for array in result, d_locations, d_weights:
        assert not array[:, : len(wild)].any() and array[:, len(wild) :].any()
    problem.check(device)


def test_pixels_that_are_not_corners_are_not_read(device):
    image = np.full((1, 1, 3, 3, 1), np.nan, np.float32)
    image[0, 0, 1:, 2] = 4
    locations = np.float32([[[[1.25, 0.75, 0]]]])
    result = sa.msmv_sampling([device.put(image)], device.put(locations), device.put(locations[..., :1]))
    assert device.get(result).item() == 2.5


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_views_round_away_from_zero_in_the_locations_type(device, dtype):
    feats = [device.put(np.arange(1, 7, dtype=dtype).reshape(1, 6, 1, 1, 1))]
    z = np.float32([-0.1, -0.09, 0.099, 0.1, 0.5, 0.7, 1.09, 1.1])  # 0.7 * 5 is 3.5 only once it is rounded
    locations = np.zeros((1, 1, len(z), 3), np.float32)
    locations[..., 2] = z
    result = sa.msmv_sampling(feats, device.put(locations), device.put(np.ones((1, 1, len(z), 1), dtype)))
    assert_equal(device.get(result).ravel(), [0, 1, 1, 2, 4, 5, 6, 0], dtype)


@pytest.mark.parametrize(
    ("features", "others", "result"), [("f2", "f4", "f2"), ("f4", "f8", "f8"), ("i4", "f4", "f8")]
)
def test_mixed_types(device, name, features, others, result):
    problem = Problem(name, dtype=others)
    problem.features = [(4 * array).astype(features) for array in problem.features]
    problem.grad = problem.grad.astype(result)
    problem.check(device, np.dtype(result))


def test_one_array_may_be_several_levels(device):
    problem = Problem("msmv_sampling", sides=[(4, 5)] * 2)
    problem.features[1] = problem.features[0]
    feats, *others = problem.arguments(device.put)
    d_feats = sa.msmv_sampling.vjp([feats[0]] * 2, *others)[1](device.put(problem.grad))[0]
    for got, want in zip(d_feats, problem.run(device)[1:3], strict=True):
        assert_same_bits(device.get(got), want)


def test_arrays_of_any_layout(device, name):
    def shifted(array):
        return device.put(np.append(array.dtype.type(0), array))[1:].reshape(array.shape)

    def strided(array):
        return device.put(np.repeat(array, 2, axis=-1))[..., ::2]

    problem = Problem(name, channels=8)
    for put in shifted, strided:
        for got, want in zip(problem.run(device, put), problem.run(device), strict=True):
            assert_same_bits(got, want)


def test_crowded_pixels_give_the_same_bits_every_time(device, name, set_threads):
    problem = Problem(name, channels=24, queries=3000 if device.name == "cpu" else 40)
    set_threads(1)
    first = problem.run(device)
    for count in 2, 5:
        set_threads(count)
        for got, want in zip(problem.run(device), first, strict=True):
            assert_same_bits(got, want)


def test_the_gpu_is_never_waited_for(cupy, name):
    problem = Problem(name)
    arguments, grad = problem.arguments(cupy.asarray), cupy.asarray(problem.grad)
    with emulator.counting() as counts:
        getattr(sa, name).vjp(*arguments, **problem.options)[1](grad)
    assert counts.launches and not counts.synchronisations


def test_bad_arguments_of_msmv_sampling(device):
    feats, locations, weights = Problem("msmv_sampling").arguments(device.put)
    with pytest.raises(TypeError, match="mlvl_feats must be a list"):
        sa.msmv_sampling(feats[0], locations, weights)
    for message, *arguments in [
        ("at least one level", [], locations, weights),
        (r"mlvl_feats\[0\] must have shape \(B, N, H, W, C\)", [feats[0][0]], locations, weights),
        (r"mlvl_feats\[1\].*B=2", [feats[0], feats[1][:1]], locations, weights),
        (r"mlvl_feats\[1\].*N=3", [feats[0], feats[1][:, :2]], locations, weights),
        (r"mlvl_feats\[1\].*C=5", [feats[0], feats[1][..., :2]], locations, weights),
        (r"sampling_locations must have shape \(B=2, Q, P, 3\)", feats, locations[..., :2], weights),
        ("sampling_locations", feats, locations[:1], weights[:1]),
        ("scale_weights", feats[:2], locations, weights),
    ]:
        with pytest.raises(ValueError, match=message):
            sa.msmv_sampling(*arguments)


def test_bad_arguments_of_ms_deform_attn(device):
    value, locations, weights = Problem("ms_deform_attn").arguments(device.put)
    with pytest.raises(TypeError, match="spatial_shapes must hold integers"):
        sa.ms_deform_attn(value, locations, weights, spatial_shapes=np.float32(SIDES))
    for message, sides, *arguments in [
        ("69 pixels in all, but value has 73", SIDES[:2], value, locations, weights),
        ("pixels in all", [(2**32, 2**32), (6, 9), (1, 19)], value, locations, weights),
        ("limit", [(2**62, 0), (6, 9), (1, 19)], value, locations, weights),
        ("negative", [(-6, -9), *SIDES[1:]], value, locations, weights),
        ("one or more levels", [73, 1], value, locations, weights),
        ("one or more levels", [], value, locations, weights),
        ("value must have shape", SIDES, value[0], locations, weights),
        ("M=2", SIDES, value[:, :, :2], locations, weights),
        ("L=1", [(73, 1)], value, locations, weights),
        ("attention_weights", SIDES, value, locations, weights[..., :1]),
    ]:
        with pytest.raises(ValueError, match=message):
            sa.ms_deform_attn(*arguments, spatial_shapes=sides)


def test_a_result_that_cannot_fit_is_refused():
    level, locations = np.zeros((1, 1, 1, 1, 2**22), np.float32), np.zeros((1, 2**20, 1, 3), np.float32)
    with pytest.raises(ValueError, match="does not fit in memory"):
        sa.msmv_sampling([level], locations, locations[..., :1])
