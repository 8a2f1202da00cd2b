"""The versions and devices that a bug report needs."""

import platform
from collections.abc import Callable, Iterator
from importlib import metadata

import sparsearr as sa

from ...cpu.runtime.target import target
from ...cuda.runtime import gpu

_PACKAGES = ("numpy", "numba", "scipy", "ml_dtypes")


def describe() -> Iterator[str]:
    """A line for each fact. What cannot be found out says why, as that may be the fault."""
    yield f"sparsearr {sa.__version__}, Python {platform.python_version()}, {platform.platform()}"
    yield ", ".join(f"{name} {_version(name)}" for name in _PACKAGES)
    yield f"cpu: {target().name}, threads: {sa.get_num_threads()}"
    try:
        yield cuda_versions()
        count = gpu.device_count()
    except (ImportError, RuntimeError):
        return  # asking for the device gives the same error, and that one is shown
    for number in range(count):
        yield f"cuda:{number}: {card(number)}"


def cuda_versions() -> str:
    """CuPy's version, and the CUDA versions of its runtime, its compiler and the driver."""
    cupy = gpu.cupy()
    wheels = " and ".join(sorted(set(metadata.packages_distributions().get("cupy", ["no package"]))))
    facts: dict[str, Callable[[], str]] = {
        "CUDA runtime": lambda: _dotted(cupy.cuda.runtime.runtimeGetVersion()),
        "NVRTC": lambda: "{}.{}".format(*cupy.cuda.nvrtc.getVersion()),
        "driver for CUDA": lambda: _dotted(cupy.cuda.runtime.driverGetVersion()),
    }
    return ", ".join([f"CuPy {cupy.__version__} ({wheels})", *(f"{k} {_ask(f)}" for k, f in facts.items())])


def card(number: int) -> str:
    """A device's name, architecture and size."""

    def text() -> str:
        facts = gpu.cupy().cuda.runtime.getDeviceProperties(number)
        return (
            f"{facts['name'].decode()}, sm_{facts['major']}{facts['minor']}, "
            f"{facts['multiProcessorCount']} multiprocessors, {facts['totalGlobalMem'] / 2**30:.0f} GiB"
        )

    return _ask(text)


def _ask(fact: Callable[[], str]) -> str:
    try:
        return fact()
    except Exception as error:
        return f"unknown ({type(error).__name__})"


def _dotted(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}" if version else "none"


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"
