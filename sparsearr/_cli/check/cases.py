"""The table of what `check` runs on both devices. A new family adds lines here, and a function to `calls`."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import sparsearr as sa

from . import calls
from .inputs import Inputs

FLOATS = ("float32", "float64", "float16", "bfloat16")
SITES = 1500
"""About how many sites a case has: several tiles of rows, but too few to fill a card."""


class Case(NamedTuple):
    """`run` gives arrays, grids and tensors, in any nest of dictionaries, lists and tuples.

    `precision` is a float type or "tf32". `size` multiplies the number of sites.
    """

    name: str
    run: Callable[[Inputs], Any]
    precision: str = "float32"
    size: int = 1


def _cases(
    name: str, function: Any, *args: Any, types: tuple[str, ...] = (), size: int = 1, **options: Any
) -> list[Case]:
    """`function(inputs, *args, **options)` in each of the types, or else in float32."""

    def run(on: Inputs, **more: Any) -> Any:
        return function(on, *args, **options, **more)

    return [
        Case(f"{name}, {kind}", functools.partial(run, tf32=True) if kind == "tf32" else run, kind, size)
        for kind in types
    ] or [Case(name, run, size=size)]


_MAIN = ("float32", "float16")  # one type for the FMA kernels, and one for the tensor cores
CASES = [
    *_cases("hash table", calls.hash_table),
    *_cases("unique", calls.unique),
    *_cases("grid", calls.grid),
    *_cases("voxelize by mean", calls.voxelize, "mean", types=FLOATS),
    *_cases("voxelize by max", calls.voxelize, "max"),
    *_cases("voxelize by mode", calls.voxelize_labels),
    *_cases("groups of points", calls.point_groups),
    *_cases("pooling", calls.pools, types=_MAIN),
    *_cases("sets of sites", calls.site_sets),
    *_cases("dense volumes", calls.volumes),
    *_cases("batches", calls.batches),
    *_cases("interpolate and splat", calls.interpolation),
    *_cases("deformable sampling", calls.sampling, types=_MAIN),
    *_cases("deformable conv", calls.deform_conv),
    *_cases("CSR matrices and graphs", calls.csr),
    *_cases("correlate and label", calls.fields),
    *_cases("map on the same sites", calls.kernel_map, 3),
    *_cases("map with a stride", calls.kernel_map, 3, stride=2, expand=True),
    *_cases("map, transposed", calls.kernel_map, 2, stride=2, transposed=True),
    *_cases("map of far-flung sites", calls.kernel_map, 3, 2**30),
    *_cases("conv 32 to 64", calls.conv, 32, 64, types=(*FLOATS, "tf32")),
    *_cases("conv 3 to 21", calls.conv, 3, 21, types=_MAIN),
    *_cases("conv 96 to 128", calls.conv, 96, 128, 2, types=_MAIN),
    *_cases("conv on many sites", calls.conv, 32, 64, types=(*_MAIN, "tf32"), size=64),
    *_cases("conv with a stride", calls.conv, 16, 32, 2, stride=2, types=_MAIN),
    *_cases("conv in groups", calls.conv, 32, 48, groups=2, types=_MAIN),
    *_cases("conv, depthwise", calls.conv, 24, 24, groups=24, types=_MAIN),
    *_cases("conv, transposed", calls.conv, 32, 16, 2, sa.conv_transpose, stride=2, types=_MAIN),
    *_cases("conv by a table", calls.conv_by_table),
    *_cases(
        "dense conv",
        calls.dense_conv,
        sa.dense.conv,
        (3, 3, 3, 16, 24),
        padding=1,
        channels_last=True,
        types=_MAIN,
    ),
    *_cases("dense conv, transposed", calls.dense_conv, sa.dense.conv_transpose, (16, 24, 3, 2), stride=2),
    *_cases("batch norm and relu", calls.batch_norm, types=FLOATS),
    *_cases("row by row layers", calls.row_by_row, types=_MAIN),
    *_cases("arithmetic", calls.arithmetic, types=("float32", "bfloat16")),
    *_cases("layers and optimisers", calls.training),
    *_cases("curves", calls.curves),
    *_cases("detection", calls.detection),
    *_cases("sorting", calls.sorting, types=("float32", "float64")),
]
