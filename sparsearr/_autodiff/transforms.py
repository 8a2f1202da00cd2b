"""Pullbacks of whole functions, chained from those of the operations that they call."""

import functools
import numbers
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from .._core import backends, checks, dtypes, internal
from .._core.tensor import SparseTensor
from .._core.tracing import Traced
from . import numpy_rules  # noqa: F401 (it fills the table of rules)
from .arrays import features_of, has_floats, shape_of, snapshot, unshared
from .graph import NO_SECOND_DERIVATIVES, Node, Trace, backpropagate
from .traced import explain_assignment, traced, value_of
from .trees import holds, is_layer, leaves, map_leaves

T = TypeVar("T")
R = TypeVar("R")

_WITHOUT_GRADIENTS = np.complex64, np.complex128, np.longdouble


def vjp(f: Callable[..., R], /, *args: Any, **options: Any) -> tuple[R, Callable[..., tuple[Any, ...]]]:
    """Call a function, and get its pullback (vector-Jacobian product) by reverse-mode differentiation.

    `f` gets traced stand-ins for its arguments. NumPy's functions, layers and every function with a `.vjp`
    work on those, on either device, and so do Python's `if` and loops. Whatever would lose a gradient, such
    as `np.asarray`, `float` or writing in place, raises a `TypeError`.

    Parameters
    ----------
    f : callable
        It may give an array, a tensor, or lists, tuples and dictionaries of those.
    *args
        Float arrays, tensors, numbers and layers, or lists, tuples and dictionaries of those. Anything
        else, integers included, is a constant.
    **options
        Constants, passed to `f` by keyword.

    Returns
    -------
    result
        What `f` gave, as plain arrays and tensors.
    pullback : callable
        `pullback(grad)` gives a tuple with each argument's gradient, nested like the argument. A tensor's is
        a plain `(N, C)` array, a layer's is a dictionary with the keys of `parameters()`, and a constant's is
        `None`. `grad` is nested like the result, with `None` for parts that do not count, and is 1 by default
        for a scalar. The pullback may be called many times. It holds the arguments uncopied, so leave them
        unchanged until then.

    See Also
    --------
    value_and_grad : The gradient of a loss, in less memory.
    stop_gradient, differentiable, gradcheck

    Examples
    --------
    >>> y, pullback = sa.vjp(lambda a, b: a * b + a, np.float32([1, 2]), np.float32([3, 4]))
    >>> pullback(np.ones_like(y))
    (array([4., 5.], dtype=float32), array([1., 2.], dtype=float32))
    """
    recording = Recording()
    result = recording.run(f, [recording.watch(arg) for arg in args], options, copied=True)

    def pullback(grad: Any = None) -> tuple[Any, ...]:
        return tuple(recording.gradients(grad))

    return result, pullback


def value_and_grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """Turn a loss function into one that also gives its gradient, by backpropagation.

    `f` is traced as in `vjp`. Each intermediate value is freed as soon as the backward pass is done with it.

    Parameters
    ----------
    f : callable
        It gives a scalar, or with `has_aux` a scalar and anything else.
    argnums : int or sequence of int
        The positions of the arguments to differentiate. The others are constants.
    has_aux : bool
        Whether `f` gives `(loss, aux)`. `aux` comes back as plain values, and has no gradient.

    Returns
    -------
    callable
        It takes the arguments of `f`, and gives `(loss, grads)` or `((loss, aux), grads)`. `grads` is nested
        like its argument, as in `vjp`. For a sequence of `argnums` it is a tuple.

    See Also
    --------
    vjp, stop_gradient

    Examples
    --------
    >>> def loss(params, x):
    ...     return np.sum((params["scale"] * x - 1) ** 2)
    >>> sa.value_and_grad(loss)({"scale": np.float32([2, 3])}, np.float32([1, 1]))
    (np.float32(5.0), {'scale': array([2., 4.], dtype=float32)})
    """
    _require_function(f)
    several, has_aux = checks.length(argnums) is not None, checks.flag(has_aux, "has_aux")
    listed: Any = argnums if several else [argnums]
    checks.integer(len(listed), "the number of argnums", 1, 255)
    positions = [checks.integer(n, "argnums", checks.INT32_MIN) for n in listed]

    @functools.wraps(f, updated=())
    def with_gradient(*args: Any, **options: Any) -> tuple[Any, Any]:
        if not all(-len(args) <= n < len(args) for n in positions):
            raise TypeError(f"argnums is {argnums}, but there are {len(args)} positional arguments")
        if len({n % len(args) for n in positions}) != len(positions):
            raise ValueError(f"argnums names an argument twice: {argnums}")
        recording, inputs = Recording(), list(args)
        for n in positions:
            inputs[n] = recording.watch(args[n])
            if not any(isinstance(leaf, Traced) or is_layer(leaf) for leaf in leaves(inputs[n])):
                raise TypeError(
                    f"argument {n} has no gradient: it must be a float array, a float tensor or a layer, or "
                    "a list, tuple or dictionary of those"
                )
        has_layers = bool(recording.trace.layers)
        result = recording.run(f, inputs, options)
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            given = f"{len(result)} items" if isinstance(result, tuple | list) else type(result).__name__
            raise TypeError(f"with has_aux, f must give (loss, aux), not {given}; aux may be a tuple")
        loss = result[0] if has_aux else result
        if not has_floats(loss) or shape_of(features_of(loss)):
            found = (
                f"{loss.dtype} of shape {features_of(loss).shape}" if hasattr(loss, "dtype") else type(loss)
            )
            raise TypeError(f"the loss must be one float, not {found}; reduce it, or see has_aux and sa.vjp")
        if has_layers and not isinstance(leaves(recording.results)[0], Node):
            message = "the loss does not depend on the layer that f is given; use f's own argument inside it"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        grads = recording.gradients((1, None) if has_aux else 1, release=True)
        return result, tuple(grads) if several else grads[0]

    return with_gradient


