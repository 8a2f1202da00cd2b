"""Fast, repeatable computing on sparse voxel data. The arrays that you pass choose the device."""

from . import _pickles, csr, dense, detection, interop, ndimage, nn, plot, spatial
from ._autodiff.gradcheck import gradcheck
from ._autodiff.rules import differentiable
from ._autodiff.transforms import stop_gradient, value_and_grad, vjp
from ._core.geometry import cross_taps
from ._core.grid import Grid
from ._core.hash_table import HashTable, unique
from ._core.kernel_map import KernelMap, kernel_map
from ._core.tensor import SparseTensor
from ._io.npz import load, save
from ._io.points import read_points
from ._io.writers.mesh import write_mesh
from ._io.writers.points import write_points
from ._tiles.call import map_tiles
from .cpu.runtime.pool import empty_cache
from .cpu.runtime.threads import get_num_threads, set_num_threads
from .ops.activations import elu, gelu, leaky_relu, log_softmax, relu, sigmoid, silu, softmax
from .ops.batches import stack, unstack
from .ops.conv import conv, conv_backward, conv_forward, conv_transpose
from .ops.coo import from_coo, to_coo
from .ops.deform import deform_conv
from .ops.fields import correlate, label
from .ops.interpolation import deposit, interpolate, splat
from .ops.linear import linear
from .ops.losses import binary_cross_entropy, cross_entropy
from .ops.norms import batch_norm, batch_stats, instance_norm, layer_norm
from .ops.order import hilbert_decode, hilbert_encode, morton_decode, morton_encode, spatial_order
from .ops.points import devoxelize, group_points, segment_reduce, voxelize
from .ops.pooling import avg_pool, broadcast, global_pool, max_pool, sum_pool, unpool
from .ops.sampling import ms_deform_attn, msmv_sampling
from .ops.sites import align, concatenate, prune, reindex, union
from .ops.sorting import argsort, sort, topk
from .ops.transforms import crop, flip, shift, transpose
from .ops.volumes import from_dense, todense

__version__ = "0.2.0"

__all__ = [
    "Grid",
    "HashTable",
    "KernelMap",
    "SparseTensor",
    "align",
    "argsort",
    "avg_pool",
    "batch_norm",
    "batch_stats",
    "binary_cross_entropy",
    "broadcast",
    "concatenate",
    "conv",
    "conv_backward",
    "conv_forward",
    "conv_transpose",
    "correlate",
    "crop",
    "cross_entropy",
    "cross_taps",
    "csr",
    "deform_conv",
    "dense",
    "deposit",
    "detection",
    "devoxelize",
    "differentiable",
    "elu",
    "empty_cache",
    "flip",
    "from_coo",
    "from_dense",
    "gelu",
    "get_num_threads",
    "global_pool",
    "gradcheck",
    "group_points",
    "hilbert_decode",
    "hilbert_encode",
    "instance_norm",
    "interop",
    "interpolate",
    "kernel_map",
    "label",
    "layer_norm",
    "leaky_relu",
    "linear",
    "load",
    "log_softmax",
    "map_tiles",
    "max_pool",
    "morton_decode",
    "morton_encode",
    "ms_deform_attn",
    "msmv_sampling",
    "ndimage",
    "nn",
    "plot",
    "prune",
    "read_points",
    "reindex",
    "relu",
    "save",
    "segment_reduce",
    "set_num_threads",
    "shift",
    "sigmoid",
    "silu",
    "softmax",
    "sort",
    "spatial",
    "spatial_order",
    "splat",
    "stack",
    "stop_gradient",
    "sum_pool",
    "to_coo",
    "todense",
    "topk",
    "transpose",
    "union",
    "unique",
    "unpool",
    "unstack",
    "value_and_grad",
    "vjp",
    "voxelize",
    "write_mesh",
    "write_points",
]

_pickles.register(__name__)
