"""The little that layers do to plain arrays, on either device."""

import contextlib
import itertools
from typing import Any

import numpy as np

import sparsearr as sa

from .._core import checks
from .._interface.types import Array

Seed = int | np.random.Generator | np.random.SeedSequence | None

_unseeded = itertools.count()


def device_of(array: Any) -> str:
    return f"cuda:{array.device.id}" if hasattr(getattr(array, "device", None), "id") else "cpu"


def current(array: Any) -> contextlib.AbstractContextManager[Any]:
    """The context for arithmetic on an array: CuPy computes on the current device. Neither warns."""
    return np.errstate(all="ignore") if isinstance(array, np.ndarray | np.generic) else array.device


def converted(array: Array, device: str | None = None, dtype: Any = None) -> Array:
    """A copy of its own, on this device and in this type. A tensor of one site does the work."""
    with current(array):
        row = sa.SparseTensor([[0]], array.reshape(1, array.size))
    row = row.astype(array.dtype if dtype is None else dtype)
    return row.to(row.device if device is None else device).features.reshape(array.shape)


def generator(seed: Seed) -> np.random.Generator:
    """With no seed, the next of a fixed series: layers differ, and yet a script repeats."""
    if seed is None:
        return np.random.default_rng(np.random.SeedSequence(0, spawn_key=(next(_unseeded),)))
    message = f"seed must be a non-negative integer or a NumPy Generator, not {seed!r}"
    if not isinstance(seed, int | np.integer | np.random.Generator | np.random.SeedSequence):
        raise TypeError(message)
    if isinstance(seed, int | np.integer) and seed < 0:
        raise ValueError(message)
    return np.random.default_rng(seed)


def normal(seed: Seed, shape: tuple[int, ...], variance: float) -> np.ndarray:
    values = generator(seed).standard_normal(checks.weight_shape(shape), np.float32)
    values *= np.float32(variance**0.5)
    return values
