"""The record of a traced call, and the backward pass over it.

There is no tape. A value's node points to the nodes of its inputs, so whatever no result depends on is freed
at once, and calls in other threads share nothing.
"""

import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np

from .._core import backends, dtypes
from .._core.backends import Backend
from .arrays import features_of, moved, quietly_on

NodeBackward = Callable[[Any, Sequence[bool]], Sequence[Any]]
"""From a node's gradient and which of its parents need one, to a gradient for each parent."""

NO_SECOND_DERIVATIVES = (
    "there are no second derivatives, so a traced value cannot enter another sa.vjp, sa.value_and_grad or "
    ".vjp; call the function or layer itself, or make the value a constant with sa.stop_gradient"
)


class Adding(functools.partial[Any]):
    """A backward function that takes a third argument, an array like its first gradient, to add to that.

    A convolution adds as it stores its sums, which saves a pass over a value that has several uses.
    """


class Trace:
    """One call of `sa.vjp`. While it runs, `layers` has its layers' stand-ins by the originals' ids."""

    def __init__(self) -> None:
        self.running = True
        self.layers: dict[int, Any] = {}
        self.numbers = itertools.count()

    def require_running(self) -> None:
        if not self.running:
            raise TypeError(
                "a traced value outlived the sa.vjp or sa.value_and_grad that made it; return it from the "
                "function (see has_aux), or keep sa.stop_gradient of it"
            )


class Node:
    """How a value was made, and the `shape`, `dtype` and `backend` of its gradient, but not the value.

    An argument has no parents. `shape` is None for what is no array, and `dtype` for what holds no floats.
    """

    __slots__ = ("backend", "backward", "dtype", "name", "number", "parents", "shape", "trace")

    def __init__(
        self,
        trace: Trace,
        value: Any,
        name: str,
        parents: Sequence["Node"] = (),
        backward: NodeBackward | None = None,
    ) -> None:
        self.trace, self.number, self.name = trace, next(trace.numbers), name
        self.parents, self.backward = parents, backward
        value = np.float64(value) if isinstance(value, float) else features_of(value)
        is_array = isinstance(getattr(value, "dtype", None), np.dtype)
        self.shape: tuple[int, ...] | None = value.shape if is_array else None
        self.dtype: np.dtype | None = value.dtype if is_array and dtypes.is_float(value.dtype) else None
        self.backend: Backend = backends.of(value=value if is_array else None)


def common_trace(nodes: Sequence[Node]) -> Trace:
    """The one running trace that these nodes belong to."""
    trace = nodes[0].trace
    for node in nodes:
        node.trace.require_running()
        if node.trace is not trace:
            raise TypeError(NO_SECOND_DERIVATIVES)
    return trace


def backpropagate(
    seeds: Sequence[tuple[Node, Any]], wanted: Collection[Node], release: bool
) -> tuple[dict[Node, Any], dict[Node, str]]:
    """The gradients of the `wanted` arguments that the results depend on, from those of the results.

    Also gives the arguments for which some pullback gave None, each with that pullback's name. Nodes run in
    the reverse order of their making, which fixes the order of every sum. With `release`, each drops its
    pullback once that has run, and with it the values that it held.
    """
    nodes, needed = _ancestors(node for node, _ in seeds), set(wanted)
    for node in nodes:
        if not needed.isdisjoint(node.parents):
            needed.add(node)
    grads: dict[Node, Any] = {}
    withheld: dict[Node, str] = {}

    def step(node: Node, backward: Callable[..., Sequence[Any]]) -> None:
        asked = [parent in needed for parent in node.parents]
        adds = isinstance(backward, Adding) and node.parents[0] in grads
        addend = [grads.pop(node.parents[0])] if adds else []
        gradients = backward(grads.pop(node), asked, *addend)
        for parent, grad, used in zip(node.parents, gradients, asked, strict=True):
            if used and grad is not None:
                _accumulate(grads, parent, _checked(grad, parent, node.name))
            elif used and parent.parents:
                raise TypeError(f"the pullback of {node.name} gave no gradient for an input that needs one")
            elif used:
                withheld[parent] = node.name

    for node, grad in seeds:
        if node in needed:
            _accumulate(grads, node, grad)
    for node in reversed(nodes):
        if node.backward is not None and node in grads:
            step(node, node.backward)
        if release:
            node.backward = None
    return grads, withheld


def _ancestors(results: Iterable[Node]) -> list[Node]:
    found = set(results)
    pending = list(found)
    while pending:
        for parent in pending.pop().parents:
            if parent not in found:
                found.add(parent)
                pending.append(parent)
    return sorted(found, key=lambda node: node.number)


def _checked(grad: Any, node: Node, maker: str) -> Any:
    """A gradient of the node's shape. That of a Python or NumPy number may come from a GPU."""
    if node.shape is None:
        return grad
    if type(grad) is np.ndarray and grad.shape == node.shape and node.backend is backends.CPU:
        return grad
    grad = features_of(grad)
    if not hasattr(grad, "__dlpack__") or isinstance(grad, np.generic):
        grad = np.asarray(grad)
    if grad.shape != node.shape:
        if [size for size in grad.shape if size != 1] != [size for size in node.shape if size != 1]:
            raise ValueError(
                f"the pullback of {maker} gave a gradient of shape {grad.shape} for an input of shape "
                f"{node.shape}"
            )
        grad = grad.reshape(node.shape)
    return moved(grad, node.backend)


def _accumulate(grads: dict[Node, Any], node: Node, grad: Any) -> None:
    """Never in place, since a pullback may hand on the very array that it was given."""
    if node not in grads:
        grads[node] = grad
    elif isinstance(grad, dict):  # of an operation with several results, by their positions
        grads[node] = grads[node] | grad
    elif len(node.shape or ()) == 2 and grad.dtype == grads[node].dtype:
        grads[node] = backends.of(grad=grad).arrays.add(grads[node], grad)
    else:
        with quietly_on(backends.of(grad=grad)):
            total = np.add(grads[node], grad)
        grads[node] = np.asarray(total) if isinstance(total, np.generic) else total
