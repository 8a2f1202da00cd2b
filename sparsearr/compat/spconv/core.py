"""The names of spconv's algorithms."""

import enum

from .._aliases import lacking

__all__ = ["ConvAlgo"]
__getattr__ = lacking("spconv.core")


class ConvAlgo(enum.Enum):
    """Layers accept any of these, and run the same kernels."""

    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2
