"""Statistics over rows, and batch and instance normalisation.

`entries` lists the rows that share statistics; `None` is all rows as one entry. Statistics are float64, with
a row for each entry.
"""

from typing import NamedTuple, Protocol

from .types import Array, Segments


class NormTerms(NamedTuple):
    """A norm's `(entries, C)` statistics and `(C,)` parameters. `norm_relu` takes one entry's, in float64."""

    mean: Array
    var: Array
    eps: float
    weight: Array
    bias: Array


class Norms(Protocol):
    def column_sums(self, x: Array) -> Array:
        """The `(C,)` float64 sum of the rows."""

    def moments(self, x: Array, entries: Segments | None = None) -> tuple[Array, Array]:
        """Each entry's mean and biased variance in each column; zeros if it has no rows."""

    def normalize(
        self,
        x: Array,
        entries: Segments | None,
        mean: Array,
        var: Array,
        eps: float,
        weight: Array,
        bias: Array,
    ) -> Array:
        """`(x - mean) / sqrt(var + eps) * weight + bias` in `x`'s type. The parameters are `(C,)`.

        They and the statistics have one type: float64, `x`'s, or float32 beside a half type.
        """

    def normalize_backward(
        self,
        x: Array,
        entries: Segments | None,
        grad: Array,
        mean: Array,
        var: Array,
        eps: float,
        weight: Array,
        own: bool,
        for_x: bool,
        for_parameters: bool,
    ) -> tuple[Array | None, Array | None, Array | None]:
        """The gradients of `x`, `weight` and `bias`, where wanted.

        With `own`, the statistics are `x`'s own.
        """

    def norm_relu(self, x: Array, terms: NormTerms, residual: Array | None) -> Array:
        """`relu(normalize(x) + residual)` in one pass, with the same bits, for float32 and float64."""

    def norm_relu_backward(
        self, x: Array, terms: NormTerms, residual: Array | None, grad: Array
    ) -> tuple[Array | None, Array | None, Array | None, Array | None]:
        """The gradients of `x`, `weight`, `bias` and any `residual`, with the bits of the separate calls.

        Where ReLU was open is computed again from the inputs, as the caller may have changed the result.
        """
