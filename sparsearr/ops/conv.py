"""Sparse convolution and its transpose."""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from .. import _backend, _checks, _room, _types
from .._backend import Array, Backend
from .._gradients import Backward, differentiable
from .._kernel_map import KernelMap, kernel_map
from .._links import Link
from .._tensor import SparseTensor, tensor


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
    """Convolve plain `(N_in, Cin)` features along a `KernelMap`, or along a table like its `neighbors()`."""
    backend = _backend.of(kmap=kmap, features=features, weight=weight, bias=bias)
    layer = _Layer.checked(
        backend, _checks.features(features, "features", backend), weight, bias, groups, tf32
    )
    link, up, rows = _route(kmap, layer)
    y = layer.forward(link, up, rows)
    return y, lambda grad, wrt: layer.backward(link, up, grad, "features" in wrt, wrt)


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

    `wrt` chooses among `"features"`, `"weight"` and `"bias"`, and the others are `None`.
    """
    chosen = _checks.wanted(wrt, ("features", "weight", "bias"))
    backend = _backend.of(kmap=kmap, features=features, weight=weight, grad=grad)
    layer = _Layer.checked(
        backend, _checks.features(features, "features", backend), weight, None, groups, tf32
    )
    link, up, rows = _route(kmap, layer)
    grad = backend.arrays.astype(
        _checks.shaped(grad, "grad", backend, (rows, layer.weight.shape[-1])), layer.dtype
    )
    d_features, d_weight, _ = layer.backward(link, up, grad, "features" in chosen, chosen)
    return d_features, d_weight, layer.bias_gradient(grad, layer.weight.dtype) if "bias" in chosen else None


class _Layer(NamedTuple):
    """Checked arrays of one convolution, in the types that they came in, and the type of its result."""

    backend: Backend
    features: Array
    weight: Array
    bias: Array | None
    groups: int
    tf32: bool
    dtype: np.dtype

    @classmethod
    def checked(
        cls, backend: Backend, features: Array, weight: Any, bias: Any, groups: int, tf32: bool
    ) -> "_Layer":
        weight, groups = _checks.array(weight, "weight", backend), _checks.integer(groups, "groups", 1)
        if weight.ndim < 3 or weight.size == 0:
            raise ValueError(
                f"weight must have shape (*kernel_size, Cin // groups, Cout), not {weight.shape}"
            )
        depth, channels = weight.shape[-2:]
        if depth * groups != features.shape[1] or channels % groups:
            raise ValueError(
                f"weight of shape {weight.shape} does not fit {features.shape[1]} input channels in {groups} "
                "group(s): it must be (*kernel_size, Cin // groups, Cout), and groups must divide Cout"
            )
        bias = None if bias is None else _checks.shaped(bias, "bias", backend, (channels,))
        dtype = _types.promote(*(array.dtype for array in (features, weight, bias) if array is not None))
        return cls(backend, features, weight, bias, groups, _checks.flag(tf32, "tf32"), dtype)

    def forward(self, link: Link, up: bool, rows: int) -> Array:
        shape = rows, self.weight.shape[-1]
        _room.require_array(self.backend, shape, self.dtype, "use fewer rows or output channels")
        x = self.backend.arrays.astype(self.features, self.dtype)
        return self.backend.conv.forward(
            link.pairs(up), x, self._matrices(), self.bias, self.groups, False, self.tf32
        )

    def backward(
        self, link: Link, up: bool, grad: Array, for_input: bool, wrt: frozenset[str]
    ) -> tuple[Any, ...]:
        backend, astype = self.backend, self.backend.arrays.astype
        d_x = d_weight = d_bias = None
        if for_input:
            d_x = backend.conv.forward(
                link.pairs(not up), grad, self._matrices(), None, self.groups, True, self.tf32
            )
            d_x = astype(d_x, _types.of_gradient(self.features.dtype, self.dtype))
        if "weight" in wrt:
            d_weight = backend.conv_weight.gradient(
                link.pairs(up), astype(self.features, self.dtype), grad, self.groups, self.tf32
            )
            d_weight = astype(d_weight, _types.of_parameter_gradient(self.weight.dtype, self.dtype))
            d_weight = d_weight.reshape(self.weight.shape)
        if "bias" in wrt and self.bias is not None:
            d_bias = self.bias_gradient(grad, self.bias.dtype)
        return d_x, d_weight, d_bias

    def bias_gradient(self, grad: Array, like: np.dtype) -> Array:
        sums = self.backend.norms.column_sums(grad)
        return self.backend.arrays.astype(sums, _types.of_parameter_gradient(like, self.dtype))

    def _matrices(self) -> Array:
        return self.weight.reshape(math.prod(self.weight.shape[:-2]), *self.weight.shape[-2:])


def _on_tensor(
    x: SparseTensor, weight: Any, bias: Any, groups: int, tf32: bool, taps: Any, options: dict[str, Any]
) -> tuple[SparseTensor, Backward]:
    backend = _backend.of(x=tensor(x, "x"), weight=weight, bias=bias)
    layer = _Layer.checked(backend, x.features, weight, bias, groups, tf32)
    size = layer.weight.shape[:-2]
    if len(size) != (x.ndim if taps is None else 1):
        form = f"{x.ndim} kernel axes, as x has," if taps is None else "one axis of taps"
        raise ValueError(
            f"weight must have {form} before its two channel axes, not shape {layer.weight.shape}"
        )
    kmap = kernel_map(x.grid, size if taps is None else None, taps=taps, **options)
    link, up, rows = _route(kmap, layer)
    y = SparseTensor._of(kmap.output, layer.forward(link, up, rows))
    return y, lambda grad, wrt: layer.backward(link, up, grad, "x" in wrt, wrt)


def _route(kmap: Any, layer: _Layer) -> tuple[Link, bool, int]:
    """Check a map or a table against a layer. Gives its link, its direction and its output's length."""
    backend, size, rows = layer.backend, layer.weight.shape[:-2], len(layer.features)
    if isinstance(kmap, KernelMap):
        if rows != len(kmap.input):
            raise ValueError(f"features has {rows} rows, but the map's input has {len(kmap.input)}")
        _require_taps(size, len(kmap._geometry.taps), kmap._geometry.kernel_size)
        return kmap._link, kmap._transposed, len(kmap.output)
    if hasattr(kmap, "_backend") or kmap is None:
        raise TypeError(f"kmap must be a KernelMap or a table of neighbours, not {type(kmap).__name__}")
    table = _checks.index(kmap, "the table of neighbours", backend, rows, ndim=2)
    _require_taps(size, _checks.integer(table.shape[1], "the number of taps", 1, _checks.MOST_TAPS), None)
    return Link(backend, backend.maps.from_table(table), backend.arrays.arange(rows)), False, len(table)


def _require_taps(size: tuple[int, ...], taps: int, kernel_size: tuple[int, ...] | None) -> None:
    if math.prod(size) != taps or (kernel_size is not None and size not in ((taps,), kernel_size)):
        raise ValueError(f"weight has taps of shape {size}, but the map has {kernel_size or (taps,)}")
