"""The choice of back end. The arrays make it: there is no current device."""

import importlib
import inspect
import re
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from .._interface import Kernels
from ..cpu.runtime.interrupts import uninterrupted
from ..cuda.runtime import gpu

_DLPACK_HOST = {1, 3}  # ordinary and pinned memory
_DLPACK_CUDA = {2, 13}  # device and managed memory


class Pairs:
    """Stands for whichever form of a kernel map the back end has."""


class Cells:
    """Stands for whichever form of located samples the back end has."""


class Backend(Kernels[Pairs, Cells]):
    """One device's kernels: `backend.maps` is the module `maps` of that device's package.

    Every back end has the same families, so an operation is written once for all of them.
    """

    def __init__(self, device: str) -> None:
        self.device = device

    if not TYPE_CHECKING:  # or mypy would accept any attribute

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_"):
                raise AttributeError(name)
            module = self._load(name)
            setattr(self, name, module)
            return module

    def has_free(self, size: int) -> bool:
        """Whether the device is known to have so many bytes free. If not, allocating them may still work."""
        return False

    def owns(self, value: Any) -> bool:
        """Whether this is one of the device's own arrays, and not a list or another framework's."""
        return type(value) is np.ndarray

    def is_capturing(self) -> bool:
        """Whether work is being recorded in a CUDA graph. Its results exist only once that is launched."""
        return False

    def require_not_capturing(self) -> None:
        """For whatever a grid is about to make and remember, which later calls would read unfilled."""
        if self.is_capturing():
            raise RuntimeError(
                "a grid cannot build its index or its maps while a CUDA graph is captured; run the same "
                "calls once before, with their pullbacks if you capture those"
            )

    def _load(self, name: str) -> Any:
        return uninterrupted(lambda: importlib.import_module(f"sparsearr.cpu.{name}"))


class _Cuda(Backend):
    """Each function runs with this device current, whichever the caller's is."""

    def __init__(self, number: int) -> None:
        super().__init__(f"cuda:{number}")
        self._number, self._is_capturing = number, gpu.on_device(number, gpu.is_capturing)

    def has_free(self, size: int) -> bool:
        return gpu.on_device(self._number, gpu.has_free)(size)

    def owns(self, value: Any) -> bool:
        return gpu.is_array(value) and value.__dlpack_device__()[1] == self._number

    def is_capturing(self) -> bool:
        return self._is_capturing()

    def _load(self, name: str) -> Any:
        members = vars(importlib.import_module(f"sparsearr.cuda.{name}"))
        functions = {
            key: gpu.on_device(self._number, f) for key, f in members.items() if inspect.isfunction(f)
        }
        return SimpleNamespace(**members | functions)


CPU = Backend("cpu")
_gpus: dict[int, Backend] = {}


def _gpu(number: int) -> Backend:
    return _gpus.get(number) or _gpus.setdefault(number, _Cuda(number))


def named(device: str) -> Backend:
    """The back end of `"cpu"`, `"cuda"` or `"cuda:1"`."""
    if not isinstance(device, str):
        raise TypeError(f'device must be a string such as "cpu" or "cuda:0", not {device!r}')
    if device == "cpu":
        return CPU
    match = re.fullmatch(r"cuda(?::([0-9]{1,9}))?", device)
    if match is None:
        raise ValueError(f'device must be "cpu", "cuda" or a numbered one such as "cuda:1", not {device!r}')
    count = gpu.device_count()
    number = int(match[1]) if match[1] else gpu.current_device()
    if number >= count:
        raise ValueError(f"there is no {device}: the devices are cuda:0 to cuda:{count - 1}")
    return _gpu(number)


def of(**values: Any) -> Backend:
    """The one device that these arguments are on. Lists, numbers and `None` go with any; alone, the CPU."""
    found, first = None, ""
    for name, value in values.items():
        if value is None:
            continue
        backend = CPU if type(value) is np.ndarray else _holding(value, name)
        if found is None:
            found, first = backend, name
        elif backend is not None and backend is not found:
            raise ValueError(
                f"{first} is on {found.device} but {name} is on {backend.device}; move them to one device "
                "(tensor.to(device), cupy.asarray or cupy.asnumpy)"
            )
    return found or CPU


def _holding(value: Any, name: str) -> Backend | None:
    if gpu.is_array(value):
        return _gpu(value.__dlpack_device__()[1])
    if isinstance(backend := getattr(value, "_backend", value), Backend):
        return backend
    if isinstance(value, np.ndarray):
        return CPU
    if not hasattr(value, "__dlpack_device__"):
        return None
    kind, number = value.__dlpack_device__()
    if kind in _DLPACK_HOST:
        return CPU
    if kind in _DLPACK_CUDA:
        return _gpu(int(number))
    raise TypeError(f"{name} is on a device of DLPack type {kind}; only CPU and CUDA arrays are supported")
