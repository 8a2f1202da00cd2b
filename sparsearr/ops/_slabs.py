"""The geometry of dense convolution, and cutting a volume into slabs whose maps are small.

A volume is a matrix with a row for each cell. It has four axes here: the batch, fillers, and its own.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from .._core import checks
from .._core.backends import Backend, Pairs
from .._core.geometry import Ints
from .._interface.types import IntPerAxis, ceil_div

Padding: TypeAlias = IntPerAxis | Literal["SAME", "VALID", "same", "valid"]

_AXES = 4


class Axis(NamedTuple):
    """Tap `t` brings input `(o * stride + t * step + offset) / divisor` to output `o`, if that is a cell.

    One of `stride` and `divisor` is 1.
    """

    inputs: int
    outputs: int
    taps: int = 1
    stride: int = 1
    step: int = 1
    offset: int = 0
    divisor: int = 1

    def reversed(self) -> "Axis":
        """The same pairs, with inputs and outputs exchanged."""
        return Axis(self.outputs, self.inputs, self.taps, self.divisor, -self.step, -self.offset, self.stride)

    def part(self, start: int, stop: int) -> tuple[int, "Axis"]:
        """The first input that outputs `start:stop` can reach, and the axis of those inputs and outputs."""
        offset, span = self.offset + start * self.stride, (self.taps - 1) * self.step
        low, high = offset + min(0, span), offset + max(0, span) + (stop - 1 - start) * self.stride
        first = min(max(0, ceil_div(low, self.divisor)), self.inputs)
        last = min(max(first, high // self.divisor + 1), self.inputs)
        offset -= first * self.divisor
        return first, self._replace(inputs=last - first, outputs=stop - start, offset=offset)


def spatial_axes(
    size: Ints,
    kernel: Ints,
    stride: IntPerAxis,
    padding: Padding,
    dilation: IntPerAxis,
    output_padding: IntPerAxis,
    transposed: bool,
) -> list[Axis]:
    """Check a caller's geometry, for data and a kernel of these sizes."""
    ndim = len(size)
    checks.integer(math.prod(kernel), "the number of taps", 1, checks.MAX_TAPS)
    stride = checks.per_axis(stride, "stride", ndim, 1)
    dilation = checks.per_axis(dilation, "dilation", ndim, 1)
    extras = checks.per_axis(output_padding, "output_padding", ndim, 0)
    extents = [d * (k - 1) + 1 for k, d in zip(kernel, dilation, strict=True)]
    sides, axes = padding_sides(padding, extents), []
    for i, (n, k, s, d, extent) in enumerate(zip(size, kernel, stride, dilation, extents, strict=True)):
        low, high = sides[i], sides[ndim + i]
        if extras[i] >= max(s, d):
            raise ValueError(
                f"output_padding must be less than the stride or the dilation, but on axis {i} it is "
                f"{extras[i]} and they are {s} and {d}"
            )
        if transposed:
            axes.append(Axis((n - 1) * s + extent - low - high + extras[i], n, k, s, d, -low).reversed())
        else:
            axes.append(Axis(n, (n + low + high - extent) // s + 1, k, s, d, -low))
        if axes[-1].outputs < 1:
            raise ValueError(
                f"the output would have no cells on spatial axis {i}, where data has {n}, the kernel spans "
                f"{extent} and the padding is ({low}, {high}); pad {'less' if transposed else 'more'}"
            )
    return axes


def padding_sides(padding: Padding, extents: list[int]) -> Ints:
    """The cells before each axis, and then the cells after each."""
    ndim = len(extents)
    if isinstance(padding, str):
        if padding.upper() not in ("SAME", "VALID"):
            raise ValueError(f"padding must be 'SAME', 'VALID' or integers, not {padding!r}")
        if padding.upper() == "VALID":
            return (0,) * 2 * ndim
        return *(extent // 2 for extent in extents), *((extent - 1) // 2 for extent in extents)
    count = ndim if (listed := checks.length(padding)) is None else listed
    if count not in (ndim, 2 * ndim):
        raise ValueError(
            f"padding must be one integer, {ndim} (one for each axis) or {2 * ndim} (all the low sides, "
            f"then all the high sides), not {padding!r}"
        )
    return checks.per_axis(padding, "padding", count, 0) * (2 * ndim // count)


def slabs(backend: Backend, axes: list[Axis]) -> Iterator[tuple[Pairs, slice, slice]]:
    """Cover the output of `axes`, the batch's first. Gives a slab's pairs, input rows and output rows.

    Rows in the pairs count from the start of those slices, so slabs that meet the borders alike share a map.
    Those come one after another, and the whole order is set by shape alone.
    """
    axes = [axes[0], *[Axis(1, 1)] * (_AXES - len(axes)), *axes[1:]]
    if not all(axis.outputs for axis in axes):
        return
    max_rows = max(1, backend.volumes.SLAB // math.prod(axis.taps for axis in axes))
    pitches = [math.prod(axis.inputs for axis in axes[i + 1 :]) for i in range(_AXES)]
    shapes: list[dict[Axis, list[tuple[int, int]]]] = []
    for i, axis in enumerate(axes):
        inner = math.prod(later.outputs for later in axes[i + 1 :])
        count = ceil_div(axis.outputs, max(1, max_rows // inner))
        length = ceil_div(axis.outputs, count)
        shapes.append({})
        for start in range(0, axis.outputs, length):
            first, part = axis.part(start, min(start + length, axis.outputs))
            shapes[i].setdefault(part, []).append((first * pitches[i], start * inner))

    for box in itertools.product(*shapes):
        pairs = backend.volumes.pairs(np.array(box, np.int64), np.array(pitches, np.int64))
        last = sum((axis.inputs - 1) * pitch for axis, pitch in zip(box, pitches, strict=True))
        inputs = last + 1 if all(axis.inputs for axis in box) else 0
        outputs = math.prod(axis.outputs for axis in box)
        for corners in itertools.product(*(shape[axis] for shape, axis in zip(shapes, box, strict=True))):
            source, target = map(sum, zip(*corners, strict=True))
            yield pairs, slice(source, source + inputs), slice(target, target + outputs)
