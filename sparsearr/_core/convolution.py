"""One convolution along a map, forward and backward, which `conv`, `linear` and `deform_conv` all run."""

import math
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from .._interface.conv import NO_EPILOGUE, Epilogue
from .._interface.types import Array
from . import checks, dtypes, memory
from .backends import Backend
from .geometry import geometry
from .grid import Grid
from .kernel_map import KernelMap
from .output_sites import output_grid
from .rulebook import Rulebook, find_rulebook

Window = tuple[Any, Any, Any, Any, Any, Any, Any]
"""A caller's unchecked `stride`, `padding`, `dilation`, `taps`, `expand`, `output_padding` and `onto`."""

# Only windows of exactly these types are remembered, as 2.0 and True equal integers.
_PLAIN_WINDOWS = {(int, padding, int, NoneType, bool, int, NoneType) for padding in (int, NoneType)}


class Convolution(NamedTuple):
    """Checked arrays of one convolution, in the types that they came in, and the type of its result.

    The weight is the caller's own array, and may be a strided view.
    """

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
        weight, groups = checks.strided_array(weight, "weight", backend), checks.integer(groups, "groups", 1)
        if not weight.dtype.isnative:
            weight = backend.arrays.contiguous(weight)
        shape = weight.shape
        if len(shape) < 3 or 0 in shape:
            raise ValueError(f"weight must have shape (*kernel_size, Cin // groups, Cout), not {shape}")
        if shape[-2] * groups != features.shape[1] or shape[-1] % groups:
            raise ValueError(
                f"weight of shape {shape} does not fit {features.shape[1]} input channels in {groups} "
                "group(s): it must be (*kernel_size, Cin // groups, Cout), and groups must divide Cout"
            )
        if bias is None:
            dtype = dtypes.promote(features.dtype, weight.dtype)
        else:
            bias = checks.shaped(bias, "bias", backend, shape[-1:])
            dtype = dtypes.promote(features.dtype, weight.dtype, bias.dtype)
        return cls(backend, features, weight, bias, groups, checks.flag(tf32, "tf32"), dtype)

    def map_on(self, grid: Grid, window: Window, transposed: bool) -> tuple[Rulebook, Grid]:
        """The pairs and the output's sites, for the weight's kernel in a window on the features' grid."""
        if transposed or tuple(map(type, window)) not in _PLAIN_WINDOWS:
            return self._checked_map(grid, window, transposed)
        key = self.weight.shape[:-2], window
        if (known := grid._windows.get(key)) is not None:
            return known[0], grid if known[1] is None else known[1]
        rulebook, output = self._checked_map(grid, window, False)
        # The grid may hold only what it owns already, and not itself.
        if output is grid or output in grid._derived.values():
            grid._windows[key] = rulebook, None if output is grid else output
        return rulebook, output

    def _checked_map(self, grid: Grid, window: Window, transposed: bool) -> tuple[Rulebook, Grid]:
        stride, padding, dilation, taps, expand, output_padding, onto = window
        size, ndim = self.weight.shape[:-2], grid.ndim
        if len(size) != (ndim if taps is None else 1):
            form = f"{ndim} kernel axes, as x has," if taps is None else "one axis of taps"
            raise ValueError(
                f"weight must have {form} before its two channel axes, not shape {self.weight.shape}"
            )
        shape = geometry(ndim, size if taps is None else None, stride, padding, dilation, taps)
        output = output_grid(grid, shape, transposed, expand, output_padding, onto)
        if taps is not None:
            _require_taps(size, len(shape.taps), None)
        fine, coarse = (output, grid) if transposed else (grid, output)
        return find_rulebook(fine, coarse, shape), output

    def rulebook_of(self, kmap: Any) -> tuple[Rulebook, bool, int]:
        """Check a map or a table. Gives its rulebook, its direction and its output's length."""
        backend, size, rows = self.backend, self.weight.shape[:-2], len(self.features)
        if isinstance(kmap, KernelMap):
            if rows != len(kmap.input):
                raise ValueError(f"features has {rows} rows, but the map's input has {len(kmap.input)}")
            _require_taps(size, len(kmap._geometry.taps), kmap._geometry.kernel_size)
            return kmap._rulebook, kmap._transposed, len(kmap.output)
        if hasattr(kmap, "_backend") or kmap is None:
            raise TypeError(f"kmap must be a KernelMap or a table of neighbours, not {type(kmap).__name__}")
        table = checks.index(kmap, "the table of neighbours", backend, rows, ndim=2)
        _require_taps(size, checks.integer(table.shape[1], "the number of taps", 1, checks.MAX_TAPS), None)
        return (
            Rulebook(backend, backend.maps.from_table(table), backend.arrays.arange(rows)),
            False,
            len(table),
        )

    def forward(self, rulebook: Rulebook, up: bool, rows: int, epilogue: Epilogue = NO_EPILOGUE) -> Array:
        """The result's rows. `backward` does not differentiate an epilogue."""
        backend, x, weight, bias, groups, tf32, dtype = self
        shape = rows, weight.shape[-1]
        if epilogue is not NO_EPILOGUE:
            _require_like(epilogue.affine, "affine", (3, shape[1]), dtypes.wide(dtype))
            _require_like(epilogue.residual, "residual", shape, dtype)
        memory.require_array(backend, shape, dtype, "use fewer rows or output channels")
        x = x if x.dtype == dtype else backend.arrays.astype(x, dtype)
        return backend.conv.forward(rulebook.pairs(up), x, weight, bias, groups, False, tf32, None, epilogue)

    def backward(
        self,
        rulebook: Rulebook,
        up: bool,
        grad: Array,
        for_input: bool,
        wrt: frozenset[str],
        addend: Array | None = None,
    ) -> tuple[Any, ...]:
        """The gradients of the features, plus any `addend`, of the weight and of the bias."""
        backend, astype = self.backend, self.backend.arrays.astype
        d_weight = d_bias = None
        d_x = self._input_gradient(rulebook.pairs(not up), grad, addend) if for_input else None
        if "weight" in wrt:
            d_weight = backend.conv.weight_gradient(
                rulebook.pairs(up), astype(self.features, self.dtype), grad, self.groups, self.tf32
            )
            d_weight = astype(d_weight, dtypes.of_parameter_gradient(self.weight.dtype, self.dtype))
            d_weight = d_weight.reshape(self.weight.shape)
        if "bias" in wrt and self.bias is not None:
            d_bias = self.bias_gradient(grad, self.bias.dtype)
        return d_x, d_weight, d_bias

    def _input_gradient(self, pairs: Any, grad: Array, addend: Array | None) -> Array:
        """The addend goes into the epilogue, unless the gradient would be rounded before it is added."""
        arrays, dtype = self.backend.arrays, dtypes.of_gradient(self.features.dtype, self.dtype)
        epilogue = NO_EPILOGUE
        if addend is not None and addend.dtype == dtype == self.dtype == dtypes.wide(dtype):
            epilogue, addend = Epilogue(residual=arrays.contiguous(addend)), None
        d_x = self.backend.conv.forward(
            pairs, grad, self.weight, None, self.groups, True, self.tf32, None, epilogue
        )
        d_x = arrays.astype(d_x, dtype)
        if addend is None:
            return d_x
        return arrays.add(addend, d_x) if addend.dtype == dtype else arrays.apply(np.add, addend, d_x)

    def bias_gradient(self, grad: Array, like: np.dtype) -> Array:
        sums = self.backend.norms.column_sums(grad)
        return self.backend.arrays.astype(sums, dtypes.of_parameter_gradient(like, self.dtype))

    def matrices(self) -> Array:
        """The weight as `(taps, Cin // groups, Cout)`, contiguous."""
        weight = self.backend.arrays.contiguous(self.weight)
        return weight.reshape(math.prod(self.weight.shape[:-2]), *self.weight.shape[-2:])


