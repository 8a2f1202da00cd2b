"""The stand-ins for arrays and tensors inside `sa.vjp`. NumPy's protocols lead from them to the rules."""

import functools
import inspect
import math
import numbers
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .._core import backends, checks, dtypes, internal, reductions
from .._core.backends import Backend
from .._core.grid import Grid
from .._core.tensor import SparseTensor
from .._core.tracing import Traced
from .._interface.types import Array
from .arrays import features_of, has_floats, moved, on_device, quietly_on, summed_to
from .graph import Node, NodeBackward, common_trace
from .trees import PLAIN, holds, map_leaves

F = TypeVar("F", bound=Callable[..., Any])

Link = tuple[Any, Callable[[Array], Array]]
"""An operand, and the function from the result's gradient to its own, which may still be broadcast."""

_RULES: dict[Any, Callable[..., Any]] = {}
_TENSOR_RULES: dict[Any, Callable[..., Any]] = {}
_AS_CONSTANT = "to use the value as a constant, pass it through sa.stop_gradient first"


def rule_for(*functions: Any, tensors: bool = False) -> Callable[[F], F]:
    """Make a function stand for these of NumPy's on traced arrays, and with `tensors` on tensors too."""

    def register(rule: F) -> F:
        for table in (_RULES, _TENSOR_RULES) if tensors else (_RULES,):
            table.update(dict.fromkeys(functions, rule))
        return rule

    return register


