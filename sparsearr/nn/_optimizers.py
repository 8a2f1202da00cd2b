"""Optimisers, which change parameters in place, and gradient clipping."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from .._autodiff.arrays import has_floats, quietly_on
from .._autodiff.trees import leaves, map_leaves
from .._core import backends, checks, dtypes
from .._interface.types import Array, ArrayLike
from . import _skips, _storage
from ._arrays import converted, current, device_of
from ._layer import Layer
from ._names import require_names
from ._schedules import Schedule

T = TypeVar("T")

_STEPS_BETWEEN_WAITS = 100
_SKIPPED = "the optimiser skipped {} whose gradients were NaN, infinite or too large to square"


class _Optimizer:
    """A subclass gives a step's scalar `_factors`, and the `_update` of one parameter by them."""

    _IDLE: tuple[float, ...]
    """The factors with which a gradient of zeros changes nothing."""
    _POWER = 1
    """The highest power of a gradient that the update takes."""

    _skipped: Array | None = None
    """On a GPU, its count of the skipped steps that `steps` still includes."""

    def __init__(self, model: Layer | Mapping[str, Array], lr: float | Schedule, weight_decay: float) -> None:
        if not isinstance(model, Layer | Mapping):
            raise TypeError(f"model must be a layer or a dictionary of arrays, not {type(model).__name__}")
        self._model = model
        self._moments: dict[str, list[Any]] = {}  # each parameter's count of updates, then its running arrays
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
        """Change the parameters in place. Those with no gradient stay as they are; after an error, all do.

        A step with NaN or infinity in any gradient is skipped, with a `RuntimeWarning`. A GPU skips it
        without the host waiting, so there the warning comes, and `steps` is put back, within 100 steps or at
        the next `state()` or `save()`.

        Parameters
        ----------
        grads : dict of str to ndarray
            Gradients by the parameters' names, as a pullback or `value_and_grad` gives them.

        Examples
        --------
        >>> weights = {"w": np.float32([1, 2])}
        >>> nn.SGD(weights, 0.5).step({"w": np.float32([2, 2])})
        >>> weights["w"]
        array([0., 1.], dtype=float32)
        """
        parameters = self._parameters()
        require_names(grads, parameters, "grads", partial=True)
        grads = {name: _usable(name, parameters[name], grad) for name, grad in grads.items()}
        types = {array.dtype for name, grad in grads.items() for array in (grad, parameters[name])}
        limit = min((float(np.finfo(dtype).max) for dtype in types), default=0) ** (1 / self._POWER)
        sound = _skips.all_within(list(grads.values()), limit)
        if self._skipped is not None and backends.of(flag=sound) is not backends.of(count=self._skipped):
            self._settle()
        if sound is False:
            _skips.warn(1, _SKIPPED)
            return
        rate, factors = self.lr, dict[Any, Sequence[Any]]()
        self.steps += 1
        for name, grad in grads.items():
            parameter, moments = parameters[name], self._moments_of(name, parameters[name])
            with current(parameter):
                if (key := (moments[0], parameter.dtype)) not in factors:
                    factors[key] = self._guarded_factors(sound, rate, *key)
                self._update(
                    parameter, grad if sound is True else np.where(sound, grad, 0), moments, factors[key]
                )
        if not isinstance(sound, bool):
            self._skipped = _skips.counted(self._skipped, sound)
            if not self.steps % _STEPS_BETWEEN_WAITS:
                self._settle()

    def state(self) -> dict[str, Array]:
        """What resuming needs beside the model: the count of `steps`, and each parameter's running arrays.

        The learning rate and the other settings are not in it, so make the optimiser as before.

        Examples
        --------
        >>> optimizer = nn.AdamW({"w": np.float32([1, 2])})
        >>> optimizer.step({"w": np.float32([2, 2])})
        >>> list(optimizer.state())
        ['steps', 'w.steps', 'w.mean', 'w.square']
        """
        self._settle()
        state = {"steps": np.array(self.steps, np.int64)}
        for name, (count, *arrays) in self._moments.items():
            state[f"{name}.steps"] = np.array(count, np.int64)
            state |= {f"{name}.{kind}": array for kind, array in zip(self._kinds(), arrays, strict=True)}
        return state

    def set_state(self, state: Mapping[str, ArrayLike]) -> Self:
        """Take a copy of another optimiser's `state()`. After an error this one is unchanged.

        Parameters
        ----------
        state : dict of str to array_like
            From an optimiser of this kind, whose parameters had these names and shapes.

        Examples
        --------
        >>> nn.AdamW(nn.Linear(2, 1)).set_state({"steps": 7}).steps
        7
        """
        parameters, kinds = self._parameters(), self._kinds()
        trained = [name for name in parameters if isinstance(state, Mapping) and f"{name}.steps" in state]
        names = ["steps", *(f"{name}.{kind}" for name in trained for kind in ("steps", *kinds))]
        require_names(state, names, "state")

        def count(key: str) -> int:
            return checks.integer(checks.host_copy(state[key], key), key, 0, checks.INT64_MAX)

        def running(key: str, parameter: Array) -> Array:
            array = checks.shaped(state[key], key, backends.of(value=state[key]), parameter.shape)
            return converted(array, device_of(parameter), dtypes.common(array.dtype, parameter.dtype))

        moments = {
            name: [count(f"{name}.steps"), *(running(f"{name}.{kind}", parameters[name]) for kind in kinds)]
            for name in trained
        }
        self.steps, self._moments, self._skipped = count("steps"), moments, None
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
        >>> nn.AdamW(nn.Linear(2, 1)).save("optimizer.safetensors")
        """
        _storage.write(path, self.state(), metadata)

    def load(self, path: str | os.PathLike[str]) -> Self:
        """Resume from a file that `save` wrote. After an error the optimiser is unchanged.

        Parameters
        ----------
        path : str or path

        Examples
        --------
        >>> net = nn.Linear(2, 1)
        >>> nn.AdamW(net).save("optimizer.safetensors")
        >>> optimizer = nn.AdamW(net).load("optimizer.safetensors")
        """
        state = _storage.read(path)
        try:
            return self.set_state(state)
        except ValueError as error:
            raise ValueError(f"{path} is not this optimiser's: {error}") from None

    def _parameters(self) -> Mapping[str, Array]:
        return self._model.parameters() if isinstance(self._model, Layer) else self._model

    def _moments_of(self, name: str, parameter: Array) -> list[Any]:
        """A parameter's count of updates and its running arrays, which follow it to another device."""
        moments = self._moments.setdefault(name, [0])
        if len(moments) > 1 and device_of(moments[1]) != device_of(parameter):
            moments[1:] = [converted(moment, device_of(parameter)) for moment in moments[1:]]
        moments[0] += 1
        return moments

    def _guarded_factors(
        self, sound: bool | Array, rate: float, count: int, dtype: np.dtype
    ) -> Sequence[Any]:
        """On a GPU, the device chooses between a step and none, and discounts the steps that it skipped."""
        if sound is True:
            return self._factors(rate, count)
        taken = count if self._skipped is None else np.maximum(count - self._skipped, 1)
        pairs = zip(self._factors(rate, taken), self._IDLE, strict=True)
        return [np.where(sound, factor, idle).astype(dtype) for factor, idle in pairs]

    def _settle(self) -> None:
        """Take the steps that a GPU skipped out of the counts."""
        skipped, self._skipped = _skips.read(self._skipped), None
        self.steps -= skipped
        for moments in self._moments.values():
            moments[0] = max(moments[0] - skipped, 0)
        _skips.warn(skipped, _SKIPPED)

    def _kinds(self) -> tuple[str, ...]:
        """The names of a parameter's running arrays."""
        raise NotImplementedError

    def _factors(self, rate: float, count: Any) -> Sequence[Any]:
        raise NotImplementedError

    def _update(self, parameter: Array, grad: Array, moments: list[Any], factors: Sequence[Any]) -> None:
        raise NotImplementedError


