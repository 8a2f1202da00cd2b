"""A data loader whose workers voxelise and build maps, as a script."""

import threading

import numpy as np
import torch

import sparsearr as sa


class Scans(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        points = np.random.default_rng(index).uniform(0, 4, (30_000, 3))
        return sa.voxelize(points, 0.1, features=points)[0]


def collate(scans):
    x = sa.stack(scans)
    kmap = sa.kernel_map(x, 3)
    threaded = any(thread.name.startswith("sparsearr") for thread in threading.enumerate())
    return x, kmap, torch.from_numpy(kmap.neighbors()), threaded


if __name__ == "__main__":
    here = list(torch.utils.data.DataLoader(Scans(), 2, collate_fn=collate))
    for method in "fork", "spawn":
        there = torch.utils.data.DataLoader(
            Scans(), 2, collate_fn=collate, num_workers=2, multiprocessing_context=method, timeout=200
        )
        for (x, kmap, table, threaded), want in zip(there, here, strict=True):
            assert threaded and want[3], "the parent and the workers must all have used the thread pool"
            np.testing.assert_array_equal(x.features, want[0].features)
            np.testing.assert_array_equal(kmap.neighbors(), want[2])
            assert torch.equal(table, want[2]) and kmap.input is x.grid
            print(method)
