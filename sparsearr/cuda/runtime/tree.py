"""Launching the kernels of `tree.cuh`."""

from typing import Any

from numpy.typing import DTypeLike

from ..._interface.types import Array, Segments
from ..arrays import empty
from .launch import Kernel

FAN = 64  # as FAN_BITS in tree.cuh
_FEWEST_NODES = 4  # a level with fewer is not worth its launch


class ShortSegments(Segments):
    """Segments of fewer than `FAN` members each, which no node of the tree could serve."""


def over_tree(
    kernel: Kernel, segments: tuple[Array, Array], values: Array, node_type: DTypeLike, *rest: Any
) -> None:
    """Launch a kernel for each level of the tree, and then for the segments."""
    starts, members = segments
    size, length, channels = len(starts) - 1, len(members), values.shape[1]
    levels: list[int] = []
    deep = size and not isinstance(segments, ShortSegments)
    while deep and (width := length // FAN ** (len(levels) + 1)) >= _FEWEST_NODES:
        levels.append(width)
    arrays = starts, members, values, empty((sum(levels), channels), node_type)
    for done, tasks in enumerate([*levels, size]):
        kernel.over(tasks * channels, channels, size, length, done, done == len(levels), *arrays, *rest)
