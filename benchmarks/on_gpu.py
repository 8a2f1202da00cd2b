"""Timing on a GPU: events, the card's dense rate, and the rows that put the CPU beside it."""

import importlib
import importlib.util
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from sparsearr.cuda.runtime.gpu import cupy

from .harness import LIMIT, OURS, SPCONV, Options, Row, race

_DENSE_SIZE = 8192
_TARGETS = {SPCONV: 2.0}


def spconv_peer() -> ModuleType | None:
    """`spconv_gpu`, if spconv's GPU build is installed and PyTorch sees the card."""
    if not all(map(importlib.util.find_spec, ("torch", "spconv"))):
        return None
    peer = importlib.import_module(f"{__package__}.spconv_gpu")
    return peer if peer.available() else None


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
