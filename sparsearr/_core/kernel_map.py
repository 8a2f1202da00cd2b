"""Kernel maps, for people who hold them themselves."""

from typing import Any

import numpy as np

from .._interface.types import Array
from . import backends, checks, dtypes, memory
from .backends import Backend, Pairs
from .geometry import Geometry, geometry
from .grid import Grid, grid_of
from .output_sites import output_grid
from .rulebook import Rulebook, find_rulebook


class KernelMap:
    """Which input row each tap brings to each output row. It is immutable, and made by `kernel_map`.

    inputs, outputs = sa.kernel_map(x, 3).pairs(0)
    """

    __slots__ = ("_geometry", "_input", "_output", "_rulebook", "_transposed")

    _input: Grid
    _output: Grid
    _geometry: Geometry
    _transposed: bool
    _rulebook: Rulebook

    def __init__(self, *args: Any, **options: Any) -> None:
        raise TypeError("a KernelMap is made by sa.kernel_map(grid, kernel_size, ...)")

    @classmethod
    def _of(
        cls, source: Grid, target: Grid, shape: Geometry, transposed: bool, known: Rulebook | None = None
    ) -> "KernelMap":
        self = object.__new__(cls)
        self._input, self._output, self._geometry, self._transposed = source, target, shape, transposed
        self._rulebook = known or (
            find_rulebook(target, source, shape) if transposed else find_rulebook(source, target, shape)
        )
        return self

    @property
    def input(self) -> Grid:
        """The grid whose rows are read."""
        return self._input

    @property
    def output(self) -> Grid:
        """The grid whose rows are written."""
        return self._output

    @property
    def taps(self) -> np.ndarray:
        """The `(K, D)` int32 offsets, on the host, in the order of the weight's taps."""
        return backends.CPU.arrays.readonly_copy(self._geometry.taps.astype(np.int32))

    @property
    def num_pairs(self) -> int:
        """The number of pairs, over all taps."""
        return self._backend.maps.count(self._rulebook.pairs(False))

    @property
    def T(self) -> "KernelMap":
        """The same pairs and taps, with inputs and outputs exchanged."""
        return KernelMap._of(self._output, self._input, self._geometry, not self._transposed, self._rulebook)

    @property
    def _backend(self) -> Backend:
        return self._input._backend

    def _pairs(self) -> Pairs:
        return self._rulebook.pairs(self._transposed)

    def pairs(self, k: int) -> tuple[Array, Array]:
        """The int32 input rows and output rows of tap `k`, in order of output row."""
        return self._backend.maps.of_tap(
            self._pairs(), checks.integer(k, "k", 0, len(self._geometry.taps) - 1)
        )

    def neighbors(self) -> Array:
        """A new `(N_out, K)` int32 table of input rows, with -1 where a site is absent."""
        rows, taps = len(self._output), len(self._geometry.taps)
        memory.require(self._backend, 4 * rows * taps, f"a table of {rows:,} by {taps:,}", "use pairs(k)")
        return self._backend.maps.to_table(self._pairs())

    def to_scipy(self, values: Any = None) -> Any:
        """The `(N_out, N_in)` SciPy CSR array, on the host, that holds `values[k]` at each pair of tap `k`.

        `values` has shape `(K,)` or `kernel_size`, and is all 1.0 by default.
        """
        from scipy.sparse import csr_array

        taps = len(self._geometry.taps)
        values = np.ones(taps) if values is None else checks.host_copy(values, "values")
        if values.shape not in ((taps,), self._geometry.kernel_size):
            raise ValueError(f"values must have one number for each of {taps} taps, not shape {values.shape}")
        to_host = self._backend.arrays.to_host
        segments, tap_of_pair = self._backend.maps.to_segments(self._pairs(), True)
        assert tap_of_pair is not None
        starts = to_host(segments.starts)
        used = slice(int(starts[-1]))
        data = values.astype(dtypes.wide(values.dtype)).ravel()[to_host(tap_of_pair[used])]
        starts = starts.astype(np.int32) if starts[-1] <= checks.INT32_MAX else starts
        shape = len(self._output), len(self._input)
        matrix = csr_array((data, to_host(segments.members[used]), starts), shape=shape)
        matrix.sort_indices()
        return matrix

    def __reduce__(self) -> tuple[Any, ...]:
        shape = self._geometry
        fields = shape.stride, shape.taps.copy(), shape.kernel_size, shape.padding
        return KernelMap._restore, (self._input, self._output, fields, self._transposed)

    @classmethod
    def _restore(cls, source: Grid, target: Grid, fields: tuple[Any, ...], transposed: bool) -> "KernelMap":
        return KernelMap._of(source, target, Geometry(*fields), transposed)

    def __repr__(self) -> str:
        rows = f"{len(self._input):,} to {len(self._output):,} rows"
        return f"<KernelMap: {len(self._geometry.taps)} taps, {rows}, {self._input.device}>"


def kernel_map(
    grid: Any,
    kernel_size: Any = None,
    *,
    transposed: bool = False,
    stride: Any = 1,
    padding: Any = None,
    dilation: Any = 1,
    taps: Any = None,
    expand: bool = False,
    output_padding: Any = 0,
    onto: Any = None,
) -> KernelMap:
    """The map that `conv`, or with `transposed` `conv_transpose`, uses on a grid or tensor.

        kmap = sa.kernel_map(x, 3, stride=2)

    The arguments mean what they do there. The grid remembers the pairs, so asking again is cheap.
    """
    grid, transposed = grid_of(grid, "grid"), checks.flag(transposed, "transposed")
    shape = geometry(grid.ndim, kernel_size, stride, padding, dilation, taps)
    return KernelMap._of(
        grid, output_grid(grid, shape, transposed, expand, output_padding, onto), shape, transposed
    )