def _usable(name: str, parameter: Any, grad: Any) -> Array:
    """A parameter's checked gradient. float16 is widened, as its square would overflow."""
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
    return dtypes.widened(backends.of(grad=grad), grad, grad.dtype)


class SGD(_Optimizer):
    """Stochastic gradient descent: `v = momentum * v + grad + weight_decay * p`, and then `p -= lr * v`.

    Parameters
    ----------
    model : Layer or dict of str to ndarray
        What to train. Only a layer is followed to another device or type.
    lr : float or callable
        The learning rate, or a schedule: a function of the steps already taken.
    momentum : float
        At least 0 and below 1.
    weight_decay : float
        The L2 penalty, which is added to the gradient.

    Attributes
    ----------
    steps : int
        How many steps it has taken.

    See Also
    --------
    AdamW, cosine_decay, clip_grad_norm

    Examples
    --------
    >>> net = nn.Linear(2, 1)
    >>> loss, grads = sa.value_and_grad(lambda net, x: np.mean(net(x) ** 2))(net, np.float32([[1, 2]]))
    >>> nn.SGD(net, 0.1, momentum=0.9).step(grads)
    """

    _IDLE = 0, 1, 0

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

    def _kinds(self) -> tuple[str, ...]:
        return ("velocity",) if self._momentum else ()

    def _factors(self, rate: float, count: Any) -> Sequence[Any]:
        return self._decay, self._momentum, rate

    def _update(self, parameter: Array, grad: Array, moments: list[Any], factors: Sequence[Any]) -> None:
        decay, momentum, rate = factors
        velocity = grad + decay * parameter
        if self._momentum:
            if len(moments) > 1:
                velocity += momentum * moments[1]
            moments[1:] = [velocity]
        parameter -= rate * velocity


