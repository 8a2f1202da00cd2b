"""Reading a tensor as a mask, and a caller's structuring element."""

from typing import Any

import numpy as np

from ..._core import checks, dtypes, internal
from ..._core.tensor import SparseTensor, tensor
from ..._interface.types import Array


def one_channel(x: Any, name: str) -> SparseTensor:
    if (channels := tensor(x, name).features.shape[1]) != 1:
        raise ValueError(
            f"{name} must have one channel, not {channels}; choose one, as in "
            f"{name}.with_features({name}.features[:, 0])"
        )
    return x


def foreground(x: SparseTensor, channel: int = 0) -> Array:
    """The int32 rows where a channel is not zero, in sorted order of their sites. NaN is not zero."""
    arrays, order = internal.backend(x).arrays, internal.sort_order(x.grid)
    column = arrays.contiguous(x.features[:, channel : channel + 1])
    return arrays.gather_rows(order, arrays.nonzero(arrays.gather_rows(column, order)))


def structuring_element(structure: Any, ndim: int) -> np.ndarray:
    """A boolean array on the host."""
    values = checks.host_copy(structure, "structure")
    if values.ndim != ndim or not values.size:
        raise ValueError(f"structure must have {ndim} axes, as x has, and not shape {values.shape}")
    mask = values.astype(dtypes.wide(values.dtype), copy=False) != 0
    checks.integer(np.count_nonzero(mask), "the number of True elements in structure", 0, checks.MAX_TAPS)
    return mask
