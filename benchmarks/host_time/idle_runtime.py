"""The real CuPy over a CUDA runtime that does nothing. It needs gcc and Python's headers, but no driver.

No kernel runs and no data moves, so what is read back from the device means nothing. This reaches into
private names of CuPy's, and changes them for the whole process.
"""

import ctypes
import os
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from types import ModuleType
from typing import Any

_RUNTIME = {
    "none": "setDevice eventDestroy free freeHost streamDestroy eventRecord streamWaitEvent memsetAsync "
    "_ensure_context",
    "synchronize": "deviceSynchronize eventSynchronize streamSynchronize memset",
    "transfer": "memcpy memcpyAsync",
    "success": "eventQuery streamQuery",
    "zero": "getDevice streamIsCapturing",
    "one": "getDeviceCount",
    "device_memory": "pointerGetMemoryType",
    "version": "driverGetVersion runtimeGetVersion",
    "major_version": "_getCUDAMajorVersion",
    "attribute": "deviceGetAttribute",
    "properties": "getDeviceProperties",
    "allocate": "malloc hostAlloc",
    "handle": "eventCreate eventCreateWithFlags streamCreateWithPriority",
}
_DRIVER = {"none": "moduleUnload", "launch": "launchKernel", "handle": "moduleLoadData moduleGetFunction"}


def install() -> ctypes.PyDLL:
    """Call this before CuPy is imported. It gives the library of idle_runtime.c, with its counters."""
    os.environ["CUPY_ACCELERATORS"] = ""  # CUB would call the real runtime
    from cupy_backends.cuda.api import driver, runtime

    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_suffix(".c"), f"{folder}/idle_runtime.so"
        headers = sysconfig.get_path("include")
        subprocess.run(["gcc", "-O2", "-shared", "-fPIC", "-I", headers, source, "-o", built], check=True)
        library = ctypes.PyDLL(built)
    _redirect(runtime, library, _RUNTIME)
    _redirect(driver, library, _DRIVER)
    runtime.getDevice, runtime.setDevice, runtime.getDeviceCount = int, id, lambda: 1
    runtime.runtimeGetVersion = runtime.driverGetVersion = library.version
    runtime.memGetInfo = lambda: (80 << 30, 80 << 30)
    runtime.deviceGetAttribute = lambda which, device: library.attribute(which)

    from cupy.cuda import compiler, function, thrust

    def uncompiled(source: str, options: Any = (), name_expressions: Any = None, **_: Any) -> Any:
        module = function.Module()
        module._set_mapping({name: name for name in name_expressions or ()})
        return module

    compiler._compile_module_with_cache = uncompiled
    thrust.sort = thrust.argsort = lambda *args: None
    return library


def _redirect(module: ModuleType, library: ctypes.PyDLL, stand_ins: dict[str, str]) -> None:
    """CuPy's Cython modules call each other through capsules, and take the pointers on import."""
    set_pointer = ctypes.pythonapi.PyCapsule_SetPointer
    set_pointer.argtypes = [ctypes.py_object, ctypes.c_void_p]
    for stand_in, names in stand_ins.items():
        for name in names.split():
            set_pointer(module.__pyx_capi__[name], ctypes.cast(getattr(library, stand_in), ctypes.c_void_p))
