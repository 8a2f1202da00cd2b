"""Normalisation of each row over its channels."""

from .._interface.types import Array
from .arrays import empty
from .norms import sums_by_row_terms
from .runtime.launch import FLOATS, Kernel
from .runtime.rows import over_rows

_normalize_rows = Kernel("layer_norm.cu", "normalize_rows", T=FLOATS)


def forward(x: Array, eps: float, weight: Array, bias: Array) -> Array:
    y = empty(x.shape, x.dtype)
    over_rows(_normalize_rows, x, None, eps, weight, bias, None, y)
    return y


def backward(
    x: Array, grad: Array, eps: float, weight: Array, for_x: bool, for_parameters: bool
) -> tuple[Array | None, Array | None, Array | None]:
    d_x = empty(x.shape, x.dtype) if for_x else None
    terms = empty((len(x), 3), weight.dtype) if for_parameters else None
    over_rows(_normalize_rows, x, grad, eps, weight, None, terms, d_x)
    d_bias, d_weight = sums_by_row_terms(grad, x, terms) if for_parameters else (None, None)
    return d_x, d_weight, d_bias
