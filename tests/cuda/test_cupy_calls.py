"""The real CuPy accepts each call that the package makes, and each that the emulator's stand-in would allow.

It needs no driver for this: a good call gets as far as asking for one, and a bad call fails before that.
"""

import functools
import inspect
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import sparsearr as sa
from sparsearr.cuda.runtime import sources
from sparsearr.cuda.runtime.launch import OPTIONS
from tests import emulator
from tests.emulator import library
from tests.support.devices import Emulated
from tests.support.inputs import BFLOAT16, random_sites
from tests.support.processes import ROOT

real = pytest.importorskip("cupy", reason="CuPy is not installed")


def to_real(value):
    if type(value) in (list, tuple):
        return type(value)(map(to_real, value))
    if not isinstance(value, library.ndarray):
        return value
    reach = value.itemsize + sum(abs(s) * n for s, n in zip(value.strides, value.shape, strict=True))
    if real.is_available():
        start = real.zeros(2 * reach, np.uint8).data
    else:
        start = real.cuda.MemoryPointer(real.cuda.UnownedMemory(2**20, 2 * reach, None, device_id=0), 0)
    return real.ndarray(value.shape, value.dtype, start + reach, value.strides)


def find(root, name):
    return functools.reduce(getattr, name.split("."), root)


def dry_run(name, args, keywords):
    """The result, or None if the call needs a device."""
    try:
        return find(real, name)(*to_real(args), **{word: to_real(v) for word, v in keywords.items()})
    except (real.cuda.runtime.CUDARuntimeError, real.cuda.driver.CUDADriverError):
        if real.is_available():
            raise
    except Exception as error:
        error.add_note(f"in cupy.{name} with {args} and {keywords}")
        raise


def test_a_dry_run_refuses_bad_calls(cupy):
    x = cupy.arange(4)
    for name, args, keywords in [
        ("argsort", (x,), {"stable": True}),
        ("argsort", (x,), {"kind": "quicksort"}),
        ("cumsum", (np.arange(4),), {}),
        ("ndarray.astype", (x, np.float32), {"casting": "safe"}),
        ("ndarray.reshape", (x, 3), {}),
        ("spacing", (x,), {}),
    ]:
        with pytest.raises((TypeError, ValueError, AttributeError)):
            dry_run(name, args, keywords)


def test_the_packages_calls_pass_a_dry_run(cupy):
    device, rng = Emulated(), np.random.default_rng(0)
    with emulator.counting() as seen:
        for dtype in (np.float32, BFLOAT16):
            sites = random_sites(rng, 40, (5, 5, 5), batch_size=2)
            x = device.tensor(sites[:, 1:], np.ones((40, 4), dtype), sites[:, 0], spatial_shape=(5, 5, 5))
            y, pullback = sa.conv.vjp(x, device.put(np.ones((2, 2, 2, 4, 3), dtype)), stride=2)
            pullback((np.tanh(y) * 2).features)
            sa.stack(sa.unstack(sa.from_dense(sa.todense(x)))).to("cpu")
    assert {"ndarray", "asnumpy", "copyto", "cumsum", "argsort", "tanh"} <= {call[0] for call in seen.calls}
    for call in seen.calls:
        dry_run(*call)
    real.RawModule(code=sources.text("arrays.cu"), options=OPTIONS, name_expressions=["list_flagged"])


def test_the_calls_of_a_traced_training_step_pass_a_dry_run(cupy):
    def loss(net, x):
        h = net(x)[:, ::-1][[0, 0, 1]].reshape(3, 2, 2)
        h = np.cumsum(np.where(h > 0, h @ h[0], 0.5), axis=1).T.clip(-1, 1)
        return h.max() + np.prod(h[0]) + np.linalg.norm(np.sort(h)) + np.var(h)

    net = sa.nn.Sequential(sa.nn.BatchNorm(4), sa.nn.Dropout()).to(Emulated.label)
    optimizer, x = sa.nn.AdamW(net), Emulated().put(np.eye(4, dtype=np.float32))
    with emulator.counting() as seen:
        for _ in range(2):
            optimizer.step(sa.nn.clip_grad_norm(sa.value_and_grad(loss)(net, x)[1], 1.0)[0])
    assert {"where", "sum", "cumsum", "broadcast_to"} <= {call[0] for call in seen.calls}
    for call in seen.calls:
        dry_run(*call)


