"""Searching among points. `tree` builds the index and `walk` has the steps that every search takes in it."""

from .components import components
from .farthest import farthest
from .moments import moments_of, moments_within, principal_axes
from .neighbors import count_within, nearest
from .tree import build, spans

__all__ = [
    "build",
    "components",
    "count_within",
    "farthest",
    "moments_of",
    "moments_within",
    "nearest",
    "principal_axes",
    "spans",
]
