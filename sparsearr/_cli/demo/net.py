"""Net, the network of the demo and of a benchmark."""

from functools import partial

import numpy as np

from sparsearr import nn


def net(in_channels: int = 3, *, tf32: bool = False) -> nn.Sequential:
    """Seven levels down and two back up, with seeded weights and in inference mode."""
    rng = np.random.default_rng(0)
    conv = partial(nn.Conv, bias=False, tf32=tf32, seed=rng)
    up = partial(nn.ConvTranspose, kernel_size=2, stride=2, padding=0, bias=False, tf32=tf32, seed=rng)

    def level(width: int) -> list[nn.Layer]:
        """A step down from the level above, which is 32 channels narrower, and two convolutions."""
        above = width - 32
        return [
            conv(above, above, 2, stride=2, padding=0, expand=True),
            conv(above, width),
            conv(width, width),
        ]

    def activated(width: int) -> list[nn.Layer]:
        return [nn.BatchNorm(width), nn.ReLU()]

    first = [conv(in_channels, 64), conv(64, 64), *level(96), *level(128), *level(160), *level(192)]
    seventh = nn.Hourglass(*level(256), *activated(256), up(256, 128))
    sixth = nn.Hourglass(*level(224), *activated(224), seventh, *activated(128), up(128, 64))
    return nn.Sequential(*first, sixth).eval()
