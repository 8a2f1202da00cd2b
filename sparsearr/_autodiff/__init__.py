"""Gradients: explicit pullbacks, the tracer that chains them, and the check of either.

`rules` gives a function its `.vjp`. `transforms` runs a function on the stand-ins of `traced`, which note
each operation in a `graph`, and `numpy_rules` holds the pullbacks of NumPy's own functions.
"""
