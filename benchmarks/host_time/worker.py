"""Times one version of sparsearr, the one on the path, over the idle runtime: `worker.py SCAN.npz`.

It prints the names of its measures. Then for each name that it reads, it prints the seconds of a call.
"""

import contextlib
import importlib.util
import itertools
import json
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest import mock

import idle_runtime
import numpy as np

import sparsearr as sa
from sparsearr.cuda import hashing
from tests import emulator

# What the host reads back, the sizes and bounds of grids, comes from these kernels alone.
_SITE_KERNELS = tuple(f'#line 1 "{name}.cu"' for name in ("arrays", "hashing", "sites"))
_SHORTEST = 1e-3  # a quicker call is repeated for so many seconds


def networks() -> dict[str, sa.nn.Layer]:
    demo = "_demo" if importlib.util.find_spec("sparsearr._demo") else "_cli.demo"
    wide = sa.nn.UNet(3, 20, (32, 64, 128, 256), residual=True, blocks=2, decoder_blocks=2)
    return {"Net": importlib.import_module(f"sparsearr.{demo}.net").net(), "Wide U-Net": wide}


def tensor_maker(cupy: Any, scan: Any) -> Callable[[], sa.SparseTensor]:
    """What makes a new tensor from coordinates and features that are on the device."""
    arrays, shape = (cupy.asarray(scan["coords"]), cupy.asarray(scan["features"])), scan["shape"].tolist()
    return partial(sa.SparseTensor, *arrays, spatial_shape=shape)


def readbacks(network: sa.nn.Layer, scan: Any) -> list[np.ndarray]:
    """What the host reads from the device in one pass from coordinates, found on the emulator."""
    found, launch = [], emulator.module.RawKernel.__call__

    def sites_only(kernel: Any, *args: Any) -> None:
        if kernel._code.startswith(_SITE_KERNELS):
            launch(kernel, *args)

    def read(array: Any) -> np.ndarray:
        found.append(array.get())
        return found[-1]

    with (
        emulator.installed(checked=False, capability=90, multiprocessors=132) as cupy,
        mock.patch.object(emulator.module.RawKernel, "__call__", sites_only),
        mock.patch.object(emulator.array.ndarray, "_read", lambda array: array._values),
        mock.patch.object(cupy, "asnumpy", read),
    ):
        network.to("cuda").eval()(tensor_maker(cupy, scan)())
    return found


@contextlib.contextmanager
def replaying(cupy: Any, values: list[np.ndarray]) -> Iterator[None]:
    """Each copy to the host is made, and then gives the next of `values`."""
    real, queue = cupy.asnumpy, itertools.cycle(values)
    with mock.patch.object(cupy, "asnumpy", lambda array: (real(array), next(queue))[1]):
        yield


def network_calls(cupy: Any, name: str, scan: Any, values: list[np.ndarray]) -> dict[str, Callable[[], Any]]:
    """Inference has float16 weights, like the features. Training has float32 ones."""
    tensor, trained = tensor_maker(cupy, scan), networks()[name].to("cuda").train()
    network = networks()[name].astype(np.float16).to("cuda").eval()
    with replaying(cupy, values):
        kept = tensor()
        grad = network(kept).features
    return {
        f"{name}, from coordinates": lambda: network(tensor()),
        f"{name}, on maps that exist": lambda: network(kept),
        f"{name}, from coordinates, with backward": lambda: trained.vjp(tensor())[1](grad),
    }


def single_calls(cupy: Any) -> dict[str, Callable[[], Any]]:
    """The launch is of a kernel with four arrays and four scalars. The bare one has them ready made."""
    kernel = next(value for name, value in vars(hashing).items() if name in ("_look_up", "_lookup"))
    bare = cupy.RawModule(code="", name_expressions=["bare"]).get_function("bare")
    keys, rows = cupy.empty(4096, np.int32), cupy.empty((100_000, 64), np.float16)
    ready = np.int64(1024), np.int32(4), keys, np.int64(4095), keys, keys, np.False_, keys
    return {
        "A launch": lambda: kernel.over(1024, 4, keys, 4095, keys, keys, False, keys),
        "A bare RawKernel": lambda: bare((4,), (256,), ready),
        "sa.relu": lambda: sa.relu(rows),
        "cupy.maximum": lambda: cupy.maximum(rows, 0),
    }


def main() -> None:
    idle_runtime.install()
    cupy, scan = importlib.import_module("cupy"), dict(np.load(sys.argv[1]))
    calls = {name: (call, []) for name, call in single_calls(cupy).items()}
    for network, layers in networks().items():
        values = readbacks(layers, scan)
        calls |= {name: (call, values) for name, call in network_calls(cupy, network, scan, values).items()}
    print(json.dumps(list(calls)), flush=True)
    for line in sys.stdin:
        call, values = calls[line.strip()]
        with replaying(cupy, values):
            timer = timeit.Timer(call, timer=time.thread_time)  # which other processes do not lengthen
            timer.timeit(1)
            number = 1 + int(_SHORTEST / timer.timeit(1))
            seconds = timer.timeit(number) / number
        print(seconds, flush=True)


if __name__ == "__main__":
    main()
