"""A matrix product on each row."""

from typing import Any

from .._autodiff.rules import Backward, differentiable
from .._core import backends, checks
from .._core.convolution import pointwise
from .._core.tensor import like, rows_of
from .._interface.types import Array


@differentiable("x", "weight", "bias")
def linear(x: Any, weight: Any, bias: Any = None, *, tf32: bool = False) -> tuple[Any, Backward]:
    """`x @ weight + bias` on a tensor or a plain `(N, Cin)` array. `weight` is `(Cin, Cout)`.

        logits = sa.linear(x, matrix, bias)

    It is a convolution with one tap, so unlike NumPy's product its bits do not depend on the thread count.
    `tf32` is as in `conv`.
    """
    backend = backends.of(x=x, weight=weight, bias=bias)
    rows, matrix = rows_of(x, "x", backend), checks.array(weight, "weight", backend)
    convolution, rulebook = pointwise(backend, rows, matrix, bias, tf32)

    def backward(grad: Array, wrt: frozenset[str]) -> tuple[Array | None, ...]:
        d_x, d_weight, d_bias = convolution.backward(rulebook, False, grad, "x" in wrt, wrt)
        return d_x, None if d_weight is None else d_weight.reshape(matrix.shape), d_bias

    return like(x, convolution.forward(rulebook, False, len(rows))), backward
