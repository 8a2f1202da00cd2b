"""Sets of sites as runs along an axis, whose cost follows a solid's surface. See `_interface/runs.py`."""

import numpy as np

from .._core import checks, memory
from .._core.backends import CPU, Backend
from .._core.frames import Frame
from .._interface.runs import Runs
from .._interface.types import Array, Box


def numbered(backend: Backend, ends: Array) -> Runs:
    """The runs with these ends."""
    arrays = backend.arrays
    starts = arrays.full(1, 0, np.int64)
    if len(ends):
        lengths = arrays.apply(np.subtract, ends[:, 1, -1], ends[:, 0, -1])
        starts = arrays.concatenate([starts, arrays.apply(np.cumsum, lengths)], 0, np.int64)
    return Runs(ends, starts, int(arrays.to_host(starts[-1:])[0]))


def along(backend: Backend, sites: Array, box: Box, column: int) -> tuple[Runs, Array]:
    """The runs of some sites along a column, which they have last, and the sites' rows in that order."""
    columns = [*range(column), *range(column + 1, sites.shape[1]), column]
    if column != sites.shape[1] - 1:
        sites = backend.arrays.concatenate([sites[:, c : c + 1] for c in columns], 1, np.int32)
    low, high = (tuple(corner[c] for c in columns) for corner in box)
    order = backend.sites.sort_order(sites, (low, high))
    return numbered(backend, backend.runs.encode(sites, order)), order


def steps_of(offsets: np.ndarray) -> np.ndarray:
    """Distinct, sorted `(K, D)` offsets as steps, on the host."""
    sites = CPU.arrays.full((len(offsets), 1 + offsets.shape[1]), 0, np.int32)
    sites[:, 1:] = offsets
    steps = CPU.runs.encode(sites, CPU.arrays.arange(len(sites)))
    steps[:, 1, -1] -= 1
    return steps


def box_of(backend: Backend, ends: Array) -> Box:
    """The box of the sites of some runs."""
    low, high = backend.sites.bounds(ends.reshape(2 * len(ends), ends.shape[2]))
    return low, (*high[:-1], high[-1] - (len(ends) > 0))


def _holds(limit: Box, box: Box) -> bool:
    return all(a <= b and c <= d for a, b, c, d in zip(limit[0], *box, limit[1], strict=True))


def clipped(backend: Backend, ends: Array, limit: Box) -> Array:
    """The parts of the runs that lie within `limit`."""
    if not len(ends) or _holds(limit, box_of(backend, ends)):
        return ends
    arrays, (low, high) = backend.arrays, np.array(limit, np.int64)
    past = (np.arange(len(low)) == len(low) - 1).astype(np.int64)
    first = arrays.apply(np.maximum, ends[:, :1], arrays.from_host(low))
    stop = arrays.apply(np.minimum, ends[:, 1:], arrays.from_host(high + past))
    inside = arrays.apply(np.greater_equal, arrays.apply(np.subtract, stop, first), arrays.from_host(past))
    kept = arrays.nonzero(arrays.apply(np.all, inside, axis=2))
    return arrays.gather_rows(arrays.concatenate([first, stop], 1, np.int64), kept)


def require_sites(backend: Backend, count: int, site_bytes: int, advice: str) -> None:
    """Refuse a result of at least `count` sites, if it cannot be held."""
    what = f"a result of {min(count, 2**63):,} sites or more"
    if count > checks.INT32_MAX:
        raise ValueError(f"{what} is beyond the limit of {checks.INT32_MAX:,} rows; {advice}")
    memory.require(backend, count * site_bytes, what, advice)


def require_int32(frame: Frame, box: Box) -> None:
    """Refuse an unbounded result that leaves int32, since dropping its sites would be silent."""
    if frame.spatial_shape is None and not _holds(frame.limit, box):
        raise ValueError(
            f"the result's coordinates would run from {box[0][1:]} to {box[1][1:]}, outside int32; "
            "shift x towards 0"
        )
