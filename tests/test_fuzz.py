"""Every public call, with an argument or two spoilt, gives a right result or a clear refusal.

Where a spoilt call may be accepted, its result is compared with another. On the CPU that is the result for
the arguments' canonical forms, in float64 and int64. On a GPU it is the CPU's result for the same spoils.
"""

import contextlib
import faulthandler
import functools
import random

import numpy as np
import pytest

import sparsearr as sa
from sparsearr._autodiff.rules import result_array
from sparsearr._cli.check.inputs import Inputs
from sparsearr._cli.check.run import TOLERANCES
from sparsearr._core import memory
from sparsearr.cuda.runtime import gpu
from tests.support.canonical import canonical
from tests.support.devices import Device
from tests.support.outcomes import BoundCall, contents, outcome
from tests.support.spoiling import REFUSED, SAME, other_values, spoils_of
from tests.support.table import FAMILIES, public_name

GPU_BYTES = 2**31  # spoilt sizes ask for far more, which on a large or shared card would be granted


@pytest.fixture(autouse=True)
def _small_machine(monkeypatch, tmp_path, set_threads):
    """Little memory, a folder for whatever a spoilt path names, and an end to a hang within a kernel."""
    monkeypatch.setattr(memory, "host_memory", lambda: memory.ALWAYS_FITS)
    monkeypatch.chdir(tmp_path)
    faulthandler.dump_traceback_later(600, exit=True)
    yield
    faulthandler.cancel_dump_traceback_later()


@pytest.fixture
def _small_card(device):
    with contextlib.ExitStack() as undo:
        if device.name == "cuda":
            pool = gpu.cupy().get_default_memory_pool()
            undo.callback(pool.set_limit, size=pool.get_limit())
            pool.free_all_blocks()
            pool.set_limit(size=pool.total_bytes() + GPU_BYTES)
        yield


class Subject:
    """A valid call on one device, and the ways to spoil each of its arguments, by label."""

    def __init__(self, call, device):
        self.call, self.device = call, device

    @functools.cached_property
    def spoils(self):
        """None needs a kernel for another type."""
        others = other_values(self.device)
        return {
            name: {
                spoil.label: spoil for spoil in spoils_of(value, self.device, others) if not spoil.compiles
            }
            for name, value in self.call.arguments.items()
        }

    @functools.cached_property
    def unspoilt(self):
        found = outcome(self.call, {})
        assert not isinstance(found, Exception), found
        return found


def _subjects(sample, device, folder):
    """An entry's call, and its pullback's if it has one."""
    call = BoundCall(*sample(Inputs(device.label, "float32", 12, folder=folder)))
    yield Subject(call, device)
    if call.differentiable:
        result, pullback = call({})
        yield Subject(BoundCall(pullback, (result_array(result),), {}), device)


