"""The CUDA back end: RawKernels on CuPy arrays.

It has the modules and functions of `sparsearr.cpu`, whose docstrings give their meaning. Each function is
called with its arrays' device current, and queues its work on the current stream. Only `arrays.to_host` waits
for the GPU, and a function that calls it says so.
"""
