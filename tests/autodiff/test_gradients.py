"""The `.vjp` protocol, `gradcheck`, and users' own differentiable functions."""

import inspect
from pathlib import Path

import numpy as np
import pytest

import sparsearr as sa
from tests.support.checks import assert_equal, assert_same_bits
from tests.support.devices import Device
from tests.support.inputs import normal, random_tensor

# A new differentiable function joins here. Each entry takes a tensor of 40 rows and 4 channels, a maker of
# random arrays and `put`. It gives the function, its arguments, its options and its differentiable names.
# A key is the function's name under `sa`, and may go on after a comma: "dense.conv, channels last".
CALLS = {
    "conv": lambda x, new, put: (sa.conv, (x, new(3, 3, 2, 6), new(6)), {"groups": 2}, "x weight bias"),
    "conv_transpose": lambda x, new, put: (
        sa.conv_transpose,
        (x, new(2, 3, 4, 3), new(3)),
        {"stride": 2},
        "x weight bias",
    ),
    "conv_forward": lambda x, new, put: (
        sa.conv_forward,
        (sa.kernel_map(x.grid, 3, stride=2), x.features, new(3, 3, 4, 2), new(2)),
        {},
        "features weight bias",
    ),
    "dense.conv": lambda x, new, put: (
        sa.dense.conv,
        (new(2, 4, 5, 6), new(6, 2, 3, 2), new(6)),
        {"stride": (2, 1), "padding": "same", "groups": 2, "relu": True},
        "data weight bias",
    ),
    "dense.conv_transpose": lambda x, new, put: (
        sa.dense.conv_transpose,
        (new(2, 3, 4, 4), new(3, 2, 4, 3), new(3)),
        {"stride": 2, "padding": (1, 0, 0, 1), "output_padding": (1, 0), "channels_last": True},
        "data weight bias",
    ),
    "relu": lambda x, new, put: (sa.relu, (x,), {}, "x"),
    "leaky_relu": lambda x, new, put: (sa.leaky_relu, (x, 0.2), {}, "x"),
    "elu": lambda x, new, put: (sa.elu, (x, 0.7), {}, "x"),
    "gelu": lambda x, new, put: (sa.gelu, (x,), {}, "x"),
    "linear": lambda x, new, put: (sa.linear, (x, new(4, 3), new(3)), {}, "x weight bias"),
    "layer_norm": lambda x, new, put: (sa.layer_norm, (x, new(4), new(4)), {}, "x weight bias"),
    "instance_norm": lambda x, new, put: (sa.instance_norm, (x, new(4), new(4)), {}, "x weight bias"),
    "cross_entropy": lambda x, new, put: (
        sa.cross_entropy,
        (x, put(np.arange(40) % 5 - 1)),
        {"weight": put([1.0, 2.0, 0.5, 3.0])},
        "logits",
    ),
    "binary_cross_entropy": lambda x, new, put: (
        sa.binary_cross_entropy,
        (x, put(np.arange(160).reshape(40, 4) % 3 / 2)),
        {},
        "logits",
    ),
    "batch_norm": lambda x, new, put: (sa.batch_norm, (x, new(4), new(4)), {}, "x weight bias"),
    "todense": lambda x, new, put: (sa.todense, (x,), {"channels_first": True}, "x"),
    "voxelize": lambda x, new, put: (sa.voxelize, (new(40, 2), 1.0, x.features), {}, "features"),
    "interpolate": lambda x, new, put: (
        sa.interpolate,
        (x, new(60, 2), put(np.arange(60) % 2)),
        {},
        "x positions",
    ),
    "deform_conv": lambda x, new, put: (
        sa.deform_conv,
        (x, new(40, 6, 2), new(3, 2, 4, 3), new(3), new(40, 6)),
        {"dilation": (1, 2)},
        "x offsets weight bias mask",
    ),
    "csr.csrmm": lambda x, new, put: (sa.csr.csrmm, (csr(new, put), new(4, 2), new(3)), {}, "a dense bias"),
    "csr.sparse_dense": lambda x, new, put: (
        sa.csr.sparse_dense,
        (new(2, 4), csr(new, put), new(3)),
        {},
        "data w bias",
    ),
    "csr.transpose": lambda x, new, put: (sa.csr.transpose, (csr(new, put),), {}, "a"),
    "csr.copy_reduce_sum": lambda x, new, put: (
        sa.csr.copy_reduce_sum,
        (new(3, 2),),
        {"graph": csr(new, put)},
        "x",
    ),
    "csr.edge_dot": lambda x, new, put: (
        sa.csr.edge_dot,
        (new(3, 2), new(4, 2)),
        {"graph": csr(new, put), "out_mapping": put([2, 0, 4, 1, 3])},
        "lhs rhs",
    ),
    "splat": lambda x, new, put: (sa.splat, (new(40, 2), x.features, x.batch), {}, "features"),
    "correlate": lambda x, new, put: (sa.correlate, (x, new(3, 2)), {"expand": True}, "x kernel"),
    "msmv_sampling": lambda x, new, put: (
        sa.msmv_sampling,
        ([new(2, 2, 4, 5, 3), new(2, 2, 2, 3, 3)], new(2, 20, 4, 3), new(2, 20, 4, 2)),
        {},
        "mlvl_feats sampling_locations scale_weights",
    ),
    "ms_deform_attn": lambda x, new, put: (
        sa.ms_deform_attn,
        (new(2, 26, 2, 3), new(2, 6, 2, 2, 3, 2), new(2, 6, 2, 2, 3)),
        {"spatial_shapes": [(4, 5), (2, 3)]},
        "value sampling_locations attention_weights",
    ),
    "max_pool": lambda x, new, put: (sa.max_pool, (x, 3), {"stride": 2}, "x"),
    "avg_pool": lambda x, new, put: (sa.avg_pool, (x, 3), {"stride": 1}, "x"),
    "sum_pool": lambda x, new, put: (sa.sum_pool, (x, 2), {}, "x"),
    "unpool": lambda x, new, put: (sa.unpool, (x, 3), {"stride": 2}, "x"),
    "global_pool": lambda x, new, put: (sa.global_pool, (x, "max"), {}, "x"),
    "broadcast": lambda x, new, put: (sa.broadcast, (x, new(2, 4), "mul"), {}, "x rows"),
    "union": lambda x, new, put: (
        sa.union,
        (x, sa.sum_pool(x, 2, stride=1, expand=True), x * x),
        {},
        "x y others",
    ),
    "prune": lambda x, new, put: (sa.prune, (x, put(np.arange(40) % 3 > 0)), {}, "x"),
    "reindex": lambda x, new, put: (sa.reindex, (x, sa.Grid(put(np.argwhere(np.ones((4, 7)))))), {}, "x"),
    "concatenate": lambda x, new, put: (sa.concatenate, ([x, x.with_features(new(40, 2))],), {}, "tensors"),
    "segment_reduce": lambda x, new, put: (
        sa.segment_reduce,
        (x.features, put(np.arange(40) % 7 - 1), 8, "min"),
        {},
        "values",
    ),
    "sort": lambda x, new, put: (sa.sort, (new(3, 7, 2), 1), {"descending": True}, "a"),
    "topk": lambda x, new, put: (sa.topk, (new(9, 4), 3, 0), {}, "a"),
    "devoxelize": lambda x, new, put: (sa.devoxelize, (x, put(np.arange(90) % 31 - 1)), {}, "x"),
}


