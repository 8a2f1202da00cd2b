"""A stand-in for CuPy that runs the unmodified CUDA kernels on the host, and checks each of their accesses.

It reports races, accesses out of bounds or misaligned, reads of unwritten memory, divergent barriers,
undefined arithmetic, wrong arguments, and arrays used on the wrong device or stream.

It does not model blocks that run at once, fences, `__launch_bounds__`, flushing of subnormal floats, fused
rounding or speed, and it never runs the PTX in `ptx.cuh`, only the twins in `twins.h`.
"""

import contextlib
from unittest import mock

from sparsearr.cuda.runtime import gpu, launch

from . import state
from .build import missing
from .library import Library
from .state import Fault, counting

__all__ = ["Fault", "counting", "installed", "missing", "plain"]

_libraries = {}


@contextlib.contextmanager
def installed(**settings):
    """Make the package use the stand-in, and give it. The keywords change fields of `state.Settings`."""
    with mock.patch.dict(vars(state.settings), vars(state.Settings(**vars(state.settings) | settings))):
        card = state.settings.capability, state.settings.multiprocessors
        if card not in _libraries:
            _libraries[card] = Library()
        with mock.patch.object(gpu, "_library", _libraries[card]), launch.checking():
            yield _libraries[card]


def plain():
    """Run kernels without the checks on their accesses, which is much faster."""
    return mock.patch.object(state.settings, "checked", False)
