"""Marching cubes on sparse sites. A cube has the centres of eight cells for its corners.

Each edge between two cells that the level crosses gets one vertex, which its four cubes share. Two cubes cut
the face between them in the same way, so the mesh is closed.
"""

import functools
import itertools

import numpy as np

from ..._core import checks, internal
from ..._core.backends import CPU
from ..._core.tensor import SparseTensor
from ..._interface.types import Array
from ._masks import one_channel

_CORNERS = np.array(list(itertools.product((0, 1), repeat=3)))
_BITS = (4, 2, 1)  # what a step along each axis adds to a corner's number
_EDGES = [(corner, corner + bit) for bit in _BITS for corner in range(8) if not corner & bit]
# A vertex stays this part of an edge from its ends, so that none coincide where a value equals the level.
_MARGIN = 1e-6


def isosurface(x: SparseTensor, level: float) -> tuple[Array, Array]:
    """Make a triangle mesh of the surface where a 3-D field crosses a level, by marching cubes.

    The values lie at the cells' centres, and are 0 at absent sites and beyond a `spatial_shape`. The mesh is
    welded and closed. The work is done on the host.

    Parameters
    ----------
    x : SparseTensor
        Three axes, one batch entry, and one channel of finite values.
    level : float
        The surface parts the sites where `x > level` from the rest. For a mask, give 0.5.

    Returns
    -------
    vertices : ndarray
        `(V, 3)` float64 positions in space, on `x`'s device.
    faces : ndarray
        `(F, 3)` int32 rows of `vertices`. They run anticlockwise as seen from the low side, so that normals
        point outward from the high values.

    See Also
    --------
    sparsearr.write_mesh : Save the result.
    gaussian_filter : Smooth a mask first.

    Examples
    --------
    >>> vertices, faces = sa.ndimage.isosurface(sa.SparseTensor([[0, 0, 0]], np.float32([1])), 0.5)
    >>> vertices.shape, faces.shape
    ((6, 3), (8, 3))
    """
    arrays, level = internal.backend(one_channel(x, "x")).arrays, checks.real(level, "level")
    if x.ndim != 3:
        raise ValueError(f"x must have 3 axes, not {x.ndim}")
    if x.batch_size != 1:
        raise ValueError(f"x has {x.batch_size:,} batch entries, but a mesh is of one; use sa.unstack(x)")
    stored = np.append(arrays.to_host(x.features), np.zeros(1, x.dtype))  # row -1 is any absent site
    values = stored.astype(np.float64)
    if not np.isfinite(values).all():
        raise ValueError("x must be finite, but holds NaN or infinity; keep x[np.isfinite(x)], or clip it")
    with np.errstate(over="ignore"):  # in x's own type, where a stored 0.1 is not above the level 0.1
        high = stored > level
    grid = internal.grid_on(x.grid, CPU).replace()  # the caller's grid keeps no index

    # One end of a crossed edge is on the other side of the level from 0, and so is present.
    rows = np.flatnonzero(high != high[-1])
    sites, points, cubes, edges = grid.coords[rows].astype(np.int64), [], [], []
    for axis, sign in itertools.product(range(3), (-1, 1)):
        step = sign * np.eye(3, dtype=np.int64)[axis]
        beside = grid.lookup(sites + step)
        crossed = np.flatnonzero(high[beside] == high[-1])
        near, far = values[rows[crossed]] / 2, values[beside[crossed]] / 2  # halved, so as not to overflow
        with np.errstate(all="ignore"):
            part = np.fmin(np.fmax((level / 2 - near) / (far - near), _MARGIN), 1 - _MARGIN)
        points.append(sites[crossed] + part[:, None] * step)
        four = np.arange(4 * axis, 4 * axis + 4)
        lower_ends = sites[crossed] + np.minimum(step, 0)
        cubes.append((lower_ends[:, None] - _CORNERS[[_EDGES[edge][0] for edge in four]]).reshape(-1, 3))
        edges.append(np.tile(four.astype(np.int8), len(crossed)))

    repeated = np.concatenate(cubes)
    first, cube_of, _ = CPU.sites.unique(repeated)
    vertex_on = np.empty((len(first), len(_EDGES)), np.int32)
    vertex_on[cube_of, np.concatenate(edges)] = np.arange(len(repeated)) // 4
    origins = repeated[first]
    cases = sum(high[grid.lookup(origins + corner)] << k for k, corner in enumerate(_CORNERS))
    triangles = _triangles()[cases]
    cube, place = np.nonzero(triangles[:, :, 0] >= 0)
    faces = vertex_on[cube[:, None], triangles[cube, place]]
    with np.errstate(over="ignore"):  # as in `Grid.centers`
        vertices = (np.concatenate(points) + 0.5) * x.voxel_size + x.origin
    return arrays.from_host(vertices), arrays.from_host(faces)


@functools.cache
def _triangles() -> np.ndarray:
    """For each of the 256 sets of high corners, up to five triangles of edge numbers, and then -1."""
    sides: list[tuple[int, ...]] = []  # the corners of each face, anticlockwise from outside
    for axis, bit in enumerate(_BITS):
        u, v = _BITS[(axis + 1) % 3], _BITS[(axis + 2) % 3]
        sides += [(0, v, u + v, u), (bit, bit + u, bit + u + v, bit + v)]
    table = np.full((256, 5, 3), -1, np.int8)
    for case in range(256):
        triangles = [triangle for loop in _loops(case, sides) for triangle in _fan(loop, sides)]
        table[case, : len(triangles)] = np.reshape(triangles, (-1, 3))
    return table


def _loops(case: int, sides: list[tuple[int, ...]]) -> list[list[int]]:
    """The closed paths of crossed edges. On each face, a cut goes round each stretch of high corners."""
    following = {}
    for side in sides:
        steps = [(a, b) for a, b in itertools.pairwise((*side, side[0])) if (case >> a ^ case >> b) & 1]
        crossed = [_EDGES.index((min(step), max(step))) for step in steps]
        for k, (_, corner) in enumerate(steps):
            if case >> corner & 1:
                following[crossed[k]] = crossed[(k + 1) % len(crossed)]
    loops = []
    while following:
        loop = [min(following)]
        while (edge := following.pop(loop[-1])) != loop[0]:
            loop.append(edge)
        loops.append(loop)
    return loops


def _fan(loop: list[int], sides: list[tuple[int, ...]]) -> list[tuple[int, int, int]]:
    """Triangles about a vertex from which no diagonal lies in a face, where the next cube may have it too."""
    apex, *rim = next(
        turned
        for turned in (loop[k:] + loop[:k] for k in range(len(loop)))
        if not any({*_EDGES[turned[0]], *_EDGES[edge]} <= {*side} for edge in turned[2:-1] for side in sides)
    )
    return [(apex, a, b) for a, b in itertools.pairwise(rim)]
