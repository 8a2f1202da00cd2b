"""What every layer can do."""

import inspect
import math
import numbers
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from fractions import Fraction
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from .._autodiff.arrays import has_floats
from .._autodiff.transforms import Recording, released
from .._autodiff.trees import PLAIN, holds, leaves, map_leaves
from .._core import backends, checks
from .._core.tracing import Traced
from .._interface.types import Array, ArrayLike
from . import _own_vjp, _stand_ins, _storage
from ._arrays import converted, current, device_of
from ._names import dotted, is_within, listed, require_names

Pullback = Callable[..., tuple[Any, ...]]
"""From the output's gradient to each input's, and then the parameters' by name."""

Margin = np.ndarray
"""How many sites beyond a tile's two ends are needed: `(2, D)`, or `(2, 1)` for any number of axes."""


class Layer:
    """The base class of all layers and networks, like PyTorch's `Module`.

    A subclass calls `super().__init__()` and defines `forward`, with NumPy, other layers and any function
    that has a `.vjp`. Its gradients follow from that. Layers that it holds in attributes, or in lists, tuples
    and dictionaries there, are its children, and one may be used several times.

    A subclass may define `vjp` instead, with a hand-written pullback. For tiling, its class may define `halo`
    and `align`, if its output is on its input's sites.

    Attributes
    ----------
    weights : dict of str to ndarray
        Its own trainable arrays. An array in any other attribute is a constant.
    buffers : dict of str to ndarray
        Its own arrays that are saved and moved, but not trained.
    children : dict of str to Layer
        Layers under names of your choice, beside those in attributes.
    training : bool
        The mode that `train` and `eval` set.

    See Also
    --------
    Sequential, Function, sparsearr.value_and_grad

    Examples
    --------
    >>> class Gated(nn.Layer):
    ...     def __init__(self, channels):
    ...         super().__init__()
    ...         self.gate = nn.Linear(channels, channels)
    ...     def forward(self, x):
    ...         return x * np.tanh(self.gate(x))
    >>> y, pullback = Gated(2).vjp(np.float32([[1, 2]]))
    >>> d_x, grads = pullback(np.ones_like(y))
    >>> list(grads)
    ['gate.weight', 'gate.bias']
    """

    def __init__(self) -> None:
        self.weights: dict[str, Array] = {}
        self.buffers: dict[str, Array] = {}
        self.children: dict[str, Layer] = {}
        self.training = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        vjp, call = inspect.getattr_static(cls, "vjp"), vars(cls).get("__call__")
        if inspect.isfunction(vjp) and vjp is not Layer.vjp and ("vjp" in vars(cls) or not _is_checked(vjp)):
            cls.vjp = _own_vjp.checked(vjp)  # type: ignore[method-assign]
        if inspect.isfunction(call):
            cls.__call__ = _own_vjp.diverted(call)  # type: ignore[method-assign]

    def __setattr__(self, name: str, value: Any) -> None:
        """What `forward` notes on a traced call's stand-in reaches the layer too, as plain values."""
        super().__setattr__(name, value)
        if "_original" in vars(self):
            plain = map_leaves(released, value) if holds(value, (Traced, Layer)) else value
            setattr(vars(self)["_original"], name, plain)

    def __call__(self, x: Any, *others: Any, **options: Any) -> Any:
        """The output alone. Outside a traced call, nothing is kept for a backward pass."""
        if isinstance(x, Traced):
            if id(self) in x.node.trace.layers and self.parameters():
                raise TypeError(
                    f"this {type(self).__name__} is being differentiated, but was reached through a closure "
                    "or a global name, where its gradient would be lost; use the function's own argument (or "
                    "self), or freeze it with sa.stop_gradient"
                )
            if x.node.dtype is None and not x.node.parents and self._has_own_forward():
                x = x.value  # integers, whose gradient only a container's `vjp` asks for
        if not self._has_own_vjp():
            return self.forward(x, *others, **options)
        if _own_vjp.is_traced(self, (x, *others), options):
            return _own_vjp.traced_call(self, (x, *others), options)
        return self._output(x, *others, **options)

    def forward(self, x: Any, *others: Any, **options: Any) -> Any:
        """Compute the output. A subclass defines this, and its users call the layer itself.

        Parameters
        ----------
        x, *others : SparseTensor or ndarray
            The inputs, which are traced where a gradient is being taken, as are the `weights`.
        **options
            Constants, such as `onto=`.
        """
        raise TypeError(f"{type(self).__name__} must define forward(x) or vjp(x)")

    def vjp(self, x: Any, *others: Any, **options: Any) -> tuple[Any, Pullback]:
        """Compute the output, and get the pullback to the gradients of the inputs and the parameters.

        Parameters
        ----------
        x, *others : SparseTensor or ndarray
            The inputs.
        **options
            Constants for `forward`.

        Returns
        -------
        y : SparseTensor or ndarray
            The output.
        pullback : callable
            `d_x, grads = pullback(d_y)`, where `grads` has the keys of `parameters()`. Further inputs have
            their gradients after `d_x`. `wrt="parameters"` skips the inputs' and gives `None` for each, and
            `wrt="x"` skips `grads` and gives `{}`.

        See Also
        --------
        sparsearr.value_and_grad : The gradient of a whole loss.

        Examples
        --------
        >>> y, pullback = nn.ReLU().vjp(np.float32([[-1, 2]]))
        >>> pullback(np.ones_like(y))
        (array([[0., 1.]], dtype=float32), {})
        """
        recording, x = Recording(), self._as_input(x)
        own = self._has_own_forward()
        whole = not own and not any(map(has_floats, leaves(x)))
        inputs = [recording.watch(x, whole), *map(recording.watch, others)]
        y, count = recording.run(recording.watch(self).forward, inputs, options, copied=own), len(inputs)

        def pullback(grad: Any = None, wrt: Collection[str] | None = None) -> tuple[Any, ...]:
            for_x, for_parameters = _own_vjp.wanted(wrt)
            chosen = [*range(count * for_x), *[count] * for_parameters]
            *d_inputs, grads = recording.gradients(grad, chosen, strict=False)
            return *d_inputs, grads or {}

        return y, pullback

    def layers(self) -> dict[str, "Layer"]:
        """This layer, named "", and all those within it by their dotted names, each before its children.

        Examples
        --------
        >>> list(nn.Sequential(nn.ReLU(), head=nn.Linear(2, 1)).layers())
        ['', '0', 'head']
        """
        return self._all_layers()

    def _all_layers(self) -> dict[str, "Layer"]:
        """`layers()`, which a subclass hides if it keeps its list of layers in `self.layers`."""
        found, pending = {}, [("", self)]
        while pending:
            path, layer = pending.pop()
            found[path] = layer
            if children := layer._children():
                if path.count(".") > _DEEPEST:
                    raise ValueError(f"{type(layer).__name__} holds a layer that holds it in turn")
                pending += [(dotted(path, name), children[name]) for name in reversed(children)]
        return found

    def parameters(self) -> dict[str, Array]:
        """The trainable arrays themselves, by dotted name. A shared layer's come once, by its first name.

        Examples
        --------
        >>> list(nn.Sequential(head=nn.Linear(2, 1)).parameters())
        ['head.weight', 'head.bias']
        """
        return {name: arrays[key] for name, arrays, key in self._slots("weights")}

    def state(self) -> dict[str, Array]:
        """The parameters and the buffers, like PyTorch's `state_dict`. They are the live arrays, not copies.

        Examples
        --------
        >>> list(nn.BatchNorm(2).state())
        ['weight', 'bias', 'mean', 'var']
        """
        return {name: arrays[key] for name, arrays, key in self._slots("weights", "buffers")}

    def set_state(
        self, state: Mapping[str, ArrayLike], *, partial: bool = False, skip: str | Collection[str] = ()
    ) -> Self:
        """Copy values into the layer's own arrays, in place. After an error it is unchanged.

        Parameters
        ----------
        state : dict of str to array_like
            Arrays on any device, with the names and shapes of `state()`.
        partial : bool
            Whether names may be left out. Those arrays keep their values.
        skip : str or collection of str
            Dotted names of layers or arrays to leave alone, whatever `state` has or lacks for them.

        Returns
        -------
        Layer
            This layer.

        Examples
        --------
        >>> nn.Linear(2, 1).set_state({"bias": [5]}, partial=True).weights["bias"]
        array([5.], dtype=float32)
        """
        own = self.state()
        if isinstance(state, Mapping):
            own, state = _without(skip, own, state)
        require_names(state, own, "state", checks.flag(partial, "partial"))
        new = {}
        for name, value in state.items():
            array = checks.array_on_any_device(value, name)
            if array.shape != own[name].shape:
                raise ValueError(
                    f"{name} has shape {array.shape}, but the layer's has {own[name].shape}; to keep the "
                    "layer's own, name it in skip="
                )
            new[name] = converted(array, device_of(own[name]), own[name].dtype)
            if not getattr(own[name].flags, "writeable", True):
                raise ValueError(f"the layer's {name} is read-only; give the layer a copy of it")
        for name, array in new.items():
            with current(array):
                own[name][...] = array
        return self

    def save(self, path: str | os.PathLike[str], metadata: Mapping[str, str] | None = None) -> None:
        """Write `state()` as a safetensors checkpoint, whole or not at all. It needs the `[io]` extra.

        Parameters
        ----------
        path : str or path
        metadata : dict of str to str, optional
            Strings of your own, for the file's header.

        Examples
        --------
        >>> nn.Linear(2, 1).save("head.safetensors", {"epoch": "3"})
        """
        self._report_skips()
        _storage.write(path, self.state(), metadata)

    def load(
        self, path: str | os.PathLike[str], *, partial: bool = False, skip: str | Collection[str] = ()
    ) -> Self:
        """Read the state from a safetensors file, in any float type. After an error the layer is unchanged.

        Parameters
        ----------
        path : str or path
        partial : bool
            Whether the file may lack arrays, which then keep their values.
        skip : str or collection of str
            Dotted names of layers or arrays to leave alone. `skip="head"` loads a pretrained trunk under a
            new head, for fine-tuning.

        Returns
        -------
        Layer
            This layer.

        Examples
        --------
        >>> nn.UNet(1, 5, (2, 2)).save("five_classes.safetensors")
        >>> net = nn.UNet(1, 3, (2, 2)).load("five_classes.safetensors", skip="head")
        """
        state = _storage.read(path)
        try:
            return self.set_state(state, partial=partial, skip=skip)
        except ValueError as error:
            raise ValueError(f"{path} is not this layer's: {error}") from None

    def to(self, device: str) -> Self:
        """Move the arrays to a device. It changes this layer, and gives it back.

        Parameters
        ----------
        device : str
            `"cpu"`, `"cuda"`, or a numbered one such as `"cuda:1"`.

        Examples
        --------
        >>> layer = nn.Linear(2, 1).to("cpu")
        """
        own = self.state()
        moved = {name: converted(array, device) for name, array in own.items()}
        self._report_skips()
        return self._replace({name: a for name, a in moved.items() if device_of(a) != device_of(own[name])})

    def astype(self, dtype: DTypeLike) -> Self:
        """Convert the float arrays to another float type. It changes this layer, and gives it back.

        Parameters
        ----------
        dtype : dtype
            float16, bfloat16, float32 or float64. Only the last two can be trained.

        Examples
        --------
        >>> nn.Linear(2, 1).astype(np.float64).weights["bias"].dtype
        dtype('float64')
        """
        if (dtype := checks.dtype(dtype, "dtype")).name not in ("float16", "bfloat16", "float32", "float64"):
            raise TypeError(f"a layer's type must be a float type, not {dtype}")
        others = {name: a for name, a in self.state().items() if a.dtype != dtype}
        kept = {name for name, a in others.items() if a.dtype.kind in "biu"} - self.parameters().keys()
        return self._replace({name: converted(others[name], dtype=dtype) for name in others.keys() - kept})

    def train(self, training: bool = True) -> Self:
        """Set training mode: batch norms use and track each batch's statistics, and dropout drops.

        Parameters
        ----------
        training : bool
            The mode of this layer and all within. A new layer is in training.

        Examples
        --------
        >>> nn.BatchNorm(2).eval().train().training
        True
        """
        training = checks.flag(training, "training")
        for layer in self._all_layers().values():
            layer.training = training
        if not training:
            self._report_skips()
        return self

    def eval(self) -> Self:
        """Set inference mode: batch norms use their tracked statistics, and dropout does nothing.

        Examples
        --------
        >>> nn.BatchNorm(2).eval().training
        False
        """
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
        # How a subclass combines its children is not known, but the product of their strides serves unless
        # it applies one of them to that one's own output.
        stated = type(self).align is not Layer.align
        stride = self.align if stated else math.prod(child.align for child in self._children().values())
        return [np.array([stride], object), np.ones(1, object)]

    def _has_own_vjp(self) -> bool:
        return type(self).vjp is not Layer.vjp

    def _has_own_forward(self) -> bool:
        """Whether its output and gradients come from a `forward` that a user wrote."""
        return not (self._has_own_vjp() or type(self).forward.__module__.startswith(f"{__package__}."))

    def _output(self, *inputs: Any, **options: Any) -> Any:
        """The output of a layer with its own `vjp`."""
        return self.vjp(*inputs, **options)[0]

    def _as_input(self, x: Any) -> Any:
        """An array in place of nested numbers or another framework's array."""
        if isinstance(x, list | tuple) and all(isinstance(leaf, numbers.Real) for leaf in leaves(x)):
            return checks.array(x, "x", backends.of(parameter=next(iter(self.parameters().values()), None)))
        return checks.array_on_any_device(x, "x") if hasattr(x, "__dlpack__") else x

    def _children(self) -> dict[str, "Layer"]:
        """Those of `children`, and then the others in attributes.

        Without a `forward` of its own, a layer has only the former, as in version 0.1: the names in saved
        files and in `map_tiles` folders depend on that.
        """
        if not hasattr(self, "children"):
            raise TypeError(f"{type(self).__name__}.__init__ must call super().__init__()")
        if not self._has_own_forward() or not (held := self._attribute_layers()):
            return self.children
        found = dict(self.children)
        seen = {id(layer) for child in found.values() for layer in child._all_layers().values()}
        for name, layer in held:
            if id(layer) not in seen:
                if found.setdefault(name, layer) is not layer:
                    raise ValueError(f"{type(self).__name__} has two layers named {name}; rename one")
                seen.add(id(layer))
        return found

    def _attribute_layers(self) -> list[tuple[str, "Layer"]]:
        others = [(k, v) for k, v in vars(self).items() if k not in _NOT_CHILDREN and type(v) not in PLAIN]
        return [pair for key, value in others if holds(value, Layer) for pair in _layers_in(key, value)]

    def _slots(self, *kinds: str) -> Iterator[tuple[str, dict[str, Array], str]]:
        """Each array's name, dictionary and key. A shared layer comes once.

        The exception is one that a hand-written pullback reaches by two names, and so gives two gradients.
        """
        layers, first = self._all_layers(), dict[int, str]()
        for path, layer in layers.items():
            if not (layer.weights or layer.buffers):
                continue
            if (earlier := first.setdefault(id(layer), path)) != path:
                fork = max((p for p in layers if is_within(path, p) and is_within(earlier, p)), key=len)
                if not layers[fork]._has_own_vjp():
                    continue
            for arrays in (getattr(layer, kind) for kind in kinds):
                yield from ((dotted(path, key), arrays, key) for key in arrays)

    def _replace(self, new: Mapping[str, Array]) -> Self:
        for name, arrays, key in self._slots("weights", "buffers"):
            arrays[key] = new.get(name, arrays[key])
        return self

    def _copy_with(
        self,
        weight: Callable[[Any], Any],
        originals: dict[int, Any] | None = None,
        buffer: Callable[[Any], Any] | None = None,
    ) -> Self:
        """A stand-in with other weights; with `buffer`, a layer apart. `originals` gains the copies."""
        copies = _stand_ins.copies(self._all_layers().values(), Layer, weight, buffer)
        if originals is not None:
            originals.update(copies)
        return copies[id(self)]

    def _report_skips(self) -> None:
        """Warn of updates that a GPU left out, which takes a wait to learn."""
        for child in self._children().values():
            child._report_skips()

    def _summary(self) -> str:
        return ""

    def __repr__(self) -> str:
        lines = "".join(f"\n{name}: {child!r}" for name, child in self._children().items())
        inside = lines.replace("\n", "\n    ") + "\n" if lines else self._summary()
        return f"{type(self).__name__}({inside})"


_NOT_CHILDREN = {"weights", "buffers", "children", "training", "_original"}
_DEEPEST = 500  # levels of layers within layers


def _is_checked(vjp: Any) -> bool:
    return hasattr(vjp, "_is_checked")


def _layers_in(name: str, value: Any) -> Iterator[tuple[str, Layer]]:
    if isinstance(value, Layer):
        yield name, value
    elif isinstance(value, list | tuple | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _layers_in(f"{name}.{key}", item)


def _without(skip: Any, *states: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The states without the arrays that `skip` names, or whose layers it names."""
    skip = [skip] if isinstance(skip, str) else skip
    if not isinstance(skip, list | tuple | set | frozenset) or not all(
        isinstance(s, str) and s for s in skip
    ):
        raise TypeError(f"skip must be a layer's dotted name or a list of them, not {skip!r}")
    if unknown := [s for s in skip if not any(is_within(name, s) for state in states for name in state)]:
        raise ValueError(f"skip has the unknown {listed(unknown)}")
    return [{k: v for k, v in state.items() if not any(is_within(k, s) for s in skip)} for state in states]
