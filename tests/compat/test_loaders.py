"""A script that knows nothing of sparsearr, with spawned workers."""

from tests.cli.test_run import run

SCRIPT = """
import numpy as np
import torch
import cumm.tensorview as tv
import MinkowskiEngine as ME
import MinkowskiEngine.MinkowskiFunctional as MEF
import spconv.pytorch as spconv
from MinkowskiEngine.modules.resnet_block import BasicBlock
from spconv.utils import Point2VoxelCPU3d

def collate(seeds):
    points = np.float32([[0.5, 0.5, 1.5], [0.6, 0.5, 1.5], [1.5, 0.5, 0.5]])
    voxelizer = Point2VoxelCPU3d([1, 1, 1], [0, 0, 0, 2, 2, 2], 3, 9, 2)
    _, sites, _ = voxelizer.point_to_voxel(tv.from_numpy(points))
    return spconv.__name__, sites.numpy().tolist(), ME.utils.sparse_quantize(points).tolist()

if __name__ == "__main__":
    options = {"collate_fn": collate, "num_workers": 1, "multiprocessing_context": "spawn"}
    print(*torch.utils.data.DataLoader([0], **options))
"""


def test_spawned_workers_get_ours(tmp_path):
    printed = run(tmp_path, SCRIPT).stdout.strip()
    assert printed == "('sparsearr.compat.spconv.pytorch', [[1, 0, 0], [0, 0, 1]], [[0, 0, 1], [1, 0, 0]])"
