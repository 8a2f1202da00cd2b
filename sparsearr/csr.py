"""Products with sparse matrices in compressed rows, and sums along the edges of graphs."""

from ._core.csr_matrix import CSR
from .ops.csr import copy_reduce_sum, csrmm, edge_dot, sparse_dense, transpose

__all__ = ["CSR", "copy_reduce_sum", "csrmm", "edge_dot", "sparse_dense", "transpose"]
