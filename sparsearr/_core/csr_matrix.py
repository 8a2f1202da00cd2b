"""Matrices in compressed sparse rows, ours and other libraries'."""

from typing import Any, NamedTuple, Protocol

from .._interface.types import ArrayLike


class CSR(NamedTuple):
    """A matrix in compressed sparse rows, for NumPy or CuPy arrays.

    Row `i` holds `data[indptr[i] : indptr[i + 1]]`, in the columns `indices[indptr[i] : indptr[i + 1]]`.
    It is a plain named tuple, which each function checks. SciPy's and CuPy's CSR types serve in its place.

    Parameters
    ----------
    data : array_like or None
        The `(nnz,)` stored values. A graph needs none.
    indices : array_like
        The `(nnz,)` column of each. They may be unsorted, and repeats add.
    indptr : array_like
        `(rows + 1,)` offsets, which run from 0 to `nnz` and never fall.
    shape : tuple of int
        `(rows, columns)`.

    See Also
    --------
    csrmm, transpose

    Examples
    --------
    >>> a = sa.csr.CSR(np.float32([2, 3]), [1, 0], [0, 1, 2], (2, 2))
    >>> sa.csr.csrmm(a, np.eye(2, dtype=np.float32)).tolist()
    [[0.0, 2.0], [3.0, 0.0]]
    """

    # The fields hold whatever the caller gave: lists, arrays of any library, or None.
    data: Any
    indices: Any
    indptr: Any
    shape: tuple[int, int]


class CSRLike(Protocol):
    """Any object with the four attributes of a `CSR`, such as SciPy's or CuPy's CSR types."""

    @property
    def data(self) -> ArrayLike | None: ...

    @property
    def indices(self) -> ArrayLike: ...

    @property
    def indptr(self) -> ArrayLike: ...

    @property
    def shape(self) -> tuple[int, ...]: ...


def is_matrix(value: Any) -> bool:
    return all(hasattr(value, field) for field in reversed(CSR._fields))  # an array's `.data` may raise


def parts(matrix: Any, name: str, with_data: bool = True) -> dict[str, Any]:
    """A matrix's arrays by name, for `backends.of`. CSC and BSR look the same, and are refused."""
    form = getattr(matrix, "format", None)
    if isinstance(form, str) and form != "csr":
        raise TypeError(f"{name} is in {form.upper()} format, but CSR is expected; convert it with .tocsr()")
    if not is_matrix(matrix):
        raise TypeError(
            f"{name} must be a CSR matrix, with .data, .indices, .indptr and .shape, not "
            f"{type(matrix).__name__}; make one with sa.csr.CSR or scipy.sparse.csr_array"
        )
    return {f"{name}.{field}": getattr(matrix, field) for field in CSR._fields[not with_data : 3]}
