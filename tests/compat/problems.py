"""Inputs and small networks in both libraries' terms."""

import numpy as np
import torch

from sparsearr.compat import minkowski as ME
from sparsearr.compat.spconv import pytorch as spconv

SHAPE = [7, 8, 6]


def indices(shape=SHAPE, seed=0, entries=2):
    """About a third of the sites, shuffled."""
    rng = np.random.default_rng(seed)
    return torch.from_numpy(rng.permutation(np.argwhere(rng.random((entries, *shape)) < 0.3))).int()


def features(rows, channels=3, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).standard_normal((rows, channels)))


def by_site(sites, rows):
    order = np.lexsort(sites.numpy().T[::-1])
    return sites[order], rows[order]


def assert_close(got, want, atol=1e-11):
    torch.testing.assert_close(got, want, rtol=0, atol=atol)


def spconv_unet(library):
    return library.SparseSequential(
        library.SubMConv3d(3, 4, 3, indice_key="fine"),
        torch.nn.ReLU(inplace=True),
        library.SparseConv3d(4, 6, 3, 2, 1, indice_key=1),
        library.SubMConv3d(6, 6, 1),
        library.SparseInverseConv3d(6, 4, 3, indice_key=1),
        library.SubMConv3d(4, 2, 3, indice_key="fine"),
    )


class SpconvNet(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body = spconv_unet(spconv)

    def forward(self, rows, sites):
        return self.body(spconv.SparseConvTensor(rows, sites, SHAPE, 2)).features


class MinkowskiNet(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body = torch.nn.Sequential(
            ME.MinkowskiConvolution(3, 4, 3, bias=True, dimension=3),
            ME.MinkowskiReLU(inplace=True),
            ME.MinkowskiAvgPooling(2, 2, dimension=3),
            ME.MinkowskiTanh(),
            ME.MinkowskiConvolution(4, 4, 1, dimension=3),
            ME.MinkowskiConvolutionTranspose(4, 2, 2, 2, dimension=3),
        )

    def forward(self, rows, sites):
        return self.body(ME.SparseTensor(rows, sites)).F
