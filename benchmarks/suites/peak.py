"""The roofline: the peak multiply-add rate, beside a dense matrix product and our 128-channel layer.

There are rows for each float type that the device multiplies in. `multiply_add` has the peak's kernels. The
layer is 3x3x3 on the scan's sites with its map cached, and counts `2 * pairs * 128 * 128` operations. A
peer's figure is the time that those would take at its rate, so the ratio is our share of that rate. NumPy
has no fast bfloat16 product, and CuPy's is not timed either.
"""

from collections.abc import Callable, Iterator

import ml_dtypes
import numpy as np

import sparsearr as sa
from sparsearr.cuda.runtime.gpu import card, cupy

from .. import multiply_add, on_gpu
from ..harness import OURS, Options, Row, check, race, threads
from ..workloads import tensor

CHANNELS = 128
PEAK, DENSE = "peak", "A @ B"
_STEPS = 4096
_DTYPES = {"TF32": np.float32, "bfloat16": ml_dtypes.bfloat16}

Work = dict[str, tuple[Callable[[], object], int]]
"""Each contestant's call, and its operations."""


def _work(
    options: Options, kind: str, burn: multiply_add.Burn, size: int, put: Callable, get: Callable
) -> Work:
    """Check the contestants' values. `put` and `get` move an array to the device and back."""
    rng, dtype, coords = np.random.default_rng(0), _DTYPES.get(kind, kind), options.scan.coords
    features = rng.standard_normal((len(coords), CHANNELS), np.float32)
    weight = rng.standard_normal((3, 3, 3, CHANNELS, CHANNELS), np.float32) / CHANNELS
    x, w = tensor(put(coords), put(features.astype(dtype))), put(weight.astype(dtype))

    def layer() -> sa.SparseTensor:
        return sa.conv(x, w, tf32=kind == "TF32")

    check(
        f"the {kind} layer", get(layer().features), sa.conv(tensor(coords, features), weight).features, 1e-2
    )
    check(f"the {kind} chains", get(burn.run()), burn.expected, 1e-3)
    work: Work = {
        OURS: (layer, 2 * sa.kernel_map(x, 3).num_pairs * CHANNELS**2),
        PEAK: (burn.run, burn.flops),
    }
    if kind != "bfloat16":
        a, b = put(rng.standard_normal((2, size, size), np.float32).astype(dtype))
        work[DENSE] = lambda: a @ b, 2 * size**3
        a @ b  # loads the library
    return work


def _rows(kind: str, count: int | None, work: Work, *timing: object) -> Iterator[Row]:
    times = race({who: call for who, (call, _) in work.items()}, *timing)
    rates = {who: flops / times[who] / 1e6 for who, (_, flops) in work.items()}
    ours = rates.pop(OURS)
    for peer, rate in rates.items():
        name = f"{CHANNELS} channels, {kind}, {ours:,.0f} GFLOP/s"
        yield Row(name, count, times[OURS], f"{peer}, {rate:,.0f} GFLOP/s", times[OURS] * ours / rate)


def cpu(options: Options) -> Iterator[Row]:
    for kind in multiply_add.cpu_types():
        burn = multiply_add.on_cpu(kind, _STEPS, 128)
        work = _work(options, kind, burn, 2048, np.asarray, np.asarray)
        with threads(1):
            rows = list(_rows(kind, 1, work, options.rounds))
        yield from rows


def gpu(options: Options) -> Iterator[Row]:
    for kind in multiply_add.gpu_types():
        on_gpu.allow_tf32(kind == "TF32")
        burn = multiply_add.on_gpu(kind, _STEPS, 96 * card().multiprocessors)
        work = _work(options, kind, burn, 8192, cupy().asarray, on_gpu.host)
        yield from _rows(kind, None, work, options.rounds, on_gpu.events)


PARTS, GPU_PARTS = [cpu], [gpu]
