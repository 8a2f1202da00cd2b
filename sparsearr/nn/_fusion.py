"""Running a layer and the batch norm, residual and activation after it in fewer passes over the features.

In inference those become a convolution's epilogue. In training, batch norm takes in the residual and a ReLU.
Whatever cannot be fused is called in the ordinary way, so float32 and float64 results keep their bits.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from .._autodiff.arrays import features_of, quietly_on
from .._autodiff.trees import holds
from .._core import backends, dtypes
from .._core.tensor import SparseTensor
from .._core.tracing import Traced
from ..ops._epilogue import Pending, is_like
from ._layer import Layer
from ._rowwise import BatchNorm, LeakyReLU, Linear, ReLU
from ._windows import Conv, ConvTranspose

_CALL, _VJP = Layer.__call__, Layer.vjp
_ACTIVATIONS, _PRODUCTS = (ReLU, LeakyReLU), (Conv, ConvTranspose, Linear)


class Tail(NamedTuple):
    """What follows a layer, in this order.

    `residual()` gives what to add. It is called as late as can be, so that a shortcut runs after its body.
    """

    norm: BatchNorm | None = None
    residual: Callable[[], Any] | None = None
    activation: ReLU | LeakyReLU | None = None

    def then(self, later: "Tail") -> "Tail | None":
        """Both as one, if their steps come in a tail's order."""
        if later is NO_TAIL:
            return self
        first = next((place for place, step in enumerate(later) if step is not None), len(later))
        if any(step is not None for step in self[first:]):
            return None
        return Tail._make(self[:first] + later[first:])

    def __call__(self, x: Any) -> Any:
        norm, residual, activation = self
        near = None if residual is None else residual()
        if norm is not None and isinstance(activation, ReLU) and _can_rectify(norm, x, near):
            return norm._train(x, near, relu=True)
        x = x if norm is None else norm(x)
        x = x if residual is None else _add(near, x)
        return x if activation is None else activation(x)


NO_TAIL = Tail()


def chain(layers: Sequence[Layer], x: Any, tail: Tail, options: Mapping[str, Any]) -> Any:
    """`tail` of the layers in turn. The last of them gets the options."""
    place, absorbable = 0, len(layers) - bool(options)
    while True:
        head, own, place = layers[place], NO_TAIL, place + 1
        if place < absorbable and isinstance(norm := layers[place], BatchNorm) and _is_unmodified(norm):
            own, place = Tail(norm), place + 1
        if place < absorbable and isinstance(last := layers[place], _ACTIVATIONS) and _is_unmodified(last):
            own, place = Tail(own.norm, None, last), place + 1
        if place == len(layers):
            both = own.then(tail)
            return tail(run(head, x, own, options)) if both is None else run(head, x, both, options)
        x = head(x) if own is NO_TAIL else run(head, x, own, {})  # which frees the activation before


def run(layer: Layer, x: Any, tail: Tail, options: Mapping[str, Any]) -> Any:
    """`tail(layer(x, **options))`. A container takes a tail in by having `_forward_with`."""
    if tail is NO_TAIL:
        return layer(x, **options)
    if _is_unmodified(layer) and not _is_out_of_reach(layer, x):
        if hasattr(layer, "_forward_with"):
            return layer._forward_with(x, tail, options)
        if isinstance(layer, BatchNorm) and not options and (both := Tail(layer).then(tail)):
            return both(x)
        if isinstance(layer, _PRODUCTS) and isinstance(x, SparseTensor):
            return _convolve(layer, x, tail, options)
    return tail(layer(x, **options))


def _convolve(
    layer: Conv | ConvTranspose | Linear, x: SparseTensor, tail: Tail, options: Mapping[str, Any]
) -> Any:
    norm = None if tail.norm is None else tail.norm.weights | tail.norm.buffers | tail.norm._options
    if (
        (tail.norm is not None and tail.norm.training)
        or options.keys() - (() if isinstance(layer, Linear) else ("onto",))
        or holds((x, layer.weights, norm, options), Traced)
    ):
        return tail(layer(x, **options))
    arguments: dict[str, Any] = {**layer.weights, **layer._options, **options}
    if isinstance(layer, Linear):
        pending = Pending.linear(x, **arguments)
    else:
        pending = Pending.conv(x, **arguments, transposed=isinstance(layer, ConvTranspose))
    near = None
    if tail.residual is not None:
        near = tail.residual()
        tail = tail._replace(residual=lambda: near)
    y = None if isinstance(near, Traced) else pending.run(norm, near, *_kind(tail.activation))
    return tail(layer(x, **options)) if y is None else y


def _kind(activation: ReLU | LeakyReLU | None) -> tuple[Literal["relu", "leaky_relu"] | None, float]:
    if isinstance(activation, LeakyReLU):
        return "leaky_relu", activation._options["negative_slope"]
    return None if activation is None else "relu", 0.0


def _can_rectify(norm: BatchNorm, x: Any, near: Any) -> bool:
    """Whether the norm's own pass can add `near` and apply ReLU. Half types are rounded after each step."""
    if not (norm.training and isinstance(x, SparseTensor)) or _is_out_of_reach(norm, x):
        return False
    if dtypes.is_half(x.dtype) or not dtypes.is_float(x.dtype):
        return False
    return all(getattr(array, "dtype", None) == x.dtype for array in norm.weights.values()) and (
        near is None or is_like(near, x.grid, x.features.shape[1], x.dtype)
    )


def _is_unmodified(layer: Layer) -> bool:
    """Whether calling it runs only this package's code: no subclass or patch has replaced a step."""
    kind = type(layer)
    return (
        kind.__call__ is _CALL
        and kind.vjp is _VJP
        and getattr(kind.forward, "__globals__", {}).get("__package__") == __package__
        and "forward" not in vars(layer)
    )


def _is_out_of_reach(layer: Layer, x: Any) -> bool:
    """Whether a traced call met the layer itself and not its stand-in, which `Layer.__call__` must see."""
    return isinstance(x, Traced) and id(layer) in x.node.trace.layers


def _add(near: Any, far: Any) -> Any:
    widths = [np.shape(features_of(part))[-1] for part in (near, far)]
    if widths[0] != widths[1]:
        raise ValueError(
            f"a Residual's body gives {widths[1]} channels, but its input has {widths[0]}; give it "
            f"a shortcut such as Linear({widths[0]}, {widths[1]})"
        )
    with quietly_on(backends.of(shortcut=near, body=far)):
        return near + far if isinstance(far, SparseTensor) else far + near
