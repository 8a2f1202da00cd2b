"""Sparse convolution: a mask-sorted implicit matrix product. Tiles are chosen by shape, never by timing."""

import functools
from typing import Any, NamedTuple

import numpy as np

from .._interface.conv import ACTIVATIONS, NO_EPILOGUE, Epilogue
from .._interface.types import Array, ceil_div
from .arrays import assign, astype, contiguous, counters, empty
from .conv_weight import weight_gradient as weight_gradient
from .maps import TILE, Pairs, plan
from .operands import TENSOR_CAPABILITY, TENSOR_TYPES, Ints, arithmetic, in_pieces, layout, matrices, wide
from .runtime.gpu import Card, address, card
from .runtime.launch import FLOATS, HALVES, PIECE, Kernel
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
    if pairs.merge is not None:  # the input gradient through a caller's table
        assert bias is None and out is None and epilogue is NO_EPILOGUE
        parts = forward(
            pairs._replace(merge=None), astype(x, wide(x.dtype)), weight, None, groups, transposed, tf32
        )
        return astype(segment_sum(pairs.merge, parts), x.dtype)
    (taps, rows), given = pairs.table.shape, x.dtype
    method = _method(card(), given, weight.dtype, weight.shape, weight.strides, groups, transposed, tf32)
    kernel, dtype, sums, channels, columns, depth, width, blocks_per_tile, room, as_given, in_place = method
    out = empty((rows, groups * columns), given) if out is None else out
    bias = None if bias is None else astype(bias, sums)
    if channels == columns == 1:
        _run_depthwise(pairs, x, weight, bias, epilogue, out)
        return out
    if not rows:
        return out

    if not as_given or address(x) % PIECE:
        x, _ = in_pieces(astype(x, dtype), groups)
    if in_place and address(weight) % PIECE == 0:
        strides, row_major = in_place
    else:
        weight, strides, row_major = matrices(weight, dtype, groups, transposed)
    y = out if out.dtype in (dtype, sums) else empty(out.shape, dtype)
    blocks, slices, partial, arrivals = -(-rows // TILE) * blocks_per_tile, 1, None, None
    if blocks < room and taps * depth >= 8 * _STEPS_PER_SLICE:
        slices = min(2 * room // blocks, taps * depth // (4 * _STEPS_PER_SLICE), _MAX_SLICES)
        partial, arrivals = empty(slices * blocks * TILE * width, sums), counters(room)
    finish = _NO_FINISH if epilogue is NO_EPILOGUE else _epilogue_arguments(epilogue, dtype)
    stored = (*strides, groups, taps, channels, columns, pairs.flipped)
    arguments = (x, weight, stored, bias, *finish, *plan(pairs), rows, partial, arrivals, *_targets(x, y))
    tensor = kernel is _on_tensor_cores
    kernel.launch((blocks, slices), _THREADS, *arguments, WIDTH=width, TENSOR=tensor, ROW_MAJOR=row_major)
    if y is not out:
        assign(out, y)
    return out


class _Method(NamedTuple):
    """What a convolution's types and weight decide, whatever its map."""

    kernel: Kernel
    dtype: np.dtype  # that the operands are read in
    sums: np.dtype
    channels: int  # of a group's input
    columns: int  # of a group's output
    depth: int  # the pieces that hold `channels`
    width: int
    blocks_per_tile: int
    multiprocessors: int
    as_given: bool  # whether features that are aligned can be read where they lie
    in_place: tuple[Ints, bool] | None  # as in `operands.Matrices`, if the weight needs not even a new view


@functools.lru_cache(1024)
def _method(
    gpu: Card,
    features: np.dtype,
    stored: np.dtype,
    shape: Ints,
    strides: Ints,
    groups: int,
    transposed: bool,
    tf32: bool,
) -> _Method:
    dtype, tensor = arithmetic(features, tf32, gpu)
    channels, columns = shape[-2], shape[-1] // groups
    channels, columns = (columns, channels) if transposed else (channels, columns)
    depth, width = ceil_div(channels * dtype.itemsize, PIECE), block_width(columns, dtype, tensor)
    axes, _, in_place = layout(shape, strides, stored.itemsize, groups, transposed)
    return _Method(
        _on_tensor_cores if tensor else _on_plain_cores,
        *(dtype, wide(dtype), channels, columns, depth, width, groups * ceil_div(columns, width)),
        gpu.multiprocessors,
        features == dtype and depth * PIECE == channels * dtype.itemsize,
        in_place if axes == () and stored == dtype else None,
    )


def fold_norm(mean: Array, var: Array, eps: float, weight: Array, bias: Array) -> Array:
    affine = empty((3, len(mean)), wide(mean.dtype))
    _fold_norm.over(len(mean), mean, var, eps, weight, bias, affine)
    return affine


def block_width(columns: int, dtype: np.dtype, tensor: bool) -> int:
    """The channels of a block. Reading a tile's inputs again costs about as much as 32 channels more."""
    widths = _TENSOR_WIDTHS if tensor else _PLAIN_WIDTHS["double" if dtype.itemsize == 8 else "float"]
    return min(widths, key=lambda width: ceil_div(columns, width) * (width + 32))


def _run_depthwise(
    pairs: Pairs, x: Array, weight: Array, bias: Array | None, epilogue: Epilogue, y: Array
) -> None:
    (taps, rows), channels = pairs.table.shape, x.shape[1]
    weight = astype(contiguous(weight), x.dtype if weight.dtype == x.dtype else wide(x.dtype))
    whole = channels % 4 == 0 and address(x) % 16 == 0 and address(weight) % 16 == 0
    finish = bias, *_epilogue_arguments(epilogue, x.dtype)
    arguments = x, weight, *finish, pairs.table, taps, pairs.flipped, rows, channels, whole, *_targets(x, y)
    _depthwise.over(rows * ceil_div(channels, 4), *arguments)


def _epilogue_arguments(epilogue: Epilogue, dtype: np.dtype) -> tuple[Any, ...]:
    """The arguments of both kernels from `affine` to `slope`, where `T` is `dtype`."""
    affine, residual, activation, slope = epilogue
    return affine, None if residual is None else astype(residual, dtype), ACTIVATIONS.index(activation), slope


_NO_FINISH = _epilogue_arguments(NO_EPILOGUE, np.dtype(np.float32))


def _targets(x: Array, y: Array) -> tuple[Array | None, Array | None]:
    """A kernel's `y` and `wide_y`. It writes the one that it is given."""
    return (y, None) if y.dtype == x.dtype else (None, y)
