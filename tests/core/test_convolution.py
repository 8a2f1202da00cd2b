"""A convolution's epilogue, and weights that lie in other layouts."""

import numpy as np
import pytest

import sparsearr as sa
from sparsearr._core import backends
from sparsearr._core.convolution import Convolution
from sparsearr._interface.conv import Epilogue
from tests.support.checks import assert_close, assert_same_bits
from tests.support.inputs import normal, random_sites, tensor_on


def fused(x, weight, bias, groups, epilogue):
    convolution = Convolution.checked(backends.of(x=x), x.features, weight, bias, groups, False)
    return convolution.forward(*convolution.rulebook_of(sa.kernel_map(x, 3)), epilogue)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("cin", "cout", "groups"), [(3, 21, 1), (64, 8, 1), (6, 10, 2), (37, 37, 37)])
@pytest.mark.parametrize("activation", [None, "relu", "leaky_relu"])
def test_an_epilogue_gives_the_bits_of_separate_calls(device, dtype, cin, cout, groups, activation):
    rng = np.random.default_rng(0)
    x = tensor_on(device, random_sites(rng, 40, (8, 8)), normal(rng, 40, cin, dtype=dtype))
    weight, residual = device.put(normal(rng, 3, 3, cin // groups, cout, dtype=dtype)), normal(rng, 40, cout)
    residual[0, :3] = np.inf, -np.inf, np.nan
    residual = device.put(residual.astype(dtype))
    bias, mean, scale, shift = (device.put(normal(rng, cout, dtype=dtype)) for _ in range(4))
    var = device.put(rng.uniform(0.1, 9, cout).astype(dtype))

    want = sa.batch_norm(sa.conv(x, weight, bias, groups=groups), scale, shift, mean=mean, var=var)
    want = want + want.with_features(residual)
    if activation:
        want = sa.relu(want) if activation == "relu" else sa.leaky_relu(want, 0.1)
    affine = backends.of(x=x).conv.fold_norm(mean, var, 1e-5, scale, shift)
    got = fused(x, weight, bias, groups, Epilogue(affine, residual, activation, 0.1))
    assert_same_bits(device.get(got), device.get(want.features))


def test_half_types_are_rounded_once(device):
    rng = np.random.default_rng(0)
    sites, shapes = random_sites(rng, 40, (8, 8)), [(40, 8), (3, 3, 8, 8), (40, 8)]
    features, weight, residual = (normal(rng, *shape, dtype=np.float16) for shape in shapes)
    epilogue = Epilogue(residual=device.put(residual), activation="relu")
    got = fused(tensor_on(device, sites, features), device.put(weight), None, 1, epilogue)
    sums = sa.conv(tensor_on(device, sites, features.astype("f4")), device.put(weight.astype("f4")))
    assert_close(device.get(got), np.maximum(device.get(sums.features) + residual, 0), np.float16)


def test_a_norm_in_a_half_type_folds_as_in_float32(device):
    vectors = np.random.default_rng(0).uniform(0.1, 9, (4, 5)).astype(np.float16)

    def fold(dtype):
        mean, var, scale, shift = (device.put(vector.astype(dtype)) for vector in vectors)
        return device.get(backends.of(mean=mean).conv.fold_norm(mean, var, 1e-5, scale, shift))

    assert_same_bits(fold(np.float16), fold(np.float32))


@pytest.mark.parametrize("part", ["affine", "residual"])
def test_an_epilogue_of_the_wrong_shape_is_refused(part):
    x, weight = sa.SparseTensor([[0], [1]], np.ones((2, 1), "f4")), np.ones((3, 1, 4), "f4")
    with pytest.raises(ValueError, match=f"epilogue's {part}"):
        fused(x, weight, None, 1, Epilogue(**{part: np.ones((1, 4), "f4")}))


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("storage", [(3, 0, 1, 2), (1, 0, 2, 3), (0, 1, 3, 2), (3, 2, 0, 1)], ids=str)
def test_a_weight_in_another_layout_gives_the_same_bits(device, storage, groups):
    rng = np.random.default_rng(0)
    x = tensor_on(device, random_sites(rng, 40, (8, 8)), normal(rng, 40, 22))
    weight, grad = normal(rng, 3, 3, 22 // groups, 38), device.put(normal(rng, 40, 38))
    view = device.put(weight[::-1].transpose(storage).copy()).transpose(np.argsort(storage).tolist())[::-1]

    def results(weight):
        y, pullback = sa.conv.vjp(x, weight, groups=groups)
        return map(device.get, (y.features, *pullback(grad)[:2]))

    for got, want in zip(results(view), results(device.put(weight)), strict=True):
        assert_same_bits(got, want)
