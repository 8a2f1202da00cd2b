"""The host's time for GPU work, with no card: the real CuPy over a runtime that does nothing."""

import contextlib
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tests import emulator

from ..harness import Options, Row

ROOT = Path(__file__).resolve().parents[2]
RELEASE = "a9c539d"
_ROUND_SECONDS = 0.5
_TARGETS = {"Net, from coordinates": 1 / 0.3, "Net, on maps that exist": 1 / 0.3}
_PEERS = {"A launch": ("A bare RawKernel", 1 / 2), "sa.relu": ("cupy.maximum", None)}


class _Worker(subprocess.Popen):
    """A process that times the version of the package in a folder."""

    def __init__(self, folder: Path, scan: Path) -> None:
        command = [sys.executable, ROOT / "benchmarks" / "host_time" / "worker.py", scan]
        environment = os.environ | {"PYTHONPATH": str(folder)}
        super().__init__(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, text=True)
        self.measures = json.loads(self._answer())

    def seconds(self, measure: str) -> float:
        print(measure, file=self.stdin, flush=True)
        return float(self._answer())

    def _answer(self) -> str:
        return self.stdout.readline() or sys.exit("The host's time could not be measured.")


def _release(folder: Path) -> bool:
    """Unpack the release and its emulator, if this checkout's history has them."""
    archive = subprocess.run(["git", "archive", RELEASE, "sparsearr", "tests"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        print(f"{RELEASE} is left out: {archive.stderr.decode().strip()}")
        return False
    folder.mkdir()
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return True


def _race(workers: list[_Worker], measure: str, rounds: int) -> list[float]:
    """Each worker's best time. Their turns are short, so that all meet the machine at its quietest."""
    times, end = [], time.perf_counter() + rounds * _ROUND_SECONDS
    while len(times) < rounds or time.perf_counter() < end:
        times.append([worker.seconds(measure) for worker in workers])
    return np.min(times, axis=0).tolist()


def host_time(options: Options) -> Iterator[Row]:
    if reason := emulator.missing() or (not importlib.util.find_spec("cupy") and "CuPy is not installed"):
        print(f"The host's time is left out: {reason}")
        return
    with contextlib.ExitStack() as stack:
        folder, scan = Path(stack.enter_context(tempfile.TemporaryDirectory())), options.scan
        arrays = {"coords": scan.coords, "features": scan.features.astype(np.float16), "shape": scan.shape}
        np.savez(folder / "scan.npz", **arrays)
        roots = [ROOT, *[folder / RELEASE] * _release(folder / RELEASE)]
        workers = [stack.enter_context(_Worker(root, folder / "scan.npz")) for root in roots]
        best = {name: _race(workers, name, options.rounds) for name in workers[0].measures}
    for name, (ours, *released) in best.items():
        if name in (peer for peer, _ in _PEERS.values()):
            continue
        scale, unit = (1e6, "µs") if name in _PEERS else (1e3, "ms")
        if name in _PEERS:
            peer, target = _PEERS[name]
            yield Row(name, None, scale * ours, peer, scale * best[peer][0], target, unit)
        for theirs in released:
            yield Row(name, None, scale * ours, RELEASE, scale * theirs, _TARGETS.get(name), unit)


PARTS = [host_time]
