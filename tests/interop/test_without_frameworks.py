"""What `sa.interop` does without any framework. The adapters' own tests are in `tests/interop/`."""

import contextlib
import itertools
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import sparsearr as sa
from sparsearr.interop import _streams, weights
from tests.support.processes import run_python


def numbered(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def test_importing_and_listing_load_no_framework():
    code = """
        import sys, sparsearr as sa
        from sparsearr.interop import *
        [getattr(sa.interop, name) for name in dir(sa.interop)]
        print([name for name in sys.modules if name.rpartition(".")[2] in ("torch", "jax")])
    """
    assert run_python(code) == "[]"
    assert not hasattr(sa.interop, "tensorflow")


@pytest.mark.parametrize("name", ["torch", "jax"])
def test_a_missing_framework_names_its_extra(name, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match=rf"\[{name}\] extra"):
        getattr(sa.interop, name)


def test_spconv_layouts():
    w = numbered(5, 2, 3, 4)
    ours = weights.from_spconv(w)
    for tap in np.ndindex(2, 3):
        np.testing.assert_array_equal(ours[tap], w[:, *tap].T)
    old = weights.from_spconv(ours, version=1)
    np.testing.assert_array_equal(old, ours)
    assert ours.flags.c_contiguous and not np.shares_memory(old, ours)


def test_spconv_reads_one_tap_by_its_stride():
    w = numbered(5, 1, 1, 4)
    np.testing.assert_array_equal(weights.from_spconv(w), numbered(1, 1, 4, 5))
    np.testing.assert_array_equal(weights.from_spconv(w, stride=(1, 2))[0, 0], w[:, 0, 0].T)
    np.testing.assert_array_equal(weights.from_spconv(w, version=1), w)


@pytest.mark.parametrize(
    ("given", "size"), [(3, (3, 3, 3)), (3, (3, 3)), (2, (2, 2, 2, 2)), (5, (5,)), ((2, 3), (2, 3))]
)
def test_minkowski_runs_its_first_axis_fastest(given, size):
    w = numbered(np.prod(size), 2, 3)
    ours, depthwise = weights.from_minkowski(w, given), weights.from_minkowski(w[:, 0], given)
    assert (ours.shape, depthwise.shape) == ((*size, 2, 3), (*size, 1, 3))
    for j, tap in enumerate(np.ndindex(size[::-1])):
        np.testing.assert_array_equal(ours[tap[::-1]], w[j])
    np.testing.assert_array_equal(depthwise, ours[..., :1, :])


def test_minkowski_cross_follows_our_taps():
    theirs = [(0, 0), (1, 0), (2, 0), (-2, 0), (-1, 0), (0, 1), (0, 2), (0, -2), (0, -1)]
    ours = weights.from_minkowski(np.array(theirs)[:, None], 5, region="cross")
    np.testing.assert_array_equal(ours[:, 0], sa.cross_taps(5, 2))


@pytest.mark.parametrize("convert", [weights.from_minkowski, weights.from_torchsparse])
def test_a_matrix_is_one_tap(convert):
    np.testing.assert_array_equal(convert(numbered(2, 3), 1), numbered(1, 1, 1, 2, 3))


@pytest.mark.parametrize("size", [(3, 3, 3), (3, 1, 5), (2, 2, 2), (3, 2, 3)])
def test_torchsparse_orders_taps_by_their_number(size):
    taps = list(itertools.product(*map(range, size)))
    if len(taps) % 2:
        taps.sort(key=lambda tap: tap[::-1])
    w = numbered(len(taps), 2, 3)
    ours = weights.from_torchsparse(w, size)
    np.testing.assert_array_equal([ours[tap] for tap in taps], w)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: weights.from_spconv(numbered(4, 5)), r"\(Cout, \*kernel_size, Cin\), not \(4, 5\)"),
        (lambda: weights.from_spconv(numbered(4, 3, 5), version=3), "version"),
        (lambda: weights.from_minkowski(numbered(27, 2, 2), 2), "27 tap"),
        (lambda: weights.from_minkowski(numbered(7, 2, 2), (3, 3, 3)), "no box"),
        (lambda: weights.from_minkowski(numbered(3, 2, 2), 2, region="cross"), "odd"),
        (lambda: weights.from_minkowski(numbered(3, 3, 2, 2), 3), "taps, Cin, Cout"),
        (lambda: weights.from_torchsparse(numbered(9, 2, 2), 3), "9 tap"),
    ],
)
def test_a_weight_that_does_not_fit_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_borrowed_stream_waits_for_ours_and_is_waited_for(monkeypatch):
    log = []

    class Stream(contextlib.nullcontext):
        def __init__(self, ptr):
            super().__init__(self)
            self.ptr = ptr

        def is_capturing(self):
            return self.ptr == 9

        def record(self):
            return self.ptr

        def wait_event(self, event):
            log.append(f"{self.ptr} waits for {event}")

    Stream.from_external = lambda handle: Stream(handle.__cuda_stream__()[1])
    cuda = SimpleNamespace(Device=contextlib.nullcontext, get_current_stream=lambda: Stream(0), Stream=Stream)
    monkeypatch.setattr(_streams, "cupy", lambda: SimpleNamespace(cuda=cuda))
    for pointer in 0, 7, 9:
        with _streams.borrowed(0, pointer):
            log.append("work")
    assert log == ["work", "7 waits for 0", "work", "0 waits for 7", "work"]
