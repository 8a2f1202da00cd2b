"""Crossing between PyTorch's tensors and our arrays, and running our kernels where PyTorch runs its own."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, ParamSpec, TypeVar

import numpy as np

from .._core import backends
from .._core.extras import import_extra
from .._interface.types import Array
from ..cpu.runtime import threads
from . import _streams
from ._calls import exclusive

if TYPE_CHECKING:
    import torch
else:
    torch = import_extra("torch", "torch")

P = ParamSpec("P")
R = TypeVar("R")


def eager(function: Callable[P, R]) -> Callable[P, R]:
    """Make `torch.compile` break its graph at a function. Its own decorator would import the compiler."""

    @functools.wraps(function)
    def call(*args: P.args, **options: P.kwargs) -> R:
        run = torch.compiler.disable(function) if torch.compiler.is_compiling() else function
        return run(*args, **options)

    return call


@contextlib.contextmanager
def beside(*tensors: torch.Tensor) -> Iterator[None]:
    """Work on PyTorch's current stream, or on no more threads than it has.

    Data loaders and launchers of several processes limit PyTorch's threads, and know nothing of ours.
    """
    device = next((tensor.device for tensor in tensors if tensor.is_cuda), None)
    if device is None:
        with threads.using(min(threads.get_num_threads(), torch.get_num_threads())):
            yield
        return
    # PyTorch exports only from its current device.
    with torch.cuda.device(device), _streams.borrowed(device.index, torch.cuda.current_stream().cuda_stream):
        yield


def to_array(tensor: torch.Tensor) -> Array:
    """The tensor's memory as a NumPy or CuPy array."""
    if not (tensor.is_cpu or tensor.is_cuda) or tensor.layout != torch.strided or tensor.is_complex():
        raise TypeError(
            "tensors must be real, dense, and on the CPU or CUDA, but one is "
            f"{tensor.dtype}, {tensor.layout} and on {tensor.device}"
        )
    tensor = tensor.detach().resolve_neg()  # DLPack would drop a pending negation
    if tensor.dtype == torch.bfloat16:
        return to_array(tensor.view(torch.int16)).view(import_extra("ml_dtypes", "bfloat16").bfloat16)
    return backends.named(str(tensor.device)).arrays.from_dlpack(tensor)


def to_tensors(arrays: Sequence[Array], others: object = ()) -> list[torch.Tensor]:
    """Tensors that share no memory with each other, nor with the arrays inside `others`.

    PyTorch ignores a read-only flag, aborts on a negative stride, and adds into gradients in place.
    """
    return [to_tensor(array) for array in exclusive(arrays, others)]


def to_tensor(array: Array) -> torch.Tensor:
    """A tensor on the memory of a new contiguous array, which nothing else holds.

    On a GPU it is a copy in PyTorch's own memory, which alone it keeps from reuse while another stream reads.
    """
    if array.dtype.type.__name__ == "bfloat16":
        return to_tensor(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array) if isinstance(array, np.ndarray) else torch.from_dlpack(array).clone()
