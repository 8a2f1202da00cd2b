"""The part of cumm that users of spconv touch."""

from .._aliases import lacking
from . import tensorview as tensorview

__getattr__ = lacking("cumm")
