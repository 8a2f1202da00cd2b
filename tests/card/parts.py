"""The steps of each part, the most telling first."""

import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from .steps import ROOT, Step, missing

PYTHON = sys.executable, "-m"
_CHECK = "check", "--device", "cuda"
# A spoilt size can ask for any amount, and a card would grant it.
_CAPPED = {"CUPY_GPU_MEMORY_LIMIT": str(2**30)}
# JAX would take three quarters of the card at once.
_SHARING = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
_FRAMEWORKS = "tests/interop/frameworks", "tests/compat"


class Part(NamedTuple):
    """Steps that are `timed` run one at a time."""

    summary: str
    steps: Callable[[], list[Step]]
    timed: bool = False
    needs_card: bool = True


def _pytest(path: str, environment: dict[str, str], *packages: str) -> Step:
    options = "-m", "cuda", "-v", "-rfEs", "--tb=short", "-p", "tests.card.skipping", "-p", "no:cacheprovider"
    return Step(path, [*PYTHON, "pytest", *options, path], missing(["pytest", *packages]), environment)


def _kernels() -> list[Step]:
    """A process for each file, as a bad access spoils CUDA for the rest of its process."""
    files = [path.relative_to(ROOT).as_posix() for path in sorted(ROOT.glob("tests/**/test_*.py"))]
    files = [name for name in files if not name.startswith(_FRAMEWORKS) and _takes_a_device(ROOT / name)]
    files.sort(key=lambda name: not (name.startswith("tests/cuda") or "conv" in name))
    tests = [_pytest(name, _CAPPED if "spoil" in (ROOT / name).read_text("utf-8") else {}) for name in files]
    return [Step("check", [*PYTHON, "sparsearr", *_CHECK]), *tests]


def _takes_a_device(path: Path) -> bool:
    return any(word in path.read_text("utf-8") for word in ("device", "gpu", "cuda"))


def _frameworks() -> list[Step]:
    return [
        _pytest("tests/interop/frameworks/test_torch_cuda.py", {}, "torch"),
        _pytest("tests/interop/frameworks/test_jax_cuda.py", _SHARING, "jax"),
        _pytest("tests/compat/test_cuda.py", {}, "torch"),
    ]


def _sanitizer() -> list[Step]:
    folders = [os.environ.get("PATH", ""), f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"]
    program = shutil.which("compute-sanitizer", path=os.pathsep.join(folders))
    command = "--error-exitcode", "1", *PYTHON, "tests.card.sanitized", *_CHECK
    # CuPy's own probing of the driver would be reported as errors.
    tools = {"memcheck": ["--report-api-errors", "no"], "racecheck": []}
    skip = None if program else "needs compute-sanitizer"
    return [Step(tool, [str(program), "--tool", tool, *more, *command], skip) for tool, more in tools.items()]


def _benchmark() -> list[Step]:
    command = *PYTHON, "benchmarks", "--device", "cuda", "--no-write", "--only"
    skip = missing(["matplotlib", "threadpoolctl", "ml_dtypes"])
    limits = {"gpu.networks": 280, "gpu.maps": 60, "gpu.layers": 180, "peak": 120}
    return [Step(name, [*command, name], skip, seconds=seconds) for name, seconds in limits.items()]


def _threads() -> list[Step]:
    return [Step("threads", [*PYTHON, "tests.card.threads"])]


PARTS = {
    "kernels": Part("`python -m sparsearr check`, and the tests marked cuda", _kernels),
    "frameworks": Part("the PyTorch and JAX adapters and sparsearr.compat, on CUDA tensors", _frameworks),
    "sanitizer": Part("the check under compute-sanitizer's memcheck and racecheck", _sanitizer),
    "benchmark": Part("the GPU beside the CPU, and beside spconv or spconv-triton", _benchmark, timed=True),
    "threads": Part("the CPU back end at 1, 2, 4, 8 and 16 threads", _threads, timed=True, needs_card=False),
}
