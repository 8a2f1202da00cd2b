"""The CPU back end: Numba kernels on NumPy arrays.

Its functions trust their arguments, which `sparsearr.ops` has checked. Arrays are C-contiguous, and results
are new unless a function says otherwise.
"""
