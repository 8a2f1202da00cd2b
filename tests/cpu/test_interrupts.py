"""Refused threads, Ctrl-C and another library's floating-point mode, each forced at the bad moment."""

import ctypes
import itertools
import platform
import signal
import sys
import threading
import time
import weakref

import numpy as np
import pytest

import sparsearr as sa
from sparsearr.cpu.runtime import interrupts, threads
from tests.support.processes import run_python

LONG = 1e9  # nanoseconds, so that any job is shared out
posix = pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="this system cannot signal a thread")


def on_two_threads(caller=lambda: None, worker=lambda: None):
    """Run two items, which wait for each other so that one falls to the caller and one to a worker."""
    both, me = threading.Barrier(2, timeout=20), threading.get_ident()

    def work(start, stop):
        both.wait()
        (caller if threading.get_ident() == me else worker)()

    threads.parallel(work, 2, ns=LONG)


@pytest.mark.parametrize("allowed", [0, 1, 2])
def test_all_work_is_finished_when_threads_are_refused(set_threads, monkeypatch, allowed):
    start, attempts = threading.Thread.start, itertools.count()

    def limited(thread):
        if next(attempts) >= allowed:
            raise RuntimeError("can't start new thread")
        start(thread)

    def work(start, stop, done):
        time.sleep(0.001 if threading.current_thread() is threading.main_thread() else 0.03)
        done[start:stop] += 1

    set_threads(8)
    monkeypatch.setattr(threading.Thread, "start", limited)
    for _ in range(3):
        threads.parallel(work, 20, done := np.zeros(20), ns=LONG)
        assert (done == 1).all()
    assert interrupts.uninterrupted(lambda: 7) == 7


def test_an_error_in_a_worker_reaches_the_caller(set_threads):
    set_threads(2)
    with pytest.raises(ZeroDivisionError):
        on_two_threads(worker=lambda: 1 / 0)
    on_two_threads()


def test_a_busy_pool_neither_delays_a_call_nor_holds_its_arrays(set_threads):
    set_threads(2)
    finished = threading.Event()

    def second_call():
        array = np.zeros(8)
        reference = weakref.ref(array)
        threads.parallel(lambda start, stop, out: out[start:stop].fill(1), 8, array, ns=LONG)
        assert array.all()
        del array
        assert reference() is None
        finished.set()

    on_two_threads(second_call, lambda: finished.wait(20))


def test_an_interrupt_at_every_call_and_return_leaves_the_pool_working(set_threads):
    """Python looks for signals as a function begins and after a call."""
    set_threads(2)
    on_two_threads()
    running = []

    def work(start, stop):
        if threading.current_thread() is not threading.main_thread():
            running.append(start)
            time.sleep(0.01)
            running.remove(start)
        else:
            time.sleep(0.002)

    for moment in itertools.count():
        events = itertools.count()

        def interrupt(frame, event, _, events=events, moment=moment):
            if event in ("call", "c_return") and next(events) == moment:
                raise KeyboardInterrupt

        try:
            sys.setprofile(interrupt)
            threads.parallel(work, 3, ns=LONG)
            sys.setprofile(None)
        except KeyboardInterrupt:
            assert not running
            on_two_threads()
        else:
            assert next(events) <= moment, "the interrupt was swallowed"
            break
    assert moment > 20


def test_freeing_grids_runs_no_python_code_that_could_swallow_an_interrupt():
    fine, coarse, events = sa.Grid([[0], [1]]), sa.Grid([[1], [2]]), []
    sa.kernel_map(fine, 3), sa.kernel_map(fine, 3, onto=coarse)
    assert len(fine._rulebooks) == 2
    sys.setprofile(lambda frame, event, _: events.append(event))
    del coarse
    left = len(fine._rulebooks)
    del fine
    sys.setprofile(None)
    assert "call" not in events and left == 1


@posix
def test_interrupts_during_the_wait_are_raised_once_the_workers_are_done(set_threads):
    set_threads(2)
    finished = []

    def worker():
        for _ in range(3):
            time.sleep(0.05)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.05)
        finished.append(True)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            on_two_threads(worker=worker)
    finally:
        signal.signal(signal.SIGINT, before)
    assert finished


@posix
def test_interrupts_while_numba_loads_and_compiles_leave_the_next_call_right(tmp_path):
    code = """
        import signal, sys, threading
        import numpy as np, sparsearr as sa

        signal.signal(signal.SIGINT, signal.default_int_handler)
        handled = threading.Semaphore(0)

        class Interrupter:
            def find_spec(name, *args):
                if name in ("numba.core.cgutils", "numba.np.linalg"):  # on import, and on compiling
                    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                    handled.acquire(timeout=20)

        sys.meta_path.insert(0, Interrupter)
        for _ in range(3):
            try:
                print(sa.relu(np.float32([[-1, 2]])).tolist())
            except KeyboardInterrupt:
                print("interrupted")
                handled.release()
        """
    assert run_python(code, NUMBA_CACHE_DIR=tmp_path).splitlines() == ["interrupted"] * 2 + ["[[0.0, 2.0]]"]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the layout of fenv_t is glibc's")
def test_workers_follow_the_callers_flush_to_zero(set_threads):
    word, bit = {"x86_64": (7, 1 << 15), "aarch64": (0, 1 << 24)}[platform.machine()]
    libm, usual, tiny = ctypes.CDLL(None), (ctypes.c_uint32 * 8)(), np.float32(1e-20)
    libm.fegetenv(usual)
    flushing = (ctypes.c_uint32 * 8)(*usual)
    flushing[word] |= bit
    set_threads(2)
    for modes in [(usual, flushing), (flushing, usual)]:  # the workers start under the first
        sa.set_num_threads(2)
        for mode in modes:
            products = []
            libm.fesetenv(mode)
            try:
                on_two_threads(*[lambda products=products: products.append(tiny * tiny)] * 2)
            finally:
                libm.fesetenv(usual)
            assert [product == 0 for product in products] == [mode is flushing] * 2
