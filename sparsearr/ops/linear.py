"""A matrix product on each row."""

from typing import Any

from .. import _backend, _checks
from .._backend import Array
from .._gradients import Backward, differentiable
from .._links import Link
from .._tensor import like, rows_of
from ._convolution import Convolution


@differentiable("x", "weight", "bias")
def linear(x: Any, weight: Any, bias: Any = None, *, tf32: bool = False) -> tuple[Any, Backward]:
    """`x @ weight + bias` on a tensor or a plain `(N, Cin)` array. `weight` is `(Cin, Cout)`.

        logits = sa.linear(x, matrix, bias)

    It is a convolution with one tap, so unlike NumPy's product its bits do not depend on the thread count.
    `tf32` is as in `conv`.
    """
    backend = _backend.of(x=x, weight=weight, bias=bias)
    rows, matrix = rows_of(x, "x", backend), _checks.array(weight, "weight", backend)
    if matrix.ndim != 2 or len(matrix) != rows.shape[1] or not matrix.size:
        raise ValueError(
            f"weight must have shape ({rows.shape[1]}, Cout), a row for each of x's channels and at least "
            f"one column, not {matrix.shape}"
        )
    convolution = Convolution.checked(backend, rows, matrix.reshape(1, *matrix.shape), bias, 1, tf32)
    order = backend.arrays.arange(len(rows))
    identity = backend.maps.from_table(order.reshape(len(rows), 1))
    link = Link(backend, identity, order, identity)

    def backward(grad: Array, wrt: frozenset[str]) -> tuple[Array | None, ...]:
        d_x, d_weight, d_bias = convolution.backward(link, False, grad, "x" in wrt, wrt)
        return d_x, None if d_weight is None else d_weight.reshape(matrix.shape), d_bias

    return like(x, convolution.forward(link, False, len(rows))), backward
