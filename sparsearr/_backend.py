"""The choice of back end. The arrays make it: there is no current device."""

import importlib
from typing import Any

import numpy as np

Array = Any
"""A NumPy or CuPy array."""

_DLPACK_HOST = {1, 3}  # ordinary and pinned memory
_DLPACK_CUDA = {2, 13}  # device and managed memory


class Backend:
    """One device's kernels: `backend.maps` is the module `maps` of that device's package.

    The packages have the same modules and functions, so an operation is written once for all of them.
    """

    def __init__(self, device: str) -> None:
        self.device = device

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        module = importlib.import_module(f"{__package__}.cpu.{name}")
        setattr(self, name, module)
        return module


CPU = Backend("cpu")


def named(device: str) -> Backend:
    """The back end of `"cpu"`, `"cuda"` or `"cuda:1"`."""
    if not isinstance(device, str):
        raise TypeError(f'device must be a string such as "cpu" or "cuda:0", not {device!r}')
    if device == "cpu":
        return CPU
    raise ValueError(f'device must be "cpu", not {device!r}')


def of(**values: Any) -> Backend:
    """The one device that these arguments are on. Lists, numbers and `None` go with any; alone, the CPU."""
    found, first = None, ""
    for name, value in values.items():
        backend = _holding(value, name)
        if found is None:
            found, first = backend, name
        elif backend is not None and backend is not found:
            raise ValueError(
                f"{first} is on {found.device} but {name} is on {backend.device}; move them to one device "
                "(tensor.to(device), cupy.asarray or cupy.asnumpy)"
            )
    return found or CPU


def _holding(value: Any, name: str) -> Backend | None:
    if isinstance(value, np.ndarray):
        return CPU
    if value is None or isinstance(value, Backend):
        return value
    if isinstance(backend := getattr(value, "_backend", None), Backend):
        return backend
    if not hasattr(value, "__dlpack_device__"):
        return None
    kind, number = value.__dlpack_device__()
    if kind in _DLPACK_HOST:
        return CPU
    if kind in _DLPACK_CUDA:
        return named(f"cuda:{number}")
    raise TypeError(f"{name} is on a device of DLPack type {kind}; only CPU and CUDA arrays are supported")
