"""Sparse convolution."""

from typing import Any

import sparsearr as sa

from ..entries import FLOATS, SINGLE_AND_HALF, Call, Group, Sample, call
from ..inputs import Inputs


def _conv(inputs: int, outputs: int, size: Any = 3, function: Any = sa.conv, **options: Any) -> Sample:
    def sample(on: Inputs) -> Call:
        weight = on.weight(size, inputs // options.get("groups", 1), outputs)
        return call(function, on.tensor(inputs), weight, on.floats(outputs), tf32=on.tf32, **options)

    return sample


def _wide(title: str, sample: Sample, types: tuple[str, ...] = SINGLE_AND_HALF, size: int = 1) -> Group:
    """Channel counts that choose among the CUDA kernels."""
    return Group(title, types=types, size=size, check_only={"conv": sample})


def _by_taps(on: Inputs) -> Call:
    x = on.tensor(4)
    return call(sa.conv, x, on.floats(5, 2, 6), on.floats(6), groups=2, taps=sa.cross_taps(3, 2), onto=x)


def _by_map(on: Inputs) -> Call:
    kmap = sa.kernel_map(on.grid, 3, stride=2)
    return call(sa.conv_forward, kmap, on.rows(4), on.weight(3, 4, 2), on.floats(2))


def _by_table(on: Inputs) -> Call:
    """Each tap brings the same few inputs to many outputs."""
    table = on.ints(on.side - 1, on.sites, 3, low=-1)
    return call(sa.conv_forward, table, on.floats(on.side, 8), on.floats(3, 8, 8))


def _backward(on: Inputs) -> Call:
    return call(sa.conv_backward, sa.kernel_map(on.grid, 3), on.rows(4), on.weight(3, 4, 2), on.rows(2))


GROUPS = [
    Group("conv by a table", {"conv_forward, table": _by_table}),
    Group(
        "conv of few channels",
        tests_only={
            "conv": _conv(4, 2),
            "conv, expanding": _conv(4, 2, stride=2, padding=(1, 1), expand=True),
            "conv, taps and groups": _by_taps,
            "conv_transpose": _conv(4, 3, (2, 3), sa.conv_transpose, stride=2, padding=1, output_padding=1),
            "conv_forward": _by_map,
            "conv_backward": _backward,
        },
    ),
    _wide("conv 32 to 64", _conv(32, 64), (*FLOATS, "tf32")),
    _wide("conv 3 to 21", _conv(3, 21)),
    _wide("conv 96 to 128", _conv(96, 128, 2)),
    _wide("conv on many sites", _conv(32, 64), (*SINGLE_AND_HALF, "tf32"), size=64),
    _wide("conv with a stride", _conv(16, 32, 2, stride=2)),
    _wide("conv in groups", _conv(32, 48, groups=2)),
    _wide("conv, depthwise", _conv(24, 24, groups=24)),
    Group(
        "conv, transposed",
        types=SINGLE_AND_HALF,
        check_only={"conv_transpose": _conv(32, 16, 2, sa.conv_transpose, stride=2)},
    ),
]
