"""The names in pickles, which stay valid wherever the code moves.

A new pickle names a public class or function by its public path, and a private one by its name in this
module. Pickles from version 0.1 name the modules that the code then lay in.
"""

import sys
from types import ModuleType
from typing import Any

from ._autodiff.gradcheck import gradcheck
from ._autodiff.rules import differentiable
from ._core.csr_matrix import CSR
from ._core.geometry import cross_taps
from ._core.grid import Grid
from ._core.hash_table import HashTable, unique
from ._core.kernel_map import KernelMap, kernel_map
from ._core.tensor import SparseTensor
from ._io.npz import load, save
from ._io.points import read_points
from .cpu.runtime.threads import get_num_threads, set_num_threads
from .nn._schedules import _cycle, _warm_cosine
from .nn._windows import _Window

_PRIVATE = _cycle, _warm_cosine, _Window

# What version 0.1 had in `nn._*`, `ops.*` and other modules is where it was. Add any name that leaves those.
_MOVED: dict[str, dict[str, Any]] = {
    "_csr": {"CSR": CSR},
    "_files": {"load": load, "save": save},
    "_geometry": {"cross_taps": cross_taps},
    "_gradcheck": {"gradcheck": gradcheck},
    "_gradients": {"differentiable": differentiable},
    "_grid": {"Grid": Grid, "_restore": Grid._restore},
    "_hash_table": {"HashTable": HashTable, "unique": unique, "_restore": HashTable._restore},
    "_kernel_map": {"KernelMap": KernelMap, "kernel_map": kernel_map, "_restore": KernelMap._restore},
    "_tensor": {"SparseTensor": SparseTensor, "_restore": SparseTensor._restore},
    "cpu.threads": {"get_num_threads": get_num_threads, "set_num_threads": set_num_threads},
    "interop._points": {"read_points": read_points},
}


def register(package: str) -> None:
    """Give everything that a pickle can name its stable path, and make the old paths importable."""
    _publish(sys.modules[package])
    for value in _PRIVATE:
        value.__module__ = __name__
    for name, members in _MOVED.items():
        module = sys.modules[f"{package}.{name}"] = ModuleType(f"{package}.{name}")
        vars(module).update(members)


def _publish(module: ModuleType) -> None:
    for name in module.__all__:
        value = getattr(module, name)
        if isinstance(value, ModuleType):
            _publish(value)
        elif callable(value):
            value.__module__ = module.__name__
            if "vjp" in vars(value):
                value.vjp.__module__ = module.__name__
