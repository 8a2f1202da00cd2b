"""The layer that is one differentiable function."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._autodiff.rules import Backward, differentiable
from .._core import checks
from .._interface.types import Array, ArrayLike
from ._arrays import converted
from ._layer import Layer, Margin
from ._own_vjp import takes


class Function(Layer):
    """Any function with a `.vjp` as a layer, which calls `function(x, **weights, **options)`.

    Parameters
    ----------
    function : callable
        One of the library's, or one made with `sa.differentiable`. For plain NumPy, subclass `Layer`.
    weights : dict of str to array_like, optional
        The trainable arrays, named for the arguments that follow the first. They are copied.
    halo : int, optional
        For tiling: the output is on the input's sites, and depends on none further away than this.
    **options
        The function's other arguments.

    Examples
    --------
    >>> blur = nn.Function(sa.correlate, {"kernel": np.full((3, 3, 3), 1 / 27, np.float32)}, halo=1)
    >>> list(blur.parameters())
    ['kernel']
    """

    def __init__(
        self,
        function: Callable[..., Any],
        weights: Mapping[str, ArrayLike] | None = None,
        *,
        halo: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        checks.vjp_of(function)
        if weights is not None and not isinstance(weights, Mapping):
            raise TypeError(f"weights must be a dictionary of arrays by name, not {type(weights).__name__}")
        weights, names = weights or {}, list(inspect.signature(function).parameters)
        if list(weights) != names[1 : 1 + len(weights)]:
            raise ValueError(f"weights {list(weights)} must be the arguments after the first of {names}")
        for name, value in weights.items():
            self.weights[name] = converted(checks.array_on_any_device(value, name))
        self._function: Any = function
        self._input, self._options = names[0], options
        self._halo = None if halo is None else checks.integer(halo, "halo", 0)

    @property
    def options(self) -> dict[str, Any]:
        """The function's other arguments."""
        return dict(self._options)

    def forward(self, x: Any, **options: Any) -> Any:
        options = self._options | options if options else self._options
        if hasattr(self._function.vjp, "_names"):
            return self._function(x, **self.weights, **options)
        return _by_own_vjp(
            [x, *self.weights.values()], self._function, [self._input, *self.weights], **options
        )

    def _needs(self, margin: Margin) -> Margin:
        return super()._needs(margin) if self._halo is None else margin + self._halo

    def _summary(self) -> str:
        shapes = [f"{name} {array.shape}" for name, array in self.weights.items()]
        name = [self._function.__name__] if type(self) is Function else []
        defaults = inspect.signature(self._function).parameters
        given = {k: v for k, v in self._options.items() if k not in defaults or v is not defaults[k].default}
        return ", ".join([*name, *shapes, *(f"{k}={_shown(v)!r}" for k, v in given.items())])


@differentiable("arguments")
def _by_own_vjp(
    arguments: list[Any], function: Any, names: list[str], /, **options: Any
) -> tuple[Any, Backward]:
    """Call a function whose `.vjp` was not made by `differentiable`, and so cannot take traced values."""
    y, pullback = function.vjp(arguments[0], **dict(zip(names[1:], arguments[1:], strict=True)), **options)

    def backward(grad: Array, wrt: frozenset[str]) -> tuple[Any]:
        return (pullback(grad, wrt=names) if takes(pullback, "wrt") else pullback(grad),)

    return y, backward


def _shown(value: Any) -> Any:
    return np.asarray(value).tolist() if isinstance(value, np.ndarray | np.generic | tuple) else value
