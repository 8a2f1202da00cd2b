"""Running commands under a time limit, each into its own log."""

import contextlib
import importlib.util
import os
import signal
import subprocess
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PASSED, FAILED, SKIPPED, TIMED_OUT = "passed", "FAILED", "skipped", "TIMED OUT"
_NO_TESTS = 5  # pytest's exit status when every module was skipped
_running: set[subprocess.Popen] = set()


class Step(NamedTuple):
    """A command, which is not run if `skip` gives a reason. `seconds` is its own limit, within its part's."""

    name: str
    command: Sequence[str]
    skip: str | None = None
    environment: Mapping[str, str] = {}
    seconds: float = 3600


class Outcome(NamedTuple):
    name: str
    status: str
    seconds: float
    note: str

    def __str__(self) -> str:
        return f"{self.status:<10}{self.seconds:4.0f} s  {self.name}: {self.note}"


def missing(packages: Iterable[str]) -> str | None:
    absent = [name for name in packages if importlib.util.find_spec(name) is None]
    return f"needs {', '.join(absent)}" if absent else None


def run(step: Step, folder: Path, deadline: float) -> Outcome:
    """Output goes to the log as it comes, so a hang or a crash loses none. The note is its last line."""
    start = time.monotonic()
    if step.skip:
        return Outcome(step.name, SKIPPED, 0, step.skip)
    if start >= deadline:
        return Outcome(step.name, TIMED_OUT, 0, "no time was left to start it")
    path = folder / f"{step.name.replace('/', '-')}.log"
    with path.open("w", encoding="utf-8") as log:
        print("$", *step.command, file=log, flush=True)
        process = subprocess.Popen(
            step.command,
            cwd=ROOT,
            env={**os.environ, "PYTHONUNBUFFERED": "1", **step.environment},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,  # so that what it starts can be ended with it
        )
        _running.add(process)
        try:
            code = process.wait(min(step.seconds, deadline - start))
            status = (
                PASSED if code == 0 else SKIPPED if code == _NO_TESTS and "pytest" in step.command else FAILED
            )
        except subprocess.TimeoutExpired:
            status = TIMED_OUT
        finally:
            _end(process)
            _running.discard(process)
    last = path.read_text(encoding="utf-8", errors="replace").strip().splitlines()[-1]
    return Outcome(step.name, status, time.monotonic() - start, last.strip("= ")[:200])


def end_all() -> None:
    """Steps have sessions of their own, which Ctrl-C does not reach."""
    for process in list(_running):
        _end(process)


def _end(process: subprocess.Popen) -> None:
    if process.poll() is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL) if hasattr(os, "killpg") else process.kill()
        process.wait()