def stop_gradient(a: T) -> T:
    """Detach a value from the gradient, so that `vjp` and `value_and_grad` treat it as a constant.

    Parameters
    ----------
    a : array, tensor or layer, or lists, tuples and dictionaries of those
        What is not traced stays as it is.

    Returns
    -------
    array, tensor or layer
        The plain value, uncopied, which any function takes. A NumPy array is read-only, since a pullback may
        still need it. A layer is frozen for this traced call: gradients reach its input, but not its
        parameters.

    See Also
    --------
    vjp, value_and_grad

    Examples
    --------
    >>> sa.value_and_grad(lambda a: np.sum(a * sa.stop_gradient(a)))(np.float32([1, 2]))[1]
    array([1., 2.], dtype=float32)
    """

    def constant(leaf: Any) -> Any:
        if is_layer(leaf):
            return leaf._copy_with(value_of)
        if not isinstance(leaf, Traced):
            return leaf
        array = value_of(features_of(leaf))
        if isinstance(array, np.ndarray):
            array = array.view()
            array.flags.writeable = False
        return internal.new_tensor(leaf.grid, array) if isinstance(leaf, SparseTensor) else array

    return map_leaves(constant, a)


def _require_function(f: Any) -> None:
    if not callable(f):
        raise TypeError(f"f must be a function, not {type(f).__name__}")


def released(leaf: Any) -> Any:
    """What a stand-in for a value or for a layer stands for."""
    return vars(leaf).get("_original", leaf) if is_layer(leaf) else value_of(leaf)


def _released_copy(leaf: Any) -> Any:
    if not isinstance(leaf, Traced):
        return released(leaf)
    return leaf.value.copy() if isinstance(leaf, SparseTensor) else snapshot(leaf.value)


class _Parameters:
    """The nodes of a layer's parameters, by name."""

    def __init__(self, nodes: dict[str, Node]) -> None:
        self.nodes = nodes


