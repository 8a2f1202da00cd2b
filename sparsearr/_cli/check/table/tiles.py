"""Work in tiles and threads."""

import sparsearr as sa

from ..entries import Group, call

GROUPS = [
    Group(
        "tiles and threads",
        tests_only={
            "map_tiles": lambda on: call(
                sa.map_tiles, sa.relu, on.points(), 1.0, on.rows(), tile=(4, 4), halo=1, progress=False
            ),
            "set_num_threads": lambda on: call(sa.set_num_threads, 1),
        },
    ),
]