class AdamW(_Optimizer):
    """Adam with decoupled weight decay, which shrinks every parameter by `lr * weight_decay` of itself.

    Parameters
    ----------
    model : Layer or dict of str to ndarray
        What to train. Only a layer is followed to another device or type.
    lr : float or callable
        The learning rate, or a schedule: a function of the steps already taken.
    betas : (float, float)
        How much of the running means of the gradient and of its square each step keeps.
    eps : float
        Added to the root of the mean square.
    weight_decay : float
        With 0, it is plain Adam.

    Attributes
    ----------
    steps : int
        How many steps it has taken.

    See Also
    --------
    SGD, one_cycle, clip_grad_norm

    Examples
    --------
    >>> net = nn.Linear(2, 1)
    >>> loss, grads = sa.value_and_grad(lambda net, x: np.mean(net(x) ** 2))(net, np.float32([[1, 2]]))
    >>> nn.AdamW(net, 1e-3).step(grads)
    """

    _IDLE = 1, 0, 1, 0, 1, 1, 0
    _POWER = 2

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

    def _kinds(self) -> tuple[str, ...]:
        return "mean", "square"

    def _factors(self, rate: float, count: Any) -> Sequence[Any]:
        first, second = self._betas
        correction = (1 - second**count) ** 0.5
        size = rate * correction / (1 - first**count)
        return first, 1 - first, second, 1 - second, self._eps * correction, 1 - rate * self._decay, size

    def _update(self, parameter: Array, grad: Array, moments: list[Any], factors: Sequence[Any]) -> None:
        if len(moments) == 1:
            moments += [
                backends.of(p=parameter).arrays.full(parameter.shape, 0, parameter.dtype) for _ in range(2)
            ]
        _, mean, square = moments
        old_mean, new_mean, old_square, new_square, eps, shrink, size = factors
        mean *= old_mean
        mean += new_mean * grad
        square *= old_square
        square += new_square * grad * grad
        spread = np.sqrt(square)
        spread += eps
        parameter *= shrink
        parameter -= size * (mean / spread)


def clip_grad_norm(grads: T, max_norm: float) -> tuple[T, Array]:
    """Gradient clipping: scale all the gradients alike, so that their joint L2 norm is at most `max_norm`.

    Parameters
    ----------
    grads : dict of str to ndarray
        Or any lists, tuples and dictionaries of arrays on one device. They are not changed.
    max_norm : float
        Positive.

    Returns
    -------
    clipped : dict of str to ndarray
        New arrays, nested like `grads`. If any value was NaN or infinite, an optimiser will skip them.
    norm : ndarray
        The norm before clipping, as a 0-D float64 array on the same device. Nothing waits for a GPU.

    Examples
    --------
    >>> nn.clip_grad_norm({"w": np.float32([3, 4])}, 2.5)
    ({'w': array([1.5, 2. ], dtype=float32)}, array(5.))
    """
    if not checks.real(max_norm, "max_norm", 0):
        raise ValueError("max_norm must be positive, not 0")
    grads = map_leaves(
        lambda g: checks.array_on_any_device(g, "a gradient") if hasattr(g, "__dlpack__") else g, grads
    )
    arrays = [leaf for leaf in leaves(grads) if leaf is not None]
    if not all(hasattr(array, "flags") and has_floats(array) for array in arrays):
        raise TypeError("grads must be a dictionary of float arrays, as a pullback gives it")
    backend = backends.of(**{f"gradient {i + 1}": array for i, array in enumerate(arrays)})
    with quietly_on(backend):
        norm = backend.arrays.full((), 0, np.float64)
        for array in arrays:
            norm += np.sum(np.square(array, dtype=np.float64))
        np.sqrt(norm, out=norm)
        scale = max_norm / np.maximum(norm, max_norm)
        return map_leaves(lambda g: None if g is None else (g * scale).astype(g.dtype), grads), norm
