"""The dot product of two rows."""

from ._jit import In, inline
from ._lanes import lane_sum
from ._simd import fma, lanes, load, splat


@inline
def dot(left: In, i: int, right: In, j: int) -> float:
    """`left[i] @ right[j]`, summed in each lane and then across the lanes."""
    total, width = splat(left, 0), left.shape[1]
    for c in range(0, width, lanes(left)):
        total = fma(load(left, i, c, width), load(right, j, c, width), total)
    return lane_sum(total)