def pointwise(
    backend: Backend, rows: Array, matrix: Array, bias: Any, tf32: bool
) -> tuple[Convolution, Rulebook]:
    """`rows @ matrix + bias` as a convolution with one tap, and the map that takes each row to itself."""
    if matrix.ndim != 2 or len(matrix) != rows.shape[1] or not matrix.size:
        raise ValueError(
            f"weight must have shape ({rows.shape[1]}, Cout), a row for each of x's channels and at least "
            f"one column, not {matrix.shape}"
        )
    convolution = Convolution.checked(backend, rows, matrix.reshape(1, *matrix.shape), bias, 1, tf32)
    order = backend.arrays.arange(len(rows))
    identity = backend.maps.identity(order)
    return convolution, Rulebook(backend, identity, order, identity)


def _require_like(part: Array | None, name: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
    if part is not None and (part.shape != shape or part.dtype != dtype):
        raise ValueError(f"the epilogue's {name} must be {shape} {dtype}, not {part.shape} {part.dtype}")


def _require_taps(size: tuple[int, ...], taps: int, kernel_size: tuple[int, ...] | None) -> None:
    if math.prod(size) != taps or (kernel_size is not None and size not in ((taps,), kernel_size)):
        raise ValueError(f"weight has taps of shape {size}, but the map has {kernel_size or (taps,)}")
