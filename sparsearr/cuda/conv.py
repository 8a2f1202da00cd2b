"""Sparse convolution: a mask-sorted implicit matrix product. Tiles are chosen by shape, never by timing."""

import functools
from typing import Any

import numpy as np

from .._interface.conv import ACTIVATIONS, NO_EPILOGUE, Epilogue
from .._interface.types import Array, ceil_div
from .arrays import assign, astype, contiguous, counters, empty
from .conv_weight import weight_gradient as weight_gradient
from .maps import TILE, Pairs, plan
from .operands import TENSOR_CAPABILITY, TENSOR_TYPES, Matrices, arithmetic, in_pieces, matrices, wide
from .runtime.gpu import address, card
from .runtime.launch import FLOATS, HALVES, Kernel
from .segments import segment_sum

_THREADS = 128
_TENSOR_WIDTHS = (128, 96, 64, 32)
_PLAIN_WIDTHS = {"float": (64, 32), "double": (32,)}
# A slice of a split loop needs enough steps to pay for filling its pipeline, and one block adds them all.
_STEPS_PER_SLICE, _MAX_SLICES = 8, 8

_on_tensor_cores = Kernel(
    "conv.cu",
    "convolve",
    since=TENSOR_CAPABILITY,
    T=TENSOR_TYPES,
    WIDTH=_TENSOR_WIDTHS,
    TENSOR=(True,),
    ROW_MAJOR=(True, False),
)
_on_plain_cores = Kernel(
    "conv.cu",
    "convolve",
    T=tuple(_PLAIN_WIDTHS),
    WIDTH=(64, 32),
    TENSOR=(False,),
    ROW_MAJOR=(True, False),
    where=lambda T, WIDTH, **_: WIDTH in _PLAIN_WIDTHS[T],
)
_depthwise = Kernel(
    "conv.cu",
    "convolve_depthwise",
    T=FLOATS,
    W=FLOATS,
    where=lambda T, W: W == T or (W == "float" and T in HALVES),
)
_fold_norm = Kernel("conv.cu", "fold_norm", T=FLOATS)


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
    if pairs.merge is not None:  # only an input gradient, so there is no bias, `out` or epilogue
        parts = forward(
            pairs._replace(merge=None), astype(x, wide(x.dtype)), weight, None, groups, transposed, tf32
        )
        return astype(segment_sum(pairs.merge, parts), x.dtype)
    channels = weight.shape[-2] * groups if transposed else weight.shape[-1]
    bias = None if bias is None else astype(bias, wide(x.dtype))
    out = empty((pairs.table.shape[1], channels), x.dtype) if out is None else out
    if groups == channels == x.shape[1]:
        weight = astype(contiguous(weight), x.dtype if weight.dtype == x.dtype else wide(x.dtype))
        _run_depthwise(pairs, x, weight, bias, epilogue, out)
    elif len(out):
        dtype, tensor = arithmetic(x.dtype, tf32)
        y = out if out.dtype == dtype or out.dtype == wide(dtype) else empty(out.shape, dtype)
        weights, finish = (
            matrices(weight, dtype, groups, transposed),
            _epilogue_arguments(bias, epilogue, dtype),
        )
        _run(pairs, astype(x, dtype), weights, finish, groups, tensor, y)
        if y is not out:
            assign(out, y)
    return out


def fold_norm(mean: Array, var: Array, eps: float, weight: Array, bias: Array) -> Array:
    affine = empty((3, len(mean)), wide(mean.dtype))
    _fold_norm.over(len(mean), mean, var, eps, weight, bias, affine)
    return affine


@functools.lru_cache(1024)
def block_width(columns: int, dtype: np.dtype, tensor: bool) -> int:
    """The channels of a block. Reading a tile's inputs again costs about as much as 32 channels more."""
    widths = _TENSOR_WIDTHS if tensor else _PLAIN_WIDTHS["double" if dtype.itemsize == 8 else "float"]
    return min(widths, key=lambda width: ceil_div(columns, width) * (width + 32))


def _run(
    pairs: Pairs, x: Array, weight: Matrices, finish: tuple[Any, ...], groups: int, tensor: bool, y: Array
) -> None:
    (taps, rows), channels, columns = pairs.table.shape, x.shape[1] // groups, y.shape[1] // groups
    (x, depth), width = in_pieces(x, groups), block_width(columns, x.dtype, tensor)
    blocks, room = ceil_div(rows, TILE) * groups * ceil_div(columns, width), card().multiprocessors
    slices, partial, arrivals = 1, None, None
    if blocks < room:
        slices = max(1, min(2 * room // blocks, taps * depth // (4 * _STEPS_PER_SLICE), _MAX_SLICES))
    if slices > 1:
        partial, arrivals = empty(slices * blocks * TILE * width, wide(x.dtype)), counters(room)
    (_on_tensor_cores if tensor else _on_plain_cores).launch(
        (blocks, slices),
        _THREADS,
        *(x, weight.array, *weight.strides, *finish, *plan(pairs), taps, pairs.flipped),
        *(rows, groups, channels, columns, partial, arrivals, *_targets(x, y)),
        WIDTH=width,
        TENSOR=tensor,
        ROW_MAJOR=weight.row_major,
    )


def _run_depthwise(
    pairs: Pairs, x: Array, weight: Array, bias: Array | None, epilogue: Epilogue, y: Array
) -> None:
    (taps, rows), channels = pairs.table.shape, x.shape[1]
    whole = channels % 4 == 0 and address(x) % 16 == 0 and address(weight) % 16 == 0
    finish = _epilogue_arguments(bias, epilogue, x.dtype)
    arguments = x, weight, *finish, pairs.table, taps, pairs.flipped, rows, channels, whole, *_targets(x, y)
    _depthwise.over(rows * ceil_div(channels, 4), *arguments)


def _epilogue_arguments(bias: Array | None, epilogue: Epilogue, dtype: np.dtype) -> tuple[Any, ...]:
    """The arguments of both kernels from `bias` to `slope`, where `T` is `dtype`."""
    residual = None if epilogue.residual is None else astype(epilogue.residual, dtype)
    return bias, epilogue.affine, residual, ACTIVATIONS.index(epilogue.activation), epilogue.slope


def _targets(x: Array, y: Array) -> tuple[Array | None, Array | None]:
    """A kernel's `y` and `wide_y`. It writes the one that it is given."""
    return (y, None) if y.dtype == x.dtype else (None, y)
