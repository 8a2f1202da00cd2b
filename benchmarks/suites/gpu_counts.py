"""What Net asks of a GPU, counted on the emulator: launches, waits, and multiplications by absent rows."""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np

import sparsearr as sa
from sparsearr._cli.demo import net
from sparsearr._cli.demo.probe import probed
from sparsearr.cuda import maps
from sparsearr.cuda.runtime.launch import Kernel
from tests import emulator

from ..harness import Count, Options, check
from ..workloads import tensor

# An H100.
_CARD = {"capability": 90, "multiprocessors": 132}
_PRODUCTS = ("convolve", "accumulate")
_MAX_WORK = {1: 2.3}


@contextlib.contextmanager
def _counting() -> Iterator[Any]:
    """Count the matrix products without running them. No launch depends on the value of a feature."""
    launch = Kernel.launch

    def launch_or_note(kernel: Kernel, *args: Any, **chosen: Any) -> None:
        if kernel.name in _PRODUCTS:
            seen.launches.append(kernel.name)
        else:
            launch(kernel, *args, **chosen)

    with emulator.counting() as seen, mock.patch.object(Kernel, "launch", launch_or_note):
        yield seen


def _counts(what: str, seen: Any, *most: int | None) -> Iterator[Count]:
    """`most` has the targets for launches, sorts and waits."""
    launches, sorts, waits = most
    yield Count(f"{what}: our launches", len(seen.launches), launches)
    yield Count(f"{what}: CuPy calls", len(seen.routines) + seen.uploads)
    yield Count(f"{what}: sorts among those", sum(name.endswith("sort") for name in seen.routines), sorts)
    yield Count(f"{what}: waits", seen.synchronisations, waits)


def network(options: Options) -> Iterator[Count]:
    if reason := emulator.missing():
        print(f"The counts are left out: {reason}")
        return
    scan = options.scan
    with emulator.installed(checked=False, **_CARD) as cupy:
        arrays = cupy.asarray(scan.coords), cupy.asarray(scan.features.astype(np.float16))
        network = net.net().astype(np.float16).to(tensor(*arrays).device)
        watched, probes = probed(network)
        with _counting() as first:
            x = tensor(*arrays)
            y, pullback = watched.vjp(x)
        levels = dict(enumerate({id(probe.after): probe.after for probe in probes}.values(), start=1))
        grad = cupy.zeros(y.features.shape, y.dtype)
        with _counting() as backward:
            pullback(grad)
        with _counting() as again:
            watched.vjp(x)
        with _counting() as fused:
            network(x)

        counts = [
            *_counts("Forward from coordinates", first, 95, 8, len(levels)),
            *_counts("Backward after that", backward, None, None, 0),
            *_counts("Forward on maps that exist", again, 35, 0, 0),
            *_counts("Likewise, fused for inference", fused, 35, 0, 0),
        ]
        for level, grid in levels.items():
            kmap, on_cpu = sa.kernel_map(grid, 3), sa.kernel_map(sa.Grid(cupy.asnumpy(grid.coords)), 3)
            check(f"level {level}'s map", cupy.asnumpy(kmap.neighbors()), on_cpu.neighbors(), 0)
            executed = maps.TILE * int(cupy.asnumpy(maps.plan(kmap._pairs()).counts).sum())
            name = f"Level {level}, {len(grid):,} sites: executed over useful multiplies"
            counts.append(Count(name, executed / kmap.num_pairs, _MAX_WORK.get(level)))
    yield from counts


PARTS = [network]
