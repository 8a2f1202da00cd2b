"""The operations, one family to a file: each checks its arguments, calls a back end and builds the pullback.

This package is private. Its functions are public under their names in `sparsearr`.
"""
