"""The pullbacks of NumPy's functions. Importing a module enters its rules in the table of `traced`.

A rule takes traced and plain operands alike, on either device, so that others can be written in terms of it.
Its pullbacks hold only the values that they read.
"""

from . import constants, elementwise, indexing, products, reductions, shapes

__all__ = ["constants", "elementwise", "indexing", "products", "reductions", "shapes"]
