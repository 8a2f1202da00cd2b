"""Timing on a GPU: events, the card's dense rate, and the rows that put the CPU beside it."""

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from sparsearr.cuda.runtime.gpu import cupy

from .harness import LIMIT, OURS, SPCONV, Options, Row, race

_DENSE_SIZE = 8192
_TARGETS = {SPCONV: 2.0}


@functools.cache
def spconv_peer() -> ModuleType | None:
    """`spconv_gpu`, if PyTorch sees the card and spconv's GPU build or else spconv-triton imports."""
    for package in "spconv", "spconv_triton":
        try:
            if not importlib.import_module("torch").cuda.is_available():
                raise ImportError("PyTorch sees no card")
            if importlib.import_module(f"{package}.tools").CPU_ONLY_BUILD:
                raise ImportError("this build is for the CPU")
            # spconv-triton has spconv's modules under another name.
            for part in "", ".constants", ".core", ".pytorch", ".pytorch.utils":
                sys.modules[f"spconv{part}"] = importlib.import_module(package + part)
            return importlib.import_module(f"{__package__}.spconv_gpu")
        except Exception as error:  # a build for another CUDA can raise anything
            print(f"{package} is left out: {error}")
    return None


@contextlib.contextmanager
def optional(what: str) -> Iterator[None]:
    """A peer that fails or gives other values is left out, so that our own times are not lost with it."""
    try:
        yield
    except (Exception, SystemExit) as error:
        print(f"{what} is left out: {type(error).__name__}: {error}")


def host(array: Any) -> np.ndarray:
    """An array of NumPy's, CuPy's or PyTorch's, as NumPy's."""
    return array.cpu().numpy() if hasattr(array, "cpu") else cupy().asnumpy(array)


def events(call: Callable[[], object]) -> float:
    """The milliseconds from an idle card to the end of a call's work. The host's part counts too."""
    start, end = cupy().cuda.Event(), cupy().cuda.Event()
    cupy().cuda.Device().synchronize()
    start.record()
    call()
    end.record()
    end.synchronize()
    return cupy().cuda.get_elapsed_time(start, end)


def allow_tf32(allowed: bool) -> None:
    """Let CuPy's float32 products use the tensor cores, or not. Its only public switch is read at import."""
    linalg = importlib.import_module("cupy._core._routines_linalg")
    linalg.set_compute_type(np.float32, linalg.COMPUTE_TYPE_TF32 if allowed else linalg.COMPUTE_TYPE_DEFAULT)


def compare(
    name: str,
    options: Options,
    ours: Callable[[], object],
    peers: Mapping[str, Callable[[], object]],
    on_cpu: Callable[[], object],
    dense: tuple[int, np.dtype] | None = None,
) -> Iterator[Row]:
    """Race on the card, and give a row for each peer and for our own call `on_cpu`.

    With `dense`, the limit is a peer too: that many operations at the rate of a large `A @ B` of that type.
    """
    contestants = {OURS: ours, **peers}
    if dense:
        values = np.random.default_rng(0).standard_normal((_DENSE_SIZE, _DENSE_SIZE), np.float32)
        a = cupy().asarray(values.astype(dense[1]))
        contestants[LIMIT] = lambda: a @ a
    for call in contestants.values():  # compiles, and fills the memory pools
        call()
    times = race(contestants, options.rounds, events)
    if dense:
        times[LIMIT] *= dense[0] / (2 * _DENSE_SIZE**3)
    our_time = times.pop(OURS)
    times |= race({f"CPU, {max(options.threads)} threads": on_cpu}, options.rounds)
    for peer, their_time in times.items():
        yield Row(name, None, our_time, peer, their_time, _TARGETS.get(peer))
