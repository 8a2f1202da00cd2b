"""Fast, repeatable computing on sparse voxel data. The arrays that you pass choose the device."""

from ._geometry import cross_taps
from ._gradcheck import gradcheck
from ._gradients import differentiable
from ._grid import Grid
from ._hash_table import HashTable, unique
from ._kernel_map import KernelMap, kernel_map
from ._tensor import SparseTensor
from .cpu.threads import get_num_threads, set_num_threads
from .ops.activations import relu
from .ops.batches import stack, unstack
from .ops.conv import conv, conv_backward, conv_forward, conv_transpose
from .ops.norms import batch_norm, batch_stats
from .ops.points import devoxelize, voxelize
from .ops.volumes import from_dense, todense

__version__ = "0.1.0"

__all__ = [
    "Grid",
    "HashTable",
    "KernelMap",
    "SparseTensor",
    "batch_norm",
    "batch_stats",
    "conv",
    "conv_backward",
    "conv_forward",
    "conv_transpose",
    "cross_taps",
    "devoxelize",
    "differentiable",
    "from_dense",
    "get_num_threads",
    "gradcheck",
    "kernel_map",
    "relu",
    "set_num_threads",
    "stack",
    "todense",
    "unique",
    "unstack",
    "voxelize",
]
