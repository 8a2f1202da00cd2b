"""What boxes and anchors share: greedy suppression, and the checks of its options."""

import math
import numbers

import numpy as np

from .._core import checks, memory
from .._core.backends import Backend
from .._interface.types import Array


def surviving_rows(
    backend: Backend,
    data: Array,
    counts: Array,
    columns: tuple[int, int, int],
    *,
    threshold: float,
    max_candidates: int,
    max_kept: int,
    per_class: bool,
    compact: bool,
) -> Array:
    """The row numbers of `non_max_suppression`, from checked arguments."""
    if threshold <= 0:
        return backend.detection.leading_rows(counts, data.shape[1], max_kept)
    order = backend.sorting.argsort(backend.arrays.copy(data[:, :, columns[1]]), True, counts)
    shapes = backend.overlaps.upright(data, order, counts, max_candidates, columns, per_class, False)
    below = np.nextafter(data.dtype.type(threshold), data.dtype.type(0))  # to exceed it is to reach the other
    return suppress(backend, shapes, order, float(below), max_kept, compact)[0]


def suppress(
    backend: Backend, shapes: Array, order: Array, threshold: float, max_kept: int, compact: bool = True
) -> tuple[Array, Array]:
    """The back end's suppression, for any threshold."""
    if threshold < 0:  # even boxes that lie apart exceed it, so the first drops all the others
        threshold, max_kept = 0.0, min(max_kept, 1)
    return backend.suppression.suppress(shapes, order, threshold, max_kept, compact)


def rounded_threshold(threshold: float, name: str, dtype: np.dtype) -> float:
    """A threshold, rounded to the type of what it is compared with. It may be infinite."""
    if not (isinstance(threshold, numbers.Real) and abs(threshold) == math.inf):
        threshold = checks.real(threshold, name)
    with np.errstate(over="ignore"):
        return float(np.float64(threshold).astype(dtype))


def at_most(value: int, name: str, size: int) -> int:
    """How many of `size` a limit leaves, where 0 or less means no limit."""
    value = checks.integer(value, name, -checks.INT64_MAX, checks.INT64_MAX)
    return min(value, size) if value > 0 else size


def require_boxes(backend: Backend, batch: int, size: int, row_bytes: int) -> None:
    """Refuse more boxes than can be numbered, or than fit with the order and the tree that go with them."""
    if size > checks.INT32_MAX:
        raise ValueError(f"an image has {size:,} boxes, and the limit is {checks.INT32_MAX:,}")
    what = f"the work on {batch:,} images of {size:,} boxes"
    memory.require(backend, batch * size * (row_bytes + 64), what, "pass fewer at a time")
