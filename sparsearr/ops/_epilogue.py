"""A convolution with the batch norm, the residual and the activation that follow it, in one kernel.

It is for inference: there is no pullback.
"""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from .._core import backends, checks, dtypes, internal
from .._core.convolution import Convolution, pointwise
from .._core.grid import Grid
from .._core.rulebook import Rulebook
from .._core.tensor import SparseTensor
from .._interface.conv import Epilogue
from .._interface.types import Array
from .conv import checked


class Pending(NamedTuple):
    """A checked convolution that has not run, with its map and its output's grid."""

    convolution: Convolution
    rulebook: Rulebook
    up: bool
    grid: Grid

    @classmethod
    def conv(
        cls,
        x: SparseTensor,
        weight: Any,
        bias: Any = None,
        *,
        groups: int,
        tf32: bool,
        transposed: bool,
        stride: Any,
        padding: Any,
        dilation: Any,
        taps: Any,
        expand: Any = False,
        output_padding: Any = 0,
        onto: Any = None,
    ) -> "Pending":
        convolution = checked(x, weight, bias, groups, tf32)
        window = stride, padding, dilation, taps, expand, output_padding, onto
        rulebook, grid = convolution.map_on(x.grid, window, transposed)
        return cls(convolution, rulebook, transposed, grid)

    @classmethod
    def linear(cls, x: SparseTensor, weight: Any, bias: Any = None, *, tf32: bool) -> "Pending":
        backend = backends.of(x=x, weight=weight, bias=bias)
        matrix = checks.array(weight, "weight", backend)
        return cls(*pointwise(backend, x.features, matrix, bias, tf32), False, x.grid)

    def run(
        self,
        norm: Mapping[str, Any] | None,
        residual: Any,
        activation: Literal["relu", "leaky_relu"] | None,
        slope: float,
    ) -> SparseTensor | None:
        """The result, or None if the later steps would change its type or refuse it.

        `norm` has the arguments of `batch_norm`, with `mean` and `var`.
        """
        convolution, affine = self.convolution, None
        if residual is not None and not is_like(residual, self.grid, self._channels, convolution.dtype):
            return None
        if norm is not None and (affine := self._folded(norm)) is None:
            return None
        epilogue = Epilogue(affine, None if residual is None else residual.features, activation, slope)
        return internal.new_tensor(
            self.grid, convolution.forward(self.rulebook, self.up, len(self.grid), epilogue)
        )

    @property
    def _channels(self) -> int:
        return self.convolution.weight.shape[-1]

    def _folded(self, norm: Mapping[str, Any]) -> Array | None:
        """Only the device's own arrays are folded. `batch_norm` converts or refuses anything else."""
        backend, dtype, shape = self.convolution.backend, self.convolution.dtype, (self._channels,)
        arrays, types = [], []
        for name in _NORM_VECTORS:
            vector: Any = norm.get(name)
            if not (backend.owns(vector) and vector.shape == shape and dtypes.is_number(vector.dtype)):
                return None
            arrays.append(backend.arrays.contiguous(vector))
            types.append(arrays[-1].dtype)
        if dtypes.promote(dtype, *types) != dtype:
            return None
        if set(types) != {dtype}:
            arrays = [dtypes.widened(backend, array, dtype) for array in arrays]
        mean, var, weight, bias = arrays
        return backend.conv.fold_norm(mean, var, norm["eps"], weight, bias)


_NORM_VECTORS = "mean", "var", "weight", "bias"


def is_like(value: Any, grid: Grid, channels: int, dtype: Any) -> bool:
    """Whether this is a tensor on that very grid, with such features."""
    if not isinstance(value, SparseTensor) or value.grid is not grid:
        return False
    return value.features.shape[1] == channels and value.dtype == dtype
