"""Other frameworks, and other libraries' weights.

`interop.torch` and `interop.jax` import their framework on first use, so `__all__` leaves them out.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from . import weights

if TYPE_CHECKING:
    from . import jax as jax
    from . import torch as torch

__all__ = ["weights"]


def __getattr__(name: str) -> ModuleType:
    if name in ("torch", "jax"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
