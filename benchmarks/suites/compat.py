"""One PyTorch model under spconv and under `sparsearr.compat`, in inference and in training.

Every run starts from coordinates, and so builds all its maps. Norms, activations and sums are PyTorch's on
both sides.
"""

from collections.abc import Iterator
from types import ModuleType

import numpy as np
import torch

from sparsearr.compat.spconv import pytorch as ours

from .. import spconv_peer
from ..harness import SPCONV, Options, Row, check, compare, threads
from ..workloads import Scan

_WIDTHS = 32, 64, 128


class _Level(torch.nn.Module):
    """A residual block, the coarser levels, and a convolution of both their results."""

    def __init__(self, spconv: ModuleType, width: int, *coarser: int) -> None:
        super().__init__()

        def normed(conv: torch.nn.Module, *after: torch.nn.Module) -> torch.nn.Module:
            return spconv.SparseSequential(
                conv, torch.nn.BatchNorm1d(conv.out_channels, momentum=1.0), *after
            )

        def same(channels: int) -> torch.nn.Module:
            return spconv.SubMConv3d(channels, width, 3, bias=False, indice_key=f"same {width}")

        self.block = spconv.SparseSequential(normed(same(width), torch.nn.ReLU()), normed(same(width)))
        self.coarser = None
        if coarser:
            key = f"down {width}"
            down = spconv.SparseConv3d(width, coarser[0], 2, 2, bias=False, indice_key=key)
            up = spconv.SparseInverseConv3d(coarser[0], width, 2, key, bias=False)
            self.down, self.up = normed(down, torch.nn.ReLU()), normed(up, torch.nn.ReLU())
            self.coarser, self.join = _Level(spconv, *coarser), normed(same(2 * width), torch.nn.ReLU())

    def forward(self, x: ours.SparseConvTensor) -> ours.SparseConvTensor:
        y = self.block(x)
        y = y.replace_feature((y.features + x.features).relu())
        if self.coarser is None:
            return y
        back = self.up(self.coarser(self.down(y)))
        return self.join(back.replace_feature(torch.cat([y.features, back.features], 1)))


class _Model:
    """A residual U-Net in one of the two libraries. A seed gives both the same parameters."""

    def __init__(self, spconv: ModuleType, scan: Scan) -> None:
        torch.manual_seed(0)
        stem = spconv.SubMConv3d(3, _WIDTHS[0], 3, bias=False, indice_key=f"same {_WIDTHS[0]}")
        self.net = torch.nn.Sequential(stem, _Level(spconv, *_WIDTHS))
        self._kind = spconv.SparseConvTensor
        self._input = torch.from_numpy(scan.features), spconv_peer.indices(scan.coords), list(scan.shape), 1

    def train(self) -> np.ndarray:
        """Forward and backward. Gives all the gradients."""
        loss = self.net.train()(self._kind(*self._input)).features.square().mean()
        return torch.cat(
            [g.flatten() for g in torch.autograd.grad(loss, list(self.net.parameters()))]
        ).numpy()

    def infer(self) -> np.ndarray:
        with torch.no_grad():
            return self.net.eval()(self._kind(*self._input)).features.numpy()


def unet(options: Options) -> Iterator[Row]:
    mine, theirs = _Model(ours, options.scan), _Model(spconv_peer.spconv, options.scan)
    with threads(1):  # spconv is right only on one thread. Training also sets the norms' statistics.
        check("the gradients", mine.train(), theirs.train(), 1e-2)
        check("the output", mine.infer(), theirs.infer(), 1e-3)
    for name, run, peer, target in (
        ("inference", mine.infer, theirs.infer, 2.0),
        ("forward and backward", mine.train, theirs.train, 1.7),
    ):
        yield from compare(f"PyTorch U-Net, {name}", options, run, {SPCONV: peer}, targets={SPCONV: target})


PARTS = [unet]
