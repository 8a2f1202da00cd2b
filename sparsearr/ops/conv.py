"""Sparse convolution and its transpose."""

from collections.abc import Collection
from typing import Any

from .._autodiff.rules import Backward, differentiable
from .._core import backends, checks, internal
from .._core.convolution import Convolution
from .._core.kernel_map import kernel_map
from .._core.tensor import SparseTensor, tensor
from .._interface.types import Array


@differentiable("x", "weight", "bias")
def conv(
    x: SparseTensor,
    weight: Any,
    bias: Any = None,
    *,
    stride: Any = 1,
    padding: Any = None,
    dilation: Any = 1,
    groups: int = 1,
    taps: Any = None,
    expand: bool = False,
    onto: Any = None,
    tf32: bool = False,
) -> tuple[SparseTensor, Backward]:
    """`y[o] = bias + sum over j of x[stride * o + t_j] @ weight[j]`, with `t_j = j * dilation - padding`.

        y = sa.conv(x, weight, bias)
        coarse, pullback = sa.conv.vjp(x, weight, stride=2)

    `weight` is `(*kernel_size, Cin // groups, Cout)`. By default `padding` centres the window on the stride's
    cell. `taps`, a `(K, D)` integer array, gives the `t_j` directly, and `weight` is then
    `(K, Cin // groups, Cout)`.

    The output sites are `floor(c / stride)` of the input's, which at stride 1 is its own grid. With `expand`
    they are all whose window holds an input, and with `onto` those of that grid or tensor.

    `tf32` lets a GPU's tensor cores multiply float32 values rounded to 11 bits. The CPU ignores it.
    """
    options = {"stride": stride, "padding": padding, "dilation": dilation, "expand": expand, "onto": onto}
    return _on_tensor(x, weight, bias, groups, tf32, taps, options)


@differentiable("x", "weight", "bias")
def conv_transpose(
    x: SparseTensor,
    weight: Any,
    bias: Any = None,
    *,
    stride: Any = 1,
    padding: Any = None,
    dilation: Any = 1,
    groups: int = 1,
    taps: Any = None,
    output_padding: Any = 0,
    onto: Any = None,
    tf32: bool = False,
) -> tuple[SparseTensor, Backward]:
    """`y[stride * i + t_j] += x[i] @ weight[j]`, and then the bias. Weights and taps are as in `conv`.

        y = sa.conv_transpose(coarse, weight, stride=2, onto=x)

    The output sites are all those reached, or with `onto` those of that grid or tensor. Going back onto an
    earlier grid reuses the map that led down from it. `output_padding` lengthens a bounded shape.
    """
    options = {"stride": stride, "padding": padding, "dilation": dilation, "onto": onto}
    return _on_tensor(
        x, weight, bias, groups, tf32, taps, options | {"output_padding": output_padding, "transposed": True}
    )


@differentiable("features", "weight", "bias")
def conv_forward(
    kmap: Any, features: Any, weight: Any, bias: Any = None, *, groups: int = 1, tf32: bool = False
) -> tuple[Array, Backward]:
    """Convolve plain `(N_in, Cin)` features along a `KernelMap`, or along a table like its `neighbors()`.

    rows = sa.conv_forward(sa.kernel_map(x, 3), x.features, weight)
    """
    backend = backends.of(kmap=kmap, features=features, weight=weight, bias=bias)
    features = checks.features(features, "features", backend)
    convolution = Convolution.checked(backend, features, weight, bias, groups, tf32)
    rulebook, up, rows = convolution.rulebook_of(kmap)
    y = convolution.forward(rulebook, up, rows)
    return y, lambda grad, wrt: convolution.backward(rulebook, up, grad, "features" in wrt, wrt)


def conv_backward(
    kmap: Any,
    features: Any,
    weight: Any,
    grad: Any,
    *,
    groups: int = 1,
    wrt: Collection[str] | None = None,
    tf32: bool = False,
) -> tuple[Array | None, Array | None, Array | None]:
    """The gradients of `conv_forward`: `(d_features, d_weight, d_bias)`.

        d_features, d_weight, d_bias = sa.conv_backward(kmap, x.features, weight, grad)

    `wrt` chooses among `"features"`, `"weight"` and `"bias"`, and the others are `None`.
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
    x: SparseTensor, weight: Any, bias: Any, groups: int, tf32: bool, taps: Any, options: dict[str, Any]
) -> tuple[SparseTensor, Backward]:
    backend = backends.of(x=tensor(x, "x"), weight=weight, bias=bias)
    convolution = Convolution.checked(backend, x.features, weight, bias, groups, tf32)
    size = convolution.weight.shape[:-2]
    if len(size) != (x.ndim if taps is None else 1):
        form = f"{x.ndim} kernel axes, as x has," if taps is None else "one axis of taps"
        raise ValueError(
            f"weight must have {form} before its two channel axes, not shape {convolution.weight.shape}"
        )
    kmap = kernel_map(x.grid, size if taps is None else None, taps=taps, **options)
    rulebook, up, rows = convolution.rulebook_of(kmap)
    y = internal.new_tensor(kmap.output, convolution.forward(rulebook, up, rows))
    return y, lambda grad, wrt: convolution.backward(rulebook, up, grad, "x" in wrt, wrt)
