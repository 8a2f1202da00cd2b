"""Connected components of some of a grid's rows.

Each function takes the rows in sorted order of their sites. It gives an int32 label for every row of the
grid, 0 for those not listed, and the number of components.
"""

import functools
import itertools
import math

import numpy as np

from .._core import internal
from .._core.grid import Grid
from .._interface.types import Array
from . import _runs

# Half of a full neighbourhood in 7 axes. In 16 axes that is 21 million offsets, so a k-d tree takes over.
_MAX_OFFSETS = 3**7 // 2


def by_connectivity(grid: Grid, rows: Array, connectivity: int) -> tuple[Array, int]:
    """Sites touch if they differ by one on at most `connectivity` axes."""
    steps = _neighbourhood(grid.ndim, connectivity)
    return _by_tree(grid, rows, connectivity) if steps is None else _by_steps(grid, rows, steps, True)


def by_structure(grid: Grid, rows: Array, structure: np.ndarray) -> tuple[Array, int]:
    """Sites touch if their offset is True in a symmetric structure, of size 3 on each axis."""
    along_lines = bool(structure.flat[structure.size // 2 + 1])
    return _by_steps(grid, rows, _to_later_lines(np.argwhere(structure) - 1), along_lines)


def _to_later_lines(offsets: np.ndarray) -> np.ndarray:
    """The steps of those sorted offsets that lead to a later line. The rest are their mirror or in a run."""
    return _runs.steps_of(offsets[offsets[:, :-1] @ 3 ** np.arange(offsets.shape[1] - 1)[::-1] > 0])


@functools.cache
def _neighbourhood(ndim: int, connectivity: int) -> np.ndarray | None:
    moves = range(1, connectivity + 1)
    if sum(math.comb(ndim, n) << (n - 1) for n in moves) > _MAX_OFFSETS:
        return None
    units = np.eye(ndim, dtype=np.int64)
    offsets = [
        (1, *signs) @ units[list(axes)]
        for n in moves
        for axes in itertools.combinations(range(ndim), n)
        for signs in itertools.product((-1, 1), repeat=n - 1)
    ]
    return _to_later_lines(np.unique(offsets, axis=0))


def _by_steps(grid: Grid, rows: Array, steps: np.ndarray, along_lines: bool) -> tuple[Array, int]:
    """Unless sites touch `along_lines`, each is a run of its own."""
    backend = internal.backend(grid)
    runs = _runs.numbered(backend, backend.runs.encode(internal.sites(grid), rows, along_lines))
    labels, count = backend.runs.label(runs, backend.arrays.from_host(steps))
    return backend.arrays.scatter_rows(labels, rows, len(grid)), count


def _by_tree(grid: Grid, rows: Array, connectivity: int) -> tuple[Array, int]:
    """On the host. SciPy numbers components in order of their first nodes."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    arrays = internal.backend(grid).arrays
    sites = arrays.to_host(arrays.gather_rows(internal.sites(grid), rows))
    apart = sites * np.array([2.0] + [1.0] * grid.ndim)  # so that no batch entry is beside another
    pairs = KDTree(apart).query_pairs(1, p=np.inf, output_type="ndarray")
    moves = np.zeros(len(pairs), np.int8)
    for column in sites.T:
        moves += column[pairs[:, 0]] != column[pairs[:, 1]]
    pairs = pairs[moves <= connectivity]
    touching = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(sites), len(sites)))
    count, labels = connected_components(touching, directed=False)
    return arrays.scatter_rows(arrays.from_host(labels.astype(np.int32) + 1), rows, len(grid)), int(count)