def _choose_spoils(subject, rng, count):
    """`count` single spoils for each argument, and as many pairs."""
    spoils = {name: list(by_label.values()) for name, by_label in subject.spoils.items()}
    for name, some in spoils.items():
        forms = [spoil for spoil in some if spoil.outcome == SAME]
        chosen = rng.sample(forms, min(len(forms), count // 4)) + rng.sample(some, min(len(some), count))
        yield from ({name: spoil} for spoil in dict.fromkeys(chosen))
    for _ in range(count * (len(spoils) > 1)):
        yield {name: rng.choice(spoils[name]) for name in rng.sample(list(spoils), 2)}


@contextlib.contextmanager
def _naming_the_call(name, spoils):
    try:
        yield
    except Exception as error:
        error.add_note(f"in {name} with { ({key: spoil.label for key, spoil in spoils.items()}) }")
        raise


def _assert_close(found, expected, tolerance=1e-4, overflows=False):
    """Integers must be equal. Floats must be close and, unless they may overflow, finite alike."""
    assert not isinstance(expected, Exception), f"accepted, but its counterpart is refused: {expected}"
    for got, wanted in zip(found, expected, strict=True):
        assert got.shape == wanted.shape
        if got.dtype.kind != "f" and wanted.dtype.kind != "f":
            assert (got == wanted).all(), (got, wanted)
        elif not (got == wanted).all():
            with np.errstate(over="ignore"):  # a narrower result cannot hold all that a float64 one can
                held = wanted.astype(got.dtype) if got.dtype.kind == "f" else wanted
            assert overflows or (np.isfinite(got) == np.isfinite(held)).all(), (got, wanted)
            finite = np.isfinite(got) & np.isfinite(wanted)
            got, wanted = got[finite].astype(float), wanted[finite].astype(float)
            assert (abs(got - wanted) <= tolerance * abs(wanted).max(initial=1)).all(), (got, wanted)


def _counterpart(subject, on_cpu, spoils, values, found):
    """The outcome that an accepted call's is compared with."""
    if subject.device.name != "cpu":
        same = {name: on_cpu.spoils[name].get(spoil.label) for name, spoil in spoils.items()}
        return outcome(on_cpu.call, {name: spoil.make() for name, spoil in same.items() if spoil})
    overflowed = any(s.overflows for s in spoils.values()) and not all(np.isfinite(a).all() for a in found)
    floats = np.float32 if overflowed or any(s.rounds for s in spoils.values()) else np.float64
    valid = subject.call.arguments
    return outcome(
        subject.call, {name: canonical(v, valid[name], floats) for name, v in (valid | values).items()}
    )


def _spreads_nan(subject, values):
    """A GPU multiplies an absent neighbour as zeros, so a weight that is not finite reaches more rows."""
    weights = contents([values.get("weight"), values.get("kernel")])
    return subject.device.name != "cpu" and not all(np.isfinite(weight).all() for weight in weights)


def _check_spoilt(subject, on_cpu, spoils):
    values = {name: spoil.make() for name, spoil in spoils.items()}
    before = [array.tobytes() for array in contents(values)]
    found = outcome(subject.call, values)
    assert [array.tobytes() for array in contents(values)] == before, "an argument was changed"

    expected = {spoil.outcome for spoil in spoils.values()}
    if expected == {REFUSED}:
        assert isinstance(found, Exception), "it was accepted"
    elif expected == {SAME}:
        assert not isinstance(found, Exception), found
        for got, wanted in zip(found, subject.unspoilt, strict=True):
            assert (got.dtype, got.shape, got.tobytes()) == (wanted.dtype, wanted.shape, wanted.tobytes())
    # Without a seed, a layer's weights are new each time.
    elif found and not isinstance(found, Exception) and values.get("seed", 0) is not None:
        other = _counterpart(subject, on_cpu, spoils, values, found)
        if not (isinstance(other, ValueError) and "does not fit in memory" in str(other)):
            tolerance = TOLERANCES["tf32"] if "tf32" in spoils else 1e-4
            overflows = any(spoil.overflows for spoil in spoils.values())
            _assert_close(found, other, tolerance, overflows or _spreads_nan(subject, values))


def _check_lists(subject):
    """Nested lists become float64 and int64, whose kernels other tests compile too."""
    for name, value in subject.call.arguments.items():
        if isinstance(value, np.ndarray):
            for got, wanted in zip(
                outcome(subject.call, {name: value.tolist()}), subject.unspoilt, strict=True
            ):
                np.testing.assert_allclose(got, wanted, 1e-4, 1e-5, err_msg=name)


def _check_entry(name, sample, device, folder, count):
    both = _subjects(sample, device, folder), _subjects(sample, Device(), folder)
    for subject, on_cpu in zip(*both, strict=True):
        before = [array.tobytes() for array in contents(subject.call.arguments)]
        with _naming_the_call(name, {}):
            assert isinstance(subject.unspoilt, list)
            if device.name == "cpu":
                _check_lists(subject)
        for spoils in _choose_spoils(subject, random.Random(name), count):
            with _naming_the_call(name, spoils):
                _check_spoilt(subject, on_cpu, spoils)
        assert [array.tobytes() for array in contents(subject.call.arguments)] == before, (
            f"{name} changed an argument"
        )


@pytest.mark.usefixtures("_small_card")
@pytest.mark.parametrize("family", FAMILIES)
def test_spoilt_calls(device, family, tmp_path):
    count = 2 if family == "plot" else round(40 * device.effort)
    for name, sample in FAMILIES[family].items():
        again = "," in name and public_name(name) in FAMILIES[family]  # with the same checks of arguments
        _check_entry(name, sample, device, tmp_path, count // 3 if again else count)


def wrong_in_float32(x, slope=0.5):
    return x * (slope + (x.dtype == np.float32 and slope == 3))


def wrong_for_a_flag(x, slope=0.5):
    return x * 2 if slope is True else x.copy()


@pytest.mark.parametrize(("function", "label"), [(wrong_in_float32, "3"), (wrong_for_a_flag, "True")])
def test_a_wrong_result_of_an_accepted_call_is_caught(function, label):
    subject = Subject(BoundCall(function, (np.ones((2, 2), np.float32),), {}), Device())
    _check_spoilt(subject, subject, {"slope": subject.spoils["slope"]["17"]})
    with pytest.raises(AssertionError):
        _check_spoilt(subject, subject, {"slope": subject.spoils["slope"][label]})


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
