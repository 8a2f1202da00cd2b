"""The record of where a benchmark ran."""

import contextlib
import platform
import re
from importlib import metadata
from pathlib import Path

from threadpoolctl import threadpool_info

import sparsearr as sa
from sparsearr.cpu._target import target

_PACKAGES = ("numpy", "numba", "scipy", "torch", "spconv")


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


def _cpu() -> str:
    with contextlib.suppress(OSError):
        if found := re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return found[1].strip()
    return platform.processor() or platform.machine()
