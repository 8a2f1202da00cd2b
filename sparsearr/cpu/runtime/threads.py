"""The one thread pool. It starts on first need, and a forked child starts its own."""

import contextlib
import itertools
import math
import numbers
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from pathlib import Path
from typing import Any

# Waking a thread takes 20 to 100 microseconds, so a share must be worth more than that.
_SHARE_NS = 100_000
# A share is this part of what is left for each thread. So shares shrink, and the threads end together.
_SHARE = 1 / 2

_count: int | None = None
_own_count: ContextVar[int | None] = ContextVar("threads", default=None)
_pools: dict[int, ThreadPoolExecutor] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pools.clear)


def set_num_threads(count: int) -> None:
    """Run CPU kernels on this many threads. Results do not depend on it."""
    global _count
    if isinstance(count, bool) or not isinstance(count, numbers.Integral):
        raise TypeError(f"the number of threads must be an integer, not {count!r}")
    if count < 1:
        raise ValueError(f"the number of threads must be at least 1, not {count}")
    _count = int(count)
    _pools.clear()  # an executor's threads end once nothing refers to it


def get_num_threads() -> int:
    """The threads that CPU kernels use: as set, else `SPARSEARR_NUM_THREADS`, else the usable CPUs."""
    global _count
    if (own := _own_count.get()) is not None:
        return own
    if _count is None:
        text = os.environ.get("SPARSEARR_NUM_THREADS", "").strip()
        if text and not (text.isdecimal() and int(text) > 0):
            raise ValueError(f"SPARSEARR_NUM_THREADS must be a positive integer, not {text!r}")
        _count = int(text) if text else _usable_cpus()
    return _count


@contextlib.contextmanager
def using(count: int) -> Iterator[None]:
    """Give this Python thread alone another number of threads, as when it is one of several workers."""
    token = _own_count.set(count)
    try:
        yield
    finally:
        _own_count.reset(token)


def _usable_cpus(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The CPUs in the affinity mask, or fewer under a container's quota (cgroups version 2 or 1)."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
            quota, period = map(int, " ".join((cgroup / name).read_text() for name in files).split())
            if quota > 0:
                cpus = min(cpus, math.ceil(quota / period))
    return cpus


def parallel(work: Callable[..., Any], count: int, *args: Any, ns: float) -> None:
    """Call `work(start, stop, *args)` on ranges that cover `range(count)`.

    `ns` is a rough cost of the whole, in nanoseconds. The cuts follow the thread count, so an item's result
    must not depend on which range it falls in.
    """
    threads = get_num_threads()
    if threads == 1 or count < 2 or ns < 2 * _SHARE_NS:
        if count:
            work(0, count, *args)
        return

    cuts, least = [0], count * max(_SHARE_NS / ns, 1 / (64 * threads))
    while cuts[-1] < count:
        cuts.append(min(count, cuts[-1] + math.ceil(max(least, (count - cuts[-1]) * _SHARE / threads))))
    shares, tickets = len(cuts) - 1, itertools.count()
    job = [work, *args]

    def drain() -> None:
        while (share := next(tickets)) < shares:
            job[0](cuts[share], cuts[share + 1], *job[1:])

    pool = _pools.get(threads) or _pools.setdefault(threads, ThreadPoolExecutor(threads - 1, "sparsearr"))
    helpers: list[Future[None]] = []
    with contextlib.suppress(RuntimeError):  # the interpreter is shutting down: work alone
        for _ in range(min(threads, shares) - 1):
            helpers.append(pool.submit(drain))
    try:
        drain()
    finally:
        for helper in helpers:
            if not helper.cancel():  # one still queued behind another caller's work is not needed
                helper.result()
    job.clear()  # a cancelled helper stays in the queue, and must not keep the arrays alive
