"""Sparse convolution and its transpose."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from .._autodiff.graph import Adding
from .._autodiff.rules import Backward, differentiable
from .._core import backends, checks, internal
from .._core.convolution import Convolution, Window
from .._core.kernel_map import KernelMap
from .._core.tensor import SparseTensor, tensor
from .._interface.types import Array, ArrayLike, IntPerAxis
from ._types import Sites


@differentiable("x", "weight", "bias")
def conv(
    x: SparseTensor,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: IntPerAxis = 1,
    padding: IntPerAxis | None = None,
    dilation: IntPerAxis = 1,
    groups: int = 1,
    taps: ArrayLike | None = None,
    expand: bool = False,
    onto: Sites | None = None,
    tf32: bool = False,
) -> tuple[SparseTensor, Backward]:
    """Sparse convolution: submanifold by default, and strided or regular on request.

    At stride 1 this is a submanifold convolution: it computes outputs only at the input's own sites, so the
    set of occupied voxels does not grow from layer to layer. Each output is what a dense convolution would
    give there, with absent sites counted as 0. Batch entries never mix.

    Tap `j` of the kernel sits at the offset `t[j] = j * dilation - padding` on each axis, and::

        y[o] = bias + sum over j of x[stride * o + t[j]] @ weight[j]

    Parameters
    ----------
    x : SparseTensor
        The input, with `(N, Cin)` features on `D` spatial axes.
    weight : array_like
        `(*kernel_size, Cin // groups, Cout)`, or `(K, Cin // groups, Cout)` with `taps`. The kernel is not
        flipped.
    bias : array_like, optional
        `(Cout,)`. It is added to every output row, even one that no input reaches.
    stride : int or sequence of int
        The downsampling factor. The output sites are `floor(c / stride)` for each input site `c`, and
        `voxel_size` grows by the same factor. Like `padding` and `dilation`, it may differ by axis.
    padding : int or sequence of int, optional
        How far the window starts before `stride * o`. The default centres it on the stride's cell: 1 for a
        kernel of 3 at stride 1 or 2, and 0 when the kernel's size equals the stride.
    dilation : int or sequence of int
        The distance between neighbouring taps.
    groups : int
        Split the input and output channels into this many equal, consecutive groups. Output group `g` reads
        only input group `g`, so the weight is `groups` times smaller. `groups=Cin` is a depthwise
        convolution, with a `(*kernel_size, 1, Cout)` weight.
    taps : array_like, optional
        `(K, D)` distinct integer offsets `t`, for a kernel that is not a box. It replaces `padding` and
        `dilation`.
    expand : bool
        Give every site whose window holds an input, as a dense convolution and spconv's `SparseConv3d` do.
    onto : Grid or SparseTensor, optional
        Give exactly these sites, in their order. Their voxel size and origin must be what `stride` implies.
    tf32 : bool
        Let a GPU's tensor cores multiply float32 values rounded to 10 bits of mantissa. The CPU ignores it.

    Returns
    -------
    SparseTensor
        `Cout` channels. New sites are sorted, and those outside a bounded grid's new shape are dropped.

    See Also
    --------
    conv_transpose : The way back up to a finer grid.
    conv_forward : The same on plain arrays and a kernel map.
    cross_taps : The `taps` of a cross.
    sparsearr.nn.Conv : A layer that holds the weights.

    Notes
    -----
    The pullback of `conv.vjp` gives `(d_x, d_weight, d_bias)`.

    Examples
    --------
    >>> x = sa.SparseTensor([[0], [1], [5]], np.float32([1, 2, 4]))
    >>> weight = np.ones((3, 1, 1), np.float32)
    >>> y, pullback = sa.conv.vjp(x, weight)
    >>> y.grid is x.grid, y.features.ravel().tolist()
    (True, [3.0, 3.0, 4.0])
    >>> d_x, d_weight, _ = pullback(np.ones_like(y.features))
    >>> d_weight.ravel().tolist()
    [1.0, 7.0, 2.0]
    >>> sa.conv(x, weight, expand=True).coords.ravel().tolist()
    [-1, 0, 1, 2, 4, 5, 6]
    >>> sa.conv(x, weight, stride=2).coords.ravel().tolist()
    [0, 2]
    """
    window = stride, padding, dilation, taps, expand, 0, onto
    return _on_tensor(x, weight, bias, groups, tf32, window, up=False)


@differentiable("x", "weight", "bias")
def conv_transpose(
    x: SparseTensor,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: IntPerAxis = 1,
    padding: IntPerAxis | None = None,
    dilation: IntPerAxis = 1,
    groups: int = 1,
    taps: ArrayLike | None = None,
    output_padding: IntPerAxis = 0,
    onto: Sites | None = None,
    tf32: bool = False,
) -> tuple[SparseTensor, Backward]:
    """Transposed sparse convolution, which upsamples: generative by default, and inverse with `onto`.

    Each input site adds to every site of its window, and the bias is added last::

        y[stride * i + t[j]] += x[i] @ weight[j],  where t[j] = j * dilation - padding

    Parameters
    ----------
    x : SparseTensor
        The input, with `(N, Cin)` features on `D` spatial axes.
    weight : array_like
        `(*kernel_size, Cin // groups, Cout)`, or `(K, Cin // groups, Cout)` with `taps`, as in `conv`.
    bias : array_like, optional
        `(Cout,)`. It is added to every output row, even one that no input reaches.
    stride : int or sequence of int
        The upsampling factor, by which `voxel_size` shrinks.
    padding, dilation : int or sequence of int, optional
        They place the taps as in `conv`. To undo a convolution's geometry, repeat its values.
    groups : int
        The number of independent groups of channels, as in `conv`.
    taps : array_like, optional
        `(K, D)` distinct integer offsets `t`, in place of `padding` and `dilation`.
    output_padding : int or sequence of int
        Extra cells at the high end of a bounded output's `spatial_shape`. It cannot go with `onto`.
    onto : Grid or SparseTensor, optional
        Give exactly these sites, in their order, such as those of a U-Net's skip connection. Going back
        onto an earlier grid reuses the kernel map that led down from it.
    tf32 : bool
        As in `conv`.

    Returns
    -------
    SparseTensor
        `Cout` channels on the sites of `onto`, or else on all the sites reached, sorted.

    See Also
    --------
    conv, unpool, sparsearr.nn.ConvTranspose

    Notes
    -----
    The pullback of `conv_transpose.vjp` gives `(d_x, d_weight, d_bias)`.

    Examples
    --------
    >>> x = sa.SparseTensor([[0], [1], [5]], np.float32([1, 2, 4]))
    >>> weight = np.ones((2, 1, 1), np.float32)
    >>> coarse = sa.conv(x, weight, stride=2)
    >>> sa.conv_transpose(coarse, weight, stride=2).coords.ravel().tolist()
    [0, 1, 4, 5]
    >>> sa.conv_transpose(coarse, weight, stride=2, onto=x).features.ravel().tolist()
    [3.0, 3.0, 4.0]
    """
    window = stride, padding, dilation, taps, False, output_padding, onto
    return _on_tensor(x, weight, bias, groups, tf32, window, up=True)


@differentiable("features", "weight", "bias")
def conv_forward(
    kmap: KernelMap | ArrayLike,
    features: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    groups: int = 1,
    tf32: bool = False,
) -> tuple[Array, Backward]:
    """Sparse convolution of plain arrays, along a kernel map that you hold.

    Parameters
    ----------
    kmap : KernelMap or array_like
        The map, or an `(N_out, K)` integer table like its `neighbors()`: the input row that each tap brings
        to each output row, or -1.
    features : array_like
        `(N_in, Cin)`, or `(N_in,)` for one channel.
    weight : array_like
        `(*kernel_size, Cin // groups, Cout)` or `(K, Cin // groups, Cout)`.
    bias : array_like, optional
        `(Cout,)`.
    groups : int
        The number of independent groups of channels, as in `conv`.
    tf32 : bool
        As in `conv`.

    Returns
    -------
    ndarray
        `(N_out, Cout)`.

    See Also
    --------
    kernel_map, conv_backward, conv

    Notes
    -----
    The pullback of `conv_forward.vjp` gives `(d_features, d_weight, d_bias)`.

    Examples
    --------
    >>> kmap = sa.kernel_map(sa.Grid([[0], [1], [5]]), 3)
    >>> sa.conv_forward(kmap, np.float32([1, 2, 4]), np.ones((3, 1, 1), np.float32)).tolist()
    [[3.0], [3.0], [4.0]]
    """
    backend = backends.of(kmap=kmap, features=features, weight=weight, bias=bias)
    features = checks.features(features, "features", backend)
    convolution = Convolution.checked(backend, features, weight, bias, groups, tf32)
    rulebook, up, rows = convolution.rulebook_of(kmap)
    y = convolution.forward(rulebook, up, rows)
    return y, lambda grad, wrt: convolution.backward(rulebook, up, grad, "features" in wrt, wrt)


def conv_backward(
    kmap: KernelMap | ArrayLike,
    features: ArrayLike,
    weight: ArrayLike,
    grad: ArrayLike,
    *,
    groups: int = 1,
    wrt: Collection[str] | None = None,
    tf32: bool = False,
) -> tuple[Array | None, Array | None, Array | None]:
    """The gradients of `conv_forward`, without running it: the backward pass for another autodiff system.

    Parameters
    ----------
    kmap : KernelMap or array_like
        The map, or its `(N_out, K)` table of neighbours.
    features : array_like
        The `(N_in, Cin)` input of the forward pass.
    weight : array_like
        `(*kernel_size, Cin // groups, Cout)` or `(K, Cin // groups, Cout)`.
    grad : array_like
        The `(N_out, Cout)` gradient of the output.
    groups : int
        The number of independent groups of channels, as in `conv`.
    wrt : collection of {"features", "weight", "bias"}, optional
        The gradients to compute: all by default. The others are `None`.
    tf32 : bool
        As in `conv`.

    Returns
    -------
    d_features : ndarray or None
        `(N_in, Cin)`.
    d_weight : ndarray or None
        In the shape of `weight`.
    d_bias : ndarray or None
        `(Cout,)`.

    See Also
    --------
    conv_forward, kernel_map

    Examples
    --------
    >>> kmap = sa.kernel_map(sa.Grid([[0], [1], [5]]), 3)
    >>> weight, grad = np.ones((3, 1, 1), np.float32), np.ones((3, 1), np.float32)
    >>> d_features, d_weight, d_bias = sa.conv_backward(kmap, np.float32([1, 2, 4]), weight, grad)
    >>> d_features.ravel().tolist(), d_weight.ravel().tolist(), d_bias.tolist()
    ([2.0, 2.0, 1.0], [1.0, 7.0, 2.0], [3.0])
    """
    chosen = checks.wrt_names(wrt, ("features", "weight", "bias"))
    backend = backends.of(kmap=kmap, features=features, weight=weight, grad=grad)
    features = checks.features(features, "features", backend)
    convolution = Convolution.checked(backend, features, weight, None, groups, tf32)
    rulebook, up, rows = convolution.rulebook_of(kmap)
    grad = backend.arrays.astype(
        checks.shaped(grad, "grad", backend, (rows, convolution.weight.shape[-1])), convolution.dtype
    )
    d_features, d_weight, _ = convolution.backward(rulebook, up, grad, "features" in chosen, chosen)
    d_bias = convolution.bias_gradient(grad, convolution.weight.dtype) if "bias" in chosen else None
    return d_features, d_weight, d_bias


def _on_tensor(
    x: SparseTensor,
    weight: ArrayLike,
    bias: ArrayLike | None,
    groups: int,
    tf32: bool,
    window: Window,
    up: bool,
) -> tuple[SparseTensor, Backward]:
    convolution = checked(x, weight, bias, groups, tf32)
    rulebook, grid = convolution.map_on(x.grid, window, up)
    y = internal.new_tensor(grid, convolution.forward(rulebook, up, len(grid)))

    def backward(grad: Array, wrt: frozenset[str], addend: Array | None = None) -> tuple[Any, ...]:
        return convolution.backward(rulebook, up, grad, "x" in wrt, wrt, addend)

    return y, Adding(backward)


def untraced_conv(
    x: SparseTensor, up: bool, options: Mapping[str, Any], /, weight: ArrayLike, bias: ArrayLike | None = None
) -> SparseTensor:
    """`conv`, or if `up` `conv_transpose`, with all the options that its layer holds."""
    convolution = checked(x, weight, bias, options["groups"], options["tf32"])
    expand, extra = (False, options["output_padding"]) if up else (options["expand"], 0)
    window = options["stride"], options["padding"], options["dilation"], options["taps"], expand, extra, None
    rulebook, grid = convolution.map_on(x.grid, window, up)
    return internal.new_tensor(grid, convolution.forward(rulebook, up, len(grid)))


def checked(
    x: SparseTensor, weight: ArrayLike, bias: ArrayLike | None, groups: int, tf32: bool
) -> Convolution:
    """The convolution of a tensor's features, on the one device that holds all three."""
    backend = internal.backend(tensor(x, "x").grid)
    if not (backend.owns(weight) and (bias is None or backend.owns(bias))):
        backends.of(x=backend, weight=weight, bias=bias)
    return Convolution.checked(backend, x.features, weight, bias, groups, tf32)
