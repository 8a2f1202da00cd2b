"""Dense convolution and its transpose: the sparse kernels, on one slab of the volume after another."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .._autodiff.rules import Backward, differentiable
from .._core import backends, checks, dtypes, memory
from .._core.backends import Backend
from .._interface.conv import NO_EPILOGUE, Epilogue
from .._interface.types import Array, ArrayLike, IntPerAxis
from ._slabs import Axis, Padding, slabs, spatial_axes


@differentiable("data", "weight", "bias")
def conv(
    data: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: IntPerAxis = 1,
    padding: Padding = 0,
    dilation: IntPerAxis = 1,
    groups: int = 1,
    channels_last: bool = False,
    relu: bool = False,
    out_dtype: DTypeLike | None = None,
) -> tuple[Array, Backward]:
    """Convolution of a dense array with 1 to 3 spatial axes, as PyTorch's `conv1d` to `conv3d` compute it.

    With `low` cells of padding before an axis, and a kernel that is not flipped::

        y[o] = bias + sum over t of data[o * stride + t * dilation - low] @ weight[t]

    Parameters
    ----------
    data : array_like
        `(N, Cin, *size)`, or `(N, *size, Cin)` with `channels_last`.
    weight : array_like
        `(Cout, Cin // groups, *kernel)`, or `(*kernel, Cin // groups, Cout)` with `channels_last`.
    bias : array_like, optional
        `(Cout,)`.
    stride : int or sequence of int
        The step between windows.
    padding : int, sequence of int, "SAME" or "VALID"
        The zeros around the data: one number for all sides, one for each axis, or all the low sides and then
        all the high sides, such as `(top, left, bottom, right)`. `"VALID"` adds none. `"SAME"` gives
        `ceil(size / stride)` cells, with any odd cell of padding in front.
    dilation : int or sequence of int
        The distance between neighbouring taps.
    groups : int
        The number of independent groups of channels, as in `sparsearr.conv`.
    channels_last : bool
        Use the second layout above, which is faster.
    relu : bool
        Apply `max(y, 0)` to the result.
    out_dtype : dtype, optional
        The result's float type: that of the arguments by default. Half types are summed in float32 and
        rounded once.

    Returns
    -------
    ndarray
        `Cout` channels in the layout of `data`. An axis of `n` cells becomes
        `(n + low + high - dilation * (k - 1) - 1) // stride + 1`.

    See Also
    --------
    conv_transpose
    sparsearr.conv : Convolution of sparse tensors.

    Notes
    -----
    The pullback of `conv.vjp` gives `(d_data, d_weight, d_bias)`, each in its argument's layout.

    Examples
    --------
    >>> sa.dense.conv(np.float32([[[1, 2, 4]]]), np.ones((1, 1, 3), np.float32), padding="SAME").tolist()
    [[[3.0, 7.0, 6.0]]]
    """
    layout = _Layout.checked(backends.of(data=data, weight=weight, bias=bias), groups, channels_last, False)
    return _convolve(layout, data, weight, bias, (stride, padding, dilation, 0), relu, out_dtype)


@differentiable("data", "weight", "bias")
def conv_transpose(
    data: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: IntPerAxis = 1,
    padding: Padding = 0,
    output_padding: IntPerAxis = 0,
    dilation: IntPerAxis = 1,
    groups: int = 1,
    channels_last: bool = False,
    relu: bool = False,
    out_dtype: DTypeLike | None = None,
) -> tuple[Array, Backward]:
    """Transposed convolution (deconvolution) of a dense array with 1 to 3 spatial axes.

    With `low` cells cropped from the start of an axis, and the bias added last::

        y[i * stride + t * dilation - low] += data[i] @ weight[t]

    Parameters
    ----------
    data : array_like
        `(N, Cin, *size)`, or `(N, *size, Cin)` with `channels_last`.
    weight : array_like
        `(Cin, Cout // groups, *kernel)`, or `(*kernel, Cin // groups, Cout)` with `channels_last`.
    bias : array_like, optional
        `(Cout,)`.
    stride : int or sequence of int
        The upsampling factor.
    padding : int, sequence of int, "SAME" or "VALID"
        The cells to crop from the output, in any form that `conv` takes.
    output_padding : int or sequence of int
        Extra cells at the high end of the output. It must be less than the stride or the dilation.
    dilation, groups, channels_last, relu, out_dtype
        As in `conv`.

    Returns
    -------
    ndarray
        `Cout` channels in the layout of `data`. An axis of `n` cells becomes
        `(n - 1) * stride + dilation * (k - 1) + 1 - low - high + output_padding`.

    See Also
    --------
    conv
    sparsearr.conv_transpose : The same for sparse tensors.

    Notes
    -----
    The pullback of `conv_transpose.vjp` gives `(d_data, d_weight, d_bias)`, each in its argument's layout.

    Examples
    --------
    >>> sa.dense.conv_transpose(np.float32([[[1, 2]]]), np.float32([[[1, 10]]]), stride=2).tolist()
    [[[1.0, 10.0, 2.0, 20.0]]]
    """
    layout = _Layout.checked(backends.of(data=data, weight=weight, bias=bias), groups, channels_last, True)
    return _convolve(layout, data, weight, bias, (stride, padding, dilation, output_padding), relu, out_dtype)


class _Layout(NamedTuple):
    """From a caller's arrays to `(cells, C)` rows and `(taps, Cin // groups, Cout)` matrices, and back."""

    backend: Backend
    groups: int
    channels_last: bool
    transposed: bool

    @classmethod
    def checked(cls, backend: Backend, groups: int, channels_last: bool, transposed: bool) -> _Layout:
        groups = checks.integer(groups, "groups", 1)
        return cls(backend, groups, checks.flag(channels_last, "channels_last"), transposed)

    def sizes(self, data: Array, weight: Array) -> tuple[tuple[int, ...], tuple[int, ...], int]:
        """Check the two against each other. Gives the data's size, the kernel's, and the output channels."""
        if not 3 <= data.ndim <= 5:
            form = "(N, *size, Cin)" if self.channels_last else "(N, Cin, *size)"
            raise ValueError(f"data must have shape {form} with 1 to 3 spatial axes, not {data.shape}")
        if self.channels_last:
            form, size, inputs = "(*kernel, Cin // groups, Cout)", data.shape[1:-1], data.shape[-1]
        else:
            form = "(Cin, Cout // groups, *kernel)" if self.transposed else "(Cout, Cin // groups, *kernel)"
            size, inputs = data.shape[2:], data.shape[1]
        if weight.ndim != data.ndim or not weight.size:
            raise ValueError(
                f"weight must have shape {form} with {len(size)} kernel axes, as data has, and no empty "
                f"axis, not {weight.shape}"
            )
        if self.channels_last:
            kernel, taken, outputs = weight.shape[:-2], weight.shape[-2] * self.groups, weight.shape[-1]
        elif self.transposed:
            kernel, taken, outputs = weight.shape[2:], weight.shape[0], weight.shape[1] * self.groups
        else:
            kernel, taken, outputs = weight.shape[2:], weight.shape[1] * self.groups, weight.shape[0]
        if taken != inputs or inputs % self.groups or outputs % self.groups:
            raise ValueError(
                f"weight of shape {weight.shape} does not fit {inputs} input channels in {self.groups} "
                f"group(s): with channels_last={self.channels_last} it must be {form}, and groups must "
                "divide Cin and Cout"
            )
        return size, kernel, outputs

    def rows(self, volume: Array) -> Array:
        if not self.channels_last:
            volume = self.backend.volumes.transpose(
                volume.reshape(*volume.shape[:2], math.prod(volume.shape[2:]))
            )
        return volume.reshape(math.prod(volume.shape[:-1]), volume.shape[-1])

    def volume(self, rows: Array, shape: tuple[int, ...]) -> Array:
        """The inverse of `rows`, for `shape = (N, *size)`."""
        channels = rows.shape[1]
        if self.channels_last:
            return rows.reshape(*shape, channels)
        planes = self.backend.volumes.transpose(rows.reshape(shape[0], math.prod(shape[1:]), channels))
        return planes.reshape(shape[0], channels, *shape[1:])

    def matrices(self, weight: Array) -> Array:
        if self.channels_last:
            return weight.reshape(-1, *weight.shape[-2:])
        blocks = weight.reshape(self.groups, len(weight) // self.groups, weight.shape[1], -1)
        moved = self.backend.arrays.copy(blocks.transpose((3, 1, 0, 2) if self.transposed else (3, 2, 0, 1)))
        return moved.reshape(*moved.shape[:2], -1)

    def weight(self, matrices: Array, shape: tuple[int, ...]) -> Array:
        """The inverse of `matrices`."""
        if self.channels_last:
            return matrices.reshape(shape)
        blocks = matrices.reshape(*matrices.shape[:2], self.groups, -1)
        moved = blocks.transpose((2, 1, 3, 0) if self.transposed else (2, 3, 1, 0))
        return self.backend.arrays.copy(moved).reshape(shape)


def _convolve(
    layout: _Layout,
    data: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None,
    geometry: tuple[IntPerAxis, Padding, IntPerAxis, IntPerAxis],
    relu: bool,
    out_dtype: DTypeLike | None,
) -> tuple[Array, Backward]:
    backend, astype = layout.backend, layout.backend.arrays.astype
    data, weight = checks.array(data, "data", backend), checks.array(weight, "weight", backend)
    size, kernel, channels = layout.sizes(data, weight)
    bias = None if bias is None else checks.shaped(bias, "bias", backend, (channels,))
    axes = [Axis(len(data), len(data)), *spatial_axes(size, kernel, *geometry, layout.transposed)]
    shape, relu = tuple(axis.outputs for axis in axes), checks.flag(relu, "relu")
    for name, (batch, *lengths) in ("data", (len(data), *size)), ("the output", shape):
        checks.integer(max(batch, 1) * math.prod(lengths), f"the number of cells in {name}", 0)
    operands, dtype = _dtypes(data, weight, bias, out_dtype)

    matrices = layout.matrices(weight)
    epilogue = Epilogue(activation="relu" if relu else None)
    rows = _convolve_slabs(
        layout, axes, astype(layout.rows(data), operands), matrices, bias, False, dtype, epilogue
    )
    y, before_relu = layout.volume(rows, shape), None
    if relu:  # the caller may change the result in place
        before_relu = backend.arrays.copy(rows) if layout.channels_last else rows

    def backward(grad: Array, wrt: frozenset[str]) -> tuple[Any, ...]:
        d_data = d_weight = d_bias = None
        grad = layout.rows(grad)
        if before_relu is not None:
            grad = backend.activations.relu_backward(before_relu, grad)
        # The float32 gradient of a float32 result is not rounded to the operands' half type.
        grad = astype(grad, operands if dtype == operands else dtypes.wide(operands))
        if "data" in wrt:
            back, kind = [axis.reversed() for axis in axes], dtypes.of_gradient(data.dtype, dtype)
            d_data = layout.volume(
                _convolve_slabs(layout, back, grad, matrices, None, True, kind), (len(data), *size)
            )
        if "weight" in wrt:
            d_matrices = _weight_gradient(layout, axes, astype(layout.rows(data), grad.dtype), grad)
            d_matrices = astype(d_matrices, dtypes.of_parameter_gradient(weight.dtype, dtype))
            d_weight = layout.weight(d_matrices, weight.shape)
        if "bias" in wrt and bias is not None:
            d_bias = astype(backend.norms.column_sums(grad), dtypes.of_parameter_gradient(bias.dtype, dtype))
        return d_data, d_weight, d_bias

    return y, backward


def _dtypes(
    data: Array, weight: Array, bias: Array | None, out_dtype: DTypeLike | None
) -> tuple[np.dtype, np.dtype]:
    """The type that operands are multiplied in, which rounds neither of them, and the result's."""
    promoted = dtypes.of_result(data, weight, bias)
    result = promoted if out_dtype is None else checks.dtype(out_dtype, "out_dtype")
    if not dtypes.is_float(result) or not result.isnative:
        raise ValueError(f"out_dtype must be float16, bfloat16, float32 or float64, not {result}")
    if result == dtypes.FLOAT64:
        return result, result
    return promoted if weight.dtype == promoted else dtypes.wide(promoted), result


def _convolve_slabs(
    layout: _Layout,
    axes: list[Axis],
    x: Array,
    matrices: Array,
    bias: Array | None,
    back: bool,
    dtype: np.dtype,
    epilogue: Epilogue = NO_EPILOGUE,
) -> Array:
    """The output rows of `axes`, rounded once to `dtype`. With `back`, the matrices are transposed."""
    backend, groups = layout.backend, layout.groups
    shape = (
        math.prod(axis.outputs for axis in axes),
        matrices.shape[1] * groups if back else matrices.shape[2],
    )
    stored = dtype if dtype == x.dtype else dtypes.wide(x.dtype)
    memory.require_array(backend, shape, stored, "convolve a part of the batch or of the volume at a time")
    y = backend.arrays.empty(shape, stored)
    for pairs, inputs, outputs in slabs(backend, axes):
        backend.conv.forward(pairs, x[inputs], matrices, bias, groups, back, False, y[outputs], epilogue)
    return backend.arrays.astype(y, dtype)


def _weight_gradient(layout: _Layout, axes: list[Axis], x: Array, grad: Array) -> Array:
    backend = layout.backend
    shape = math.prod(axis.taps for axis in axes), x.shape[1] // layout.groups, grad.shape[1]
    d_matrices = None
    for pairs, inputs, outputs in slabs(backend, axes):
        part = backend.conv.weight_gradient(pairs, x[inputs], grad[outputs], layout.groups, False)
        d_matrices = (
            part if d_matrices is None else backend.arrays.apply(np.add, d_matrices, part, out=d_matrices)
        )
    return backend.arrays.full(shape, 0, dtypes.wide(x.dtype)) if d_matrices is None else d_matrices
