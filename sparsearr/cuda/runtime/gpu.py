"""The only import of CuPy, and what is known about each device."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2  # the handles of CUDA's two default streams

_library: Any = None


class Card(NamedTuple):
    """What kernels are chosen by. `capability` is 80 for sm_80."""

    capability: int
    multiprocessors: int


def cupy() -> Any:
    """CuPy, imported on first need."""
    global _library
    if _library is None:
        try:
            import cupy as library
        except ImportError as error:
            raise ImportError(
                "the GPU needs CuPy: install sparsearr with the extra [cuda12] or [cuda13], to match the "
                f"CUDA version that nvidia-smi shows ({str(error).strip().splitlines()[0]})"
            ) from error
        if [int(part) for part in library.__version__.split(".")[:2]] < [14, 2]:
            raise ImportError(f"the GPU needs CuPy 14.2 or later, and {library.__version__} is installed")
        _library = library
    return _library


def is_array(value: Any) -> bool:
    """Whether this is a CuPy array, without importing CuPy."""
    return _library is not None and type(value) is _library.ndarray


def address(array: Any) -> int:
    """Where a CuPy array's first element lies."""
    return array.data.ptr


def device_count() -> int:
    """How many devices there are. None at all is an error that says what to check."""
    runtime, reason = cupy().cuda.runtime, "none is listed"
    try:
        if count := runtime.getDeviceCount():
            return count
    except runtime.CUDARuntimeError as error:
        reason = str(error)
    raise RuntimeError(
        f"CuPy finds no CUDA device ({reason}); check that nvidia-smi lists one, that the driver is new "
        "enough for CuPy's CUDA version, and that CUDA_VISIBLE_DEVICES does not hide it"
    )


def current_device() -> int:
    return cupy().cuda.runtime.getDevice()


def on_device(number: int, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, run with this device current. CuPy allocates and launches there, wherever arrays live."""

    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        if (_library or cupy()).cuda.runtime.getDevice() == number:
            return function(*args, **options)
        with cupy().cuda.Device(number):
            return function(*args, **options)

    return call


def is_capturing() -> bool:
    """Whether work on the current stream goes into a CUDA graph, and so is not done yet."""
    return cupy().cuda.get_current_stream().is_capturing()


def has_free(size: int) -> bool:
    """Whether the current device and CuPy's pool have so many bytes free. Nothing is allocated to find out.

    Another allocator may have more. The driver is not asked while a graph is captured.
    """
    pool = cupy().get_default_memory_pool()
    if 0 < pool.get_limit() < pool.used_bytes() + size:
        return False
    if is_capturing():
        return True
    return size <= pool.free_bytes() + cupy().cuda.runtime.memGetInfo()[0]


def card() -> Card:
    """The current device."""
    library = cupy()
    return _card(library, library.cuda.runtime.getDevice())


@functools.cache
def _card(library: Any, number: int) -> Card:
    device = library.cuda.Device(number)
    return Card(int(device.compute_capability), device.attributes["MultiProcessorCount"])
