"""Matrices in compressed sparse rows, ours and other libraries'."""

from typing import Any, NamedTuple


class CSR(NamedTuple):
    """Row `i` holds `data[indptr[i] : indptr[i + 1]]`, in the columns `indices[indptr[i] : indptr[i + 1]]`.

        a = sa.csr.CSR([2.0, 3.0], [1, 0], [0, 1, 2], (2, 2))

    It is a plain record, which each function checks. SciPy's and CuPy's CSR types serve in its place.
    """

    data: Any
    indices: Any
    indptr: Any
    shape: tuple[int, int]


def is_matrix(value: Any) -> bool:
    return all(hasattr(value, field) for field in reversed(CSR._fields))  # an array's `.data` may raise


def parts(matrix: Any, name: str, with_data: bool = True) -> dict[str, Any]:
    """A matrix's arrays by name, for `_backend.of`. CSC and BSR look the same, and are refused."""
    form = getattr(matrix, "format", None)
    if isinstance(form, str) and form != "csr":
        raise TypeError(f"{name} is in {form.upper()} format, but CSR is expected; convert it with .tocsr()")
    if not is_matrix(matrix):
        raise TypeError(
            f"{name} must be a CSR matrix, with .data, .indices, .indptr and .shape, not "
            f"{type(matrix).__name__}; make one with sa.csr.CSR or scipy.sparse.csr_array"
        )
    return {f"{name}.{field}": getattr(matrix, field) for field in CSR._fields[not with_data : 3]}
