"""spconv's GPU build, or spconv-triton, doing our work. Inputs go to the card once, and results stay."""

import numpy as np
import torch
from spconv import constants

from sparsearr import nn

from .spconv_modules import convert
from .spconv_peer import ConvAlgo, indices, ops, spconv
from .workloads import SHAPE

DEVICE = "cuda"
NAME = constants.__name__.partition(".")[0].replace("_", "-")


def sites(coords: np.ndarray) -> torch.Tensor:
    return indices(coords).to(DEVICE)


def neighbors(sites: torch.Tensor) -> torch.Tensor:
    """As `KernelMap.neighbors` for 3x3x3. It sorts the rows by their masks too."""
    geometry = [[value] * 3 for value in (3, 1, 1, 1, 0)]  # size, stride, padding, dilation, out padding
    algorithm = ConvAlgo.MaskImplicitGemm
    found = ops.get_indice_pairs_implicit_gemm(
        sites, 1, list(SHAPE), algorithm, *geometry, True, is_train=False
    )
    return found[2].T


class Network:
    """A network and features from the host, in the features' type. `keep_maps` builds the maps only once."""

    def __init__(
        self,
        network: nn.Layer,
        coords: np.ndarray,
        features: np.ndarray,
        tf32: bool,
        keep_maps: bool = False,
    ) -> None:
        constants.SPCONV_ALLOW_TF32 = tf32
        self._sites, self._x = sites(coords), torch.from_numpy(features).to(DEVICE).requires_grad_()
        self._modules = convert(network).to(DEVICE, self._x.dtype)
        self._convs = [
            module for module in self._modules.modules() if isinstance(module, spconv.SparseModule)
        ]
        self._maps = None
        first = self._run(training=True)
        self._maps = first.indice_dict if keep_maps else None
        self.coords = first.indices[:, 1:].cpu().numpy()
        """The output's sites, in spconv's own row order."""

    def _run(self, training: bool) -> spconv.SparseConvTensor:
        for conv in self._convs:  # out of training, spconv builds less of each map
            conv.training = training
        return self._modules(
            spconv.SparseConvTensor(self._x, self._sites, list(SHAPE), 1, indice_dict=self._maps)
        )

    def forward(self) -> list[torch.Tensor]:
        with torch.no_grad():
            return [self._run(training=False).features]

    def gradients(self, grad: torch.Tensor) -> list[torch.Tensor]:
        """Forward and backward: the gradient of the input, then of each parameter in our layout."""
        y = self._run(training=True).features
        d_x, *rest = torch.autograd.grad(y, [self._x, *self._modules.parameters()], grad)
        return [d_x, *(gradient.movedim(0, -1) for gradient in rest)]


def to_card(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array).to(DEVICE)
