"""Layers and optimisers. They compute with the public functions alone, and their gradients are explicit.

net = sa.nn.UNet(4, 5)
optimizer = sa.nn.AdamW(net, 1e-3)

logits, pullback = net.vjp(x)
loss, loss_pullback = sa.cross_entropy.vjp(logits, labels)
d_x, grads = pullback(*loss_pullback())
optimizer.step(grads)
"""

from ._containers import Concat, Hourglass, Residual, Sequential
from ._function import Function
from ._layer import Layer
from ._networks import ResidualBlock, UNet
from ._optimizers import SGD, AdamW
from ._rowwise import ELU, GELU, BatchNorm, InstanceNorm, LayerNorm, LeakyReLU, Linear, ReLU
from ._schedules import cosine_decay, one_cycle
from ._windows import AvgPool, Conv, ConvTranspose, GlobalPool, MaxPool, SumPool, Unpool

__all__ = [
    "ELU",
    "GELU",
    "SGD",
    "AdamW",
    "AvgPool",
    "BatchNorm",
    "Concat",
    "Conv",
    "ConvTranspose",
    "Function",
    "GlobalPool",
    "Hourglass",
    "InstanceNorm",
    "Layer",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "MaxPool",
    "ReLU",
    "Residual",
    "ResidualBlock",
    "Sequential",
    "SumPool",
    "UNet",
    "Unpool",
    "cosine_decay",
    "one_cycle",
]
