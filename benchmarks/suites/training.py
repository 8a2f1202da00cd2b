"""One training step of a small U-Net on aerial crops, beside the same network's in spconv with PyTorch.

The step starts from the points of `crops`. It voxelises them and their labels, builds every map, and runs the
forward pass, weighted cross-entropy, the backward pass and AdamW, on one thread. spconv's voxeliser takes
neither a batch nor a majority of labels, so both sides call ours, and pay for it alike. Cutting the crops and
computing their points' features are not timed.
"""

from collections.abc import Iterator

import numpy as np

import sparsearr as sa
from sparsearr import nn

from .. import crops, spconv_peer
from ..harness import SPCONV, Options, Row, check, compare, threads
from ..spconv_modules import convert


class _Training:
    """Two copies of one network, ours and spconv's, each with its optimiser."""

    def __init__(self, batch: crops.Crops, dtype: type) -> None:
        self.crops = batch._replace(features=batch.features.astype(dtype), weight=batch.weight.astype(dtype))
        self.shape = batch.shape
        self.network = nn.UNet(6, len(crops.CLASSES), (16, 32, 64), blocks=(2, 1, 2)).astype(dtype)
        self.optimizer = nn.AdamW(self.network)
        self.peer = spconv_peer.Trainer(convert(self.network), self.shape, self.crops.weight)

    def voxels(self) -> tuple[sa.SparseTensor, np.ndarray]:
        """The mean features in each voxel, and its commonest label."""
        points, batch, features, labels, _ = self.crops
        x, voxel_of_point = sa.voxelize(points, crops.VOXEL_SIZE, features, batch, spatial_shape=self.shape)
        return x, sa.segment_reduce(labels, voxel_of_point, len(x), "mode")

    def step(self) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        x, labels = self.voxels()
        logits, pullback = self.network.vjp(x)
        loss, loss_pullback = sa.cross_entropy.vjp(logits, labels, weight=self.crops.weight)
        _, grads = pullback(*loss_pullback(), wrt="parameters")
        self.optimizer.step(grads)
        return logits.features, loss, grads

    def peer_step(self) -> tuple[np.ndarray, float]:
        x, labels = self.voxels()
        return self.peer.step(spconv_peer.indices(x.coords, x.batch), crops.COUNT, x.features, labels)

    def check(self, name: str, value_tolerance: float, gradient_tolerance: float) -> None:
        """Take a step on both sides, and compare the logits, the loss and every gradient."""
        (logits, loss, grads), (their_logits, their_loss) = self.step(), self.peer_step()
        check(f"{name}, logits", logits, their_logits, value_tolerance)
        check(f"{name}, loss", loss, their_loss, value_tolerance)
        for (key, ours), theirs in zip(grads.items(), self.peer.gradients(), strict=True):
            check(f"{name}, gradient of {key}", ours, theirs, gradient_tolerance)


def step(options: Options) -> Iterator[Row]:
    batch = crops.load(options.survey)
    exact, both = _Training(batch, np.float64), _Training(batch, np.float32)
    with threads(1):
        # As for Net, ReLUs leave the close comparison to float64. Two steps show the optimisers' memory too.
        for count in 1, 2:
            exact.check(f"step {count} in float64", 1e-10, 1e-10)
        for (key, ours), theirs in zip(exact.network.state().items(), exact.peer.state(), strict=True):
            check(f"{key} after two steps", ours, theirs, 1e-10)
        both.check("the step", 1e-4, 1e-2)
    name = f"U-Net step, {'survey' if options.survey else 'simulated'}, {len(both.voxels()[0]):,} voxels"
    yield from compare(name, options, both.step, {SPCONV: both.peer_step}, targets={SPCONV: 2.0})


PARTS = [step]
