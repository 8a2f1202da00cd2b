"""One module for each family of operators, found by its name.

A suite has `PARTS`, a list of functions that each take `harness.Options` and yield `harness.Row`s, or
else `harness.Count`s or `harness.Growth`s.
"""
