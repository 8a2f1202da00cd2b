"""Sparse convolution: a mask-sorted implicit matrix product. Tiles are chosen by shape, never by timing."""

import math
from typing import Any

import numpy as np

from .._interface.conv import ACTIVATIONS, NO_EPILOGUE, Epilogue
from .._interface.types import Array, ceil_div
from ._conv_weight import weight_gradient as weight_gradient
from ._operands import TENSOR_CAPABILITY, TENSOR_TYPES, arithmetic, in_pieces, packed, wide
from .arrays import assign, astype, contiguous, empty
from .maps import Pairs, plan
from .runtime.gpu import address, card
from .runtime.launch import FLOATS, Kernel
from .segments import segment_sum

_THREADS = 128
_TENSOR_WIDTHS = (128, 96, 64, 32)
_PLAIN_WIDTHS = {"float": (64, 32), "double": (32,)}
# A part of a split loop gets at least this many steps, to pay for filling its pipeline.
_STEPS_PER_SLICE = 8

_on_tensor_cores = Kernel(
    "conv.cu", "convolve", since=TENSOR_CAPABILITY, T=TENSOR_TYPES, WIDTH=_TENSOR_WIDTHS, TENSOR=(True,)
)
_on_plain_cores = Kernel(
    "conv.cu",
    "convolve",
    T=tuple(_PLAIN_WIDTHS),
    WIDTH=(64, 32),
    TENSOR=(False,),
    where=lambda T, WIDTH, TENSOR: WIDTH in _PLAIN_WIDTHS[T],
)
_add_slices = Kernel("conv.cu", "add_slices", T=FLOATS)
_depthwise = Kernel("conv.cu", "convolve_depthwise", T=FLOATS)
_fold_norm = Kernel("conv.cu", "fold_norm", T=("float", "double"))


def forward(
    pairs: Pairs,
    x: Array,
    weight: Array,
    bias: Array | None,
    groups: int,
    transposed: bool,
    tf32: bool = False,
    out: Array | None = None,
    epilogue: Epilogue = NO_EPILOGUE,
) -> Array:
    weight = contiguous(weight).reshape(math.prod(weight.shape[:-2]), *weight.shape[-2:])
    if pairs.merge is not None:  # only an input gradient, so there is no bias, `out` or epilogue
        parts = forward(
            pairs._replace(merge=None), astype(x, wide(x.dtype)), weight, None, groups, transposed, tf32
        )
        return astype(segment_sum(pairs.merge, parts), x.dtype)
    channels = weight.shape[1] * groups if transposed else weight.shape[2]
    bias = None if bias is None else astype(bias, wide(x.dtype))
    out = empty((pairs.table.shape[1], channels), x.dtype) if out is None else out
    if groups == channels == x.shape[1]:
        _run_depthwise(pairs, x, astype(weight, wide(x.dtype)), bias, epilogue, out)
    elif len(out):
        dtype, tensor = arithmetic(x.dtype, tf32)
        rows, depth = in_pieces(astype(x, dtype), groups)
        y = out if out.dtype in (dtype, wide(dtype)) else empty(out.shape, dtype)
        _run(pairs, rows, packed(weight, dtype, groups, depth, transposed), bias, epilogue, depth, tensor, y)
        if y is not out:
            assign(out, y)
    return out


def fold_norm(mean: Array, var: Array, eps: float, weight: Array, bias: Array) -> Array:
    affine = empty((3, len(mean)), mean.dtype)
    _fold_norm.over(len(mean), mean, var, eps, weight, bias, affine)
    return affine


def block_width(columns: int, dtype: np.dtype, tensor: bool) -> int:
    """The channels of a block. Reading a tile's inputs again costs about as much as 32 channels more."""
    widths = _TENSOR_WIDTHS if tensor else _PLAIN_WIDTHS["double" if dtype.itemsize == 8 else "float"]
    return min(widths, key=lambda width: ceil_div(columns, width) * (width + 32))


def _run(
    pairs: Pairs,
    x: Array,
    weight: Array,
    bias: Array | None,
    epilogue: Epilogue,
    depth: int,
    tensor: bool,
    y: Array,
) -> None:
    (groups, taps, columns, _), rows = weight.shape, pairs.table.shape[1]
    tiles, width = plan(pairs), block_width(columns, x.dtype, tensor)
    blocks = len(tiles.counts) * groups * ceil_div(columns, width)
    slices = 1
    if blocks < card().multiprocessors:
        slices = max(1, min(2 * card().multiprocessors // blocks, taps * depth // (4 * _STEPS_PER_SLICE)))
    partial = empty((slices, *y.shape), wide(x.dtype)) if slices > 1 else None
    targets = _targets(x, y) if partial is None else (None, partial)
    ending = _ending(bias, epilogue, x.dtype) if partial is None else _ending(None, NO_EPILOGUE, x.dtype)
    arguments = x, weight, *ending, *tiles, taps, pairs.flipped, rows, groups, depth, columns, *targets
    kernel = _on_tensor_cores if tensor else _on_plain_cores
    kernel.launch((blocks, slices), _THREADS, *arguments, WIDTH=width, TENSOR=tensor)
    if partial is not None:
        _add_slices.over(y.size, y, partial, slices, *_ending(bias, epilogue, y.dtype), y.shape[1])


def _run_depthwise(
    pairs: Pairs, x: Array, weight: Array, bias: Array | None, epilogue: Epilogue, y: Array
) -> None:
    (taps, rows), channels = pairs.table.shape, x.shape[1]
    whole = channels % 4 == 0 and address(x) % 16 == 0 and address(weight) % 16 == 0
    ending = _ending(bias, epilogue, x.dtype)
    arguments = x, weight, *ending, pairs.table, taps, pairs.flipped, rows, channels, whole, *_targets(x, y)
    _depthwise.over(rows * ceil_div(channels, 4), *arguments)


def _ending(bias: Array | None, epilogue: Epilogue, dtype: np.dtype) -> tuple[Any, ...]:
    """The members of an `Epilogue<T>` in conv.cu, where `T` is `dtype`."""
    residual = None if epilogue.residual is None else astype(epilogue.residual, dtype)
    return bias, epilogue.affine, residual, ACTIVATIONS.index(epilogue.activation), epilogue.slope


def _targets(x: Array, y: Array) -> tuple[Array | None, Array | None]:
    """A kernel's `y` and `wide_y`. It writes the one that it is given."""
    return (y, None) if y.dtype == x.dtype else (None, y)
