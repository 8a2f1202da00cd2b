"""The interface of spconv 2.3 on sparsearr's kernels. The layers are in `pytorch`."""

from .._aliases import lacking
from . import constants as constants
from .core import ConvAlgo

__all__ = ["SPCONV_VERSION_NUMBERS", "ConvAlgo", "__version__"]
__getattr__ = lacking("spconv")

__version__ = "2.3.8"  # programs choose their code by it
SPCONV_VERSION_NUMBERS = [2, 3, 8]
