"""Where and when the CUDA back end works: devices, streams, waits for the GPU, and barriers."""

import re
import sys
from unittest import mock

import numpy as np
import pytest

import sparsearr as sa
from sparsearr.cuda.runtime import gpu, sources
from sparsearr.cuda.runtime.launch import Kernel
from tests import emulator
from tests.support.checks import assert_close, check_conv
from tests.support.devices import Device, Emulated
from tests.support.inputs import normal, random_sites, tensor_on

GPU = Emulated()
SITES = random_sites(np.random.default_rng(0), 150, (6, 6, 6), batch_size=2)
GEOMETRIES = [{}, {"stride": 2}, {"stride": 2, "padding": 1}]


def layer(device, dtype=np.float32):
    rng = np.random.default_rng(1)
    x = tensor_on(device, SITES, normal(rng, len(SITES), 4, dtype=dtype), spatial_shape=(6, 6, 6))
    return x, device.put(normal(rng, 3, 3, 3, 4, 4, dtype=dtype))


def train(x, weight, **geometry):
    y, pullback = sa.conv.vjp(x, weight, **geometry)
    pullback(y.features)
    return sa.relu(y)


def test_work_runs_on_the_arrays_device_and_its_current_stream(cupy):
    with cupy.cuda.Device(1):
        stream = cupy.cuda.Stream(non_blocking=True)
    with stream, emulator.counting() as seen:
        y = train(*layer(GPU), stride=2)
        assert (y.device, cupy.cuda.runtime.getDevice()) == ("cuda:1", 0)
        assert_close(GPU.get(y.features), train(*layer(Device()), stride=2).features, np.float32)
    assert seen.launches
    assert seen.streams == {stream}


def test_mixed_devices_are_refused(cupy):
    x, weight = layer(GPU)
    for other, name in [(cupy.asarray(weight), "cuda:0"), (GPU.get(weight), "cpu")]:
        with pytest.raises(ValueError, match=f"x is on cuda:1 but weight is on {name}; move them"):
            sa.conv(x, other)


def test_devices_are_chosen_by_name(cupy):
    x, _ = layer(Device())
    assert [x.to(name).device for name in ("cuda", "cuda:1")] == ["cuda:0", "cuda:1"]
    with cupy.cuda.Device(1):
        assert x.to("cuda").device == "cuda:1"
    with pytest.raises(ValueError, match="there is no cuda:2: the devices are cuda:0 to cuda:1"):
        x.to("cuda:2")


@pytest.mark.usefixtures("cupy")
@pytest.mark.parametrize("geometry", GEOMETRIES, ids=str)
def test_only_a_new_grid_waits_for_the_gpu_and_only_once(geometry):
    with emulator.counting() as made:
        x, weight = layer(GPU)
    with emulator.counting() as first:
        y = train(x, weight, **geometry)
    with emulator.counting() as again:
        train(x, weight, **geometry)
    assert made.synchronisations <= 1
    assert first.synchronisations <= (y.grid is not x.grid)
    assert (again.synchronisations, again.uploads) == (0, 0)
    assert 0 < len(again.launches) < len(first.launches)


@pytest.mark.usefixtures("cupy")
@pytest.mark.parametrize(
    ("file", "dtype"), [("conv.cu", np.float32), ("conv.cu", np.float16), ("conv_weight.cu", np.float16)]
)
def test_kernels_fail_the_checks_without_their_barriers(file, dtype):
    text = sources.text

    def stripped(name):
        return text(name).replace("__syncthreads();", "") if name == file else text(name)

    check_conv(GPU, SITES, 3, dtype=dtype)
    with (
        mock.patch.object(sources, "text", stripped),
        mock.patch.object(gpu, "_library", emulator.Library()),  # so that nothing is compiled yet
        pytest.raises(emulator.Fault, match=rf"(race|unwritten shared).*{re.escape(file)}"),
    ):
        check_conv(GPU, SITES, 3, dtype=dtype)


def test_the_launcher_checks_what_cupy_does_not(cupy):
    gather = Kernel("arrays.cu", "gather_rows", Word=("u32",), Index=("i32",))
    x, index, y = cupy.arange(8, dtype=np.uint32), cupy.zeros(4, np.int32), cupy.empty(4, np.uint32)
    with cupy.cuda.Device(1):
        elsewhere = cupy.zeros(4, np.uint32)
    gather.over(4, 1, x[5:], index, y)
    assert y.get().tolist() == [5, 5, 5, 5]
    for wrong in (y.view(np.int32), x[::2], y.get(), elsewhere, x.view(np.uint8)[1:17].view(np.uint32)):
        with pytest.raises(
            TypeError, match="target of gather_rows<u32, i32> must be a contiguous, aligned u32 array"
        ):
            gather.over(4, 1, x, index, wrong)
    with pytest.raises(TypeError, match="has no variant gather_rows<u32, u32>"):
        gather.over(4, 1, x, y, y)
    with pytest.raises(OverflowError):
        gather.over(4, 2**63, x, index, y)
    with pytest.raises(ValueError, match="too large for the GPU"):
        gather.over(2**40, 1, x, index, y)
    with emulator.counting() as seen:
        gather.over(0, 1, x, index, y)
    assert not seen.launches


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (None, r"needs CuPy: install .*\[cuda12\] or \[cuda13\]"),
        (mock.Mock(__version__="14.0.1"), "CuPy 14.2"),
    ],
    ids=["absent", "old"],
)
def test_without_cupy_the_error_says_what_to_install(monkeypatch, module, message):
    monkeypatch.setattr(gpu, "_library", None)
    monkeypatch.setitem(sys.modules, "cupy", module)
    with pytest.raises(ImportError, match=message):
        layer(Device())[0].to("cuda")


def test_without_a_device_the_error_says_what_to_check(monkeypatch):
    monkeypatch.setattr(gpu, "_library", emulated := emulator.Library())
    runtime = emulated.cuda.runtime
    runtime.getDeviceCount = mock.Mock(side_effect=[0, runtime.CUDARuntimeError("cudaErrorNoDevice")])
    for reason in ("none is listed", "cudaErrorNoDevice"):
        with pytest.raises(RuntimeError, match=rf"no CUDA device \({reason}\); check that nvidia-smi"):
            layer(Device())[0].to("cuda")
