"""What every suite uses: checking values, timing contestants in turn, and the rows of results."""

import contextlib
import gc
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

import sparsearr as sa
from sparsearr.cpu.runtime.threads import using

from .workloads import Scan

OURS = "sparsearr"
LIMIT = "dense limit"
SPCONV = "spconv"
COPY = "np.copyto"
ONE_THREAD = "one thread"

# A short call is repeated for this long in each round, so that it is timed with warm caches and clocks.
_TURN_SECONDS = 0.1
# Idle OpenBLAS and OpenMP threads spin for a while, on the cores that the next contestant needs.
_SETTLE_SECONDS = 0.15
_DENSE_SIZE = 2048
_TWO_THREADS = "two threads"


@dataclass(frozen=True)
class Options:
    """What a suite is given. `threads` has 1 and the usable CPUs, and `survey` is a folder."""

    scan: Scan
    rounds: int
    threads: tuple[int, ...]
    room: Scan | None = None
    survey: str | None = None

    @property
    def one_thread(self) -> "Options":
        return replace(self, threads=(1,))


@dataclass(frozen=True)
class Count:
    """A figure without a peer. `most` is the greatest value aimed for."""

    name: str
    value: float
    most: float | None = None

    @property
    def met(self) -> bool | None:
        return None if self.most is None else self.value <= self.most


@dataclass(frozen=True)
class Growth:
    """Milliseconds and MiB, at the usual size and a larger one. `most` is the greatest growth aimed for."""

    name: str
    times: tuple[float, float]
    sizes: tuple[float, float]
    most: float

    @property
    def met(self) -> bool:
        return all(large <= self.most * usual for usual, large in (self.times, self.sizes))


@dataclass(frozen=True)
class Sweep:
    """One layer's milliseconds, its passes' shares of the dense limit, and spconv's times over ours.

    `targets` are for the first of the shares. Each of the `ratios` aims at 1.
    """

    name: str
    time: float
    shares: tuple[float, ...]
    ratios: tuple[float, ...]
    targets: tuple[float | None, ...]

    @property
    def met(self) -> bool:
        reached = (share >= (target or 0) for share, target in zip(self.shares, self.targets, strict=False))
        return all(reached) and min(self.ratios) >= 1


@dataclass(frozen=True)
class Row:
    """Our cost beside a peer's, both in `unit`. `target` is the least `ratio` aimed for."""

    name: str
    threads: int | None  # none on a GPU
    ours: float
    peer: str
    theirs: float
    target: float | None = None
    unit: str = "ms"

    @property
    def ratio(self) -> float:
        """The peer's cost over ours: more is better."""
        return self.theirs / self.ours

    @property
    def met(self) -> bool | None:
        return None if self.target is None else self.ratio >= self.target


def check(what: str, ours: object, theirs: object, tolerance: float = 1e-4) -> None:
    """End the run unless the norm of the difference is within `tolerance` of the norm of `theirs`."""
    a, b = np.asarray(ours, np.float64), np.asarray(theirs, np.float64)
    if a.shape != b.shape:
        sys.exit(f"{what}: our shape is {a.shape} and the peer's is {b.shape}")
    error, scale = np.linalg.norm(a - b), np.linalg.norm(b)
    if not error <= tolerance * scale:
        sys.exit(
            f"{what}: the results differ by {error:.3g} in a norm of {scale:.3g}, over {tolerance:g} of it"
        )


@contextlib.contextmanager
def threads(count: int) -> Iterator[None]:
    """Give this many threads to sparsearr, to every BLAS and OpenMP, and to PyTorch if it is loaded."""
    with contextlib.ExitStack() as stack:
        for library in filter(None, (sa, sys.modules.get("torch"))):
            stack.callback(library.set_num_threads, library.get_num_threads())
            library.set_num_threads(count)
        stack.enter_context(threadpool_limits(count))
        yield


def wall_clock(call: Callable[[], object]) -> float:
    """The milliseconds that a call takes."""
    start = time.perf_counter()
    call()
    return 1e3 * (time.perf_counter() - start)


def race(
    contestants: Mapping[str, Callable[[], object]], rounds: int, timer: Callable[..., float] = wall_clock
) -> dict[str, float]:
    """Each contestant's best time in milliseconds. They take turns, so that drift falls on all alike."""
    best = dict.fromkeys(contestants, math.inf)
    for _ in range(rounds):
        gc.collect()
        for name, call in contestants.items():
            if sa.get_num_threads() > 1:
                time.sleep(_SETTLE_SECONDS)
            end = time.perf_counter() + _TURN_SECONDS
            while time.perf_counter() < end:
                best[name] = min(best[name], timer(call))
    return best


def compare(
    name: str,
    options: Options,
    ours: Callable[[], object],
    peers: Mapping[str, Callable[[], object]],
    *,
    flops: int | None = None,
    targets: Mapping[str, float] | None = None,
) -> Iterator[Row]:
    """Race on one thread, and give a row for each peer. `targets` go by peer.

    With `flops`, the dense limit is a peer too: that many operations at the rate of a large `A @ B`.
    With a target for `ONE_THREAD`, ours also runs on two threads, in the same race, if there are two CPUs.
    """

    def on_two_threads() -> None:
        with using(2):
            ours()

    contestants, targets = {OURS: ours, **peers}, targets or {}
    if ONE_THREAD in targets and max(options.threads) > 1:
        contestants[_TWO_THREADS] = on_two_threads
    if flops is not None:
        a, b, out = np.random.default_rng(0).random((3, _DENSE_SIZE, _DENSE_SIZE), np.float32)
        contestants[LIMIT] = lambda: np.matmul(a, b, out=out)
    with threads(1):
        times = race(contestants, options.rounds)
    if flops is not None:
        times[LIMIT] *= flops / (2 * _DENSE_SIZE**3)
    our_time, on_two = times.pop(OURS), times.pop(_TWO_THREADS, None)
    for peer, their_time in times.items():
        yield Row(name, 1, our_time, peer, their_time, targets.get(peer))
    if on_two is not None:
        yield Row(name, 2, on_two, ONE_THREAD, our_time, targets[ONE_THREAD])


def beside_copy(
    name: str, options: Options, call: Callable[[], object], nbytes: int, target: float | None = None
) -> Iterator[Row]:
    """Race a call that reads and writes `nbytes` in all against a copy that moves as many.

    The copy reads half of them and writes the other half, so a row's ratio is our share of its byte rate.
    """
    source = np.ones(nbytes // 2, np.uint8)
    destination = np.ones_like(source)
    peers = {COPY: lambda: np.copyto(destination, source)}
    return compare(name, options, call, peers, targets=None if target is None else {COPY: target})
