"""The `.vjp` protocol, `gradcheck`, and users' own differentiable functions."""

import inspect

import numpy as np
import pytest

import sparsearr as sa
from sparsearr._cli.check.inputs import Inputs
from tests.support.checks import assert_equal, assert_same_bits
from tests.support.table import SAMPLES, is_differentiable


@pytest.fixture(params=list(filter(is_differentiable, SAMPLES)))
def call(request, device):
    return SAMPLES[request.param](Inputs(device.label, "float64", 36))


def gradient_names(function, args, options):
    """The argument that each gradient belongs to. That of `*args` comes once for each item."""
    bound = inspect.signature(function).bind(*args, **options)
    for name in function.vjp._names:
        variadic = bound.signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
        yield from [name] * (len(bound.arguments.get(name, ())) if variadic else 1)


def values(result):
    """The array that holds a result's values, or its first result's."""
    first = result[0] if isinstance(result, tuple | list) else result
    return first.features if isinstance(first, sa.SparseTensor) else first


def test_gradients_match_finite_differences(call):
    function, args, options = call
    assert sa.gradcheck(function, *args, **options) is True


def test_a_pullback_repeats_selects_and_changes_nothing(device, call):
    function, args, options = call
    arrays = [values(arg) for arg in args if hasattr(arg, "dtype")]
    before = [device.get(array) for array in arrays]
    result, pullback = function.vjp(*args, **options)
    plain = device.get(values(function(*args, **options)))
    assert_same_bits(device.get(values(result)), plain)

    grad = device.put(plain)
    everything = pullback(grad)
    assert isinstance(everything, tuple)
    everything = [None if gradient is None else device.get(values(gradient)) for gradient in everything]
    names = list(gradient_names(*call))
    for chosen in dict.fromkeys(names):
        for name, got, want in zip(names, pullback(grad, wrt=(chosen,)), everything, strict=True):
            if name == chosen and want is not None:
                assert_same_bits(device.get(values(got)), want)
            else:
                assert got is None
    for array, want in zip([grad, *arrays], [plain, *before], strict=True):
        assert_same_bits(device.get(array), want)


def test_a_pullback_checks_its_arguments(device, call):
    function, args, options = call
    result, pullback = function.vjp(*args, **options)
    grad = device.get(values(result))
    for wrong in (grad[1:], grad[:1], grad[..., :1]) if grad.ndim else (grad[None],):
        if wrong.shape != grad.shape:
            with pytest.raises(ValueError, match="grad"):
                pullback(device.put(wrong))
    with pytest.raises(ValueError, match="stride"):
        pullback(device.put(grad), wrt=("stride",))


def test_an_argument_that_was_none_gets_none(device):
    x = device.tensor([[0], [1]], [1.0, 2.0])
    _, pullback = sa.batch_norm.vjp(x, bias=device.put([1.0]))
    assert [gradient is None for gradient in pullback(x.features)] == [False, True, False]
    (y, _), pullback = sa.voxelize.vjp(x.features, 1)
    assert pullback(y.features) == (None,)


def scaler(error=1.0, asked=None):
    @sa.differentiable("x", "weight")
    def scale(x, weight, *, shift=0.0):
        """Each feature times its own weight."""

        def backward(grad, wrt):
            if asked is not None:
                asked.append(wrt)
            grad = x.with_features(grad)  # a tensor's arithmetic runs on its own device
            return (grad * weight).features, (grad * x * error).features

        return x * weight + shift, backward

    return scale


def test_users_functions_follow_the_protocol(device):
    asked = []
    scale, x, weight = scaler(asked=asked), device.tensor([[0], [1]], [1.0, 2.0]), device.put([[3.0], [4.0]])
    assert (scale.__name__, scale.__doc__) == ("scale", "Each feature times its own weight.")
    assert_equal(device.get(scale(x, weight, shift=1.0).features), [[4], [9]])
    _, pullback = scale.vjp(weight=weight, x=x)
    d_x, d_weight = pullback(weight, wrt=("weight",))
    assert (d_x, asked) == (None, [frozenset({"weight"})])
    assert_equal(device.get(d_weight), [[3], [8]])
    assert sa.gradcheck(scale, x, weight, shift=2.0) is True


@pytest.mark.parametrize("error", [1.01, 0.0, np.nan])
def test_gradcheck_names_a_wrong_gradient(device, error):
    with pytest.raises(AssertionError, match="weight"):
        sa.gradcheck(scaler(error), device.tensor([[0], [1]], [1.0, 2.0]), device.put([[3.0], [4.0]]))
