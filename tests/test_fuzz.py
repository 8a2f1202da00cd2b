"""Every public call, with an argument or two spoilt, gives a right result or a clear refusal."""

import contextlib
import faulthandler
import random

import numpy as np
import pytest

import sparsearr as sa
from sparsearr._autodiff.rules import result_array
from sparsearr._cli.check.inputs import Inputs
from sparsearr._core import memory
from tests.support.spoiling import REFUSED, SAME, BoundCall, outcome, spoils_of
from tests.support.table import FAMILIES


@pytest.fixture(autouse=True)
def _bounded(monkeypatch, tmp_path, set_threads):
    """A small machine, a folder for whatever a spoilt path names, and an end to a hang within a kernel."""
    monkeypatch.setattr(memory, "_host_memory", lambda: memory.ALWAYS_FITS)
    monkeypatch.chdir(tmp_path)
    faulthandler.dump_traceback_later(600, exit=True)
    yield
    faulthandler.cancel_dump_traceback_later()


def _calls(sample, device, folder):
    """An entry's call, and its pullback's if it has one."""
    yield (call := BoundCall(*sample(Inputs(device.label, "float32", 12, folder=folder))))
    if call.differentiable:
        result, pullback = call({})
        yield BoundCall(pullback, (result_array(result),), {})


def _changes(call, device, rng, count):
    """`count` single spoils for each argument, and as many pairs. None needs a kernel for another type."""
    spoils = {
        name: [spoil for spoil in spoils_of(value, device) if not spoil.compiles]
        for name, value in call.arguments.items()
    }
    for name, some in spoils.items():
        forms = [spoil for spoil in some if spoil.outcome == SAME]
        yield from ({name: spoil} for spoil in rng.sample(forms, min(len(forms), count // 4)))
        yield from ({name: spoil} for spoil in rng.sample(some, min(len(some), count)))
    for _ in range(count * (len(spoils) > 1)):
        yield {name: rng.choice(spoils[name]) for name in rng.sample(list(spoils), 2)}


@contextlib.contextmanager
def _naming_the_call(name, changes):
    try:
        yield
    except Exception as error:
        error.add_note(f"in {name} with { ({key: spoil.label for key, spoil in changes.items()}) }")
        raise


def _check(call, changes, plain):
    found = outcome(call, {name: spoil.make() for name, spoil in changes.items()})
    expected = {spoil.outcome for spoil in changes.values()}
    if expected == {SAME}:
        assert not isinstance(found, Exception), found
        for got, wanted in zip(found, plain, strict=True):
            np.testing.assert_array_equal(got, wanted, strict=True)
    elif expected == {REFUSED}:
        assert isinstance(found, Exception)


def _check_lists(call, plain):
    """Nested lists become float64 and int64, whose kernels other tests compile too."""
    for name, value in call.arguments.items():
        if isinstance(value, np.ndarray):
            for got, wanted in zip(outcome(call, {name: value.tolist()}), plain, strict=True):
                np.testing.assert_allclose(got, wanted, 1e-4, 1e-5, err_msg=name)


@pytest.mark.parametrize("family", FAMILIES)
def test_spoilt_calls(device, family, tmp_path):
    for name, call in ((n, c) for n, s in FAMILIES[family].items() for c in _calls(s, device, tmp_path)):
        plain = outcome(call, {})
        assert not isinstance(plain, Exception), (name, plain)
        if device.name == "cpu":
            with _naming_the_call(name, {}):
                _check_lists(call, plain)
        count = 2 if family == "plot" else round(40 * device.effort)
        for changes in _changes(call, device, random.Random(name), count):
            with _naming_the_call(name, changes):
                _check(call, changes, plain)


def test_a_spoilt_option_is_named():
    for make, name in [
        (lambda: sa.leaky_relu([[1.0]], 10**400), "negative_slope"),
        (lambda: sa.Grid([[0]], origin=range(2**40)), "origin"),
        (lambda: sa.Grid([[0]], spatial_shape=np.broadcast_to(1, 2**40)), "spatial_shape"),
        (lambda: sa.batch_stats(np.empty((0, 2**40), np.float32)), "x"),
        (lambda: sa.SparseTensor([[0]], [1.0]).astype(None), "dtype"),
        (lambda: sa.detection.multibox_prior(np.ones((1, 1, 2, 2)), 1e39), "sizes"),
        (lambda: sa.gradcheck(sa.gelu, np.array([[np.inf]])), "x"),
        (lambda: sa.nn.Linear(2, 2, seed=range(2**40)), "seed"),
        (lambda: sa.nn.UNet(2, 2, blocks=2**31 - 1), "blocks"),
        (lambda: sa.nn.ReLU().set_state({}, partial="no"), "partial"),
        (lambda: sa.plot.draw([[0.0, 0.0]], [1], names=range(2**40)), "names"),
    ]:
        with pytest.raises((TypeError, ValueError), match=f"^{name} "):
            make()


def test_overflow_gives_infinity_and_only_the_callers_own_arithmetic_warns():
    x = sa.SparseTensor([[0]], np.float32([[3e38]]))
    assert sa.broadcast(x, x.features, "add").features == np.inf
    assert sa.nn.Residual(sa.nn.ReLU())(x).features == np.inf
    assert sa.relu.vjp(x)[1]([[1e300]])[0] == np.inf
    with pytest.warns(RuntimeWarning, match="overflow"):
        x + x
