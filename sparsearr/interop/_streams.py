"""Running our kernels on another framework's CUDA stream."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from ..cuda.runtime.gpu import LEGACY_STREAM, cupy


class _Handle(NamedTuple):
    pointer: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.pointer  # the protocol's version comes first


@contextlib.contextmanager
def borrowed(device: int, pointer: int) -> Iterator[None]:
    """Make that stream CuPy's current one. The host never waits.

    CuPy pools memory by stream, so a result that the framework frees is reused only behind its readers. A map
    may have been built on CuPy's own stream, and may grow here, so each stream waits for the other in turn.
    A graph that is being captured may not wait for a stream outside it.
    """
    with cupy().cuda.Device(device):
        ours = cupy().cuda.get_current_stream()
        if ours.ptr == pointer:
            yield
            return
        # 0 is the framework's legacy stream, but CuPy can be set to read it as the per-thread one.
        with cupy().cuda.Stream.from_external(_Handle(pointer or LEGACY_STREAM)) as theirs:
            if theirs.is_capturing():
                yield
                return
            theirs.wait_event(ours.record())
            try:
                yield
            finally:
                ours.wait_event(theirs.record())
