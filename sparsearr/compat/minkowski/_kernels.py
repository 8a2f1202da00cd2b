"""The shapes of kernels, and the order of their taps."""

import enum
import functools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ...interop._tensors import torch
from .._sites import Ints, per_axis

PerAxis: TypeAlias = int | Sequence[int] | np.ndarray | torch.Tensor


class RegionType(enum.IntEnum):
    """A kernel's shape. `CUSTOM` is refused, as it is by MinkowskiEngine 0.5."""

    HYPER_CUBE = 0
    HYPER_CROSS = 1
    CUSTOM = 2


class KernelGenerator:
    """A kernel's size, stride, dilation and shape. Given to a layer, it overrides the layer's own."""

    def __init__(
        self,
        kernel_size: PerAxis = -1,
        stride: PerAxis = 1,
        dilation: PerAxis = 1,
        is_transpose: bool = False,
        region_type: RegionType = RegionType.HYPER_CUBE,
        region_offsets: torch.Tensor | None = None,
        expand_coordinates: bool = False,
        axis_types: Any = None,
        dimension: int | None = -1,
    ) -> None:
        if dimension is None or dimension < 1:
            raise ValueError(f"dimension must be the number of spatial axes, not {dimension}")
        self.dimension, self.region_type = dimension, RegionType(region_type)
        self.kernel_size = per_axis(kernel_size, "kernel_size", dimension)
        self.kernel_stride = per_axis(stride, "stride", dimension)
        self.kernel_dilation = per_axis(dilation, "dilation", dimension)
        if min(*self.kernel_size, *self.kernel_stride, *self.kernel_dilation) < 1:
            raise ValueError(
                f"kernel_size, stride and dilation must be positive, not {kernel_size, stride, dilation}"
            )
        cross = self.region_type == RegionType.HYPER_CROSS
        if self.region_type == RegionType.CUSTOM or (axis_types is not None and not cross):
            raise NotImplementedError(
                "sparsearr.compat provides cubes and crosses, but no custom or mixed kernel"
            )
        if cross and not all(k % 2 for k in self.kernel_size):
            raise ValueError(f"a cross needs an odd kernel_size, not {kernel_size}")
        self.kernel_volume = 1 + sum(self.kernel_size) - dimension if cross else math.prod(self.kernel_size)

    def __repr__(self) -> str:
        shape = (
            f"kernel_size={self.kernel_size}, stride={self.kernel_stride}, dilation={self.kernel_dilation}"
        )
        return f"KernelGenerator({shape}, region_type={self.region_type.name})"


def taps_of(kernel: KernelGenerator, pooling: bool = False) -> np.ndarray:
    """The `(K, D)` offsets, in steps of the finer tensor stride and in the order of the weights.

    A pool whose size is its stride takes the stride's cell, where an odd convolution would be centred.
    """
    size, dilation = tuple(kernel.kernel_size), tuple(kernel.kernel_dilation)
    if pooling and kernel.kernel_size == kernel.kernel_stride:
        return _box(size, (0,) * len(size), (1,) * len(size))
    if kernel.region_type == RegionType.HYPER_CROSS:
        return _cross(size, dilation)
    return _box(size, tuple(k // 2 if k % 2 else 0 for k in size), dilation)


@functools.cache
def _box(size: Ints, centre: Ints, dilation: Ints) -> np.ndarray:
    """The first axis runs fastest."""
    return (np.indices(size).T.reshape(-1, len(size)) - centre) * dilation


@functools.cache
def _cross(size: Ints, dilation: Ints) -> np.ndarray:
    """The centre, and then each axis in turn, its positive side first."""
    steps = [[*range(1, k // 2 + 1), *range(-(k // 2), 0)] for k in size]
    arms = [step * unit for unit, axis in zip(np.diag(dilation), steps, strict=True) for step in axis]
    return np.array([np.zeros(len(size), int), *arms])
