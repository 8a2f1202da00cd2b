"""Turning the structure of a caller's CSR matrix into what kernels may trust."""

from typing import NamedTuple

import numpy as np

from .._core import checks
from .._core.backends import Backend
from .._core.csr_matrix import CSRLike
from .._interface.types import Array, Segments


class Pattern(NamedTuple):
    """Where a matrix's entries lie, in int32 or int64 arrays that may still be the caller's."""

    backend: Backend
    name: str
    indices: Array
    indptr: Array
    shape: tuple[int, int]

    @classmethod
    def of(cls, matrix: CSRLike, name: str, backend: Backend) -> "Pattern":
        """Check types and shapes. `rows` checks the values."""
        if checks.length(shape := matrix.shape) != 2:
            raise ValueError(f"{name}.shape must be two integers, (rows, columns), not {matrix.shape!r}")
        rows, columns = (checks.integer(size, f"a size in {name}.shape", 0) for size in shape)
        indices, indptr = (
            checks.signed_integers(getattr(matrix, field), f"{name}.{field}", backend)
            for field in ("indices", "indptr")
        )
        if indices.ndim != 1:
            raise ValueError(f"{name}.indices must be 1-D, not of shape {indices.shape}")
        if indptr.shape != (rows + 1,):
            raise ValueError(
                f"{name}.indptr must have shape ({rows + 1},), one more than the rows, not {indptr.shape}"
            )
        return cls(backend, name, indices, indptr, (rows, columns))

    def data(self, matrix: CSRLike) -> Array:
        data = checks.array(matrix.data, f"{self.name}.data", self.backend)
        if data.shape != self.indices.shape:
            raise ValueError(
                f"{self.name}.data must have shape {self.indices.shape}, a value for each of "
                f"{self.name}.indices, not {data.shape}"
            )
        return data

    def rows(self) -> Segments:
        """Each row's columns as the back end's `Segments`, once every value is seen to be in range.

        A pullback asks again, because SciPy's methods rewrite these arrays in place.
        """
        backend, name, count = self.backend, self.name, len(self.indices)
        starts = backend.arrays.astype(self.indptr, np.int64)
        bad_start, bad_entry = backend.csr.find_invalid(starts, self.indices, self.shape[1])
        if bad_start >= 0:
            raise ValueError(
                f"{name}.indptr must run from 0 to the number of entries, {count:,}, and never fall, but "
                f"indptr[{bad_start}] is {backend.arrays.to_host(starts)[bad_start]:,}"
            )
        if bad_entry >= 0:
            raise ValueError(
                f"{name}.indices must be at least 0 and below the number of columns, {self.shape[1]:,}, but "
                f"indices[{bad_entry}] is {backend.arrays.to_host(self.indices)[bad_entry]:,}"
            )
        return Segments(starts, backend.arrays.astype(self.indices, np.int32))
