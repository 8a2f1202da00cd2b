"""Handing tasks to this process, an executor or a Dask client, a few at a time."""

import concurrent.futures as futures
import contextlib
import itertools
import queue
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import Any, Protocol

from .._core import checks, extras
from ..cpu.runtime import threads
from .model import Model, ModelHandle, ModelNotCached

Task = tuple[Any, tuple[Any, ...]]
"""A label, and the arguments of the work."""
_Outcomes = Generator[tuple[Any, Any, Any], None, None]
"""Each task's label, result and error."""


class DaskClient(Protocol):
    """A `dask.distributed.Client`, which need not be installed."""

    def get_executor(self, **options: Any) -> futures.Executor: ...


class ExecutorClosed(futures.CancelledError, RuntimeError):
    """A caller catches either of these, by whether the closing met a task or came between two."""


class Scheduler:
    """Runs tasks on `executor`, each on its share of the CPUs, with at most `in_flight` unfinished."""

    def __init__(self, executor: Any, in_flight: int | None, task_threads: int | None, progress: Any) -> None:
        self._client = executor if hasattr(executor, "get_executor") else None
        self._executor = executor if self._client is None else executor.get_executor(pure=False)
        if executor is not None and not isinstance(self._executor, futures.Executor):
            raise TypeError(
                f"executor must be a concurrent.futures.Executor or a Dask client, not {executor!r}"
            )
        self._in_flight = None if in_flight is None else checks.integer(in_flight, "in_flight", 1)
        self._workers = 1 if executor is None else getattr(executor, "_max_workers", None)
        share = max(1, threads.get_num_threads() // self._workers) if self._workers else 1
        self._threads = share if task_threads is None else checks.integer(task_threads, "threads", 1)
        self._bar = _progress_bar(progress)

    def send(self, model: Model, folder: Path) -> Model | ModelHandle:
        """What to give a task as its first argument, for it to get the model there."""
        shares_memory = self._executor is None or isinstance(self._executor, futures.ThreadPoolExecutor)
        return model if shares_memory else ModelHandle.of(model, folder)

    def run(
        self,
        title: str,
        count: int,
        work: Callable[..., Any],
        tasks: Iterable[Task],
        done: Callable[[Any, Any], None],
        failed: Callable[[Any, Exception], None],
    ) -> None:
        """Call `done(label, result)` or `failed(label, error)` as each of `count` tasks ends.

        If one of those raises, no more tasks start, and those under way are waited for.
        """
        with contextlib.ExitStack() as stack:
            bar = stack.enter_context(self._bar(desc=title, total=count)) if self._bar and count else None
            ended = (
                self._run_inline(work, tasks)
                if self._executor is None
                else self._run_on_executor(work, tasks)
            )
            for label, result, error in stack.enter_context(contextlib.closing(ended)):
                if error is None:
                    done(label, result)
                else:
                    failed(label, error)
                if bar is not None:
                    bar.update()

    def _run_inline(self, work: Callable[..., Any], tasks: Iterable[Task]) -> _Outcomes:
        for label, arguments in tasks:
            try:
                result = _Call(self._threads, work, arguments)()
            except Exception as error:
                yield label, None, error
            else:
                yield label, result, None

    def _run_on_executor(self, work: Callable[..., Any], tasks: Iterable[Task]) -> _Outcomes:
        waiting, running = iter(tasks), dict[futures.Future[Any], tuple[Task, bool]]()
        # `futures.wait` never returns for the tasks that an executor's shutdown cancels, but callbacks run.
        ended = queue.SimpleQueue[futures.Future[Any]]()

        def start(task: Task, whole: bool) -> None:
            arguments = [
                a if whole or not isinstance(a, ModelHandle) else a._replace(data=None) for a in task[1]
            ]
            try:
                with self._reporting_closure():
                    future = self._executor.submit(_Call(self._threads, work, arguments))
            except futures.BrokenExecutor as error:
                future = futures.Future()
                future.set_exception(error)
            running[future] = task, whole
            future.add_done_callback(ended.put)

        try:
            while True:
                for task in itertools.islice(waiting, max(0, self._in_flight_limit() - len(running))):
                    start(task, False)
                if not running:
                    return
                task, whole = running.pop(future := ended.get())
                if future.cancelled():
                    raise futures.CancelledError(
                        "the executor cancelled a task, as it does when it is closed or its cluster restarts"
                    )
                if isinstance(error := future.exception(), ModelNotCached) and not whole:
                    start(task, True)
                else:
                    yield task[0], future.result() if error is None else None, error
        except GeneratorExit:
            while running:
                del running[ended.get()]
            raise
        finally:
            for future in running:
                future.cancel()

    @contextlib.contextmanager
    def _reporting_closure(self) -> Iterator[None]:
        """Tell an executor that has been closed from any other failure to reach it."""
        try:
            yield
        except Exception as error:
            closed = self._client is not None and self._client.status != "running"
            if (
                closed
                or (self._client is not None and isinstance(error, OSError))
                or "after shutdown" in str(error)
            ):
                raise ExecutorClosed(
                    f"the executor has been closed, or has lost its cluster ({error})"
                ) from error
            raise

    def _in_flight_limit(self) -> int:
        """Two for each worker, so that none waits for its next. A cluster may grow meanwhile."""
        if self._in_flight:
            return self._in_flight
        with self._reporting_closure():
            workers = self._workers if self._client is None else max(1, sum(self._client.nthreads().values()))
        return 2 * (workers or threads.get_num_threads())


class _Call:
    """A task as one opaque object, since Dask would look into tuples and lists among the arguments."""

    def __init__(self, count: int, work: Callable[..., Any], arguments: Iterable[Any]) -> None:
        self._count, self._work, self._arguments = count, work, arguments
        self.__name__ = work.__name__

    def __call__(self) -> Any:
        with threads.using(self._count):
            return self._work(*[a.open() if isinstance(a, ModelHandle) else a for a in self._arguments])


def _progress_bar(progress: Any) -> Any:
    """tqdm's class, or None. Unasked, there is a bar if someone can see it and tqdm is installed."""
    if progress is not None:
        return extras.import_extra("tqdm.auto", "io").tqdm if checks.flag(progress, "progress") else None
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    try:
        return _progress_bar(watched)
    except ImportError:
        return None
