"""`vjp` and `value_and_grad`: nesting, what they keep, and that no gradient is lost in silence."""

import collections
import concurrent.futures
import copy
import inspect
import math
import pickle
import types
import typing
import weakref

import numpy as np
import pytest
import scipy.special

import sparsearr as sa
from sparsearr._autodiff.rules import result_array
from sparsearr._autodiff.trees import leaves
from sparsearr._cli.check.inputs import Inputs
from tests import emulator
from tests.support.checks import assert_equal, assert_same_bits
from tests.support.devices import Emulated
from tests.support.inputs import normal, random_tensor
from tests.support.table import SAMPLES, is_differentiable

X = sa.SparseTensor([[0], [1]], [[1.0, 2.0], [3.0, 4.0]], spatial_shape=2)
Pair = collections.namedtuple("Pair", "first second")


def grad(f, *args):
    return sa.value_and_grad(f)(*args)[1]


def test_gradients_are_nested_like_the_arguments():
    params = {"pair": Pair(np.ones(2), 3.0), "list": [X, np.arange(2), "text", None], "unused": np.ones(1)}
    grads = grad(lambda p: np.sum(p["list"][0] * p["pair"].first * p["pair"].second), params)
    assert (grads["pair"].first.tolist(), grads["pair"].second) == ([12, 18], 10)
    assert grads["list"][0].tolist() == [[3, 3], [3, 3]] and grads["list"][1:] == [None] * 3
    assert grads["unused"].tolist() == [0]


def test_several_results():
    (y, more), pullback = sa.vjp(lambda a, k: (a * k, {"sum": a.sum(), "best": a.argmax()}), np.ones(2), k=3)
    assert (y.tolist(), more) == ([3, 3], {"sum": 2, "best": 0})
    assert pullback((y, {"sum": 1, "best": None}))[0].tolist() == [10, 10]
    assert pullback((y, None))[0].tolist() == pullback(y)[0].tolist() == [9, 9]
    for wrong in (y,), (y, {"sum": 1}), None:
        with pytest.raises(TypeError, match="grad"):
            pullback(wrong)


def test_argnums_and_aux():
    f = sa.value_and_grad(lambda a, b, c: (a * b * c, [X * a]), argnums=(-1, 0), has_aux=True)
    (loss, (aux,)), grads = f(2.0, 3.0, 5.0)
    assert (loss, grads, type(aux), aux.features[0, 0]) == (30, (6, 15), sa.SparseTensor, 2)


def test_python_decides_by_the_values(device):
    def f(a):
        total = 0
        while a.sum() < 10:
            a = 2 * a
            total += a[0]
        assert f"{total:.1f}" == "14.0" and "traced" in repr(a)
        return total

    if device.name == "cpu":
        assert grad(f, np.ones(2)).tolist() == [14, 0]
    assert_equal(device.get(grad(lambda a: a[0] * 2 if a[1] else a[0], device.put([1.0, 0.0]))), [1, 0])


def test_a_number_goes_with_any_device_and_type(device):
    ones = device.put(np.ones(3, np.float32))
    loss, slope = sa.value_and_grad(lambda s: np.sum(s * ones) + s)(2.0)
    assert (loss.dtype, type(slope), slope) == (np.float32, np.ndarray, 4)


def test_arithmetic_on_a_number_does_not_widen():
    assert sa.vjp(lambda s: -(1 - s) / 2 * np.float32([1]), 0.5)[0].dtype == np.float32


def test_a_constant_may_change_after_its_use():
    def f(a):
        scale, alive, row, total = np.ones(2), np.ones(2, bool), np.zeros(1, np.int32), 0
        for step in range(2):
            total += np.sum(a * scale) + 10 * np.sum(np.where(alive, a, 0)) + 100 * a[row][0]
            scale *= 2
            alive[step] = False
            row += 1
        return total

    assert grad(f, np.ones(2)).tolist() == [113, 123]


def test_a_result_may_change_before_its_pullback():
    (y, z), pullback = sa.vjp(lambda a: (np.exp(a), np.exp(X * a)), np.zeros(2))
    y -= 1
    z.features[:] = 0
    assert pullback((np.ones(2), np.ones((2, 2))))[0].tolist() == [5, 7]


def test_a_dense_arrays_gradient_is_zero_at_absent_sites(device):
    slope = grad(lambda a: np.sum(sa.from_dense(a, ndim=2) ** 2 + 1), device.put([[0.0, 2], [3, 0]]))
    assert_equal(device.get(slope), [[0, 4], [6, 0]])


def test_help_shows_the_result_alone():
    assert inspect.signature(sa.crop).return_annotation == "SparseTensor"
    assert typing.get_type_hints(sa.crop)["return"] is sa.SparseTensor


def test_a_long_loop_needs_no_recursion():
    def f(a):
        for _ in range(5000):
            a = a + 1
        return a

    assert grad(f, 0.0) == 1


