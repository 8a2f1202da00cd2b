"""Optimisers, and schedules for their learning rates."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .. import _checks
from ._arrays import Array, converted, current, device_of
from ._layer import Layer, require_names

Schedule = Callable[[int], float]
"""From the number of steps already taken to the learning rate."""


class _Optimizer:
    def __init__(self, model: Layer | Mapping[str, Array], lr: float | Schedule, weight_decay: float) -> None:
        if not isinstance(model, Layer | Mapping):
            raise TypeError(f"model must be a layer or a dictionary of arrays, not {type(model).__name__}")
        self._model, self._moments = model, dict[str, list[Array]]()
        self._lr = lr if callable(lr) else _checks.real(lr, "lr", 0)
        self._decay = _checks.real(weight_decay, "weight_decay", 0)
        self.steps = 0

    @property
    def lr(self) -> float:
        """The learning rate of the next step."""
        return (
            _checks.real(self._lr(self.steps), "the schedule's rate", 0) if callable(self._lr) else self._lr
        )

    def step(self, grads: Mapping[str, Array]) -> None:
        """Change the parameters in place. Those with no gradient stay as they are; after an error, all do."""
        parameters = self._model.parameters() if isinstance(self._model, Layer) else self._model
        require_names(grads, parameters, "grads", partial=True)
        grads = {name: _usable(name, parameters[name], grad) for name, grad in grads.items()}
        rate = self.lr
        self.steps += 1
        for name, grad in grads.items():
            with current(parameters[name]):
                grad = (
                    grad.astype(np.float32) if grad.dtype == np.float16 else grad
                )  # or its square overflows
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
    grad = _checks.lone_array(grad, f"the gradient of {name}", **{f"parameter {name}": parameter})
    if grad.dtype.kind != "f":
        raise TypeError(f"the gradient of {name} must be an array of NumPy's floats, not {grad.dtype}")
    if grad.shape != parameter.shape:
        raise ValueError(
            f"the gradient of {name} has the shape {grad.shape}, but must have {parameter.shape}"
        )
    return grad


class SGD(_Optimizer):
    """Gradient descent: `v = momentum * v + grad + weight_decay * p`, and then `p -= lr * v`.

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
        self._momentum = _fraction(momentum, "momentum")

    def _update(self, parameter: Array, grad: Array, moments: list[Any], rate: float) -> None:
        velocity = grad + self._decay * parameter
        if self._momentum:
            if len(moments) > 1:
                velocity += self._momentum * moments[1]
            moments[1:] = [velocity]
        super()._update(parameter, velocity, moments, rate)


class AdamW(_Optimizer):
    """Adam with decoupled weight decay, which shrinks every parameter by `lr * weight_decay` of itself.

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
        if _checks.length(betas) != 2:
            raise ValueError(f"betas must be two numbers, not {betas!r}")
        self._betas = [_fraction(beta, "each of betas") for beta in betas]
        self._eps = _checks.real(eps, "eps", float(np.finfo(np.float32).tiny))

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


def _fraction(value: float, name: str) -> float:
    if _checks.real(value, name, 0) >= 1:
        raise ValueError(f"{name} must be at least 0 and below 1, not {value}")
    return float(value)


def cosine(peak: float, steps: int, *, warmup: int = 0, final: float = 0.0) -> Schedule:
    """A rate that rises evenly to `peak` over `warmup` steps, and falls on a cosine to `final` at `steps`."""
    steps, peak = _checks.integer(steps, "steps", 1), _checks.real(peak, "peak", 0)
    warmup = _checks.integer(warmup, "warmup", 0, steps - 1)
    return functools.partial(_warm_cosine, peak, _checks.real(final, "final", 0), warmup, steps)


def one_cycle(peak: float, steps: int, *, rise: float = 0.3) -> Schedule:
    """A rate that rises from `peak / 25` for `rise` of the steps, and falls almost to 0, both on cosines."""
    steps, peak = _checks.integer(steps, "steps", 1), _checks.real(peak, "peak", 0)
    return functools.partial(_cycle, peak, max(0.0, _fraction(rise, "rise") * steps - 1), steps - 1)


def _warm_cosine(peak: float, final: float, warmup: int, steps: int, step: int) -> float:
    return peak * (step + 1) / warmup if step < warmup else _ease(peak, final, step - warmup, steps - warmup)


def _cycle(peak: float, top: float, last: int, step: int) -> float:
    return (
        _ease(peak / 25, peak, step, top) if step < top else _ease(peak, peak / 25e4, step - top, last - top)
    )


def _ease(start: float, end: float, done: float, length: float) -> float:
    return start + (end - start) * (1 - math.cos(math.pi * min(1, done / length if length else done))) / 2
