"""A matrix product on each row."""

from __future__ import annotations

from .._autodiff.rules import Backward, differentiable
from .._core import backends, checks
from .._core.convolution import pointwise
from .._core.tensor import like, rows_of
from .._interface.types import Array, ArrayLike
from ._leading_axes import leading_axes
from ._types import Rows, tensor_or_array


@tensor_or_array
@differentiable("x", "weight", "bias")
@leading_axes(2)
def linear(
    x: Rows, weight: ArrayLike, bias: ArrayLike | None = None, *, tf32: bool = False
) -> tuple[Rows, Backward]:
    """A fully connected layer on each row, `x @ weight + bias`: a pointwise (1x1) convolution.

    Unlike those of NumPy's product, its bits do not depend on the thread count.

    Parameters
    ----------
    x : SparseTensor or array_like
        `(N, Cin)` features, or a dense `(..., Cin)` array.
    weight : array_like
        `(Cin, Cout)`, which is the transpose of PyTorch's layout.
    bias : array_like, optional
        `(Cout,)`.
    tf32 : bool
        As in `conv`.

    Returns
    -------
    SparseTensor or ndarray
        `(..., Cout)` features: a tensor on the same grid if `x` is a tensor.

    See Also
    --------
    conv, sparsearr.nn.Linear

    Notes
    -----
    The pullback of `linear.vjp` gives `(d_x, d_weight, d_bias)`.

    Examples
    --------
    >>> sa.linear(np.float32([[1, 2], [3, 4]]), np.float32([[1], [10]]), np.float32([0.5])).tolist()
    [[21.5], [43.5]]
    """
    backend = backends.of(x=x, weight=weight, bias=bias)
    rows, matrix = rows_of(x, "x", backend), checks.array(weight, "weight", backend)
    convolution, rulebook = pointwise(backend, rows, matrix, bias, tf32)

    def backward(grad: Array, wrt: frozenset[str]) -> tuple[Array | None, ...]:
        d_x, d_weight, d_bias = convolution.backward(rulebook, False, grad, "x" in wrt, wrt)
        return d_x, None if d_weight is None else d_weight.reshape(matrix.shape), d_bias

    return like(x, convolution.forward(rulebook, False, len(rows))), backward
