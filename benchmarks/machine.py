"""The record of where a benchmark ran."""

import contextlib
import os
import platform
import re
import time
from importlib import metadata
from pathlib import Path

from threadpoolctl import threadpool_info

import sparsearr as sa
from sparsearr._cli.check import system
from sparsearr.cpu.runtime.target import target
from sparsearr.cuda.runtime import gpu

_PACKAGES = ("numpy", "numba", "scipy", "torch", "spconv")
_IDLE_CPUS = 0.1


def thread_counts() -> tuple[int, ...]:
    """One thread, and all that the process may use."""
    return tuple(sorted({1, sa.get_num_threads()}))


def describe() -> str:
    """The CPU, its vector unit, NumPy's BLAS kernel and the versions, in one line."""
    versions = [f"Python {platform.python_version()}", f"sparsearr {sa.__version__}"]
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions.append(f"{package} {metadata.version(package)}")
    libraries = [library for library in threadpool_info() if library["user_api"] == "blas"]
    blas = sorted({f"{x['internal_api']} {x.get('architecture') or ''}".strip() for x in libraries})
    return (
        f"Machine: {_cpu()}, {sa.get_num_threads()} usable CPUs, {target().name}, {platform.system()}. "
        f"BLAS: {', '.join(blas) or 'unknown'}. {', '.join(versions)}."
    )


def describe_gpu() -> str:
    """The card and the CUDA versions, in one line. Without a card, an error says what to check."""
    gpu.device_count()
    return f"GPU: {system.card(gpu.current_device())}. {system.cuda_versions()}."


class OtherLoad:
    """How much of the machine other processes have used since this was made. Only Linux tells."""

    def __init__(self) -> None:
        self._start, self._used = time.perf_counter(), _others_seconds()

    def warning(self) -> str:
        """A sentence if that was enough to matter."""
        used = _others_seconds()
        if used is None or self._used is None:
            return ""
        cpus = (used - self._used) / (time.perf_counter() - self._start)
        return f"Other processes used {cpus:.2f} CPUs, enough to distort the times." * (cpus > _IDLE_CPUS)


def _others_seconds() -> float | None:
    """The CPU time of the whole machine, less that of this process and of its finished children."""
    try:
        user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    except OSError:
        return None
    return (user + nice + system) / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])


def _cpu() -> str:
    with contextlib.suppress(OSError):
        if found := re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return found[1].strip()
    return platform.processor() or platform.machine()
