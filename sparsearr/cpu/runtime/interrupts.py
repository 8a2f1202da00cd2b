"""Keeping Ctrl-C out of work that cannot survive it: importing Numba, and loading or compiling a kernel.

Python raises an interrupt in the main thread only. So such work runs on a thread of its own, and what is
interrupted is the wait for it. The work then ends in the background, and the next call finds it done.
"""

import atexit
import os
import sys
import threading
from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")
_NAME = "sparsearr-compiler"

_compiler_lock = threading.RLock()
# A child forked during the work would inherit Numba's locks held for ever.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_compiler_lock.acquire,
        after_in_parent=_compiler_lock.release,
        after_in_child=_compiler_lock.release,
    )


@atexit.register
def _wait_for_compiler() -> None:
    """LLVM must not be unloaded while a thread is inside it."""
    with _compiler_lock:
        pass


def start_thread(name: str, target: Callable[[], None]) -> bool:
    """Start a daemon thread, unless the system refuses it or Python is shutting down."""
    if sys.is_finalizing():
        return False
    handling = sys.exception()
    try:
        threading.Thread(target=target, name=name, daemon=True).start()
    except RuntimeError as error:
        if error.__context__ and error.__context__ is not handling:  # an interrupt upset the wait in `start`
            raise error.__context__ from None
        return False
    return True


def uninterrupted(work: Callable[[], _T], while_waiting: Callable[[], None] = lambda: None) -> _T:
    """Give `work()`, which runs to its end once begun, and never beside other such work.

    The calling thread runs `while_waiting` ten times a second. Where no thread can start, it does the work.
    """
    results: list[_T] = []
    errors: list[BaseException] = []
    done = threading.Lock()
    done.acquire()

    def run() -> None:
        try:
            with _compiler_lock:
                results.append(work())
        except BaseException as error:
            errors.append(error)
        finally:
            done.release()

    if threading.current_thread().name == _NAME or not start_thread(_NAME, run):
        run()
    while not done.acquire(timeout=0.1):
        while_waiting()
    if errors:
        raise errors.pop()
    return results[0]