def _dispatch(function: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
    name = function.__name__
    if function not in _RULES:
        raise TypeError(
            f"{name} has no gradient rule; write it with other functions, or give it a pullback with "
            f"sa.differentiable, or, {_AS_CONSTANT}"
        )
    items = [item for arg in args for item in (arg if isinstance(arg, list | tuple) else [arg])]
    if function not in _TENSOR_RULES and any(isinstance(item, SparseTensor) for item in items):
        raise TypeError(f"{name} does not take a SparseTensor; call it on .features")
    if options.pop("out", None) is not None:
        _refuse_writing(f"{name} with out= (or an operator such as +=)")
    if not options and isinstance(function, np.ufunc):
        return _RULES[function](*args)
    try:
        bound = _signature(_RULES[function]).bind(*args, **options)
    except TypeError as error:
        raise TypeError(f"{name} on a traced value: {error}; leave that out, or, {_AS_CONSTANT}") from None
    return _RULES[function](*bound.args, **bound.kwargs)


_signature = functools.cache(inspect.signature)


def explain_assignment(error: ValueError) -> None:
    """NumPy hides the refusal of `plain[0] = traced` behind an error about sequences."""
    if isinstance(error.__cause__, TypeError) and _AS_CONSTANT in str(error.__cause__):
        _refuse_writing("assigning a traced value to an item of a plain array")


def _refuse_writing(what: str) -> NoReturn:
    raise TypeError(
        f"{what} writes in place, which would lose a gradient; make a new array, as a = a + b, np.where and "
        "np.concatenate do"
    )


def _refusal(what: str, advice: str = "") -> Callable[..., NoReturn]:
    def refuse(*args: Any, **options: Any) -> NoReturn:
        raise TypeError(f"{what} would lose the gradient of a traced value; {advice}{_AS_CONSTANT}")

    return refuse


def _method(function: Any) -> Any:
    return lambda *args, **options: _dispatch(function, args, options)


class TracedValue(Traced):
    """Any `value`, and the `node` that its gradient goes to. Only its subclasses can be computed with."""

    __slots__ = ("node", "value")

    def __init__(self, value: Any, node: Node) -> None:
        self.value, self.node = value, node

    __array__ = _refusal(
        "np.asarray, np.array, or a function without a .vjp,",
        "build arrays with np.stack or np.concatenate, or, ",
    )
    __reduce__ = _refusal("pickling or a deep copy")


class _Protocols:
    """What traced arrays and tensors share."""

    __slots__ = ()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "at":
            _refuse_writing(f"{ufunc.__name__}.at (see sa.segment_reduce)")
        if method != "__call__":
            _refusal(f"{ufunc.__name__}.{method}", "use np.sum, np.max, np.cumsum or broadcasting, or, ")()
        return _dispatch(ufunc, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return _dispatch(function, args, dict(options))

    def __getitem__(self, key: Any) -> Any:
        return _RULES[operator.getitem](self, key)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        _refuse_writing("assigning to items of a traced value")

    sum, mean, max, min = map(_method, (np.sum, np.mean, np.max, np.min))
    astype, copy = _method(np.astype), _method(np.copy)
    __copy__ = copy


class TracedArray(_Protocols, TracedValue, NDArrayOperatorsMixin):
    """An array or a number, of which gradients are taken."""

    __slots__ = ()

    shape = property(lambda self: self.node.shape)
    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))
    dtype = property(lambda self: getattr(self.value, "dtype", dtypes.FLOAT64))
    device = property(lambda self: getattr(self.value, "device", "cpu"))
    T = property(lambda self: np.transpose(self))
    mT = property(lambda self: np.swapaxes(self, -1, -2))

    @property
    def _backend(self) -> Backend | None:
        """A number goes with any device."""
        return None if isinstance(self.value, float | np.generic) else self.node.backend

    def __len__(self) -> int:
        return len(self.value)

    def __iter__(self) -> Iterator["TracedArray"]:
        return (self[i] for i in range(len(self)))

    def __bool__(self) -> bool:
        return bool(moved(self.value, backends.CPU))

    def __repr__(self) -> str:
        return f"<traced {self.value!r}>"

    def __format__(self, form: str) -> str:
        return format(moved(self.value, backends.CPU), form)

    def reshape(self, *shape: Any) -> "TracedArray":
        return _RULES[np.reshape](self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> "TracedArray":
        return _RULES[np.transpose](self, axes[0] if len(axes) == 1 else axes or None)

    def _merged(self, index: Array, size: int, mode: str) -> "TracedArray":
        rows, backend = self[:, None] if self.ndim == 1 else self, self.node.backend
        values = checks.features(rows.value, "features", backend, len(index))
        merged, backward = reductions.by_index(backend, values, index, size, mode)
        return derived("SparseTensor", merged, (rows, lambda grad: backward(backend.arrays.contiguous(grad))))

    def _become_features(self, tensor: SparseTensor, grid: Grid) -> None:
        rows = self[:, None] if self.ndim == 1 else self
        checked = SparseTensor(grid, rows.value).features
        tensor.__class__ = TracedTensor
        TracedTensor.__init__(tensor, grid, TracedArray(checked, rows.node))  # type: ignore[arg-type]

    var, std, cumsum, clip, dot = map(_method, (np.var, np.std, np.cumsum, np.clip, np.dot))
    squeeze, swapaxes, take, repeat = map(_method, (np.squeeze, np.swapaxes, np.take, np.repeat))
    argmax, argmin, argsort, any, all = map(_method, (np.argmax, np.argmin, np.argsort, np.any, np.all))
    prod, round, nonzero, trace = map(_method, (np.prod, np.round, np.nonzero, np.trace))
    ravel = flatten = _method(np.ravel)
    __float__ = _refusal("float() or a function of math", "use NumPy's functions, or, ")
    __int__, __complex__ = _refusal("int()"), _refusal("complex()")
    item, tolist, get, view = (_refusal(f".{name}()") for name in ("item", "tolist", "get", "view"))

    def fill(self, *args: Any, **options: Any) -> NoReturn:
        _refuse_writing("a method such as fill, sort or put")

    sort = put = fill


def _augmented(name: str) -> Callable[[TracedArray, Any], Any]:
    def assign(self: TracedArray, other: Any) -> Any:
        """`loss += term` rebinds, as it does for any number."""
        if self.ndim:
            _refuse_writing("an operator such as += on a traced array")
        return getattr(self, f"__{name}__")(other)

    return assign


for _name in "add", "sub", "mul", "truediv", "pow":
    setattr(TracedArray, f"__i{_name}__", _augmented(_name))


class TracedTensor(_Protocols, SparseTensor, Traced):
    """A tensor whose features are a `TracedArray`."""

    __slots__ = ()

    def __init__(self, grid: Grid, features: Any) -> None:
        self._grid, self._features = grid, features

    value = property(lambda self: internal.new_tensor(self._grid, self._features.value))
    node = property(lambda self: self._features.node)

    def to(self, device: str) -> Any:
        return derived("to", self.value.to(device), (self, lambda grad: grad))

    def todense(self, *args: Any, **options: Any) -> Any:
        return _RULES[SparseTensor.todense](self, *args, **options)

    def __repr__(self) -> str:
        return f"<traced {self.value!r}>"

    __reduce__ = _refusal("pickling or a deep copy")


def traced(value: Any, node: Node) -> Any:
    """The stand-in for a value."""
    if isinstance(value, SparseTensor):
        return TracedTensor(value.grid, TracedArray(value.features, node))
    return (TracedValue if node.shape is None else TracedArray)(value, node)


def value_of(item: Any) -> Any:
    """What a stand-in stands for. Anything else stays as it is."""
    return item.value if isinstance(item, TracedValue | TracedTensor) else item


def untraced(tree: Any) -> Any:
    if type(tree) in PLAIN:
        return tree
    return map_leaves(value_of, tree) if holds(tree, Traced) else tree


def record(name: str, result: Any, inputs: Sequence[Any], backward: NodeBackward) -> Any:
    """The stand-in for the result of an operation on these traced inputs."""
    parents = [item.node for item in inputs]
    return traced(result, Node(common_trace(parents), result, name, parents, backward))


def derived(name: str, result: Any, *links: Link) -> Any:
    """`record` for a rule of NumPy's. It keeps the pullbacks of the traced operands alone.

    Their gradients are summed over any broadcasting, and get the operand's type. A result of integers or
    booleans is a step function of the operands, so it is a constant.
    """
    links = tuple(link for link in links if isinstance(link[0], Traced))
    if not links or np.result_type(getattr(result, "dtype", type(result))).kind in "biu":
        return result
    if not has_floats(result):
        raise TypeError(f"{name} gives {result.dtype}, but only real floats of up to 64 bits have gradients")
    pullbacks = [(operand.node, pullback) for operand, pullback in links]

    def backward(grad: Array, asked: Sequence[bool]) -> list[Array | None]:
        with quietly_on(backends.of(grad=grad)):
            return [
                _fitted(pullback(grad), node) if used else None
                for (node, pullback), used in zip(pullbacks, asked, strict=True)
            ]

    return record(name, result, [operand for operand, _ in links], backward)


def _fitted(grad: Array, node: Node) -> Array:
    dtype = grad.dtype if node.dtype is None else node.dtype
    if node.shape is not None and grad.shape != node.shape:
        grad = summed_to(grad, node.shape)
    return grad.astype(dtype, copy=False)


def operands(*items: Any, arrays: bool = False) -> tuple[Backend, list[Any]]:
    """The items' device, and their plain values on it. Numbers stay numbers, unless `arrays`."""
    values = [value_of(item) for item in items]
    backend = backends.of(**{f"operand {i + 1}": value for i, value in enumerate(values)})

    def checked(value: Any) -> Any:
        if type(value) is np.ndarray or isinstance(value, SparseTensor):
            return value
        if isinstance(value, numbers.Number | np.generic) and not arrays:
            return value
        return checks.array(value, "an operand", backend)

    return backend, [checked(value) for value in values]


def computed(function: Callable[..., Any], *items: Any, **options: Any) -> tuple[Any, list[Any]]:
    """A NumPy function of the items' plain values, and the arrays or numbers that it read."""
    backend, values = operands(*items)
    with on_device(backend):
        return function(*values, **options), [features_of(value) for value in values]
