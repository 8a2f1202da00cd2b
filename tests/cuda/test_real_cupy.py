"""The package on the real CuPy, over a CUDA runtime that only counts. It needs a process of its own."""

import ctypes
import multiprocessing
import shutil
import struct
import sysconfig
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import sparsearr as sa
from benchmarks.host_time import idle_runtime
from sparsearr._core import backends, internal, memory
from sparsearr._core.frames import Frame
from sparsearr.cuda import conv, sites
from sparsearr.cuda.runtime import gpu
from sparsearr.interop import _streams
from tests.support import nvrtc

runtime = None


def install():
    global runtime
    runtime = idle_runtime.install()


@pytest.fixture(scope="module")
def run():
    if nvrtc.missing():
        pytest.skip(nvrtc.missing())
    if not (shutil.which("gcc") and Path(sysconfig.get_path("include"), "Python.h").exists()):
        pytest.skip("the idle runtime needs gcc and Python.h")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), install) as process:
        yield lambda function: process.submit(function).result()


def counts():
    return np.array(
        [ctypes.c_long.in_dll(runtime, name).value for name in ("launches", "transfers", "waits")]
    )


def received(layout, launch):
    """The arguments of a launch as the driver gets them, unpacked by the `struct` format of each."""
    sizes = (ctypes.c_int * 64).in_dll(runtime, "argument_sizes")
    sizes[: len(layout)] = [struct.calcsize(part) for part in layout]
    launch()
    sizes[:] = [0] * 64
    return struct.unpack_from("=" + "".join(layout), (ctypes.c_char * 4096).in_dll(runtime, "arguments"))


def launch_with_every_kind_of_argument():
    cupy = gpu.cupy()
    keys, ints, x = cupy.empty(9, np.uint64), cupy.empty(9, np.int32), cupy.empty(9, np.float32)
    axes = np.array([-3, 2**40]), (7,)
    got = received(
        ["q", "?", "i", "Q", "17q", "17q", "Q", "Q"],
        lambda: sites._unpack_cells.over(np.int32(5), 1, np.int64(-2), keys, *axes, ints, None),
    )
    assert got == (5, True, -2, keys.data.ptr, -3, 2**40, *[0] * 15, 7, *[0] * 16, ints.data.ptr, 0)
    got = received(["q", "Q", "Q", "d"], lambda: conv._fold_norm.over(9, x, x[1:], 2, x, x, x))
    assert got == (9, x.data.ptr, x.data.ptr + 4, 2.0)
    layout = 2**40, 2, 3, 4, 5, 6, 7, True
    arguments = x, x, layout, x[1:], None, None, 0, 0.0, None, ints, ints, ints, 9, None, None, x, None
    got = received(
        ["Q", "Q", "3q4i?7x", "Q"],
        lambda: conv._on_plain_cores.launch(1, 128, *arguments, WIDTH=32, TENSOR=False, ROW_MAJOR=True),
    )
    assert got == (x.data.ptr, x.data.ptr, *layout, x.data.ptr + 4)


def test_the_driver_gets_the_bytes_that_a_kernel_declares(run):
    run(launch_with_every_kind_of_argument)


def run_a_network_on_maps_that_exist():
    cupy, box = gpu.cupy(), ((0, 0, 0, 0), (0, 63, 63, 63))
    frame = Frame(None, 1, (1.0,) * 3, (0.0,) * 3)
    grid = internal.new_grid(backends.named("cuda"), cupy.empty((9000, 4), np.int32), box, frame)
    x = sa.SparseTensor(grid, cupy.empty((9000, 3), np.float16))
    body = sa.nn.UNet(3, 20, (16, 32), residual=True)
    pooled = sa.nn.Hourglass(sa.nn.MaxPool(2), sa.nn.Conv(20, 20, groups=20), sa.nn.Unpool(2))
    network = sa.nn.Sequential(body, pooled).to("cuda").eval()

    def train():
        y, pullback = network.vjp(x)
        pullback(y.features)
        return network(x)

    with mock.patch.object(cupy, "asnumpy", lambda summary: np.array([31] * 8 + [5000])):
        train()
    with (
        cupy.cuda.Stream(non_blocking=True) as stream,
        mock.patch.object(stream, "is_capturing", lambda: True),
    ):
        before = counts()
        train()
    launches, transfers, waits = counts() - before
    assert launches > 50
    assert (transfers, waits) == (0, 0)
    cupy.asnumpy(x.features)
    assert (counts() - before)[1:].all()


def test_a_pass_on_maps_that_exist_neither_copies_from_the_host_nor_waits(run):
    run(run_a_network_on_maps_that_exist)


def ask_for_room():
    backend, pool = backends.named("cuda"), gpu.cupy().get_default_memory_pool()
    before = pool.total_bytes()
    assert memory.fits(backend, 2**30)
    assert pool.total_bytes() == before
    pool.set_limit(2**29)
    assert not memory.fits(backend, 2**30)
    pool.set_limit(0)


def test_asking_for_room_leaves_no_block_in_the_pool(run):
    run(ask_for_room)


def import_on_each_stream():
    cupy, named = gpu.cupy(), []

    class Tensor:
        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, *, stream, **options):
            named.append(stream)
            return cupy.empty(3).__dlpack__(stream=-1, **options)

    own = cupy.cuda.Stream()
    for stream in cupy.cuda.Stream.null, cupy.cuda.Stream.ptds, own:
        with stream:
            assert backends.named("cuda").arrays.from_dlpack(Tensor()).shape == (3,)
    assert named == [1, 1, own.ptr]
    with cupy.cuda.Stream.ptds, _streams.borrowed(0, 0):
        assert cupy.cuda.get_current_stream().ptr == gpu.LEGACY_STREAM


def test_the_per_thread_stream_is_never_named_to_another_library(run):
    run(import_on_each_stream)
