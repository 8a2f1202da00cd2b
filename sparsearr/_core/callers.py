"""Pointing a warning at the caller's line, however deep in the package it arises."""

import sys


def caller_level() -> int:
    """The `stacklevel` of the first caller outside this package and NumPy, whose operators add a frame."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("sparsearr.", "numpy.")):
        frame, level = frame.f_back, level + 1
    return level
