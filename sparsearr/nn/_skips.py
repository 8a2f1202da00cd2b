"""Leaving out an update that NaN or infinity would spoil, without waiting for a GPU."""

import warnings
from collections.abc import Sequence

import numpy as np

from .._autodiff.arrays import moved, quietly_on
from .._core import backends, dtypes
from .._interface.types import Array


def all_within(arrays: Sequence[Array], limit: float) -> bool | Array:
    """Whether no value is NaN or beyond `limit` in size. Of arrays on one GPU, it is a 0-D array there."""
    devices = [backends.of(array=array) for array in arrays]
    if len(set(devices)) == 1 and devices[0] is not backends.CPU:
        dtype = dtypes.common(*(array.dtype for array in arrays))
        joined = devices[0].arrays.concatenate([array.reshape(array.size) for array in arrays], 0, dtype)
        with quietly_on(devices[0]):
            return np.all(abs(joined) <= limit)  # type: ignore[return-value]
    on_host = (moved(array, backends.CPU) for array in arrays)
    return all(-limit <= array.min(initial=0) and array.max(initial=0) <= limit for array in on_host)


def counted(skipped: Array | None, sound: Array) -> Array:
    """A GPU's count of skipped updates, after one more that is skipped unless `sound`."""
    with quietly_on(backends.of(flag=sound)):
        return (~sound).astype(np.int64) if skipped is None else skipped + ~sound


def read(skipped: Array | None) -> int:
    """That count on the host. It waits for the GPU."""
    return 0 if skipped is None else int(moved(skipped, backends.CPU))


def warn(count: int, what: str) -> None:
    """`what` has `{}` where the number of steps goes."""
    if count:
        message = what.format(f"{count} step{'s' * (count > 1)}") + "; check the inputs and the learning rate"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
