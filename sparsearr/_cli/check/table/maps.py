"""Kernel maps."""

import sparsearr as sa

from ..entries import Group, call

GROUPS = [
    Group(
        "map on the same sites",
        check_only={"kernel_map, submanifold": lambda on: call(sa.kernel_map, on.grid, 3)},
        tests_only={
            "kernel_map": lambda on: call(sa.kernel_map, on.grid, (3, 3), stride=(2, 2)),
            "KernelMap.pairs": lambda on: call(sa.kernel_map(on.grid, 3).pairs, 1),
            "KernelMap.to_scipy": lambda on: call(sa.kernel_map(on.grid, 3).to_scipy, on.floats(9)),
            "cross_taps": lambda on: call(sa.cross_taps, (3, 3), 2),
        },
    ),
    Group(
        "map with a stride",
        check_only={
            "kernel_map, expanding": lambda on: call(sa.kernel_map, on.grid, 3, stride=2, expand=True)
        },
    ),
    Group(
        "map, transposed",
        check_only={
            "kernel_map, transposed": lambda on: call(sa.kernel_map, on.grid, 2, stride=2, transposed=True)
        },
    ),
    Group(
        "map of far-flung sites",
        check_only={
            "kernel_map, far apart": lambda on: call(sa.kernel_map, on.new_grid(spread=2**30), 3, stride=2)
        },
    ),
]
