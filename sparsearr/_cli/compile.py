"""`python -m sparsearr compile`: fills the kernel cache by running the table of operations on the CPU."""

import functools
import importlib.util
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numba.core import event

import sparsearr as sa

from ..cpu.runtime import cache, notice
from ..cpu.runtime.target import target
from .check import table
from .check.cases import Case
from .check.inputs import Inputs

# Enough for the kernels that are chosen for all but tiny inputs.
_SITES = 300


def compile_kernels(types: Sequence[str], only: str = "") -> None:
    """Compile for these float types the families whose names hold `only`, and print the progress."""
    families = _families(types)
    chosen = {name: jobs for name, jobs in families.items() if only in name}
    if not chosen:
        raise ValueError(f"no family's name holds {only!r}; they are {', '.join(families)}")
    if "bfloat16" in types and importlib.util.find_spec("ml_dtypes") is None:
        raise ValueError("bfloat16 needs the extra [bfloat16]")
    folder = _writable_folder()
    notice.silence()
    print(f"Compiling kernels for {target().name} into {folder}", flush=True)
    start = time.monotonic()
    for name, jobs in chosen.items():
        print(f"{name:<16}", end="", flush=True)
        with event.install_recorder("numba:compile") as recorder:
            for job in jobs:
                job()
        print("compiled" if recorder.buffer else "cached", flush=True)
    print(f"Done in {time.monotonic() - start:.0f} s.")


def _families(types: Sequence[str]) -> dict[str, list[Callable[[], object]]]:
    families: dict[str, list[Callable[[], object]]] = {}
    for precision in types:
        for name, groups in table.families().items():
            for group in groups:
                if entries := {**group.entries, **group.check_only}:
                    case = Case(group.title, entries, precision)
                    families.setdefault(name, []).append(functools.partial(case.run, "cpu", _SITES))
        families.setdefault("networks", []).append(functools.partial(_train_and_infer, precision))
    return families


def _train_and_infer(precision: str) -> None:
    """What a script adds to single operations: fused layers, float64 points, and int32 coordinates."""
    on = Inputs("cpu", precision, _SITES, large=True)
    x, voxel_of_point = sa.voxelize(on.points().astype(np.float64), 1.0, on.rows(4))
    x = sa.SparseTensor(x.coords, x.features, x.batch)
    sa.kernel_map(x.grid, 3).neighbors()
    model = sa.nn.UNet(4, 5, (16, 128), blocks=1)
    if precision == "float64":
        model = model.astype(np.float64)
    logits, pullback = model.vjp(x)
    for index_type in np.int32, np.int64:
        _, loss_pullback = sa.cross_entropy.vjp(logits, on.ints(5, len(x.grid)).astype(index_type))
        (grad, *_) = loss_pullback()
    sa.nn.AdamW(model, 1e-3).step(pullback(grad)[1])
    sa.devoxelize(model.eval()(x), voxel_of_point)


def _writable_folder() -> Path:
    for folder in cache.folders():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError:
            continue
        return folder
    raise ValueError(f"{folder} cannot be written; set NUMBA_CACHE_DIR to a folder that can")
