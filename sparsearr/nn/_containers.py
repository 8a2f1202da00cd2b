"""Layers made of layers."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

import sparsearr as sa

from .._autodiff.numpy_rules.shapes import concatenate
from ._function import Function
from ._fusion import NO_TAIL, Tail, chain, run
from ._layer import Layer, Margin
from ._own_vjp import takes


class _Container(Layer):
    def __init__(self, children: Mapping[str, Any]) -> None:
        super().__init__()
        for name, child in children.items():
            if not isinstance(child, Layer):
                advice = "unpack it with *" if isinstance(child, list | tuple) else "see sa.nn.Function"
                advice = f"call it, as in {child.__name__}()" if isinstance(child, type) else advice
                raise TypeError(f"layer {name} must be an sa.nn layer, not {child!r}; {advice}")
            if not name or "." in name:
                raise ValueError(f"a layer's name must not be empty or hold a dot, as {name!r} does")
        self.children = dict(children)

    def _output(self, *inputs: Any, **options: Any) -> Any:
        """A subclass's own `vjp` serves only for gradients."""
        return self.forward(*inputs, **options)


class Sequential(_Container):
    """Layers applied in turn. The options of a call go to the last.

    `net[0]` or `net["head"]` is one of them, and the slice `net[:-1]` shares all but the last.

    A convolution, a `BatchNorm` and a `ReLU` or `LeakyReLU` in a row are fused into one kernel in inference,
    with the sum of any `Residual` that ends between them. float32 and float64 results keep their bits.

    Parameters
    ----------
    *layers : Layer
        Named by position. One may stand in several places, and then shares its parameters.
    **named : Layer
        Those that follow, named by keyword.

    Examples
    --------
    >>> net = nn.Sequential(nn.Linear(2, 8), nn.ReLU(), head=nn.Linear(8, 3))
    >>> net(np.float32([[1, 2]])).shape
    (1, 3)
    """

    def __init__(self, *layers: Layer, **named: Layer) -> None:
        children = {str(place): layer for place, layer in enumerate(layers)} | named
        if not children or len(children) != len(layers) + len(named):
            raise ValueError(
                f"{type(self).__name__} needs at least one layer, and a name for each of its own"
            )
        super().__init__(children)

    def __len__(self) -> int:
        return len(self.children)

    def __iter__(self) -> Iterator[Layer]:
        return iter(self.children.values())

    def __getitem__(self, key: int | str | slice) -> Layer:
        if isinstance(key, slice):
            return Sequential(**dict(list(self.children.items())[key]))
        return self.children[key] if isinstance(key, str) else list(self)[key]

    def forward(self, x: Any, **options: Any) -> Any:
        return self._forward_with(x, NO_TAIL, options)

    def _forward_with(self, x: Any, tail: Tail, options: Mapping[str, Any]) -> Any:
        return chain(list(self), x, tail, options)

    def _needs(self, margin: Margin) -> Margin:
        for layer in reversed(list(self)):
            margin = layer._needs(margin)
        return margin

    def _scales(self) -> list[np.ndarray]:
        scales = [np.ones(1, object)]
        for layer in self:
            scales += [scales[-1] * scale for scale in layer._scales()]
        return scales


class Hourglass(Sequential):
    """An encoder and decoder: a `Sequential` whose last layer goes back `onto=` the sites of the input.

    Parameters
    ----------
    *layers, **named : Layer
        As for `Sequential`. The last must take `onto=`, as `ConvTranspose` and `Unpool` do.

    See Also
    --------
    Concat, UNet

    Examples
    --------
    >>> x = sa.SparseTensor([[0, 0, 0], [0, 0, 1], [2, 2, 2]], np.float32([[1, 2], [3, 4], [5, 6]]))
    >>> nn.Hourglass(nn.MaxPool(2), nn.Unpool(2))(x).features.tolist()
    [[3.0, 4.0], [3.0, 4.0], [5.0, 6.0]]
    """

    def __init__(self, *layers: Layer, **named: Layer) -> None:
        super().__init__(*layers, **named)
        last = self[-1]
        while isinstance(last, Sequential) and not isinstance(last, Hourglass):
            last = last[-1]
        if isinstance(last, Hourglass) or (isinstance(last, Function) and not takes(last._function, "onto")):
            raise ValueError(
                f"an Hourglass must end with a layer that takes onto=, such as ConvTranspose or Unpool, not "
                f"{type(last).__name__}; put what follows that layer after the Hourglass"
            )

    def _forward_with(self, x: Any, tail: Tail, options: Mapping[str, Any]) -> Any:
        return super()._forward_with(x, tail, dict(onto=x, **options))

    def _needs(self, margin: Margin) -> Margin:
        return np.maximum(super()._needs(margin), margin)


class _Branches(_Container):
    """`body(x)` joined with `shortcut(x)`, or with `x` itself."""

    def __init__(self, body: Layer, shortcut: Layer | None = None) -> None:
        super().__init__({"body": body} if shortcut is None else {"body": body, "shortcut": shortcut})

    def _shortcut(self, x: Any) -> Any:
        return self.children["shortcut"](x) if "shortcut" in self.children else x

    def _needs(self, margin: Margin) -> Margin:
        shortcut = self.children.get("shortcut")
        near = margin if shortcut is None else shortcut._needs(margin)
        return np.maximum(self.children["body"]._needs(margin), near)

    def _scales(self) -> list[np.ndarray]:
        return [scale for layer in self.children.values() for scale in layer._scales()]


class Concat(_Branches):
    """A skip connection by concatenation: the channels of `x` or `shortcut(x)`, then those of `body(x)`.

    It takes tensors, or plain `(..., C)` arrays.

    Parameters
    ----------
    body : Layer
        It must keep the sites, or all axes but the last. It gets the options of a call.
    shortcut : Layer, optional

    See Also
    --------
    Residual, Hourglass

    Examples
    --------
    >>> nn.Concat(nn.ReLU())(np.float32([[-1, 2]]))
    array([[-1.,  2.,  0.,  2.]], dtype=float32)
    """

    def forward(self, x: Any, **options: Any) -> Any:
        far, near = self.children["body"](x, **options), self._shortcut(x)
        tensors = isinstance(near, sa.SparseTensor) or isinstance(far, sa.SparseTensor)
        return sa.concatenate([near, far]) if tensors else concatenate([near, far], -1)


class Residual(_Branches):
    """A residual connection: `x + body(x)`, or `shortcut(x) + body(x)`.

    It takes tensors, or plain `(..., C)` arrays.

    Parameters
    ----------
    body : Layer
        It must keep the sites. It gets the options of a call.
    shortcut : Layer, optional
        Needed if the body changes the number of channels.

    See Also
    --------
    ResidualBlock, Concat

    Examples
    --------
    >>> nn.Residual(nn.ReLU())(np.float32([[-1, 2]]))
    array([[-1.,  4.]], dtype=float32)
    """

    def forward(self, x: Any, **options: Any) -> Any:
        return self._forward_with(x, NO_TAIL, options)

    def _forward_with(self, x: Any, tail: Tail, options: Mapping[str, Any]) -> Any:
        body, own = self.children["body"], Tail(residual=lambda: self._shortcut(x))
        both = own.then(tail)
        return tail(run(body, x, own, options)) if both is None else run(body, x, both, options)
