"""Ready-made blocks."""

from . import resnet_block as resnet_block
