"""The weight gradient of sparse convolution. Slices of pairs are cut by shape, and added in order."""

from .._interface.types import Array, ceil_div
from .arrays import astype, empty, full
from .maps import Pairs, lists
from .operands import TENSOR_CAPABILITY, TENSOR_TYPES, arithmetic, in_pieces, wide
from .runtime.gpu import card
from .runtime.launch import FLOATS, Kernel

_THREADS = 128
_SIDE = 64
# Most taps have far fewer pairs than rows, so only some of these blocks find work.
_BLOCKS_PER_MULTIPROCESSOR = 16
# A shorter slice cannot pay for storing its sums, and a longer one gathers rounding error.
_SHORTEST, _LONGEST = 256, 16_384

_on_tensor_cores = Kernel(
    "conv_weight.cu", "accumulate", since=TENSOR_CAPABILITY, T=TENSOR_TYPES, TENSOR=(True,)
)
_on_plain_cores = Kernel("conv_weight.cu", "accumulate", T=("float", "double"), TENSOR=(False,))
_depthwise = Kernel("conv_weight.cu", "accumulate_depthwise", T=FLOATS)
_add_used_slices = Kernel("conv_weight.cu", "add_used_slices", T=("float", "double"))


def weight_gradient(pairs: Pairs, x: Array, grad: Array, groups: int, tf32: bool = False) -> Array:
    (taps, rows), depth, channels = pairs.table.shape, x.shape[1] // groups, grad.shape[1]
    if not rows or not len(x):
        return full((taps, depth, channels), 0, wide(x.dtype))
    depthwise, columns = groups == channels == x.shape[1], channels // groups
    blocks = (
        ceil_div(channels, 32) if depthwise else groups * ceil_div(depth, _SIDE) * ceil_div(columns, _SIDE)
    )
    wanted = ceil_div(_BLOCKS_PER_MULTIPROCESSOR * card().multiprocessors, blocks * taps)
    length = min(max(ceil_div(rows, wanted), _SHORTEST), _LONGEST)
    slices, listed = ceil_div(rows, length), lists(pairs)

    partial = empty((slices, taps, depth, channels), wide(x.dtype))
    grid, common = (slices * blocks, taps), (*listed, length, pairs.flipped)
    if depthwise:
        _depthwise.launch(grid, _THREADS, x, grad, *common, channels, partial)
    else:
        dtype, tensor = arithmetic(x.dtype, tf32, card())
        (x, x_pieces), (grad, grad_pieces) = (in_pieces(astype(a, dtype), groups) for a in (x, grad))
        arguments = x, grad, *common, groups, depth, x_pieces, columns, grad_pieces, partial
        (_on_tensor_cores if tensor else _on_plain_cores).launch(grid, _THREADS, *arguments, TENSOR=tensor)
    if slices == 1:
        return partial.reshape(partial.shape[1:])
    result = empty(partial.shape[1:], partial.dtype)
    _add_used_slices.over(
        result.size, partial, depth * channels, listed.starts, length, pairs.flipped, result
    )
    return result