class Recording:
    """One traced call. It keeps nodes nested like its `arguments` and `results`, but no values."""

    def __init__(self) -> None:
        self.trace = Trace()
        self.arguments: list[Any] = []
        self.results: Any = None

    def watch(self, argument: Any, whole: bool = False) -> Any:
        """The stand-in for the next argument. With `whole` it is traced as one value, whatever it is."""
        stand_in = self._stand_in(argument) if whole else map_leaves(self._watched, argument)
        self.arguments.append(map_leaves(_nodes_of, stand_in))
        return stand_in

    def _watched(self, leaf: Any) -> Any:
        if is_layer(leaf):
            return leaf._copy_with(self._stand_in, self.trace.layers)
        if hasattr(leaf, "__dlpack__") or isinstance(leaf, np.generic | complex):
            if isinstance(leaf, complex) or getattr(leaf, "dtype", None) in _WITHOUT_GRADIENTS:
                raise TypeError(
                    "only real floats of up to 64 bits have gradients, not complex or longer ones"
                )
            if type(leaf) is not np.ndarray and not isinstance(leaf, np.generic):
                array = checks.array_on_any_device(leaf, "an argument")
                leaf = array if has_floats(array) else leaf
        return self._stand_in(leaf) if has_floats(leaf) or isinstance(leaf, Traced) else leaf

    def _stand_in(self, value: Any) -> Any:
        if holds(value, Traced):
            raise TypeError(NO_SECOND_DERIVATIVES)
        return traced(value, Node(self.trace, value, "an argument"))

    def run(
        self, f: Callable[..., Any], args: Sequence[Any], options: dict[str, Any], copied: bool = False
    ) -> Any:
        """The plain result of `f`. If `copied`, the caller may change it without spoiling a pullback."""
        _require_function(f)
        try:
            result = f(*args, **options)
        except ValueError as error:
            explain_assignment(error)
            raise
        finally:
            self._finish()
        self.results = map_leaves(self._result_node, result)
        return map_leaves(_released_copy if copied else released, result)

    def _finish(self) -> None:
        """A stand-in shares its layer's buffers, so what `forward` put there must become plain."""
        for layer in self.trace.layers.values():
            for name, array in layer.buffers.items():
                if isinstance(array, Traced):
                    layer.buffers[name] = _released_copy(array)
        self.trace.running, self.trace.layers = False, {}

    def _result_node(self, leaf: Any) -> Node | type | None:
        """A constant has None. Another object has its type, as it may hide traced values."""
        if not isinstance(leaf, Traced):
            return None if hasattr(leaf, "dtype") or isinstance(leaf, numbers.Number | None) else type(leaf)
        node = _nodes_of(leaf)
        if node.trace is not self.trace:
            node.trace.require_running()
            raise TypeError(NO_SECOND_DERIVATIVES)
        return node

    def gradients(
        self, grad: Any, chosen: Collection[int] | None = None, *, release: bool = False, strict: bool = True
    ) -> list[Any]:
        """Each argument's gradient, or None if its position is not `chosen`.

        Where a user's pullback gave none, a layer's dictionary lacks the key. For any other argument that
        is an error if `strict`, and otherwise gives None.
        """
        arguments = [tree if chosen is None or i in chosen else None for i, tree in enumerate(self.arguments)]
        inputs = [leaf for leaf in leaves(arguments) if isinstance(leaf, Node)]
        layers = [leaf for leaf in leaves(arguments) if isinstance(leaf, _Parameters)]
        wanted = dict.fromkeys(inputs + [node for layer in layers for node in layer.nodes.values()])
        seeds = list(_seeds(self.results, grad, "grad"))
        found, withheld = backpropagate(seeds, wanted, release)
        for node in inputs:
            if node in withheld and strict:
                raise TypeError(
                    f"the pullback of {withheld[node]} gave no gradient for an input that needs one"
                )
            if node in withheld:
                found.pop(node, None)
        arrays = [node for node in found if node.shape is not None]
        given = [seed for node, seed in seeds if node.shape is not None]
        found.update(zip(arrays, unshared([found[node] for node in arrays], given), strict=True))

        def of_node(node: Any) -> Any:
            """A parameter with two names has its gradient under the first, and zeros under the second."""
            if node in found:
                return found.pop(node)
            if node is None or node.dtype is None or node in withheld:
                return None
            return node.backend.arrays.full(node.shape, 0, node.dtype)

        def of_leaf(leaf: Any) -> Any:
            if not isinstance(leaf, _Parameters):
                return of_node(leaf)
            return {name: of_node(n) for name, n in leaf.nodes.items() if n in found or n not in withheld}

        return map_leaves(of_leaf, arguments)


def _nodes_of(stand_in: Any) -> Any:
    if is_layer(stand_in):
        return _Parameters({name: array.node for name, array in stand_in.parameters().items()})
    return stand_in.node if isinstance(stand_in, Traced) else None


def _seeds(results: Any, grad: Any, name: str) -> Iterator[tuple[Node, Any]]:
    """Each traced result's node and checked gradient. One array for several results is the first one's."""
    if isinstance(results, Node):
        yield results, _seed(results, grad, name)
    elif isinstance(results, type):
        raise TypeError(f"a result of type {results.__name__} has no gradient; give arrays or tensors")
    elif isinstance(results, tuple) and results and not isinstance(grad, list | tuple):
        yield from _seeds(results[0], grad, name)
    elif results is not None:
        keys = list(results) if isinstance(results, dict) else list(range(len(results)))
        parts = dict(enumerate(grad)) if isinstance(grad, list | tuple) else grad
        if not isinstance(parts, dict) or parts.keys() != set(keys):
            raise TypeError(
                f"{name} must be nested like the result, with the items {keys}; give None for any that does "
                "not count"
            )
        for key in keys:
            if parts[key] is not None:
                yield from _seeds(results[key], parts[key], f"{name}[{key!r}]")


def _seed(node: Node, grad: Any, name: str) -> Any:
    if node.shape is None:
        return grad
    if grad is None and node.shape:
        raise TypeError(f"the pullback needs {name}, an array of the result's shape {node.shape}")
    if isinstance(grad, SparseTensor):
        raise TypeError(f"{name} must be a plain array on the result's rows; pass its .features")
    backend = backends.of(result=node.backend, grad=grad)
    grad = checks.shaped(1.0 if grad is None else grad, name, backend, node.shape)
    return backend.arrays.astype(grad, dtypes.FLOAT64 if node.dtype is None else node.dtype)
