"""The interface of MinkowskiEngine 0.5 on sparsearr's kernels, for PyTorch on the CPU and on CUDA."""

from ...interop._tensors import torch
from .._aliases import lacking
from . import MinkowskiFunctional as MinkowskiFunctional
from . import modules as modules
from . import utils as utils
from ._conv import (
    MinkowskiChannelwiseConvolution,
    MinkowskiConvolution,
    MinkowskiConvolutionTranspose,
    MinkowskiGenerativeConvolutionTranspose,
)
from ._kernels import KernelGenerator, RegionType
from ._manager import CoordinateManager, CoordinateMapKey, MinkowskiAlgorithm
from ._norms import MinkowskiBatchNorm, MinkowskiInstanceNorm, MinkowskiSyncBatchNorm
from ._site_layers import (
    MinkowskiBroadcast,
    MinkowskiBroadcastAddition,
    MinkowskiBroadcastConcatenation,
    MinkowskiBroadcastMultiplication,
    MinkowskiInterpolation,
    MinkowskiPruning,
    MinkowskiUnion,
)
from ._sparse import SparseTensor, TensorField
from ._tensor import SparseTensorQuantizationMode
from .MinkowskiNonlinearity import (
    MinkowskiCELU,
    MinkowskiDropout,
    MinkowskiELU,
    MinkowskiGELU,
    MinkowskiHardswish,
    MinkowskiLeakyReLU,
    MinkowskiLogSoftmax,
    MinkowskiPReLU,
    MinkowskiReLU,
    MinkowskiReLU6,
    MinkowskiSELU,
    MinkowskiSigmoid,
    MinkowskiSiLU,
    MinkowskiSinusoidal,
    MinkowskiSoftmax,
    MinkowskiSoftplus,
    MinkowskiTanh,
)
from .MinkowskiOps import (
    MinkowskiLinear,
    MinkowskiStackCat,
    MinkowskiStackSum,
    MinkowskiToDenseTensor,
    MinkowskiToFeature,
    MinkowskiToSparseTensor,
    cat,
    to_sparse,
)
from .MinkowskiPooling import (
    MinkowskiAvgPooling,
    MinkowskiGlobalAvgPooling,
    MinkowskiGlobalMaxPooling,
    MinkowskiGlobalPooling,
    MinkowskiGlobalSumPooling,
    MinkowskiMaxPooling,
    MinkowskiPoolingTranspose,
    MinkowskiSumPooling,
)

__all__ = [
    "CoordinateManager",
    "CoordinateMapKey",
    "KernelGenerator",
    "MinkowskiAlgorithm",
    "MinkowskiAvgPooling",
    "MinkowskiBatchNorm",
    "MinkowskiBroadcast",
    "MinkowskiBroadcastAddition",
    "MinkowskiBroadcastConcatenation",
    "MinkowskiBroadcastMultiplication",
    "MinkowskiCELU",
    "MinkowskiChannelwiseConvolution",
    "MinkowskiConvolution",
    "MinkowskiConvolutionTranspose",
    "MinkowskiDropout",
    "MinkowskiELU",
    "MinkowskiGELU",
    "MinkowskiGenerativeConvolutionTranspose",
    "MinkowskiGlobalAvgPooling",
    "MinkowskiGlobalMaxPooling",
    "MinkowskiGlobalPooling",
    "MinkowskiGlobalSumPooling",
    "MinkowskiHardswish",
    "MinkowskiInstanceNorm",
    "MinkowskiInterpolation",
    "MinkowskiLeakyReLU",
    "MinkowskiLinear",
    "MinkowskiLogSoftmax",
    "MinkowskiMaxPooling",
    "MinkowskiNetwork",
    "MinkowskiPReLU",
    "MinkowskiPoolingTranspose",
    "MinkowskiPruning",
    "MinkowskiReLU",
    "MinkowskiReLU6",
    "MinkowskiSELU",
    "MinkowskiSiLU",
    "MinkowskiSigmoid",
    "MinkowskiSinusoidal",
    "MinkowskiSoftmax",
    "MinkowskiSoftplus",
    "MinkowskiStackCat",
    "MinkowskiStackSum",
    "MinkowskiSumPooling",
    "MinkowskiSyncBatchNorm",
    "MinkowskiTanh",
    "MinkowskiToDenseTensor",
    "MinkowskiToFeature",
    "MinkowskiToSparseTensor",
    "MinkowskiUnion",
    "RegionType",
    "SparseTensor",
    "SparseTensorQuantizationMode",
    "TensorField",
    "__version__",
    "cat",
    "to_sparse",
]
__getattr__ = lacking("MinkowskiEngine")

__version__ = "0.5.4"  # programs choose their code by it


class MinkowskiNetwork(torch.nn.Module):
    """The base of a network with `D` spatial axes."""

    def __init__(self, D: int) -> None:
        super().__init__()
        self.D = D


# Pickles of a model then name no private module.
for _name in __all__:
    if callable(_value := globals()[_name]):
        _value.__module__ = __name__
