"""Optimisers, which change parameters in place."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._core import checks
from .._interface.types import Array
from ._arrays import converted, current, device_of
from ._layer import Layer, require_names
from ._schedules import Schedule


class _Optimizer:
    def __init__(self, model: Layer | Mapping[str, Array], lr: float | Schedule, weight_decay: float) -> None:
        if not isinstance(model, Layer | Mapping):
            raise TypeError(f"model must be a layer or a dictionary of arrays, not {type(model).__name__}")
        self._model, self._moments = model, dict[str, list[Any]]()
        self.lr = lr
        self._decay = checks.real(weight_decay, "weight_decay", 0)
        self.steps = 0

    @property
    def lr(self) -> float:
        """The learning rate of the next step. It can be set to a number or a schedule."""
        return checks.real(self._lr(self.steps), "the schedule's rate", 0) if callable(self._lr) else self._lr

    @lr.setter
    def lr(self, lr: float | Schedule) -> None:
        self._lr = lr if callable(lr) else checks.real(lr, "lr", 0)

    def step(self, grads: Mapping[str, Array]) -> None:
        """Change the parameters in place. Those with no gradient stay as they are; after an error, all do."""
        parameters = self._model.parameters() if isinstance(self._model, Layer) else self._model
        require_names(grads, parameters, "grads", partial=True)
        grads = {name: _usable(name, parameters[name], grad) for name, grad in grads.items()}
        rate = self.lr
        self.steps += 1
        for name, grad in grads.items():
            with current(parameters[name]):
                if grad.dtype == np.float16:  # its square would overflow
                    grad = grad.astype(np.float32)
                self._update(parameters[name], grad, self._moments_of(name, parameters[name]), rate)

    def _moments_of(self, name: str, parameter: Array) -> list[Any]:
        """A parameter's count of updates and its running arrays, which follow it to another device."""
        moments = self._moments.setdefault(name, [0])
        if len(moments) > 1 and device_of(moments[1]) != device_of(parameter):
            moments[1:] = [converted(moment, device_of(parameter)) for moment in moments[1:]]
        moments[0] += 1
        return moments

    def _update(self, parameter: Array, grad: Array, moments: list[Any], rate: float) -> None:
        parameter -= rate * grad


def _usable(name: str, parameter: Any, grad: Any) -> Array:
    """A parameter's checked gradient."""
    if getattr(parameter, "dtype", None) not in (np.dtype(np.float32), np.dtype(np.float64)):
        raise TypeError(
            f"{name} must be a float32 or float64 array to be trained; features may still be half"
        )
    if not getattr(parameter.flags, "writeable", True):
        raise ValueError(f"{name} is read-only, so it cannot be trained; pass a copy")
    grad = checks.array_on_any_device(grad, f"the gradient of {name}", **{f"parameter {name}": parameter})
    if grad.dtype.kind != "f":
        raise TypeError(f"the gradient of {name} must be an array of NumPy's floats, not {grad.dtype}")
    if grad.shape != parameter.shape:
        raise ValueError(
            f"the gradient of {name} has the shape {grad.shape}, but must have {parameter.shape}"
        )
    return grad


class SGD(_Optimizer):
    """Gradient descent: `v = momentum * v + grad + weight_decay * p`, and then `p -= lr * v`.

        optimizer = nn.SGD(net, 0.1, momentum=0.9)
        optimizer.step(grads)

    `model` is a layer or a dictionary of arrays, and `lr` a number or a schedule.
    """

    def __init__(
        self,
        model: Layer | Mapping[str, Array],
        lr: float | Schedule,
        *,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(model, lr, weight_decay)
        self._momentum = checks.fraction(momentum, "momentum")

    def _update(self, parameter: Array, grad: Array, moments: list[Any], rate: float) -> None:
        velocity = grad + self._decay * parameter
        if self._momentum:
            if len(moments) > 1:
                velocity += self._momentum * moments[1]
            moments[1:] = [velocity]
        super()._update(parameter, velocity, moments, rate)


class AdamW(_Optimizer):
    """Adam with decoupled weight decay, which shrinks every parameter by `lr * weight_decay` of itself.

        optimizer = nn.AdamW(net, 1e-3)
        optimizer.step(grads)

    `model` is a layer or a dictionary of arrays, and `lr` a number or a schedule.
    """

    def __init__(
        self,
        model: Layer | Mapping[str, Array],
        lr: float | Schedule = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__(model, lr, weight_decay)
        if checks.length(betas) != 2:
            raise ValueError(f"betas must be two numbers, not {betas!r}")
        self._betas = [checks.fraction(beta, "each of betas") for beta in betas]
        self._eps = checks.real(eps, "eps", float(np.finfo(np.float32).tiny))

    def _update(self, parameter: Array, grad: Array, moments: list[Any], rate: float) -> None:
        if len(moments) == 1:
            moments += [0 * parameter, 0 * parameter]
        (count, mean, square), (first, second) = moments, self._betas
        mean *= first
        mean += (1 - first) * grad
        square *= second
        square += (1 - second) * grad * grad
        correction = math.sqrt(1 - second**count)
        spread = np.sqrt(square)
        spread += self._eps * correction
        parameter *= 1 - rate * self._decay
        super()._update(parameter, mean / spread, moments, rate * correction / (1 - first**count))