def csr(new, put):
    return sa.csr.CSR(new(5), put([3, 0, 3, 1, 0]), put([0, 3, 3, 5]), (3, 4))


def made(key, device):
    rng = np.random.default_rng(0)
    x = random_tensor(device, rng, rows=40, shape=(6, 6), dtype=float, spatial_shape=(6, 6))
    return CALLS[key](x, lambda *shape: device.put(normal(rng, *shape, dtype=float)), device.put)


@pytest.fixture(params=CALLS)
def call(request, device):
    return made(request.param, device)


def differentiable_functions(module=sa, prefix=""):
    """Each public function that has a `.vjp`, by its name under `sa`, through the public submodules too."""
    for name in module.__all__:
        member = getattr(module, name)
        if inspect.ismodule(member):
            yield from differentiable_functions(member, f"{prefix}{name}.")
        elif inspect.isfunction(member) and hasattr(member, "vjp"):
            yield prefix + name, member


def test_no_differentiable_argument_is_left_out():
    checked = set()
    for key in CALLS:
        function, args, options, _ = made(key, Device())
        given = inspect.signature(function).bind(*args, **options).arguments
        checked |= {(function, name) for name, value in given.items() if value is not None}
    public = dict(differentiable_functions())
    wanted = [(name, argument) for name, function in public.items() for argument in function.vjp._names]
    assert ("conv", "weight") in wanted
    assert [(name, argument) for name, argument in wanted if (public[name], argument) not in checked] == []


def test_no_public_submodule_is_out_of_sight():
    files = {path.stem for path in Path(sa.__file__).parent.glob("[a-z]*.py")}
    assert files <= set(sa.__all__)


def values(result):
    """The array that holds a result's values, or its first result's."""
    first = result[0] if isinstance(result, tuple | list) else result
    return first.features if isinstance(first, sa.SparseTensor) else first


def test_gradients_match_finite_differences(call):
    function, args, options, _ = call
    assert sa.gradcheck(function, *args, **options) is True


def test_a_pullback_repeats_selects_and_changes_nothing(device, call):
    function, args, options, names = call
    arrays = [values(arg) for arg in args if hasattr(arg, "dtype")]
    before = [device.get(array) for array in arrays]
    result, pullback = function.vjp(*args, **options)
    plain = device.get(values(function(*args, **options)))
    assert_same_bits(device.get(values(result)), plain)

    grad = device.put(plain)
    everything = pullback(grad)
    assert isinstance(everything, tuple)
    everything = [device.get(values(gradient)) for gradient in everything]
    for name, want in zip(names.split(), everything, strict=True):
        got = dict(zip(names.split(), pullback(grad, wrt=(name,)), strict=True))
        assert_same_bits(device.get(values(got.pop(name))), want)
        assert all(other is None for other in got.values())
    for array, want in zip([grad, *arrays], [plain, *before], strict=True):
        assert_same_bits(device.get(array), want)


def test_a_pullback_checks_its_arguments(device, call):
    function, args, options, _ = call
    result, pullback = function.vjp(*args, **options)
    grad = device.get(values(result))
    for wrong in (grad[1:], grad[:1], grad[..., :1]) if grad.ndim else (grad[None],):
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
