"""Layers made of layers. Their pullbacks chain those of their children."""

import inspect
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

import sparsearr as sa

from .._interface.types import Array
from ._arrays import add
from ._function import Function
from ._layer import Layer, Margin, Pullback, wanted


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
        seen: dict[int, str] = {}
        for name, layer in self.layers().items():
            if layer.weights and seen.setdefault(id(layer), name) != name:
                raise ValueError(f"{seen[id(layer)]} and {name} are one layer; make a new one for each place")


class Sequential(_Container):
    """Layers applied in turn. They are named by position or by keyword: `net[0]`, `net["head"]`.

    net = nn.Sequential(nn.Conv(4, 16), nn.ReLU(), head=nn.Linear(16, 5))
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

    def __call__(self, x: Any, **options: Any) -> Any:
        """Each activation is freed once the next is made. `options` go to the last layer."""
        *layers, last = self
        for layer in layers:
            x = layer(x)
        return last(x, **options)

    def vjp(self, x: Any, **options: Any) -> tuple[Any, Pullback]:
        steps = []
        for place, (name, layer) in enumerate(self.children.items(), 1):
            x, backward = layer.vjp(x, **options if place == len(self) else {})
            steps.append((name, backward))

        def pullback(grad: Array, wrt: Collection[str] | None = None) -> tuple[Any, dict[str, Array]]:
            inner = None if wanted(wrt)[1] else ("x",)
            grads: dict[str, Array] = {}
            for name, backward in reversed(steps):
                grad, own = _back(backward, grad, wrt if name == steps[0][0] else inner)
                grads = _within(name, own) | grads
            return grad, grads

        return x, pullback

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
    """A `Sequential` that ends on the sites it began with: its last layer is called with `onto=` the input.

    Hourglass(Conv(16, 32, 2, stride=2), Conv(32, 32), ConvTranspose(32, 16, 2, stride=2))
    """

    def __init__(self, *layers: Layer, **named: Layer) -> None:
        super().__init__(*layers, **named)
        last = self[-1]
        while isinstance(last, Sequential) and not isinstance(last, Hourglass):
            last = last[-1]
        if isinstance(last, Hourglass) or (isinstance(last, Function) and not _takes_onto(last._function)):
            raise ValueError(
                f"an Hourglass must end with a layer that takes onto=, such as ConvTranspose or Unpool, not "
                f"{type(last).__name__}; put what follows that layer after the Hourglass"
            )

    def __call__(self, x: Any, **options: Any) -> Any:
        return super().__call__(x, onto=x, **options)

    def vjp(self, x: Any, **options: Any) -> tuple[Any, Pullback]:
        return super().vjp(x, onto=x, **options)

    def _needs(self, margin: Margin) -> Margin:
        return np.maximum(super()._needs(margin), margin)


class _Branches(_Container):
    """`body(x)` joined with `shortcut(x)`, or with `x` itself."""

    def __init__(self, body: Layer, shortcut: Layer | None = None) -> None:
        super().__init__({"body": body} if shortcut is None else {"body": body, "shortcut": shortcut})

    @staticmethod
    def _join(near: Any, far: Any) -> tuple[Any, Any]:
        """The output, and the function from its gradient to those of the shortcut's and the body's."""
        joined, backward = sa.concatenate.vjp([near, far])
        return joined, lambda grad: backward(grad)[0]

    def __call__(self, x: Any, **options: Any) -> Any:
        far = self.children["body"](x, **options)
        return self._join(self.children["shortcut"](x) if "shortcut" in self.children else x, far)[0]

    def vjp(self, x: Any, **options: Any) -> tuple[Any, Pullback]:
        far, body = self.children["body"].vjp(x, **options)
        near, shortcut = self.children["shortcut"].vjp(x) if "shortcut" in self.children else (x, None)
        y, split = self._join(near, far)

        def pullback(grad: Array, wrt: Collection[str] | None = None) -> tuple[Any, dict[str, Array]]:
            d_near, d_far = split(grad)
            d_x, grads = _back(body, d_far, wrt)
            d_near, more = (d_near, {}) if shortcut is None else _back(shortcut, d_near, wrt)
            grads = _within("body", grads) | _within("shortcut", more)
            return None if d_x is None else add(d_x, d_near), grads

        return y, pullback

    def _needs(self, margin: Margin) -> Margin:
        shortcut = self.children.get("shortcut")
        near = margin if shortcut is None else shortcut._needs(margin)
        return np.maximum(self.children["body"]._needs(margin), near)

    def _scales(self) -> list[np.ndarray]:
        return [scale for layer in self.children.values() for scale in layer._scales()]


class Concat(_Branches):
    """The channels of `x`, or of `shortcut(x)`, and then those of `body(x)`.

    wider = nn.Concat(nn.Conv(16, 8))  # 24 channels
    """


class Residual(_Branches):
    """`x + body(x)`, or `shortcut(x) + body(x)`.

    block = nn.Residual(nn.Conv(16, 32), nn.Linear(16, 32))
    """

    @staticmethod
    def _join(near: Any, far: Any) -> tuple[Any, Any]:
        tensors = isinstance(far, sa.SparseTensor)
        widths = [np.shape(getattr(part, "features", part))[-1] for part in (near, far)]
        if widths[0] != widths[1]:
            raise ValueError(
                f"a Residual's body gives {widths[1]} channels, but its input has {widths[0]}; give it "
                f"a shortcut such as Linear({widths[0]}, {widths[1]})"
            )
        with np.errstate(all="ignore"):
            return near + far if tensors else add(far, near), lambda grad: (grad, grad)


def _takes_onto(function: Any) -> bool:
    arguments = inspect.signature(function).parameters.values()
    return any(argument.name == "onto" or argument.kind is argument.VAR_KEYWORD for argument in arguments)


def _back(pullback: Pullback, grad: Array, wrt: Collection[str] | None) -> tuple[Any, dict[str, Array]]:
    """A user's own pullback need not take `wrt` until it is asked for less than everything."""
    return pullback(grad) if wrt is None else pullback(grad, wrt=wrt)


def _within(name: str, grads: Mapping[str, Array]) -> dict[str, Array]:
    return {f"{name}.{key}": grad for key, grad in grads.items()}