def test_cupy_leaves_traced_operands_to_the_tracer(cupy):
    def refusals(traced):
        a = to_real(cupy.arange(3, dtype=np.float32))
        assert a.__array_ufunc__(np.add, "__call__", a, traced) is NotImplemented
        types = real.ndarray, type(traced)
        assert a.__array_function__(np.where, types, (a, traced, 0), {}) is NotImplemented

    sa.vjp(refusals, np.ones(3))


def test_the_stand_ins_ufuncs_take_only_documented_keywords(cupy):
    # A real ufunc asks for the device before it reads its keywords, so a dry run would pass any.
    keywords = set(inspect.signature(cupy.add).parameters) - {"operands"}
    assert keywords
    assert keywords <= set(re.findall(r"^ +(\w+)(?::| \()", real.ufunc.__call__.__doc__, re.MULTILINE))


@pytest.mark.parametrize("name", library.ROUTINES)
def test_the_stand_ins_routines_take_only_cupys_keywords(name):
    assert set(library.ROUTINES[name]) <= set(inspect.signature(getattr(real, name)).parameters)


def test_every_name_that_the_source_spells_out_exists():
    files = [path for folder in ("sparsearr", "benchmarks") for path in Path(ROOT, folder).rglob("*.py")]
    names = {name for path in files for name in re.findall(r"\bcupy\(\)\.([\w.]+)", path.read_text())}
    assert "RawModule" in names
    for name in names:
        find(real, name)


def test_the_stand_in_has_no_name_that_cupy_lacks(cupy):
    def compare(ours, theirs):
        for name in dir(ours):
            if not name.startswith("_"):
                assert hasattr(theirs, name), f"{theirs} has no {name}"
                if isinstance(value := getattr(ours, name), SimpleNamespace | type):
                    compare(value, getattr(theirs, name))

    compare(cupy, real)
    compare(cupy.arange(3), to_real(cupy.arange(3)))
    special = {name for name in dir(cupy.ndarray) if name.endswith("__")}
    assert special - set(dir(real.ndarray)) <= {"__slots__", "__weakref__", "__index__"}  # which only raises


# Without a driver, a Stream that could not be made fails again in its __del__.
@pytest.mark.filterwarnings("ignore:.*Stream.__del__:pytest.PytestUnraisableExceptionWarning")
def test_the_stand_in_has_no_keyword_that_cupy_lacks(cupy):
    x, f8 = cupy.arange(6, dtype=np.float32), np.float64
    m = x.reshape(2, 3)
    examples = {
        "empty": ((), {"shape": (2, 3), "dtype": f8}),
        "zeros": ((), {"shape": 3, "dtype": f8}),
        "arange": ((3,), {"dtype": f8}),
        "asarray": ((), {"a": np.ones(3), "dtype": f8}),
        "asnumpy": ((), {"a": x}),
        "from_dlpack": ((x,), {}),
        "copyto": ((), {"dst": x, "src": x, "casting": "unsafe"}),
        "broadcast_to": ((x, (2, 6)), {}),
        "cumsum": ((), {"a": x, "axis": 0, "dtype": f8}),
        "argsort": ((), {"a": x, "axis": 0, "kind": "stable"}),
        "ndarray.__getitem__": ((m, (..., None, slice(None, None, -2))), {}),
        "ndarray.reshape": ((x, -1, 2), {}),
        "ndarray.ravel": ((m,), {}),
        "ndarray.view": ((m,), {"dtype": np.uint8}),
        "ndarray.transpose": ((m, 1, 0), {}),
        "ndarray.swapaxes": ((m, 0, 1), {}),
        "ndarray.astype": ((x,), {"dtype": f8, "copy": False}),
        "ndarray.copy": ((x,), {}),
        "ndarray.fill": ((x,), {"value": 1}),
        "ndarray.sort": ((x,), {}),
        "ndarray.get": ((x,), {}),
        "cuda.Device": ((), {"device": 0}),
        "cuda.Stream": ((), {"non_blocking": True}),
    }
    methods = {f"ndarray.{n}" for n, f in vars(cupy.ndarray).items() if callable(f) and n[0] != "_"}
    assert methods | {function.__name__ for function in library.FUNCTIONS} <= set(examples)
    for name, (args, keywords) in examples.items():
        function = find(cupy, name)
        named = [p for p in inspect.signature(function).parameters.values() if p.name not in ("self", "key")]
        assert set(keywords) == {p.name for p in named if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)}
        ours, theirs = function(*args, **keywords), dry_run(name, args, keywords)
        if isinstance(theirs, real.ndarray):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
