"""The one thread pool. It starts on first need, and a forked child starts its own.

An interrupt may arrive between any two steps of the calling thread. So that thread uses only queues and locks
that are written in C, and none that a worker must wait for.
"""

import contextlib
import ctypes
import itertools
import math
import numbers
import os
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

from .interrupts import start_thread

T = TypeVar("T")

# Waking a thread takes 20 to 100 microseconds, so a chunk must be worth more than that.
_CHUNK_NS = 100_000
# Guided scheduling: a chunk is this part of what is left for each thread, so the threads end together.
_CHUNK_FRACTION = 1 / 2

_libm = ctypes.PyDLL("ucrtbase" if os.name == "nt" else None)
_FloatEnvironment = ctypes.c_uint64 * 16  # larger than any system's fenv_t

_count: int | None = None
_own_count: ContextVar[int | None] = ContextVar("threads", default=None)


class _Job:
    """The chunks of one call of `parallel`, which any thread may take."""

    def __init__(self, work: Callable[..., Any], args: tuple[Any, ...], cuts: list[int]) -> None:
        self.work, self.args = work, args
        self.chunks = list(itertools.pairwise(cuts))  # clearing it withdraws those not yet taken
        self.errors: list[BaseException] = []
        self._untaken = iter(self.chunks)
        self._float_environment = _FloatEnvironment()
        _libm.fegetenv(self._float_environment)

    def run(self) -> None:
        for start, stop in self._untaken:
            self.work(start, stop, *self.args)

    def assist(self, busy: threading.RLock) -> None:
        """Work while holding `busy`, unless the caller has finished and taken it."""
        if busy.acquire(blocking=False):
            try:
                _libm.fesetenv(self._float_environment)  # flush-to-zero and rounding are set for each thread
                self.run()
            except BaseException as error:
                self.chunks.clear()
                self.errors.append(error)
            finally:
                busy.release()


class _Pool:
    """Daemon threads that serve a queue of requests for help, until it holds `None`."""

    def __init__(self) -> None:
        self.requests: SimpleQueue[tuple[_Job, threading.RLock] | None] = SimpleQueue()
        self._size = 0
        self._growing = threading.RLock()

    def grow(self, size: int) -> int:
        """Try to have this many threads, and give how many there are."""
        if self._size < size:
            with self._growing:
                while self._size < size and start_thread(f"sparsearr-{self._size}", self._worker):
                    self._size += 1
        return self._size

    def _worker(self) -> None:
        while request := self.requests.get():
            _Job.assist(*request)
            del request
        self.requests.put(None)  # for the next


def _new_pool() -> None:
    global _pool
    _pool = _Pool()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_pool)


def set_num_threads(count: int) -> None:
    """Set how many threads CPU kernels run on, for the whole process.

    Results have the same bits at every count. Small calls use fewer threads, as do all calls where the system
    refuses to start more.

    Parameters
    ----------
    count : int
        At least 1. The calling thread is one of them. It may exceed the number of CPUs.

    See Also
    --------
    get_num_threads : The current count, and its default.

    Examples
    --------
    >>> before = sa.get_num_threads()
    >>> sa.set_num_threads(2)
    >>> sa.get_num_threads()
    2
    >>> sa.set_num_threads(before)
    """
    global _count
    if isinstance(count, bool) or not isinstance(count, numbers.Integral):
        raise TypeError(f"the number of threads must be an integer, not {count!r}")
    if count < 1:
        raise ValueError(f"the number of threads must be at least 1, not {count}")
    _count = int(count)
    retired = _pool
    _new_pool()
    retired.requests.put(None)


def get_num_threads() -> int:
    """Give the number of threads that CPU kernels run on.

    Returns
    -------
    int
        The count last given to `set_num_threads`, else the environment variable `SPARSEARR_NUM_THREADS`, else
        the CPUs that the process may use, by its affinity mask and its container's quota.

    See Also
    --------
    set_num_threads : Change it.

    Examples
    --------
    >>> sa.get_num_threads() >= 1
    True
    """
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


def per_thread(make: Callable[[], T]) -> Callable[[], T]:
    """A function that calls `make` once in each thread, so that a thread's ranges share their scratch."""
    made: dict[int, T] = {}

    def own() -> T:
        if (thread := threading.get_ident()) not in made:
            made[thread] = make()
        return made[thread]

    return own


def parallel(work: Callable[..., Any], count: int, *args: Any, ns: float) -> None:
    """Call `work(start, stop, *args)` on ranges that cover `range(count)`.

    `ns` is a rough cost of the whole, in nanoseconds. The cuts follow the thread count, so an item's result
    must not depend on which range it falls in. Whether this returns or raises, no range is still running.
    """
    threads = get_num_threads()
    if threads == 1 or count < 2 or ns < 2 * _CHUNK_NS:
        if count:
            work(0, count, *args)
        return

    cuts, least, fraction = [0], count * max(_CHUNK_NS / ns, 1 / (64 * threads)), _CHUNK_FRACTION / threads
    while cuts[-1] < count:
        cuts.append(min(count, cuts[-1] + math.ceil(max(least, (count - cuts[-1]) * fraction))))
    job, pool = _Job(work, args, cuts), _pool
    workers = pool.grow(max(threads, _count or 1) - 1)  # callers with counts of their own share the pool
    locks = [threading.RLock() for _ in range(min(workers, threads - 1, len(job.chunks) - 1))]
    try:
        for lock in locks:
            pool.requests.put((job, lock))
        job.run()
    finally:
        while True:
            try:
                job.chunks.clear()
                for lock in locks:  # this waits for a worker that has begun, and turns away one that has not
                    lock.acquire()
                break
            except BaseException as interrupt:  # the arrays are still in use: wait on
                job.errors.append(interrupt)
        del job.work, job.args  # a request still in the queue must not keep the arrays alive
    if job.errors:
        raise job.errors.pop()
