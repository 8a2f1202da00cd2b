"""Made `pickles-0.1.pickle`, when run at commit a9c539d."""

import copy
import pickle
import sys

import numpy as np

import sparsearr as sa
from sparsearr import nn


def train(net, optimizers, x):
    for optimizer in optimizers:
        y, pullback = net.vjp(x)
        optimizer.step(pullback(y.features)[1])


def objects():
    rng = np.random.default_rng(0)
    coords, features = np.argwhere(rng.random((8, 8)) < 0.5), rng.standard_normal((64, 2), np.float32)
    x = sa.SparseTensor(coords, features[: len(coords)], spatial_shape=(8, 8), voxel_size=0.5, origin=(1, 2))
    net = nn.Sequential(
        nn.UNet(2, 3, (3, 4), ndim=2, residual=True),
        nn.Residual(nn.Sequential(nn.LayerNorm(3), nn.GELU(), nn.Linear(3, 3))),
        nn.Concat(nn.ELU(), nn.Hourglass(nn.AvgPool(2), nn.LeakyReLU(), nn.Unpool(2))),
        nn.InstanceNorm(6),
        nn.Function(sa.correlate, {"kernel": np.full((3, 3), 1 / 9, np.float32)}, halo=1),
    )
    optimizers = [
        nn.AdamW(net, nn.one_cycle(1e-2, 10), eps=0.1),
        nn.SGD(net, nn.cosine_decay(1e-2, 10, warmup=2), momentum=0.9),
    ]
    train(net, optimizers, x)
    resumed = copy.deepcopy((net, optimizers))
    train(*resumed, x)
    return {
        "arrays": (coords, features[: len(coords)], sa.kernel_map(x, 3, stride=2).T.neighbors()),
        "resumed": (resumed[0].state(), resumed[0].eval()(x).features),
        "tensor": x,
        "map": sa.kernel_map(x, 3, stride=2).T,
        "table": sa.HashTable(coords),
        "matrix": sa.csr.CSR([2.0], [1], [0, 1], (1, 2)),
        "training": (net, optimizers),
        "pools": nn.Sequential(nn.MaxPool(2), nn.SumPool(2), nn.GlobalPool("mean")),
        "functions": [
            getattr(module, name)
            for module in (sa, sa.csr, sa.dense, sa.detection, nn, sa.plot, sa.interop.weights)
            for name in module.__all__
            if callable(getattr(module, name))
        ],
    }


if __name__ == "__main__":
    with open(sys.argv[1], "wb") as file:
        pickle.dump(objects(), file)
