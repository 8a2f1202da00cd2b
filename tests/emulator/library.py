"""The stand-in for the `cupy` module. It has only names and keywords that a test tries on the real one."""

from types import SimpleNamespace

import numpy as np

from . import array, state
from .array import allocate, copy_into, ndarray, routine, upload
from .module import RawModule
from .state import count, current, recorded

# NumPy's ufuncs that CuPy lacks.
_ABSENT = {"isnat", "matvec", "spacing", "vecdot", "vecmat"}
UFUNCS = sorted(
    name for name, value in vars(np).items() if isinstance(value, np.ufunc) and name not in _ABSENT
)


def empty(shape, dtype=float):
    return allocate(shape, dtype)


def zeros(shape, dtype=float):
    copy_into(result := allocate(shape, dtype), 0)
    return result


def arange(stop, /, *, dtype=None):
    return routine("arange", np.arange, stop, dtype=dtype)


def asarray(a, dtype=None):
    if isinstance(a, ndarray) and a.device.id == current.device:
        return a if dtype is None else a.astype(dtype, copy=False)
    if isinstance(a, ndarray):
        with a.device:
            a = a._read()
    count("uploads")
    return upload(np.asarray(a, dtype))


def asnumpy(a):
    return _array(a).get()


def from_dlpack(source, /):
    if source.__dlpack_device__()[0] != 2:
        raise TypeError("CPU arrays cannot be directly imported to CuPy")
    return source.__dlpack__(stream=1, max_version=(1, 0)).array.view()


def copyto(dst, src, casting="same_kind"):
    if isinstance(src, ndarray) and not np.can_cast(src.dtype, dst.dtype, casting):
        raise TypeError(f"Cannot cast {src.dtype} to {dst.dtype} in {casting} casting mode")
    copy_into(_array(dst), src)


def broadcast_to(a, shape, /):
    return array.over(np.broadcast_to(_array(a)._values, shape), a._memory)


def cumsum(a, *, axis=None, dtype=None):
    return routine("cumsum", np.cumsum, _array(a), axis=axis, dtype=dtype)


def argsort(a, *, axis=-1, kind=None):
    if kind not in (None, "stable"):
        raise ValueError("kind can only be None or 'stable'")
    return routine("argsort", np.argsort, _array(a), axis=axis, kind="stable")


FUNCTIONS = empty, zeros, arange, asarray, asnumpy, from_dlpack, copyto, broadcast_to, cumsum, argsort


def _routine(name, *keywords):
    """NumPy's function of this name, on device arrays that come first and with only these keywords."""

    def call(first, /, *others, **options):
        if unknown := options.keys() - set(keywords):
            raise TypeError(f"{name} takes no {unknown}")
        count("routines", name)
        values = [None if value is None else array.operand(value) for value in (_array(first), *others)]
        with np.errstate(all="ignore"):
            return upload(getattr(np, name)(*values, **options))

    return recorded(name)(call)


ROUTINES = {
    **dict.fromkeys(["sum", "mean", "prod"], ("axis", "dtype", "keepdims")),
    **dict.fromkeys(["min", "max", "any", "all", "argmin", "argmax"], ("axis", "keepdims")),
    **dict.fromkeys(["zeros_like", "ones_like"], ("dtype",)),
    "where": (),
    "clip": (),
    "isclose": ("rtol", "atol", "equal_nan"),
    "percentile": ("q", "axis", "method"),
}


def _array(value):
    if not isinstance(value, ndarray):
        raise TypeError(f"expected a device array, not {type(value)}")
    return value


class CUDARuntimeError(RuntimeError):
    pass


def _properties(device, /):
    major, minor = divmod(state.settings.capability, 10)
    return {
        "name": b"Emulated card",
        "major": major,
        "minor": minor,
        "multiProcessorCount": state.settings.multiprocessors,
        "totalGlobalMem": state.MEMORY,
    }


class Library:
    """The package keeps what it knows of the cards for each library, so other cards need another of these."""

    __version__ = "14.2.0"

    def __init__(self):
        vars(self).update({f.__name__: recorded(f.__name__)(f) for f in FUNCTIONS})
        vars(self).update({name: array.ufunc(name) for name in UFUNCS})
        vars(self).update({name: _routine(name, *keywords) for name, keywords in ROUTINES.items()})
        self.ndarray, self.RawModule = ndarray, RawModule
        self.get_default_memory_pool = lambda: SimpleNamespace(get_limit=int, used_bytes=int, free_bytes=int)
        self.cuda = SimpleNamespace(
            Device=state.Device,
            Stream=state.Stream,
            get_current_stream=lambda: current.stream,
            nvrtc=SimpleNamespace(getVersion=lambda: (13, 0)),
            runtime=SimpleNamespace(
                CUDARuntimeError=CUDARuntimeError,
                getDevice=lambda: current.device,
                getDeviceCount=lambda: state.DEVICE_COUNT,
                getDeviceProperties=_properties,
                memGetInfo=lambda: (state.MEMORY, state.MEMORY),
                driverGetVersion=lambda: 13000,
                runtimeGetVersion=lambda: 13000,
            ),
        )
