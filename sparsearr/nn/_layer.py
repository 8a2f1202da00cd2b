"""What every layer can do."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from fractions import Fraction
from typing import Any, Self

import numpy as np

from .._core import checks
from .._interface.types import Array
from . import _storage
from ._arrays import converted, current, device_of

Pullback = Callable[..., tuple[Array | None, dict[str, Array]]]
Margin = np.ndarray
"""How many sites beyond a tile's two ends are needed: `(2, D)`, or `(2, 1)` for any number of axes."""


class Layer:
    """The base of all layers.

    `y = layer(x)` gives the output alone. `y, pullback = layer.vjp(x)` also gives a function for
    `d_x, grads = pullback(d_y)`, where `grads` has the keys of `layer.parameters()`. With
    `pullback(d_y, wrt="parameters")`, `d_x` is not computed and is `None`.

    A layer holds three dictionaries: its own trainable `weights`, other arrays as `buffers`, and its
    `children`. A subclass fills those in after `super().__init__()`, and defines `vjp`. For tiling, its
    class may define `halo` and `align`, if its output is on its input's sites.
    """

    def __init__(self) -> None:
        self.weights: dict[str, Array] = {}
        self.buffers: dict[str, Array] = {}
        self.children: dict[str, Layer] = {}
        self.training = True

    def __call__(self, x: Any, **options: Any) -> Any:
        return self.vjp(x, **options)[0]

    def vjp(self, x: Any, **options: Any) -> tuple[Any, Pullback]:
        """The output, and the pullback to the gradients of `x` and of the parameters."""
        raise TypeError(f"{type(self).__name__} must define vjp(x)")

    def layers(self) -> dict[str, "Layer"]:
        """This layer, named "", and all those within it by their dotted names, each before its children."""
        if not hasattr(self, "children"):
            raise TypeError(f"{type(self).__name__}.__init__ must call super().__init__()")
        found: dict[str, Layer] = {"": self}
        for name, child in self.children.items():
            found |= {_dotted(name, inner): layer for inner, layer in child.layers().items()}
        for name, value in vars(self).items():
            for item in value if isinstance(value, list | tuple) else [value]:
                if isinstance(item, Layer) and item not in found.values() and item.state():
                    raise TypeError(
                        f"{type(self).__name__}.{name} would be neither trained nor saved; put each layer in "
                        "the dictionary self.children"
                    )
        return found

    def parameters(self) -> dict[str, Array]:
        """The trainable arrays themselves, by dotted name."""
        return {name: arrays[key] for name, arrays, key in self._slots("weights")}

    def state(self) -> dict[str, Array]:
        """The parameters, and buffers such as a batch norm's statistics."""
        return {name: arrays[key] for name, arrays, key in self._slots("weights", "buffers")}

    def set_state(self, state: Mapping[str, Any], *, partial: bool = False) -> Self:
        """Copy values into the layer's own arrays, in place. After an error it is unchanged.

        The names must be those of `state()`, or with `partial` some of them.
        """
        own = self.state()
        require_names(state, own, "state", checks.flag(partial, "partial"))
        new = {}
        for name, value in state.items():
            value = checks.array_on_any_device(value, name)
            if value.shape != own[name].shape:
                raise ValueError(f"{name} has shape {value.shape}, but the layer's has {own[name].shape}")
            new[name] = converted(value, device_of(own[name]), own[name].dtype)
            if not getattr(own[name].flags, "writeable", True):
                raise ValueError(f"the layer's {name} is read-only; give the layer a copy of it")
        for name, value in new.items():
            with current(value):
                own[name][...] = value
        return self

    def save(self, path: Any, metadata: Mapping[str, str] | None = None) -> None:
        """Write `state()` as a safetensors file, whole or not at all, with any strings of your own."""
        _storage.write(path, {name: converted(a, "cpu") for name, a in self.state().items()}, metadata)

    def load(self, path: Any, *, partial: bool = False) -> Self:
        """`set_state` from a safetensors file. With `partial`, arrays that it lacks keep their values."""
        state = _storage.read(path)
        try:
            return self.set_state(state, partial=partial)
        except ValueError as error:
            raise ValueError(f"{path} is not this layer's: {error}") from None

    def to(self, device: str) -> Self:
        """Move the arrays to `"cpu"`, `"cuda"` or `"cuda:1"`. It changes this layer, and gives it back."""
        own = self.state()
        moved = {name: converted(array, device) for name, array in own.items()}
        return self._replace({name: a for name, a in moved.items() if device_of(a) != device_of(own[name])})

    def astype(self, dtype: Any) -> Self:
        """Convert the float arrays to another float type. It changes this layer, and gives it back."""
        if (dtype := checks.dtype(dtype, "dtype")).name not in ("float16", "bfloat16", "float32", "float64"):
            raise TypeError(f"a layer's type must be a float type, not {dtype}")
        others = {name: a for name, a in self.state().items() if a.dtype != dtype}
        kept = {name for name, a in others.items() if a.dtype.kind in "biu"} - self.parameters().keys()
        return self._replace({name: converted(others[name], dtype=dtype) for name in others.keys() - kept})

    def train(self, training: bool = True) -> Self:
        """Use each batch's own statistics in the batch norms, and track them. A new layer does."""
        training = checks.flag(training, "training")
        for layer in self.layers().values():
            layer.training = training
        return self

    def eval(self) -> Self:
        """Use the tracked statistics, for inference."""
        return self.train(False)

    @property
    def halo(self) -> int:
        """The voxels around a tile that its outputs depend on, if its corners are multiples of `align`."""
        return int(self._needs(np.zeros((2, 1), np.int64)).max())

    @property
    def align(self) -> int:
        """The total stride: moving the input by a multiple of this only moves the output."""
        return math.lcm(*(Fraction(s).numerator for scale in self._scales() for s in scale))

    def _halos(self) -> list[int]:
        """The halo of each axis, or one for all."""
        if type(self).halo is not Layer.halo:
            return [self.halo]
        return self._needs(np.zeros((2, 1), np.int64)).max(axis=0).tolist()

    def _needs(self, margin: Margin) -> Margin:
        """The margin of input that gives this margin of output."""
        if type(self).halo is Layer.halo:
            raise ValueError(f"the halo of {type(self).__name__} is not known; give the layer one")
        return margin + -margin % self.align + self.halo

    def _scales(self) -> list[np.ndarray]:
        """The voxel sizes on the way, for each axis, relative to the input's. The last is the output's."""
        # How a subclass combines its children is not known, but the product of their strides always serves.
        stated = type(self).align is not Layer.align
        stride = self.align if stated else math.prod(child.align for child in self.children.values())
        return [np.array([stride], object), np.ones(1, object)]

    def _slots(self, *kinds: str) -> Iterator[tuple[str, dict[str, Array], str]]:
        for path, layer in self.layers().items():
            for arrays in (getattr(layer, kind) for kind in kinds):
                yield from ((_dotted(path, key), arrays, key) for key in arrays)

    def _replace(self, new: Mapping[str, Array]) -> Self:
        for name, arrays, key in self._slots("weights", "buffers"):
            arrays[key] = new.get(name, arrays[key])
        return self

    def _summary(self) -> str:
        return ""

    def __repr__(self) -> str:
        lines = "".join(f"\n{name}: {child!r}" for name, child in self.children.items())
        inside = lines.replace("\n", "\n    ") + "\n" if lines else self._summary()
        return f"{type(self).__name__}({inside})"


def wanted(wrt: Collection[str] | None) -> tuple[bool, bool]:
    """Whether a layer's pullback is asked for the gradient of `x`, and for those of the parameters."""
    chosen = checks.wrt_names(wrt, ("x", "parameters"))
    return "x" in chosen, "parameters" in chosen


def require_names(given: Any, own: Mapping[str, Array], what: str, partial: bool = False) -> None:
    if not isinstance(given, Mapping):
        raise TypeError(f"{what} must be a dictionary of arrays by name, not {type(given).__name__}")
    missing = [] if partial else [name for name in own if name not in given]
    for names, fault in ([name for name in given if name not in own], "has the unknown"), (missing, "lacks"):
        if names:
            more = f" and {len(names) - 3} more" if len(names) > 3 else ""
            raise ValueError(f"{what} {fault} {', '.join(map(repr, names[:3]))}{more}")


def _dotted(outer: str, inner: str) -> str:
    return f"{outer}.{inner}" if outer and inner else outer or inner
