"""The networks that people run, on the sweep: residual U-Nets, and a detector's strided backbone.

Weights are random. For inference the norms hold the sweep's own statistics, so that about half of what
leaves each ReLU is zero, as in training.
"""

from collections.abc import Iterator

import numpy as np

from .. import workloads
from ..both_networks import BothNetworks
from ..harness import LIMIT, ONE_THREAD, Options, Row

_CLOSELY_CHECKED_SITES = 2000


def _unet(options: Options, channels: tuple[int, ...], *targets: dict[str, float]) -> Iterator[Row]:
    name, scan = f"U-Net {'-'.join(map(str, channels))}", options.scan
    # In float32, rounding puts some activations on the other side of a ReLU, which moves the gradients.
    part = scan.nearest(_CLOSELY_CHECKED_SITES)
    BothNetworks(f"{name} in float64", workloads.unet(channels), part, np.float64).check(1e-10, 1e-9)

    training = BothNetworks(name, workloads.unet(channels), scan)  # its first pass sets the statistics
    flops = workloads.flops(training.network, training.input())
    inference = BothNetworks(name, training.network.eval(), scan)
    inference.check()
    yield from inference.race(options, flops, targets[0], backward=False, what="inference")
    training.network.train()
    training.check(1e-4, 5e-2)
    yield from training.race(options, flops, targets[1], backward=True, what="training")


def narrow_unet(options: Options) -> Iterator[Row]:
    return _unet(options, (16, 32, 64), {LIMIT: 0.80}, {LIMIT: 0.70})


def wide_unet(options: Options) -> Iterator[Row]:
    inference, training = {LIMIT: 1.10, ONE_THREAD: 1.8}, {LIMIT: 0.95, ONE_THREAD: 1.8}
    return _unet(options, (32, 64, 128, 256), inference, training)


def detector(options: Options) -> Iterator[Row]:
    network, x = workloads.detector(), workloads.tensor(options.scan.coords, options.scan.features)
    flops = workloads.flops(network, x)  # in training mode, so it also sets the statistics
    both = BothNetworks("Detector backbone", network.eval(), options.scan)
    both.check()
    return both.race(options, flops, {}, backward=False, what="inference")


PARTS = [narrow_unet, wide_unet, detector]
