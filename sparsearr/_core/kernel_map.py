"""Kernel maps, for people who hold them themselves."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._interface.types import Array, ArrayLike, IntPerAxis
from . import backends, checks, dtypes, memory
from .backends import Backend, Pairs
from .geometry import Geometry, geometry
from .grid import Grid, HasGrid, grid_of
from .output_sites import output_grid
from .rulebook import Rulebook, find_rulebook


class KernelMap:
    """The neighbour pairs of a sparse convolution: which input row each tap brings to each output row.

    Other libraries call this a rulebook, or indice pairs. It is immutable, and made by `kernel_map`.

    See Also
    --------
    kernel_map, conv_forward, conv_backward

    Examples
    --------
    >>> sa.kernel_map(sa.Grid([[0], [1], [5]]), 2, stride=2)
    <KernelMap: 2 taps, 3 to 2 rows, cpu>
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
    ) -> KernelMap:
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
    def T(self) -> KernelMap:
        """The same pairs and taps, with inputs and outputs exchanged."""
        return KernelMap._of(self._output, self._input, self._geometry, not self._transposed, self._rulebook)

    @property
    def _backend(self) -> Backend:
        return self._input._backend

    def _pairs(self) -> Pairs:
        return self._rulebook.pairs(self._transposed)

    def pairs(self, k: int) -> tuple[Array, Array]:
        """The rows that one tap joins.

        Parameters
        ----------
        k : int
            The tap's number in `taps`.

        Returns
        -------
        inputs, outputs : ndarray
            int32 rows, in order of output row.

        Examples
        --------
        >>> [rows.tolist() for rows in sa.kernel_map(sa.Grid([[0], [1], [5]]), 3).pairs(0)]
        [[0], [1]]
        """
        return self._backend.maps.of_tap(
            self._pairs(), checks.integer(k, "k", 0, len(self._geometry.taps) - 1)
        )

    def neighbors(self) -> Array:
        """A new `(N_out, K)` int32 table of input rows, with -1 where a site is absent.

        Examples
        --------
        >>> sa.kernel_map(sa.Grid([[0], [1]]), 3).neighbors().tolist()
        [[-1, 0, 1], [0, 1, -1]]
        """
        rows, taps = len(self._output), len(self._geometry.taps)
        memory.require(self._backend, 4 * rows * taps, f"a table of {rows:,} by {taps:,}", "use pairs(k)")
        return self._backend.maps.to_table(self._pairs())

    def to_scipy(self, values: ArrayLike | None = None) -> Any:
        """The map as a sparse matrix, for SciPy's solvers and graph routines.

        Parameters
        ----------
        values : array_like, optional
            The entry at each pair of each tap, of shape `(K,)` or `kernel_size`: all 1.0 by default.

        Returns
        -------
        scipy.sparse.csr_array
            `(N_out, N_in)`, on the host.

        Examples
        --------
        >>> sa.kernel_map(sa.Grid([[0], [1]]), 3).to_scipy([-1.0, 2.0, -1.0]).toarray().tolist()
        [[2.0, -1.0], [-1.0, 2.0]]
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
    def _restore(cls, source: Grid, target: Grid, fields: tuple[Any, ...], transposed: bool) -> KernelMap:
        return KernelMap._of(source, target, Geometry(*fields), transposed)

    def __repr__(self) -> str:
        rows = f"{len(self._input):,} to {len(self._output):,} rows"
        return f"<KernelMap: {len(self._geometry.taps)} taps, {rows}, {self._input.device}>"


def kernel_map(
    grid: Grid | HasGrid,
    kernel_size: IntPerAxis | None = None,
    *,
    transposed: bool = False,
    stride: IntPerAxis = 1,
    padding: IntPerAxis | None = None,
    dilation: IntPerAxis = 1,
    taps: ArrayLike | None = None,
    expand: bool = False,
    output_padding: IntPerAxis = 0,
    onto: Grid | HasGrid | None = None,
) -> KernelMap:
    """Find the neighbour pairs that a sparse convolution uses, to hold or inspect them.

    The grid remembers the pairs, so asking again is cheap.

    Parameters
    ----------
    grid : Grid or SparseTensor
        The input's sites.
    kernel_size : int or sequence of int, optional
        The kernel's box. Give this or `taps`.
    transposed : bool
        Whether the map is `conv_transpose`'s, and not `conv`'s.
    stride, padding, dilation, taps, expand, onto
        As in `conv`.
    output_padding : int or sequence of int
        As in `conv_transpose`.

    Returns
    -------
    KernelMap

    See Also
    --------
    conv_forward, conv_backward : Convolve plain arrays along a map.

    Examples
    --------
    >>> kmap = sa.kernel_map(sa.Grid([[0], [1], [5]]), 3, stride=2)
    >>> kmap.output.coords.tolist(), kmap.num_pairs
    ([[0], [2]], 3)
    """
    grid, transposed = grid_of(grid, "grid"), checks.flag(transposed, "transposed")
    shape = geometry(grid.ndim, kernel_size, stride, padding, dilation, taps)
    return KernelMap._of(
        grid, output_grid(grid, shape, transposed, expand, output_padding, onto), shape, transposed
    )
