"""Sparse convolution along a kernel map. The order of each sum is fixed by the shapes and the device."""

from typing import Literal, NamedTuple, Protocol, TypeVar

from .types import Array

PairsT = TypeVar("PairsT", contravariant=True)

ACTIVATIONS = (None, "relu", "leaky_relu")
"""Kernels know an epilogue's activation by its place here."""


class Epilogue(NamedTuple):
    """What is done to a convolution's sums as they are stored, after the bias and in this order.

        y = (y - affine[0]) * affine[1] + affine[2]
        y = y + residual
        y = activation(y)

    `affine` is `(3, Cout)`: a centre, a scale and a shift for each channel, in the type of the sums.
    `residual` is contiguous, with the result's shape and type. `slope` is leaky ReLU's.

    With `affine` from `Conv.fold_norm`, float32 and float64 results have the bits of the separate calls,
    unless a variance is above 2^100. The half types are rounded once, at the end.
    """

    affine: Array | None = None
    residual: Array | None = None
    activation: Literal["relu", "leaky_relu"] | None = None
    slope: float = 0.0


NO_EPILOGUE = Epilogue()


class Conv(Protocol[PairsT]):
    def forward(
        self,
        pairs: PairsT,
        x: Array,
        weight: Array,
        bias: Array | None,
        groups: int,
        transposed: bool,
        tf32: bool = False,
        out: Array | None = None,
        epilogue: Epilogue = NO_EPILOGUE,
    ) -> Array:
        """`y[output] = epilogue(bias + sum of x[input] @ weight[tap])`, in `x`'s type.

        `weight` is `(*kernel_size, Cin // groups, Cout)`, with the taps in C order on one or more axes. It
        comes as the caller holds it, with any strides, so that a back end can pack it from where it lies.

        With `transposed`, each group's matrix is transposed, which on the reversed map gives the input
        gradient. `tf32` matters only on a GPU. `out`, rows of a new array, takes the result if it is given.
        Beside half features it may be float32, and then gets the sums unrounded.
        """

    def weight_gradient(self, pairs: PairsT, x: Array, grad: Array, groups: int, tf32: bool = False) -> Array:
        """The `(K, Cin // groups, Cout)` gradient, in float32 for the half types."""

    def fold_norm(self, mean: Array, var: Array, eps: float, weight: Array, bias: Array) -> Array:
        """Batch norm by given statistics, as an `Epilogue.affine`.

        All are `(C,)` and of one type: that of the sums, or for float32 sums a half type, which saves a GPU
        four conversions.
        """