@pytest.mark.parametrize("name", list(filter(is_differentiable, SAMPLES)))
def test_every_function_with_a_vjp_is_traced_through_it(name):
    function, args, options = SAMPLES[name](Inputs("cpu", "float32", 12))
    result, pullback = function.vjp(*args, **options)
    explicit = [g for g in leaves(pullback(result_array(result))) if g is not None]
    found = []
    for place, arg in [*enumerate(args), *options.items()]:

        def f(value, place=place):
            call = dict(enumerate(args)) | options | {place: value}
            return function(*(call[i] for i in range(len(args))), **{key: call[key] for key in options})

        if place != "onto" and any(hasattr(leaf, "dtype") for leaf in leaves(arg)):
            try:
                found += [g for g in leaves(sa.vjp(f, arg)[1](result_array(result))) if g is not None]
            except TypeError as error:
                assert "has no gradient for" in str(error)
    assert explicit
    assert {g.tobytes() for g in explicit} <= {g.tobytes() for g in found}


def assign(a):
    a[0] = 1


def fill_plain(a):
    np.zeros(3)[:2] = a


def add_to_plain(a):
    total = np.zeros(2)
    total += a


def add_in_place(a):
    a += 1


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (np.asarray, "np.asarray.*stop_gradient"),
        (lambda a: np.array([a[0], a[1]]), "np.stack"),
        (lambda a: float(a[0]), r"float\(\).*stop_gradient"),
        (lambda a: math.exp(a[0]), "math"),
        (lambda a: a.tolist(), "tolist"),
        (pickle.dumps, "pickling"),
        (assign, "in place"),
        (fill_plain, "stop_gradient"),
        (add_to_plain, "in place"),
        (add_in_place, "in place"),
        (lambda a: np.exp(a, out=np.zeros(2)), "in place"),
        (lambda a: np.add.at(np.zeros(2), [0, 0], a), "segment_reduce"),
        (np.add.reduce, r"add\.reduce"),
        (np.median, "median has no gradient rule.*differentiable"),
        (scipy.special.gamma, "gamma has no gradient rule"),
        (lambda a: np.sum(a, where=a > 0), "sum.*where"),
        (lambda a: a * 1j, "complex"),
        (lambda a: np.linalg.norm(np.outer(a, a), 2), "ord=2"),
        (lambda a: np.reshape(X * a, -1), r"\.features"),
        (lambda a: np.flip(X * a), r"\.features"),
        (lambda a: a.ravel("F"), "ravel on a traced value"),
        (lambda a: np.zeros(2).__setitem__(0, a[0]), "item of a plain array"),
        (lambda a: sa.voxelize(a[:, None], 1.0), "voxelize has no gradient for points.*stop_gradient"),
        (lambda a: sa.leaky_relu(X, negative_slope=a[0]), "no gradient for negative_slope"),
        (lambda a: sa.batch_stats(X * a), "stop_gradient"),
        (lambda a: sa.relu.vjp(X * a), "second derivatives"),
        (lambda a: sa.nn.ReLU().vjp(X * a), "second derivatives"),
        (lambda a: sa.vjp(np.sin, a), "second derivatives"),
        (lambda a: sa.vjp(lambda b: a * b, 1.0), "second derivatives"),
        (lambda a: sa.vjp(lambda b: a, 1.0), "second derivatives"),
        (lambda a: sa.vjp(np.sin, np.ones(2))[1](a), "stop_gradient"),
        (lambda a: sa.differentiable("b")(lambda b: (a * b, None))(a), "from outside"),
    ],
)
def test_a_gradient_is_never_lost_in_silence(f, message):
    with pytest.raises(TypeError, match=message):
        sa.vjp(f, np.ones(2))


