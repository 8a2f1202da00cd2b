"""The layer that is one differentiable function."""

import inspect
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from .._core import checks
from .._interface.types import Array
from ._arrays import converted
from ._layer import Layer, Margin, Pullback, wanted


class Function(Layer):
    """Any function with a `.vjp` as a layer, which calls `function(x, **weights, **options)`.

        blur = nn.Function(sa.correlate, {"kernel": np.full((3, 3, 3), 1 / 27)}, halo=1)

    `weights` are the trainable arrays, named for the arguments that follow the first. `halo`, if you give
    it, says that the output is on the input's sites and depends on none further away than that.
    """

    def __init__(
        self,
        function: Any,
        weights: Mapping[str, Any] | None = None,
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
        self._function, self._input, self._options = function, names[0], options
        self._halo = None if halo is None else checks.integer(halo, "halo", 0)

    @property
    def options(self) -> dict[str, Any]:
        """The function's other arguments."""
        return dict(self._options)

    def vjp(self, x: Any, **options: Any) -> tuple[Any, Pullback]:
        names = list(self.weights)
        y, backward = self._function.vjp(x, **self.weights, **self._options | options)

        def pullback(grad: Array, wrt: Collection[str] | None = None) -> tuple[Any, dict[str, Array]]:
            for_x, for_parameters = wanted(wrt)
            d_x, *rest = backward(grad, wrt=[self._input] * for_x + names * for_parameters)
            return d_x, dict(zip(names * for_parameters, rest, strict=False))

        return y, pullback

    def _needs(self, margin: Margin) -> Margin:
        return super()._needs(margin) if self._halo is None else margin + self._halo

    def _summary(self) -> str:
        shapes = [f"{name} {array.shape}" for name, array in self.weights.items()]
        name = [self._function.__name__] if type(self) is Function else []
        defaults = inspect.signature(self._function).parameters
        given = {k: v for k, v in self._options.items() if k not in defaults or v is not defaults[k].default}
        return ", ".join([*name, *shapes, *(f"{k}={_shown(v)!r}" for k, v in given.items())])


def _shown(value: Any) -> Any:
    return np.asarray(value).tolist() if isinstance(value, np.ndarray | np.generic | tuple) else value
