"""Two processes under DistributedDataParallel get the gradients of one, as a script."""

import os
import sys
from pathlib import Path

import torch

from tests.compat.problems import MinkowskiNet, SpconvNet, assert_close, features, indices


def loss(net, rank):
    sites = indices(seed=rank)
    return net(features(len(sites), seed=rank), sites).square().mean()


def check(rank, store):
    torch.distributed.init_process_group("gloo", Path(store).as_uri(), rank=rank, world_size=2)
    for kind in SpconvNet, MinkowskiNet:
        torch.manual_seed(rank)  # the first rank's parameters are sent to the other
        net = kind().double()
        shared = torch.nn.parallel.DistributedDataParallel(net)
        for _ in range(2):
            net.zero_grad()
            loss(shared, rank).backward()
        alone = kind().double()
        alone.load_state_dict(net.state_dict())
        ((loss(alone, 0) + loss(alone, 1)) / 2).backward()
        assert_close([p.grad for p in net.parameters()], [p.grad for p in alone.parameters()])
        print(kind.__name__, flush=True)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.multiprocessing.spawn(check, (sys.argv[1],), nprocs=2)
