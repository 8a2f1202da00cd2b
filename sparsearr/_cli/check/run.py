"""Runs each case on the CPU and on a GPU, and prints how they compare."""

import importlib.util
import textwrap
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import sparsearr as sa

from ..._core import backends, dtypes
from ..._core.backends import CPU, Backend
from ...cuda.runtime import gpu, launch
from . import cases, system
from .cases import Case

Results = dict[str, np.ndarray]

# The largest difference allowed, over the largest value: a few roundings, or a long sum in another order.
TOLERANCES = {"float64": 1e-11, "float32": 5e-5, "tf32": 4e-3, "float16": 4e-3, "bfloat16": 3e-2}
_MESSAGE_LINES = 12


class _Wrong(Exception):
    """A result that is not what it must be."""


def check(device: str | None, only: str = "") -> bool:
    """Print the report, and tell whether all passed. Without `device`, having no GPU is not a failure."""
    chosen = cases.matching(only)
    if not chosen:
        raise ValueError(f"no operation's name holds {only!r}; try a part of one, such as conv or float16")
    print(*system.describe(), sep="\n", flush=True)
    try:
        backend, absent = backends.named(device or "cuda"), False
    except (ImportError, RuntimeError) as error:
        print(f"No GPU: {error}")
        backend, absent = CPU, True

    print("\nKernels compile on first use, so the first check is slow.", flush=True)
    on_cpu = "cpu: conv, beside NumPy"
    on_gpu = {} if backend is CPU else {f"{backend.device}: {case.name}": case for case in chosen}
    width = 2 + max(map(len, [on_cpu, *on_gpu]))
    passed = [_report(on_cpu.ljust(width), _check_cpu)]
    for name, case in on_gpu.items():
        if case.precision == "bfloat16" and importlib.util.find_spec("ml_dtypes") is None:
            print(f"{name:<{width}}skipped  it needs the extra [bfloat16]")
        else:
            passed.append(_report(name.ljust(width), partial(_check_gpu, case, backend)))
    print(
        f"\n{sum(passed)} passed, {passed.count(False)} failed." + " No GPU was checked." * (backend is CPU)
    )
    return all(passed) and not (absent and device)


def _report(name: str, test: Callable[[], float]) -> bool:
    print(name, end="", flush=True)  # first, so that a hang or a crash has a name
    try:
        error = test()
    except _Wrong as wrong:
        print(f"FAILED   {wrong}", flush=True)
    except Exception as fault:
        frame = traceback.extract_tb(fault.__traceback__)[-1]
        print(f"FAILED   {type(fault).__name__} at {Path(frame.filename).name}:{frame.lineno}")
        print(
            textwrap.indent("\n".join(str(fault).strip().splitlines()[:_MESSAGE_LINES]), "    "), flush=True
        )
    else:
        print(f"ok       {f'within {error:.0e}' if error else 'equal'}", flush=True)
        return True
    return False


def _check_cpu() -> float:
    """A convolution and its gradients, beside sums over a dense volume."""
    rng = np.random.default_rng(0)
    present = rng.random((8, 8, 8)) < 0.3
    volume = rng.standard_normal((*present.shape, 5), np.float32) * present[..., None]
    weight = rng.standard_normal((3, 3, 3, 5, 5), np.float32)

    def windows(array: np.ndarray) -> np.ndarray:
        padded = np.pad(array, [(1, 1)] * 3 + [(0, 0)])
        return np.lib.stride_tricks.sliding_window_view(padded, (3, 3, 3), (0, 1, 2))[present]

    x = sa.from_dense(volume[None])
    y, pullback = sa.conv.vjp(x, weight)
    d_x, d_weight, _ = pullback(x.features)
    around = windows(volume)
    expected = {
        "result": np.einsum("niabc,abcio->no", around, weight),
        "d_x": np.einsum("noabc,abcio->ni", around, weight[::-1, ::-1, ::-1]),
        "d_weight": np.einsum("niabc,no->abcio", around, volume[present]),
    }
    return _compare({"result": y.features, "d_x": d_x, "d_weight": d_weight}, expected, TOLERANCES["float32"])


@launch.checking()
def _check_gpu(case: Case, backend: Backend) -> float:
    """The GPU must agree with the CPU, and give the same bits again on a stream that waits for no other."""
    first = _run(case, backend)
    error = _compare(first, _run(case, CPU), TOLERANCES[case.precision])
    cuda = gpu.cupy().cuda
    with cuda.Device(int(backend.device.removeprefix("cuda:"))), cuda.Stream(non_blocking=True):
        second = _run(case, backend)
    if changed := _changed(first, second):
        when = "from run to run" if _changed(first, _run(case, backend)) else "on another stream"
        raise _Wrong(f"the bits of {changed[0]} change {when}")
    return error


def _run(case: Case, backend: Backend) -> Results:
    results = {}
    for name, array in _arrays(case.run(backend.device), ""):
        if isinstance(array, int | float):  # a count, or a part of a shape
            results[name] = np.array([array])
        elif backends.of(array=array) is backend:
            results[name] = backend.arrays.to_host(array)
        else:
            raise _Wrong(f"{name} is not on {backend.device}")
    return results


def _arrays(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Each array in a nest, with its path."""
    if isinstance(value, sa.SparseTensor | sa.Grid):
        parts = [part for part in ("batch", "coords", "features") if hasattr(value, part)]
        value = {part: getattr(value, part) for part in parts}
    elif isinstance(value, sa.KernelMap):
        tables = {"neighbors": value.neighbors(), "reverse": value.T.neighbors(), "pairs": value.pairs(1)}
        value = {"output": value.output, **tables}
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _arrays(item, f"{name}.{key}" if name else str(key))
    elif value is not None:
        yield name, value


def _compare(found: Results, expected: Results, tolerance: float) -> float:
    """The largest relative difference among the floats. All else must be equal."""
    if found.keys() != expected.keys():
        raise _Wrong(f"it gives {', '.join(found)}, not {', '.join(expected)}")
    worst = 0.0
    for name, wanted in expected.items():
        got = found[name]
        if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
            raise _Wrong(f"{name} is {got.dtype} {got.shape}, not {wanted.dtype} {wanted.shape}")
        if dtypes.is_float(wanted.dtype):
            got, wanted = got.astype(np.float64), wanted.astype(np.float64)
            errors = np.abs(got - wanted) / (np.abs(wanted).max(initial=0) or 1)
            wrong, worst = ~(errors <= tolerance), max(worst, errors.max(initial=0))
        else:
            wrong = got != wanted
        if wrong.any():
            place = tuple(np.argwhere(wrong)[0].tolist())
            raise _Wrong(
                f"{name} has {np.count_nonzero(wrong):,} of {wrong.size:,} values wrong, "
                f"first at {list(place)}: {got[place]:.9g} for {wanted[place]:.9g}"
            )
    return worst


def _changed(first: Results, second: Results) -> list[str]:
    return [name for name in first if first[name].tobytes() != second[name].tobytes()]
