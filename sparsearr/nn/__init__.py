"""Layers, optimisers and schedules, for training networks on sparse tensors.

Examples
--------
>>> x = sa.SparseTensor([[0, 0, 0], [0, 0, 1], [2, 2, 2]], np.float32([[1, 2], [3, 4], [5, 6]]))
>>> net = nn.UNet(2, 5, channels=(4, 8))
>>> optimizer = nn.AdamW(net, 1e-3)
>>> loss, grads = sa.value_and_grad(lambda net: sa.cross_entropy(net(x), [0, 0, 3]))(net)
>>> optimizer.step(grads)
"""

from ._containers import Concat, Hourglass, Residual, Sequential
from ._dropout import Dropout
from ._function import Function
from ._layer import Layer
from ._networks import ResidualBlock, UNet
from ._optimizers import SGD, AdamW, clip_grad_norm
from ._rowwise import (
    ELU,
    GELU,
    BatchNorm,
    InstanceNorm,
    LayerNorm,
    LeakyReLU,
    Linear,
    LogSoftmax,
    ReLU,
    Sigmoid,
    SiLU,
    Softmax,
)
from ._schedules import cosine_decay, one_cycle
from ._windows import AvgPool, Conv, ConvTranspose, DenseConv, GlobalPool, MaxPool, SumPool, Unpool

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
    "DenseConv",
    "Dropout",
    "Function",
    "GlobalPool",
    "Hourglass",
    "InstanceNorm",
    "Layer",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "LogSoftmax",
    "MaxPool",
    "ReLU",
    "Residual",
    "ResidualBlock",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "SumPool",
    "UNet",
    "Unpool",
    "clip_grad_norm",
    "cosine_decay",
    "one_cycle",
]
