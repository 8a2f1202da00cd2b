"""Annotations that several operations share."""

from collections.abc import Callable
from typing import Concatenate, ParamSpec, Protocol, TypeAlias, cast, overload

from .._autodiff.rules import Pullback
from .._core.grid import Grid
from .._core.tensor import SparseTensor
from .._interface.types import Array, ArrayLike

P = ParamSpec("P")

Rows: TypeAlias = SparseTensor | ArrayLike
"""A tensor, or a plain `(N, C)` array in place of its features."""

Sites: TypeAlias = Grid | SparseTensor
"""A grid, or a tensor of which only the grid is read."""


class TensorOrArrayFunction(Protocol[P]):
    """A differentiable function that gives a tensor for a tensor, and an array for an array."""

    # The overloads seem to overlap because a tensor has an `__array__`, but that only raises an error.
    @overload
    def __call__(self, x: SparseTensor, *args: P.args, **options: P.kwargs) -> SparseTensor: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, x: ArrayLike, *args: P.args, **options: P.kwargs) -> Array: ...

    @overload
    def vjp(self, x: SparseTensor, *args: P.args, **options: P.kwargs) -> tuple[SparseTensor, Pullback]: ...  # type: ignore[overload-overlap]
    @overload
    def vjp(self, x: ArrayLike, *args: P.args, **options: P.kwargs) -> tuple[Array, Pullback]: ...


def tensor_or_array(function: Callable[Concatenate[Rows, P], Rows]) -> TensorOrArrayFunction[P]:
    """Tell type checkers that a differentiable function's result is of the kind that its `x` is."""
    return cast(TensorOrArrayFunction[P], function)