def test_an_escaped_value_is_refused_but_can_be_read():
    kept = []
    sa.vjp(kept.append, np.ones(2))
    for use in lambda: kept[0] + 1, lambda: grad(lambda b: np.sum(b * kept[0]), 1.0):
        with pytest.raises(TypeError, match="outlived"):
            use()
    assert sa.stop_gradient(kept)[0].tolist() == [1, 1]
    result, pullback = sa.vjp(lambda a: types.SimpleNamespace(a=a), 1.0)
    with pytest.raises(TypeError, match="SimpleNamespace has no gradient"):
        pullback(result)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: grad(np.sin, np.ones(2)), "one float"),
        (lambda: grad(np.sum, np.arange(2)), "argument 0 has no gradient"),
        (lambda: grad(np.sum, np.ones(2, complex)), "real floats"),
        (lambda: sa.value_and_grad(np.sum, 1)(1.0), "argnums"),
        (lambda: sa.value_and_grad(np.add, (0, -2))(1.0, 1.0), "twice"),
        (lambda: sa.value_and_grad(np.sum, has_aux=True)(1.0), "has_aux"),
        (lambda: sa.vjp(np.sin, np.ones(2))[1](np.ones(3)), "shape"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize(
    ("result", "gradient", "message"),
    [
        (lambda a: a, None, "gave no gradient"),
        (lambda a: a, np.ones(3), r"shape \(3,\)"),
        (lambda a: (a, 2 * a), np.ones(2), "only the first result"),
    ],
)
def test_a_faulty_pullback_is_named(result, gradient, message):
    own = sa.differentiable("a")(lambda a: (result(a), lambda grad, wrt: (gradient,)))
    for before in (lambda a: a), np.sin:
        with pytest.raises((TypeError, ValueError), match=message):
            grad(lambda a, before=before: np.sum(leaves(own(before(a)))[-1]), np.ones(2))


def test_a_pullback_may_trace_on_its_own():
    """Checkpointing: the inner function's values are made again when they are needed."""
    recomputed = sa.differentiable("a")(lambda a: (np.sin(a) * a, lambda g, wrt: sa.vjp(inner, a)[1](g)))

    def inner(a):
        return np.sin(a) * a

    assert grad(lambda a: recomputed(2 * a), 0.3) == grad(lambda a: inner(2 * a), 0.3)


def test_a_constant_cannot_be_written_to():
    with pytest.raises(ValueError, match="read-only"):
        sa.vjp(lambda a: add_in_place(sa.stop_gradient(np.exp(a))), np.ones(2))


def test_only_needed_gradients_are_computed():
    asked = []

    @sa.differentiable("a", "b")
    def product(a, b):
        return a * b, lambda g, wrt: (asked.append(wrt) or g * b, g * a)

    assert grad(lambda a: (product(a, a), product(3.0, a))[1], 2.0) == 3
    assert asked == [{"b"}]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("groups", [1, 8])
def test_a_convolution_adds_the_gradients_of_its_inputs_other_uses(device, dtype, groups):
    rng = np.random.default_rng(0)
    x = random_tensor(device, rng, 60, 8, dtype=dtype)
    weight = device.put(normal(rng, 3, 3, 3, 8 // groups, 8, dtype=dtype))
    values = normal(rng, 8, 60, dtype=dtype).T
    given = device.put(values.T).T
    d_x, d_weight, _ = sa.conv.vjp(x, weight, groups=groups)[1](given)
    got = sa.vjp(lambda x, w: sa.conv(x, w, groups=groups) + x, x, weight)[1](given)
    assert_same_bits(device.get(got[0]), device.get(d_x) + values)
    assert_same_bits(device.get(got[1]), device.get(d_weight))
    assert_same_bits(device.get(given), values)


def test_a_convolution_of_a_constant_leaves_its_weights_other_gradients():
    weight = np.ones((1, 2, 2))
    assert_equal(grad(lambda w: np.sum(sa.conv(X, w)) + np.sum(w), weight), [[[5, 5], [7, 7]]])


def test_what_holds_a_pullback_can_be_copied():
    layer = sa.nn.ReLU()
    layer.kept = pullback = sa.conv.vjp(X, np.ones((1, 2, 2)))[1]
    assert weakref.ref(pullback)() is pullback
    assert_equal(copy.deepcopy(layer).kept(np.ones((2, 2)))[1], [[[4, 4], [6, 6]]])


def test_values_are_freed_as_soon_as_they_can_be():
    held, alive = [], []

    @sa.differentiable("a")
    def keep(a):
        held.append(weakref.ref(copy := a.copy()))
        return a + 0, lambda g, wrt: (alive.append([ref() is not None for ref in held]) or g + 0 * copy,)

    def f(a):
        a = keep(keep(a))
        keep(a)
        unread = weakref.ref((a := a + 1).value)
        a = a * 2
        assert unread() is None
        return keep(a).sum()

    grad(f, np.ones(2))
    assert alive == [[True, True, False, True], [True, True, False, False], [True, False, False, False]]


def test_each_gradient_is_the_callers_own(device):
    a, given = device.put(np.ones(4)), device.put(np.ones(4))
    grads = sa.vjp(lambda a, b, c: a + b + np.concatenate([c, a[2:]]), a, a, a[:2])[1](given)
    grads += sa.value_and_grad(lambda a, b: np.sum(a + b), (0, 1))(a, a)[1]
    before = [device.get(g) for g in (*grads, given)]
    for g, want in zip((*grads, given), before, strict=True):
        assert_same_bits(device.get(g), want)
        with g.device if device.name != "cpu" else np.errstate():
            g[...] = 7


def test_threads_share_nothing():
    net = sa.nn.Sequential(sa.nn.Linear(2, 2), sa.nn.GELU()).astype(float)

    def run(scale):
        return grad(lambda net: np.sum(net(X * scale)), net)["0.weight"]

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert_same_bits(np.stack(list(pool.map(run, range(40)))), np.stack([*map(run, range(40))]))


def test_tracing_adds_no_wait(cupy):
    a = Emulated().put(np.ones((4, 4), np.float32))
    with emulator.counting() as seen:
        grad(lambda a: np.where(a > 0, a @ a, a[[0, 0, 1, 2]]).max() + np.linalg.norm(a - a.mean(0)), a)
    assert seen.synchronisations == 0
