"""A sparse matrix times a dense one, beside SciPy's `@`, in float32.

The matrix is 100,000 square with 20 entries a row, in uniformly random columns, so the dense rows are read
in no order. The dense array has 64 columns, and lies wherever NumPy puts it. Our time includes checking the
matrix's structure, which SciPy's does not.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

import sparsearr as sa

from ..harness import Options, Row, check, compare

ROWS, PER_ROW, COLUMNS = 100_000, 20, 64
SCIPY = "SciPy"


def csrmm(options: Options) -> Iterator[Row]:
    rng, entries = np.random.default_rng(0), ROWS * PER_ROW
    indices, indptr = rng.integers(0, ROWS, entries, np.int32), np.arange(ROWS + 1, dtype=np.int32) * PER_ROW
    a = sparse.csr_array((rng.standard_normal(entries, np.float32), indices, indptr), (ROWS, ROWS))
    dense = rng.standard_normal((ROWS, COLUMNS), np.float32)
    check("csrmm", sa.csr.csrmm(a, dense), a @ dense)
    name = f"csrmm, {ROWS:,} rows of {PER_ROW}, {COLUMNS} columns"
    yield from compare(
        name, options, lambda: sa.csr.csrmm(a, dense), {SCIPY: lambda: a @ dense}, targets={SCIPY: 5.0}
    )


PARTS = [csrmm]
