"""Sparse convolution along a kernel map. The order of each sum is fixed by the shapes and the device."""

from typing import Protocol, TypeVar

from .types import Array

PairsT = TypeVar("PairsT", contravariant=True)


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
    ) -> Array:
        """`y[output] = bias + sum of x[input] @ weight[tap]`, in `x`'s type.

        `weight` is `(K, Cin // groups, Cout)`. With `transposed`, each group's matrix is transposed, which on
        the reversed map gives the input gradient. `tf32` matters only on a GPU. `out` takes the result if it
        is given. Beside half features it may be float32, and then gets the sums unrounded.
        """

    def weight_gradient(self, pairs: PairsT, x: Array, grad: Array, groups: int, tf32: bool = False) -> Array:
        """The `(K, Cin // groups, Cout)` gradient, in float32 for the half types."""
