"""The demo: voxelise a cloud, run Net forward and backward, and print what each stage took."""

import time
from typing import Any, NamedTuple

import numpy as np
from numba.core import event

import sparsearr as sa
from sparsearr import nn

from ..._core.backends import CPU, Backend
from ...cpu.runtime.notice import silence
from . import net
from .probe import Probe, probed

_WARM_UP_POINTS = 1000
_LARGEST_COORDINATE = 2**30


class _Line(NamedTuple):
    """A line of the table. Times are in seconds, and `flops` is the forward pass's."""

    name: str
    rows: int | None
    flops: int
    forward: float
    backward: float


class _CompileNotice(event.Listener):
    """Counts Numba's compilations, and announces the first. Loading from the disk cache is not one."""

    count = 0

    def on_start(self, _: Any) -> None:
        if not self.count:
            print("Compiling kernels for this CPU. They are cached, so later runs start at once.", flush=True)
        self.count += 1

    def on_end(self, _: Any) -> None:
        pass


def run(points: np.ndarray, source: str, voxel_size: float, backend: Backend) -> None:
    """Print the demo for `(N, 3)` points, at least one of them finite, that came from `source`."""
    print(f"{len(points):,} points from {source}", flush=True)
    points, voxel_size = _prepare(points, voxel_size)
    features = (points / max(np.abs(points).max(), voxel_size)).astype(np.float32)

    silence()
    notice = _CompileNotice()
    with event.install_listener("numba:compile", notice):
        few = _WARM_UP_POINTS if backend is CPU else None  # a GPU's kernels are chosen by the sizes too
        _measure(points[:few], features[:few], voxel_size, backend)
        compiled = None
        while compiled != notice.count:  # the whole cloud may need a kernel that the warm-up did not
            compiled = notice.count
            summary, lines = _measure(points, features, voxel_size, backend)

    print(summary)
    where = f"threads: {sa.get_num_threads()}" if backend is CPU else f"on {backend.device}"
    print(f"Net in float32, {where}. Forward times include building the kernel maps.\n")
    print(f"{'stage':<32}{'rows':>10}{'forward ms':>13}{'GFLOP/s':>9}{'backward ms':>14}{'GFLOP/s':>9}")
    total = _Line(
        "total",
        None,
        sum(line.flops for line in lines),
        sum(line.forward for line in lines),
        sum(line.backward for line in lines),
    )
    for name, rows, flops, forward, backward in [*lines, total]:
        print(
            f"{name:<32}{'' if rows is None else f'{rows:,}':>10}"
            f"{1e3 * forward:>13.1f}{flops / forward / 1e9:>9.1f}"
            f"{1e3 * backward:>14.1f}{2 * flops / backward / 1e9:>9.1f}"
        )


def _prepare(points: np.ndarray, voxel_size: float) -> tuple[np.ndarray, float]:
    """The finite points about their centre, and a voxel size at which all their sites fit int32."""
    finite = np.isfinite(points).all(axis=1)
    if not finite.all():
        print(f"Leaving out {np.count_nonzero(~finite):,} of them, whose coordinates are not finite")
    points = points[finite].astype(np.float64)
    points -= np.round(points.min(axis=0) / 2 + points.max(axis=0) / 2)
    fitting = voxel_size
    while np.abs(points).max() / _LARGEST_COORDINATE > fitting:
        fitting *= 10
    if fitting != voxel_size:
        print(f"The cloud spans too many voxels of {voxel_size:g} for int32, so they grow to {fitting:g}")
    return points, fitting


def _measure(
    points: np.ndarray, features: np.ndarray, voxel_size: float, backend: Backend
) -> tuple[str, list[_Line]]:
    """One pass from the points to the gradients: a sentence on the voxels, and a line for each stage."""
    arrays = backend.arrays
    points, features = arrays.from_host(points), arrays.from_host(features)

    def now() -> float:
        arrays.to_host(features[:1])  # waits for the work that a GPU has queued
        return time.perf_counter()

    start = now()
    x, _ = sa.voxelize(points, voxel_size, features, reduce="first")
    voxelize_time = now() - start

    network, probes = probed(net.net().to(x.device), now)
    y, pullback = network.vjp(x)
    pullback(arrays.full(y.features.shape, 1, y.dtype))

    sites, pairs = len(x.grid), sa.kernel_map(x.grid, 3).num_pairs
    summary = f"{sites:,} voxels of {voxel_size:g} in {1e3 * voxelize_time:.1f} ms"
    return f"{summary}, with {pairs / sites:.1f} pairs a site for a 3x3x3 kernel", _stages(probes)


def _stages(probes: list[Probe]) -> list[_Line]:
    """A line for each convolution, which takes in the norm and the activation that follow it."""
    lines, level = list[_Line](), 1
    for probe in probes:
        if isinstance(probe.layer, nn.Conv | nn.ConvTranspose):
            step = -1 if isinstance(probe.layer, nn.ConvTranspose) else int(probe.after is not probe.before)
            level += step
            inputs, outputs = probe.weights["weight"].shape[-2:]
            name = f"{level}  {('up', 'conv', 'down')[1 + step]} {inputs} to {outputs}"
            lines.append(
                _Line(name, len(probe.after), probe.flops, probe.forward_seconds, probe.backward_seconds)
            )
        else:
            line = lines[-1]
            lines[-1] = line._replace(
                name=line.name + (", ReLU" if isinstance(probe.layer, nn.ReLU) else ", norm"),
                forward=line.forward + probe.forward_seconds,
                backward=line.backward + probe.backward_seconds,
            )
    return lines
