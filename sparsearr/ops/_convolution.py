"""One convolution along a map, forward and backward, which `conv`, `linear` and `deform_conv` all run."""

import math
from typing import Any, NamedTuple

import numpy as np

from .. import _checks, _room, _types
from .._backend import Array, Backend
from .._kernel_map import KernelMap
from .._links import Link


class Convolution(NamedTuple):
    """Checked arrays of one convolution, in the types that they came in, and the type of its result."""

    backend: Backend
    features: Array
    weight: Array
    bias: Array | None
    groups: int
    tf32: bool
    dtype: np.dtype

    @classmethod
    def checked(
        cls, backend: Backend, features: Array, weight: Any, bias: Any, groups: int, tf32: bool
    ) -> "Convolution":
        weight, groups = _checks.array(weight, "weight", backend), _checks.integer(groups, "groups", 1)
        if weight.ndim < 3 or weight.size == 0:
            raise ValueError(
                f"weight must have shape (*kernel_size, Cin // groups, Cout), not {weight.shape}"
            )
        depth, channels = weight.shape[-2:]
        if depth * groups != features.shape[1] or channels % groups:
            raise ValueError(
                f"weight of shape {weight.shape} does not fit {features.shape[1]} input channels in {groups} "
                "group(s): it must be (*kernel_size, Cin // groups, Cout), and groups must divide Cout"
            )
        bias = None if bias is None else _checks.shaped(bias, "bias", backend, (channels,))
        dtype = _types.of_result(features, weight, bias)
        return cls(backend, features, weight, bias, groups, _checks.flag(tf32, "tf32"), dtype)

    def route(self, kmap: Any) -> tuple[Link, bool, int]:
        """Check a map or a table against a self. Gives its link, its direction and its output's length."""
        backend, size, rows = self.backend, self.weight.shape[:-2], len(self.features)
        if isinstance(kmap, KernelMap):
            if rows != len(kmap.input):
                raise ValueError(f"features has {rows} rows, but the map's input has {len(kmap.input)}")
            _require_taps(size, len(kmap._geometry.taps), kmap._geometry.kernel_size)
            return kmap._link, kmap._transposed, len(kmap.output)
        if hasattr(kmap, "_backend") or kmap is None:
            raise TypeError(f"kmap must be a KernelMap or a table of neighbours, not {type(kmap).__name__}")
        table = _checks.index(kmap, "the table of neighbours", backend, rows, ndim=2)
        _require_taps(size, _checks.integer(table.shape[1], "the number of taps", 1, _checks.MOST_TAPS), None)
        return Link(backend, backend.maps.from_table(table), backend.arrays.arange(rows)), False, len(table)

    def forward(self, link: Link, up: bool, rows: int) -> Array:
        shape = rows, self.weight.shape[-1]
        _room.require_array(self.backend, shape, self.dtype, "use fewer rows or output channels")
        x = self.backend.arrays.astype(self.features, self.dtype)
        return self.backend.conv.forward(
            link.pairs(up), x, self.matrices(), self.bias, self.groups, False, self.tf32
        )

    def backward(
        self, link: Link, up: bool, grad: Array, for_input: bool, wrt: frozenset[str]
    ) -> tuple[Any, ...]:
        backend, astype = self.backend, self.backend.arrays.astype
        d_x = d_weight = d_bias = None
        if for_input:
            d_x = backend.conv.forward(
                link.pairs(not up), grad, self.matrices(), None, self.groups, True, self.tf32
            )
            d_x = astype(d_x, _types.of_gradient(self.features.dtype, self.dtype))
        if "weight" in wrt:
            d_weight = backend.conv_weight.gradient(
                link.pairs(up), astype(self.features, self.dtype), grad, self.groups, self.tf32
            )
            d_weight = astype(d_weight, _types.of_parameter_gradient(self.weight.dtype, self.dtype))
            d_weight = d_weight.reshape(self.weight.shape)
        if "bias" in wrt and self.bias is not None:
            d_bias = self.bias_gradient(grad, self.bias.dtype)
        return d_x, d_weight, d_bias

    def bias_gradient(self, grad: Array, like: np.dtype) -> Array:
        sums = self.backend.norms.column_sums(grad)
        return self.backend.arrays.astype(sums, _types.of_parameter_gradient(like, self.dtype))

    def matrices(self) -> Array:
        """The weight as `(taps, Cin // groups, Cout)`."""
        return self.weight.reshape(math.prod(self.weight.shape[:-2]), *self.weight.shape[-2:])


def _require_taps(size: tuple[int, ...], taps: int, kernel_size: tuple[int, ...] | None) -> None:
    if math.prod(size) != taps or (kernel_size is not None and size not in ((taps,), kernel_size)):
        raise ValueError(f"weight has taps of shape {size}, but the map has {kernel_size or (taps,)}")
