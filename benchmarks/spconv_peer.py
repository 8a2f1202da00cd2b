"""spconv doing the work that we do, on the same sites with the same weights."""

import logging
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # spconv uses names that PyTorch has deprecated
    import spconv.pytorch as spconv
    from spconv.core import ConvAlgo
    from spconv.pytorch import ops
    from spconv.pytorch.utils import PointToVoxel

if TYPE_CHECKING:  # the process that measures spconv's memory must not load sparsearr
    from sparsearr._demo.net import Stage

# The CPU backward asks for a CUDA stream, which it never uses. On a GPU, the benchmark uses this one anyway.
ops.get_current_stream = lambda: 0
# PyTorch logs a notice about one of those names too.
logging.getLogger("torch.fx._symbolic_trace").setLevel(logging.ERROR)


def indices(coords: np.ndarray) -> torch.Tensor:
    """Coordinates behind a batch column of zeros."""
    return torch.from_numpy(np.pad(coords, ((0, 0), (1, 0))))


def filters(weight: np.ndarray) -> torch.Tensor:
    """Our `(*kernel, Cin, Cout)` as spconv's `(Cout, *kernel, Cin)`."""
    return torch.from_numpy(np.moveaxis(weight, -1, 0).copy())


def weight_of(filters: torch.Tensor) -> np.ndarray:
    """The inverse of `filters`. It leaves a vector as it is."""
    return np.moveaxis(filters.numpy(), 0, -1)


class Voxeliser:
    """Voxels that keep the first of up to `most` points of three columns."""

    def __init__(self, size: float, origin: Sequence[float], shape: Sequence[int], most: int) -> None:
        far = [low + size * n for low, n in zip(origin, shape, strict=True)]
        self._generator = PointToVoxel([size] * 3, [*origin, *far], 3, most, 1)

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Coordinates and features in spconv's own row order, and each point's row."""
        voxels, zyx, _, index = self._generator.generate_voxel_with_id(torch.from_numpy(points))
        return zyx.numpy()[:, ::-1], voxels.numpy()[:, 0], index.numpy()


class Map:
    """The indice pairs of a 3x3x3 kernel on the same sites, and single layers on them."""

    def __init__(self, sites: torch.Tensor, shape: Sequence[int]) -> None:
        geometry = [[value] * 3 for value in (3, 1, 1, 1, 0)]  # size, stride, padding, dilation, out padding
        _, self._pairs, self._counts = ops.get_indice_pairs(
            sites, 1, list(shape), ConvAlgo.Native, *geometry, subm=True
        )

    def neighbors(self) -> np.ndarray:
        """As `KernelMap.neighbors`. spconv leaves out the centre tap, and counts only the taps before it."""
        _, taps, rows = self._pairs.shape
        table = np.full((rows, taps), -1, np.int32)
        table[:, taps // 2] = np.arange(rows)
        for tap in set(range(taps)) - {taps // 2}:
            inputs, outputs = self._pairs[:, tap, : self._counts[min(tap, taps - 1 - tap)]].numpy()
            table[outputs, tap] = inputs
        return table

    def forward(self, features: np.ndarray, weight: torch.Tensor) -> np.ndarray:
        x = torch.from_numpy(features)
        return ops.indice_conv(x, weight, self._pairs, self._counts, len(x), subm=True).numpy()

    def backward(self, features: np.ndarray, weight: torch.Tensor, grad: np.ndarray) -> list[np.ndarray]:
        x, d_y = torch.from_numpy(features), torch.from_numpy(grad)
        d_x, d_weight = ops.indice_conv_backward(x, weight, d_y, self._pairs, self._counts, subm=True)
        return [d_x.numpy(), weight_of(d_weight)]


class Network:
    """Our stages as spconv's modules. The layers of a level share one map, as spconv advises."""

    def __init__(self, stages: Sequence["Stage"], shape: Sequence[int]) -> None:
        self._shape = list(shape)
        self._modules = spconv.SparseSequential(*(module for stage in stages for module in modules(stage)))

    def forward(self, sites: torch.Tensor, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The output's coordinates and features, in spconv's own row order."""
        with torch.no_grad():
            y = self._modules(spconv.SparseConvTensor(torch.from_numpy(features), sites, self._shape, 1))
        return y.indices[:, 1:].numpy(), y.features.numpy()

    def gradients(self, sites: torch.Tensor, features: np.ndarray, grad: np.ndarray) -> list[np.ndarray]:
        """Forward and backward: the gradient of the input, then of each parameter in turn."""
        x = torch.from_numpy(features).requires_grad_()
        y = self._modules(spconv.SparseConvTensor(x, sites, self._shape, 1))
        d_x, *rest = torch.autograd.grad(y.features, [x, *self._modules.parameters()], torch.from_numpy(grad))
        return [d_x.numpy(), *map(weight_of, rest)]


def modules(stage: "Stage") -> list[torch.nn.Module]:
    """A stage as spconv's modules, on the CPU."""
    if stage.kind == "pool":
        return [spconv.SparseMaxPool3d(2, 2)]
    inputs, outputs = stage.weight.shape[-2:]
    if stage.kind == "conv":
        conv = spconv.SubMConv3d(inputs, outputs, 3, bias=False, indice_key=f"on {stage.level}")
    elif stage.kind == "down":
        conv = spconv.SparseConv3d(inputs, outputs, 2, 2, bias=False, indice_key=f"to {stage.level}")
    else:
        conv = spconv.SparseInverseConv3d(inputs, outputs, 2, bias=False, indice_key=f"to {stage.level + 1}")
    conv.weight = torch.nn.Parameter(filters(stage.weight))
    if stage.norm is None:
        return [conv]
    norm = torch.nn.BatchNorm1d(outputs).eval()
    weight, bias, norm.running_mean, norm.running_var = map(torch.tensor, stage.norm)
    norm.weight, norm.bias = torch.nn.Parameter(weight), torch.nn.Parameter(bias)
    return [conv, norm, torch.nn.ReLU()]
